/* An engine plugin in C: a rotary embedding, as the custom operation "example.rope".
 *
 *     cc -shared -fPIC -Iinclude examples/plugin/rope.c -lm -o librope.so
 *     ferrodnn explain examples/plugin/rope.json --plugin librope.so
 *
 * It accepts a graph of that one node. ferrodnn offers it each such node of a larger graph, and runs the rest itself.
 * The tensors are row-major floats [.., positions, size], and the payload is the base of the frequencies, as text.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "hipdnn_plugin.h"

#define OK HIPDNN_PLUGIN_STATUS_SUCCESS

typedef hipdnnPluginStatus_t Status;
typedef hipdnnPluginConstData_t Data;
typedef hipdnnEnginePluginHandle_t Handle;
typedef struct HipdnnEnginePluginExecutionContext {
    int64_t x_uid, y_uid, elements, positions, size;
    float base;
} Rope;

static const char NAME[] = "rope_in_c";

static int64_t engine_id(void) {
    uint64_t hash = 0xcbf29ce484222325;
    for (const char* c = NAME; *c; c++) hash = (hash ^ (uint8_t)*c) * 0x100000001b3;
    return (int64_t)hash;
}

/* Just enough FlatBuffers to read a graph that the host has verified. `ferrodnn schema fbs` prints the schema, from
   which flatc or flatcc generate a full reader. */

typedef const uint8_t* At;
enum { GRAPH_TENSORS = 4, GRAPH_NODES = 5, NODE_KIND = 2, NODE_ATTRIBUTES = 3, KIND_CUSTOM_OP = 16 };
enum { OP_ID = 0, OP_INPUTS = 1, OP_OUTPUTS = 2, OP_DATA = 3 };
enum { TENSOR_UID = 0, TENSOR_TYPE = 2, TENSOR_STRIDES = 3, TENSOR_DIMS = 4, TYPE_FLOAT = 1 };

static int64_t number(At at, size_t bytes) {
    int64_t value = 0;
    return at ? *(int64_t*)memcpy(&value, at, bytes) : 0;
}

static At follow(At at) { return at ? at + number(at, 4) : NULL; }
static int64_t length(At vector) { return number(vector, 4); }
static int64_t integer(At vector, int64_t index) { return number(vector + 4 + 8 * index, 8); }
static At table(At vector, int64_t index) { return follow(vector + 4 + 4 * index); }

static At field(At object, int slot) {
    At slots = object - (int32_t)number(object, 4);
    int64_t offset = 4 + 2 * slot < number(slots, 2) ? number(slots + 4 + 2 * slot, 2) : 0;
    return offset ? object + offset : NULL;
}

/* Whether the tensor is row-major floats of rank 2 or more, and if so its sizes. */
static bool read_shape(At tensor, Rope* rope) {
    At dims = follow(field(tensor, TENSOR_DIMS)), strides = follow(field(tensor, TENSOR_STRIDES));
    if (number(field(tensor, TENSOR_TYPE), 1) != TYPE_FLOAT || length(dims) < 2) return false;
    rope->positions = integer(dims, length(dims) - 2);
    rope->size = integer(dims, length(dims) - 1);
    rope->elements = 1;
    for (int64_t axis = length(dims) - 1; axis >= 0; rope->elements *= integer(dims, axis--))
        if (integer(dims, axis) > 1 && integer(strides, axis) != rope->elements) return false;
    return rope->size % 2 == 0;
}

static bool read_graph(const Data* graph, Rope* rope) {
    At root = follow(graph->ptr), nodes = follow(field(root, GRAPH_NODES)), tensors = follow(field(root, GRAPH_TENSORS));
    if (length(nodes) != 1 || length(tensors) != 2) return false;
    if (number(field(table(nodes, 0), NODE_KIND), 1) != KIND_CUSTOM_OP) return false;
    At op = follow(field(table(nodes, 0), NODE_ATTRIBUTES)), data = follow(field(op, OP_DATA));
    At inputs = follow(field(op, OP_INPUTS)), outputs = follow(field(op, OP_OUTPUTS));
    if (strcmp((const char*)follow(field(op, OP_ID)) + 4, "example.rope") != 0) return false;
    if (length(inputs) != 1 || length(outputs) != 1 || length(data) < 1 || length(data) > 31) return false;

    char base[32] = {0};
    Rope other;
    rope->base = strtof(memcpy(base, data + 4, (size_t)length(data)), NULL);
    rope->x_uid = integer(inputs, 0);
    rope->y_uid = integer(outputs, 0);
    return read_shape(table(tensors, 0), rope) && read_shape(table(tensors, 1), &other) &&
           rope->elements == other.elements && rope->base > 0;
}

