/* An engine plugin that accepts any graph, and a heuristic plugin that reverses the ranking. FAULT breaks it. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "hipdnn_plugin.h"

#define OK HIPDNN_PLUGIN_STATUS_SUCCESS
#define FAILED HIPDNN_PLUGIN_STATUS_INTERNAL_ERROR
#define IS(fault) (strcmp(FAULT, fault) == 0)

typedef hipdnnPluginStatus_t Status;
typedef hipdnnPluginConstData_t Data;
typedef struct HipdnnEnginePluginHandle { hipStream_t stream; } Handle;
typedef struct HipdnnEnginePluginExecutionContext { float result; } Context;
typedef struct HipdnnHeuristicPolicyDescriptor { int64_t ids[8]; size_t count; } Policy;

/* Written by flatc. Knobs: tile, 4 of 2 to 8 in steps of 2; mode, deprecated, "fast" of that and "exact". Notes: 4, 99. */
static const uint8_t DETAILS[] = {
    16, 0, 0, 0, 0, 0, 10, 0, 12, 0, 0, 0, 4, 0, 8, 0, 10, 0, 0, 0, 20, 0, 0, 0, 4, 0, 0, 0, 2, 0, 0, 0, 4, 0, 0, 0, 99,
    0, 0, 0, 2, 0, 0, 0, 152, 0, 0, 0, 24, 0, 0, 0, 0, 0, 18, 0, 20, 0, 8, 0, 0, 0, 5, 0, 12, 0, 6, 0, 16, 0, 7, 0, 18,
    0, 0, 0, 0, 3, 3, 1, 88, 0, 0, 0, 64, 0, 0, 0, 12, 0, 0, 0, 8, 0, 8, 0, 0, 0, 4, 0, 8, 0, 0, 0, 4, 0, 0, 0, 2, 0, 0,
    0, 20, 0, 0, 0, 4, 0, 0, 0, 5, 0, 0, 0, 101, 120, 97, 99, 116, 0, 0, 0, 4, 0, 0, 0, 102, 97, 115, 116, 0, 0, 6, 0,
    8, 0, 4, 0, 6, 0, 0, 0, 4, 0, 0, 0, 4, 0, 0, 0, 102, 97, 115, 116, 0, 0, 0, 0, 4, 0, 0, 0, 109, 111, 100, 101, 0, 0,
    0, 0, 16, 0, 22, 0, 8, 0, 0, 0, 6, 0, 12, 0, 7, 0, 16, 0, 16, 0, 0, 0, 0, 0, 1, 1, 80, 0, 0, 0, 60, 0, 0, 0, 16, 0,
    0, 0, 0, 0, 10, 0, 34, 0, 4, 0, 12, 0, 20, 0, 10, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0, 8, 0, 0, 0, 0, 0, 0, 0, 2, 0, 0,
    0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 6, 0, 16, 0, 4, 0, 6, 0, 0, 0, 4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 4, 0, 0, 0, 116,
    105, 108, 101, 0, 0, 0, 0};

static Status list_id(int64_t* ids, uint32_t capacity, uint32_t* count) {
    uint64_t hash = 0xcbf29ce484222325;
    for (const char* c = FAULT; *c; c++) hash = (hash ^ (uint8_t)*c) * 0x100000001b3;
    if (capacity > 0) ids[0] = (int64_t)hash;
    return *count = IS("no_engines") ? 0 : 1, OK;
}

Status hipdnnPluginGetName(const char** name) { return *name = "mock", OK; }
Status hipdnnPluginGetVersion(const char** version) { return *version = "7.0", OK; }
Status hipdnnPluginGetApiVersion(const char** version) {
    return *version = IS("reverse") ? "0.0.1" : IS("future") ? "2.0.0" : "1.1.0", OK;
}
Status hipdnnPluginGetType(hipdnnPluginType_t* type) {
    return *type = IS("reverse") || IS("wrong_type") ? HIPDNN_PLUGIN_TYPE_HEURISTIC : HIPDNN_PLUGIN_TYPE_ENGINE, OK;
}
void hipdnnPluginGetLastErrorString(const char** message) { *message = "mock trouble"; }
#ifndef SILENT
static hipdnnCallback_t host_log;
Status hipdnnPluginSetLoggingCallback(hipdnnCallback_t callback) { return host_log = callback, OK; }
Status hipdnnPluginSetLogLevel(hipdnnSeverity_t level) { return host_log(level, "mock follows the level"), OK; }
#endif
#ifndef HIP_ONLY
Status ferrodnnPluginDevices(const char** devices) { return *devices = "cuda, cpu", OK; }
#endif

