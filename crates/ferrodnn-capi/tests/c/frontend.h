/* The call sequences of hipDNN's frontend, and the means to check statuses. */
#include <hipdnn_backend.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef hipdnnBackendDescriptor_t D;

static void fail(const char* file, int line, const char* what, const char* got) {
    char message[HIPDNN_ERROR_STRING_MAX_LENGTH];
    hipdnnPeekLastErrorString_ext(message, sizeof message);
    fprintf(stderr, "%s:%d: %s gave %s; the last error is: %s\n", file, line, what, got, message);
    exit(1);
}

#define ASSERT(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, #condition, "false"))
#define IS(status, call)                                                                         \
    do {                                                                                         \
        hipdnnStatus_t outcome_ = call;                                                          \
        if (outcome_ != status) fail(__FILE__, __LINE__, #call, hipdnnGetErrorString(outcome_)); \
    } while (0)
#define OK(call) IS(HIPDNN_STATUS_SUCCESS, call)
#define BAD(call) IS(HIPDNN_STATUS_BAD_PARAM, call)
#define NULL_POINTER(call) IS(HIPDNN_STATUS_BAD_PARAM_NULL_POINTER, call)
#define NOT_FINALIZED(call) IS(HIPDNN_STATUS_BAD_PARAM_NOT_FINALIZED, call)
#define NOT_INITIALIZED(call) IS(HIPDNN_STATUS_NOT_INITIALIZED, call)
#define NOT_SUPPORTED(call) IS(HIPDNN_STATUS_NOT_SUPPORTED, call)

#define SET(d, name, type, count, values) hipdnnBackendSetAttribute(d, HIPDNN_ATTR_##name, HIPDNN_TYPE_##type, count, values)
/* The count that a get reports is left in `n`. */
#define GET(d, name, type, capacity, values) \
    hipdnnBackendGetAttribute(d, HIPDNN_ATTR_##name, HIPDNN_TYPE_##type, capacity, &n, values)
#define FETCH(d, name, type, capacity, values) \
    hipdnnBackendGetAttribute(d, HIPDNN_ATTR_##name, HIPDNN_TYPE_##type, capacity, NULL, values)
#define FINALIZE hipdnnBackendFinalize
#define I64(...) ((int64_t[]){__VA_ARGS__})
#define I32(...) ((int32_t[]){__VA_ARGS__})

static int64_t n;
static hipdnnHandle_t handle;
static const bool YES = true;

/* Every descriptor is kept until the end, and then destroyed with the handle in an order that a seed decides. */
static D kept[1024];
static size_t kept_count;

static D keep(D descriptor) { return kept[kept_count++] = descriptor; }

static void destroy_all(unsigned seed) {
    srand(seed);
    for (keep(NULL); kept_count > 0;) {
        D* chosen = &kept[seed == 0 ? kept_count - 1 : (size_t)rand() % kept_count];
        OK(*chosen ? hipdnnBackendDestroyDescriptor(*chosen) : hipdnnDestroy(handle));
        *chosen = kept[--kept_count];
    }
}

#define CREATE(type) create(HIPDNN_BACKEND_##type##_DESCRIPTOR)
static D create(hipdnnBackendDescriptorType_t type) {
    D descriptor;
    OK(hipdnnBackendCreateDescriptor(type, &descriptor));
    return keep(descriptor);
}

static D finalized(D descriptor) {
    OK(FINALIZE(descriptor));
    return descriptor;
}

static bool last_error_says(const char* text) {
    char message[HIPDNN_ERROR_STRING_MAX_LENGTH];
    hipdnnGetLastErrorString(message, sizeof message);
    return strstr(message, text) != NULL;
}

static D open_tensor(int64_t uid, int64_t size) {
    D tensor = CREATE(TENSOR);
    OK(SET(tensor, TENSOR_UNIQUE_ID, INT64, 1, &uid));
    OK(SET(tensor, TENSOR_DATA_TYPE, DATA_TYPE, 1, I32(HIPDNN_DATA_FLOAT)));
    OK(SET(tensor, TENSOR_DIMENSIONS, INT64, 2, I64(1, size)));
    OK(SET(tensor, TENSOR_STRIDES, INT64, 2, I64(size, 1)));
    return tensor;
}

static D tensor(int64_t uid, int64_t size) { return finalized(open_tensor(uid, size)); }

static D open_subtraction(D a, D b, D c) {
    D operation = CREATE(OPERATION_POINTWISE);
    OK(SET(operation, OPERATION_POINTWISE_IN_0_EXT, BACKEND_DESCRIPTOR, 1, &a));
    OK(SET(operation, OPERATION_POINTWISE_IN_1_EXT, BACKEND_DESCRIPTOR, 1, &b));
    OK(SET(operation, OPERATION_POINTWISE_OUT_0_EXT, BACKEND_DESCRIPTOR, 1, &c));
    OK(SET(operation, POINTWISE_MODE, POINTWISE_MODE, 1, I32(HIPDNN_POINTWISE_SUB)));
    OK(SET(operation, POINTWISE_MATH_PREC, DATA_TYPE, 1, I32(HIPDNN_DATA_FLOAT)));
    return operation;
}

static D open_graph(D operation) {
    D graph = CREATE(OPERATIONGRAPH);
    OK(SET(graph, OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, 1, &operation));
    OK(SET(graph, OPERATIONGRAPH_HANDLE, HANDLE, 1, &handle));
    return graph;
}

/* Tensor 2 is tensor 0 minus tensor 1, of four floats each. */
static D difference(bool takes_overrides) {
    D graph = open_graph(finalized(open_subtraction(tensor(0, 4), tensor(1, 4), tensor(2, 4))));
    OK(SET(graph, OPERATIONGRAPH_IS_OVERRIDE_SHAPE_ENABLED_EXT, BOOLEAN, 1, &takes_overrides));
    return finalized(graph);
}

static D open_heuristic(D graph) {
    D heuristic = CREATE(ENGINEHEUR);
    OK(SET(heuristic, ENGINEHEUR_OPERATION_GRAPH, BACKEND_DESCRIPTOR, 1, &graph));
    OK(SET(heuristic, ENGINEHEUR_MODE, HEUR_MODE, 1, I32(HIPDNN_HEUR_MODE_FALLBACK)));
    return heuristic;
}

/* The names of the engines in their ranking, each followed by a space. */
static const char* ranking(D heuristic) {
    static char names[256];
    D configs[8], engine;
    OK(GET(finalized(heuristic), ENGINEHEUR_RESULTS, BACKEND_DESCRIPTOR, 0, NULL));
    int64_t count = n, id;
    for (int64_t i = 0; i < count; i++) configs[i] = CREATE(ENGINECFG);
    OK(GET(heuristic, ENGINEHEUR_RESULTS, BACKEND_DESCRIPTOR, count, configs));
    names[0] = 0;
    for (int64_t i = 0; i < count; i++) {
        OK(FETCH(finalized(configs[i]), ENGINECFG_ENGINE, BACKEND_DESCRIPTOR, 1, &engine));
        OK(FETCH(engine, ENGINE_GLOBAL_INDEX, INT64, 1, &id));
        OK(hipdnnBackendDestroyDescriptor(engine));
        OK(hipdnnGetEngineNameById_ext(handle, id, names + strlen(names), &(size_t){30}));
        strcat(names, " ");
    }
    return names;
}

static D engine_named(D graph, const char* name) {
    int64_t id;
    OK(hipdnnGetEngineIdByName_ext(handle, name, &id));
    D engine = CREATE(ENGINE);
    OK(SET(engine, ENGINE_OPERATION_GRAPH, BACKEND_DESCRIPTOR, 1, &graph));
    OK(SET(engine, ENGINE_GLOBAL_INDEX, INT64, 1, &id));
    return finalized(engine);
}

static D open_config(D engine) {
    D config = CREATE(ENGINECFG);
    OK(SET(config, ENGINECFG_ENGINE, BACKEND_DESCRIPTOR, 1, &engine));
    return config;
}

static D plan_of(D config) {
    D plan = CREATE(EXECUTION_PLAN);
    OK(SET(plan, EXECUTION_PLAN_ENGINE_CONFIG, BACKEND_DESCRIPTOR, 1, (D[]){finalized(config)}));
    return finalized(plan);
}

static float a[4] = {5, 6, 7, 8}, b[4] = {3, 3, 3, 3}, c[4];
static void* workspace;

static D open_pack(void) {
    D pack = CREATE(VARIANT_PACK);
    OK(SET(pack, VARIANT_PACK_DATA_POINTERS, VOID_PTR, 3, ((void*[]){b, a, c})));
    OK(SET(pack, VARIANT_PACK_UNIQUE_IDS, INT64, 3, I64(1, 0, 2)));
    OK(SET(pack, VARIANT_PACK_WORKSPACE, VOID_PTR, 1, &workspace));
    return pack;
}

/* Each tensor has only three elements. */
static D open_resizing_pack(void) {
    D pack = open_pack();
    OK(SET(pack, VARIANT_PACK_OVERRIDE_UNIQUE_IDS_EXT, INT64, 3, I64(0, 1, 2)));
    OK(SET(pack, VARIANT_PACK_OVERRIDE_LENGTHS_EXT, INT64, 3, I64(2, 2, 2)));
    OK(SET(pack, VARIANT_PACK_OVERRIDE_SHAPES_EXT, INT64, 6, I64(1, 3, 1, 3, 1, 3)));
    OK(SET(pack, VARIANT_PACK_OVERRIDE_STRIDES_EXT, INT64, 6, I64(3, 1, 3, 1, 3, 1)));
    return pack;
}

static hipdnnStatus_t execute(D plan, D pack) {
    memset(c, 0, sizeof c);
    return hipdnnBackendExecute(handle, plan, finalized(pack));
}

#define ACT(control, action) SET(control, PROFILING_##action##_EXT, BOOLEAN, 1, &YES)

typedef struct {
    float milliseconds;
    bool was_stalled, timed_out;
} Sample;

static Sample execute_timed(D control, D plan, D pack, bool stalls) {
    Sample sample = {-1, true, true};
    OK(ACT(control, RESET));
    OK(SET(control, PROFILING_HANDLE_EXT, HANDLE, 1, &handle));
    if (stalls) OK(ACT(control, STALL_ARM));
    OK(ACT(control, START));
    OK(execute(plan, pack));
    OK(ACT(control, STOP));
    if (stalls) OK(ACT(control, STALL_RELEASE));
    OK(FETCH(finalized(control), PROFILING_ELAPSED_MS_EXT, FLOAT, 1, &sample.milliseconds));
    OK(FETCH(control, PROFILING_STALL_USED_EXT, BOOLEAN, 1, &sample.was_stalled));
    OK(FETCH(control, PROFILING_STALL_TIMED_OUT_EXT, BOOLEAN, 1, &sample.timed_out));
    return sample;
}