/* The operation: each pair of neighbours in a row turns by an angle that grows with the position. */

Status hipdnnEnginePluginExecuteOpGraph(Handle handle, Rope* rope, void* workspace,
                                        const hipdnnPluginDeviceBuffer_t* buffers, uint32_t count) {
    float *x = NULL, *y = NULL;
    for (uint32_t i = 0; i < count; i++) {
        if (buffers[i].uid == rope->x_uid) x = buffers[i].ptr;
        if (buffers[i].uid == rope->y_uid) y = buffers[i].ptr;
    }
    if (!x || !y) return HIPDNN_PLUGIN_STATUS_BAD_PARAM;
    for (int64_t at = 0; at < rope->elements; at += 2) {
        int64_t position = at / rope->size % rope->positions, column = at % rope->size;
        float angle = (float)position * powf(rope->base, -(float)column / (float)rope->size), a = x[at], b = x[at + 1];
        y[at] = a * cosf(angle) - b * sinf(angle);
        y[at + 1] = a * sinf(angle) + b * cosf(angle);
    }
    return OK;
}

/* Planning. */

Status hipdnnEnginePluginGetAllEngineIds(int64_t* ids, uint32_t capacity, uint32_t* count) {
    if (capacity > 0) ids[0] = engine_id();
    return *count = 1, OK;
}

Status hipdnnEnginePluginGetApplicableEngineIds(Handle handle, const Data* graph, int64_t* ids, uint32_t capacity,
                                                uint32_t* count) {
    Rope rope;
    return read_graph(graph, &rope) ? hipdnnEnginePluginGetAllEngineIds(ids, capacity, count) : (*count = 0, OK);
}

Status hipdnnEnginePluginGetEngineDetails(Handle handle, int64_t id, const Data* graph, Data* details) {
    /* An EngineDetails with the id alone: the root's offset, a vtable of one slot, and the table. */
    static const uint8_t head[16] = {12, 0, 0, 0, 6, 0, 12, 0, 4, 0, 0, 0, 8, 0, 0, 0};
    uint8_t* bytes = malloc(sizeof head + sizeof id);
    if (!bytes) return HIPDNN_PLUGIN_STATUS_ALLOC_FAILED;
    memcpy(bytes, head, sizeof head);
    memcpy(bytes + sizeof head, &id, sizeof id);
    return *details = (Data){bytes, sizeof head + sizeof id}, OK;
}

Status hipdnnEnginePluginDestroyEngineDetails(Handle handle, Data* details) {
    free((void*)details->ptr);
    return *details = (Data){NULL, 0}, OK;
}

Status hipdnnEnginePluginCreateExecutionContext(Handle handle, const Data* config, const Data* graph, Rope** context) {
    Rope rope;
    if (!read_graph(graph, &rope)) return HIPDNN_PLUGIN_STATUS_NOT_APPLICABLE;
    if (!(*context = malloc(sizeof rope))) return HIPDNN_PLUGIN_STATUS_ALLOC_FAILED;
    return **context = rope, OK;
}

Status hipdnnEnginePluginDestroyExecutionContext(Handle handle, Rope* rope) { return free(rope), OK; }

Status hipdnnEnginePluginGetWorkspaceSize(Handle handle, const Data* config, const Data* graph, size_t* size) {
    return *size = 0, OK;
}

Status hipdnnEnginePluginGetWorkspaceSizeFromExecutionContext(Handle handle, Rope* rope, size_t* size) {
    return *size = 0, OK;
}

/* What the plugin is. A handle holds nothing, but each needs an address of its own. */

Status hipdnnEnginePluginCreate(Handle* handle) { return (*handle = malloc(1)) ? OK : HIPDNN_PLUGIN_STATUS_ALLOC_FAILED; }
Status hipdnnEnginePluginDestroy(Handle handle) { return free(handle), OK; }
Status hipdnnEnginePluginSetStream(Handle handle, hipStream_t stream) { return OK; }
Status hipdnnEnginePluginGetEngineName(int64_t id, const char** name) { return *name = NAME, OK; }
Status hipdnnPluginGetName(const char** name) { return *name = NAME, OK; }
Status hipdnnPluginGetVersion(const char** version) { return *version = "1.0.0", OK; }
Status hipdnnPluginGetType(hipdnnPluginType_t* type) { return *type = HIPDNN_PLUGIN_TYPE_ENGINE, OK; }
Status ferrodnnPluginDevices(const char** devices) { return *devices = "cpu", OK; }
void hipdnnPluginGetLastErrorString(const char** message) { *message = "a buffer is missing, or memory has run out"; }