Status hipdnnEnginePluginGetAllEngineIds(int64_t* ids, uint32_t capacity, uint32_t* count) {
    return list_id(ids, capacity, count);
}
Status hipdnnEnginePluginGetEngineName(int64_t id, const char** name) { return *name = IS("misnamed") ? "x" : FAULT, OK; }
Status hipdnnEnginePluginCreate(Handle** handle) {
    return IS("no_handle") ? FAILED : (*handle = calloc(1, sizeof(Handle)), OK);
}
Status hipdnnEnginePluginDestroy(Handle* handle) { return free(handle), OK; }
#ifndef INCOMPLETE
Status hipdnnEnginePluginSetStream(Handle* handle, hipStream_t stream) { return handle->stream = stream, OK; }
#endif
Status hipdnnEnginePluginGetApplicableEngineIds(Handle* handle, const Data* graph, int64_t* ids, uint32_t capacity,
                                                uint32_t* count) {
    return IS("undecided") ? FAILED : list_id(ids, capacity, count);
}
Status hipdnnEnginePluginGetEngineDetails(Handle* handle, int64_t id, const Data* graph, Data* details) {
    return *details = (Data){memcpy(malloc(sizeof DETAILS), DETAILS, sizeof DETAILS), sizeof DETAILS}, OK;
}
Status hipdnnEnginePluginDestroyEngineDetails(Handle* handle, Data* details) { return free((void*)details->ptr), OK; }
Status hipdnnEnginePluginGetWorkspaceSize(Handle* handle, const Data* config, const Data* graph, size_t* size) {
    return *size = 100, OK;
}
Status hipdnnEnginePluginGetWorkspaceSizeFromExecutionContext(Handle* handle, Context* context, size_t* size) {
    return *size = 64, OK;
}

/* The result is 42, or 43 if the configuration mentions "exact". */
Status hipdnnEnginePluginCreateExecutionContext(Handle* handle, const Data* config, const Data* graph, Context** out) {
    (*out = malloc(sizeof(Context)))->result = 42;
    for (size_t at = 0; at + 5 <= config->size; at++) (*out)->result += !memcmp((char*)config->ptr + at, "exact", 5);
    return OK;
}
Status hipdnnEnginePluginDestroyExecutionContext(Handle* handle, Context* context) { return free(context), OK; }

/* Writes the result and the stream to the last buffer, and then the first overridden size. */
Status hipdnnEnginePluginExecuteOpGraph(Handle* handle, Context* context, void* workspace,
                                        const hipdnnPluginDeviceBuffer_t* buffers, uint32_t count) {
    float* out = buffers[count - 1].ptr;
    return !workspace ? FAILED : (out[0] = context->result, out[1] = (float)(uintptr_t)handle->stream, OK);
}
Status hipdnnEnginePluginExecuteOpGraphWithOverrides(Handle* handle, Context* context, void* workspace,
                                                     const hipdnnPluginDeviceBuffer_t* buffers, uint32_t count,
                                                     uint32_t overrides, const int64_t* uids, const uint32_t* ranks,
                                                     const int64_t* const* shapes, const int64_t* const* strides) {
    ((float*)buffers[count - 1].ptr)[2] = (float)shapes[overrides - 1][ranks[0] - 1];
    return hipdnnEnginePluginExecuteOpGraph(handle, context, workspace, buffers, count);
}

Status hipdnnEnginePluginSerializeExecutionContext(Handle* handle, Context* context, Data* bytes) {
    return *bytes = (Data){memcpy(malloc(sizeof *context), context, sizeof *context), sizeof *context}, OK;
}
Status hipdnnEnginePluginDestroySerializedExecutionContext(Handle* handle, Data* bytes) {
    return free((void*)bytes->ptr), OK;
}
Status hipdnnEnginePluginCreateExecutionContextFromSerialized(Handle* handle, const Data* bytes, Context** out) {
    return *out = memcpy(malloc(bytes->size), bytes->ptr, bytes->size), OK;
}

Status hipdnnHeuristicPluginGetAllPolicyIds(int64_t* ids, uint32_t capacity, uint32_t* count) {
    return list_id(ids, capacity, count);
}
Status hipdnnHeuristicPluginGetPolicyName(int64_t id, const char** name) { return *name = FAULT, OK; }
Status hipdnnHeuristicHandleCreate(hipdnnHeuristicHandle_t* handle) { return *handle = malloc(1), OK; }
Status hipdnnHeuristicHandleDestroy(hipdnnHeuristicHandle_t handle) { return free(handle), OK; }
Status hipdnnHeuristicHandleSetDeviceProperties(hipdnnHeuristicHandle_t handle, const Data* properties) {
    return memcmp((const char*)properties->ptr + 4, "HDDP", 4) == 0 ? OK : FAILED;
}
Status hipdnnHeuristicPolicyDescriptorCreate(hipdnnHeuristicHandle_t handle, int64_t id, Policy** policy) {
    return *policy = calloc(1, sizeof(Policy)), OK;
}
Status hipdnnHeuristicPolicyDescriptorDestroy(Policy* policy) { return free(policy), OK; }
Status hipdnnHeuristicPolicySetEngineIds(Policy* policy, const int64_t* ids, size_t count) {
    while (count > 0 && policy->count < 8) policy->ids[policy->count++] = ids[--count];
    return OK;
}
Status hipdnnHeuristicPolicySetSerializedGraph(Policy* policy, const Data* graph) { return OK; }
Status hipdnnHeuristicPolicyFinalize(Policy* policy, int32_t* applied) { return *applied = 1, OK; }
Status hipdnnHeuristicPolicyGetSortedEngineIds(Policy* policy, int64_t* ids, size_t* count) {
    if (ids) memcpy(ids, policy->ids, policy->count * sizeof *ids);
    return *count = policy->count, OK;
}
