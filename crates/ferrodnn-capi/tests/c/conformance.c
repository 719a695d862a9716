/* Every call sequence of hipDNN's frontend, and the status of each mistake. The argument seeds the order of destruction. */
#include <pthread.h>
#include <time.h>

#include "frontend.h"

/* Written by flatc: the KnobSetting ferrodnn.winograd = 0. */
static const uint8_t SETTING[] = {
    16, 0, 0, 0, 0, 0, 10, 0, 16, 0, 8, 0, 7, 0, 12, 0, 10, 0, 0, 0, 0, 0, 0, 1, 16, 0, 0, 0, 8, 0, 0, 0, 4, 0, 4, 0, 4,
    0, 0, 0, 17, 0, 0, 0, 102, 101, 114, 114, 111, 100, 110, 110, 46, 119, 105, 110, 111, 103, 114, 97, 100, 0, 0, 0};

static uint8_t bytes[1 << 14];
static char text[1 << 14];
static size_t size;

static void* has_no_last_error(void* unused) {
    hipdnnPeekLastErrorString_ext(text, sizeof text);
    ASSERT(text[0] == 0);
    return unused;
}

static void versions_handles_and_errors(void) {
    const char* version;
    OK(hipdnnGetVersion_ext(&version));
    ASSERT(!strcmp(version, hipdnnVersionString_ext()) && !strcmp(version, "0.4.0.ferrodnn"));
    NULL_POINTER(hipdnnGetVersion_ext(NULL));
    ASSERT(!strcmp(hipdnnGetErrorString(HIPDNN_STATUS_PLUGIN_ERROR), "HIPDNN_STATUS_PLUGIN_ERROR"));
    ASSERT(!strcmp(hipdnnGetErrorString((hipdnnStatus_t)-1), "HIPDNN_STATUS_UNKNOWN"));

    hipStream_t stream;
    NULL_POINTER(hipdnnCreate(NULL));
    NULL_POINTER(hipdnnDestroy(NULL));
    NULL_POINTER(hipdnnSetStream(NULL, NULL));
    NULL_POINTER(hipdnnGetStream(handle, NULL));
    OK(hipdnnSetStream(handle, (hipStream_t)8));
    OK(hipdnnGetStream(handle, &stream));
    ASSERT(stream == (hipStream_t)8);
    OK(hipdnnSetStream(handle, NULL));

    pthread_t thread; /* success has left the message, which belongs to this thread */
    ASSERT(!pthread_create(&thread, NULL, has_no_last_error, NULL) && !pthread_join(thread, NULL));
    hipdnnPeekLastErrorString_ext(text, 4);
    ASSERT(!strcmp(text, "str"));
    ASSERT(last_error_says("stream is null") && !last_error_says("stream"));
    hipdnnGetLastErrorString(NULL, 9);
    ASSERT(last_error_says("null or empty"));
}

static void creation(void) {
    D descriptor;
    for (int type = 0; type < 40; type++) {
        bool is_missing = type == 0 || type == 5 || type == 8 || type == 9 || type == 12 || type == 13 || type > 38;
        IS((is_missing ? HIPDNN_STATUS_NOT_SUPPORTED : HIPDNN_STATUS_SUCCESS), hipdnnBackendCreateDescriptor(type, &descriptor));
        if (is_missing) continue;
        BAD(FINALIZE(keep(descriptor)));
        NOT_SUPPORTED(hipdnnBackendSetAttribute(descriptor, 4409, HIPDNN_TYPE_INT64, 1, &n));
    }
    NULL_POINTER(hipdnnBackendCreateDescriptor(HIPDNN_BACKEND_TENSOR_DESCRIPTOR, NULL));
    NULL_POINTER(hipdnnBackendDestroyDescriptor(NULL));
    NULL_POINTER(FINALIZE(NULL));
    NULL_POINTER(SET(NULL, TENSOR_UNIQUE_ID, INT64, 1, &n));
    NULL_POINTER(GET(NULL, TENSOR_UNIQUE_ID, INT64, 0, NULL));
}

static void tensors(void) {
    int64_t numbers[4] = {-1, -1, -1, -1};
    bool flag;
    D t = open_tensor(7, 1), bare = tensor(8, 4);
    NOT_INITIALIZED(GET(t, TENSOR_UNIQUE_ID, INT64, 1, numbers));
    NOT_SUPPORTED(SET(t, TENSOR_IS_BY_VALUE, BOOLEAN, 1, &YES));
    BAD(SET(t, TENSOR_UNIQUE_ID, INT32, 1, NULL)); /* the tag is checked before the buffer, and that before the count */
    NULL_POINTER(SET(t, TENSOR_UNIQUE_ID, INT64, 0, NULL));
    BAD(SET(t, TENSOR_UNIQUE_ID, INT64, 2, numbers));
    BAD(SET(t, TENSOR_DIMENSIONS, INT64, 0, numbers));
    BAD(SET(t, TENSOR_DIMENSIONS, INT64, -1, numbers));
    BAD(SET(t, TENSOR_DATA_TYPE, DATA_TYPE, 1, I32(99)));
    BAD(SET(t, TENSOR_VALUE_EXT, CHAR, 8, numbers));
    OK(SET(t, TENSOR_VALUE_EXT, CHAR, 4, &(float){2.5f}));
    OK(SET(t, TENSOR_NAME_EXT, CHAR, 5, "scale and no more"));
    OK(SET(t, TENSOR_STRIDES, INT64, 1, I64(1)));
    BAD(FINALIZE(t));
    OK(SET(t, TENSOR_STRIDES, INT64, 2, I64(9, 1)));
    OK(FINALIZE(finalized(t)));
    NOT_INITIALIZED(SET(t, TENSOR_UNIQUE_ID, INT64, 1, numbers));

    NOT_SUPPORTED(GET(t, ENGINE_GLOBAL_INDEX, INT64, 1, numbers));
    BAD(GET(t, TENSOR_STRIDES, INT32, 1, numbers));
    BAD(GET(t, TENSOR_STRIDES, INT64, -1, numbers));
    NULL_POINTER(FETCH(t, TENSOR_STRIDES, INT64, 0, numbers));
    OK(GET(t, TENSOR_STRIDES, INT64, 4, NULL));
    ASSERT(n == 2);
    OK(GET(t, TENSOR_STRIDES, INT64, 1, numbers));
    ASSERT(n == 1 && numbers[0] == 9 && numbers[1] == -1);
    OK(GET(t, TENSOR_NAME_EXT, CHAR, 0, NULL));
    ASSERT(n == 6);
    OK(GET(t, TENSOR_NAME_EXT, CHAR, 3, text));
    ASSERT(n == 3 && !strcmp(text, "sc"));
    OK(GET(t, TENSOR_NAME_EXT, CHAR, 9, memset(text, 'x', 10)));
    ASSERT(n == 6 && !memcmp(text, "scale\0\0\0\0x", 10));
    OK(FETCH(t, TENSOR_IS_BY_VALUE, BOOLEAN, 1, &flag));
    float value[2];
    BAD(GET(t, TENSOR_VALUE_EXT, CHAR, 3, value));
    OK(GET(t, TENSOR_VALUE_EXT, CHAR, 8, value));
    ASSERT(flag && n == 4 && value[0] == 2.5f);

    BAD(GET(bare, TENSOR_VALUE_EXT, CHAR, 8, value));
    OK(GET(bare, TENSOR_NAME_EXT, CHAR, 0, NULL));
    ASSERT(n == 1);
    OK(FETCH(bare, TENSOR_BYTE_ALIGNMENT, INT64, 1, numbers));
    OK(FETCH(bare, TENSOR_IS_RUNTIME_PASS_BY_VALUE_EXT, BOOLEAN, 1, &flag));
    ASSERT(numbers[0] == 16 && !flag);
}

static void operations(void) {
    D x = tensor(0, 4), got[2] = {NULL, NULL}, op = open_subtraction(x, x, tensor(1, 4));
    BAD(SET(op, OPERATION_POINTWISE_IN_2_EXT, BACKEND_DESCRIPTOR, 1, got));
    BAD(SET(op, OPERATION_POINTWISE_IN_2_EXT, BACKEND_DESCRIPTOR, 1, &op));
    NOT_FINALIZED(SET(op, OPERATION_POINTWISE_IN_2_EXT, BACKEND_DESCRIPTOR, 1, (D[]){open_tensor(2, 4)}));
    OK(SET(op, POINTWISE_RELU_LOWER_CLIP, FLOAT, 1, &(float){0}));
    OK(FINALIZE(finalized(op)));

    float clip = 9;
    int32_t type;
    OK(GET(op, POINTWISE_RELU_UPPER_CLIP, FLOAT, 1, &clip));
    ASSERT(n == 0 && clip == 9);
    OK(GET(op, POINTWISE_RELU_LOWER_CLIP, FLOAT, 1, &clip));
    ASSERT(n == 1 && clip == 0);
    OK(GET(op, OPERATION_POINTWISE_IN_2_EXT, BACKEND_DESCRIPTOR, 1, got));
    ASSERT(n == 0 && !got[0]);
    NULL_POINTER(FETCH(op, OPERATION_POINTWISE_IN_2_EXT, BACKEND_DESCRIPTOR, 1, got));
    OK(FETCH(op, OPERATION_TYPE_EXT, OPERATION_TYPE_EXT, 1, &type));
    ASSERT(type == HIPDNN_OPERATION_TYPE_POINTWISE_EXT);
    OK(FETCH(op, OPERATION_POINTWISE_IN_0_EXT, BACKEND_DESCRIPTOR, 1, &got[0]));
    OK(FETCH(op, OPERATION_POINTWISE_IN_0_EXT, BACKEND_DESCRIPTOR, 1, &got[1]));
    ASSERT(keep(got[0]) != keep(got[1]) && got[0] != x);

    D custom = create(HIPDNN_BACKEND_OPERATION_CUSTOM_OP_DESCRIPTOR_EXT);
    OK(SET(custom, OPERATION_CUSTOM_OP_ID_EXT, CHAR, 7, "unknown"));
    OK(SET(custom, OPERATION_CUSTOM_OP_INPUTS_EXT, BACKEND_DESCRIPTOR, 2, got));
    OK(SET(custom, OPERATION_CUSTOM_OP_OUTPUTS_EXT, BACKEND_DESCRIPTOR, 1, (D[]){tensor(1, 4)}));
    OK(SET(custom, OPERATION_CUSTOM_OP_DATA_EXT, CHAR, 3, "a\0b"));
    OK(SET(custom, CUSTOM_OP_COMP_TYPE_EXT, DATA_TYPE, 1, I32(HIPDNN_DATA_FLOAT)));
    OK(GET(finalized(custom), OPERATION_CUSTOM_OP_INPUTS_EXT, BACKEND_DESCRIPTOR, 1, got));
    ASSERT(n == 2 && keep(got[0]));
    OK(GET(custom, OPERATION_CUSTOM_OP_DATA_EXT, CHAR, 9, text));
    ASSERT(n == 3 && !memcmp(text, "a\0b", 3));

    /* A valid graph that nothing runs ranks no engine. An invalid one can be stored, but not ranked. */
    ASSERT(!strcmp(ranking(open_heuristic(finalized(open_graph(custom)))), "") && last_error_says("\"unknown\""));
    D mismatched = finalized(open_graph(finalized(open_subtraction(tensor(0, 4), tensor(1, 3), tensor(2, 4)))));
    BAD(FINALIZE(open_heuristic(mismatched)));
    ASSERT(last_error_says("do not broadcast"));
}

static void graphs(void) {
    D graph = CREATE(OPERATIONGRAPH), got[2], op = open_subtraction(tensor(0, 4), tensor(1, 4), tensor(2, 4));
    OK(hipdnnBackendGetSerializedBinaryGraph_ext(graph, 0, &size, NULL));
    OK(GET(graph, OPERATIONGRAPH_IO_DATA_TYPE_EXT, DATA_TYPE, 1, text));
    ASSERT(size > 0 && n == 0);
    NULL_POINTER(FETCH(graph, OPERATIONGRAPH_IO_DATA_TYPE_EXT, DATA_TYPE, 1, text));
    NULL_POINTER(SET(graph, OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, 1, (D[]){NULL}));
    NOT_FINALIZED(SET(graph, OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, 1, &op));
    NOT_SUPPORTED(SET(graph, OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, 1, (D[]){tensor(0, 4)}));
    NOT_SUPPORTED(SET(graph, OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, 1, &graph));
    NOT_SUPPORTED(GET(graph, OPERATIONGRAPH_HANDLE, HANDLE, 1, got));
    NOT_SUPPORTED(GET(graph, OPERATIONGRAPH_ENGINE_GLOBAL_COUNT, INT64, 0, NULL));
    NULL_POINTER(SET(graph, OPERATIONGRAPH_HANDLE, HANDLE, 1, (void*[]){NULL}));
    BAD(SET(graph, OPERATIONGRAPH_HANDLE, HANDLE, 2, NULL));
    OK(SET(graph, OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, 1, (D[]){finalized(op)}));
    BAD(FINALIZE(graph));
    OK(SET(graph, OPERATIONGRAPH_HANDLE, HANDLE, 1, &handle));
    op = finalized(open_subtraction(tensor(2, 4), tensor(3, 4), tensor(4, 4)));
    OK(SET(graph, OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, 1, &op));
    BAD(GET(graph, OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, 1, got));
    OK(GET(graph, OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, 2, got));
    ASSERT(n == 2 && keep(got[0]) && keep(got[1]));
    BAD(FINALIZE(graph));
    ASSERT(last_error_says("two tensor descriptors have uid 2"));
    OK(FINALIZE(difference(false)));
}

static void ranking_and_engines(void) {
    D graph = difference(false), heuristic = CREATE(ENGINEHEUR), got;
    int64_t ids[4];
    NOT_FINALIZED(GET(heuristic, ENGINEHEUR_RESULTS, BACKEND_DESCRIPTOR, 0, NULL));
    NOT_SUPPORTED(SET(heuristic, ENGINEHEUR_MODE, HEUR_MODE, 1, I32(1)));
    BAD(SET(heuristic, ENGINEHEUR_MODE, HEUR_MODE, 0, NULL));
    BAD(SET(heuristic, ENGINEHEUR_OPERATION_GRAPH, BACKEND_DESCRIPTOR, 1, &heuristic));
    NULL_POINTER(SET(heuristic, ENGINEHEUR_OPERATION_GRAPH, BACKEND_DESCRIPTOR, 1, (D[]){NULL}));
    NOT_FINALIZED(SET(heuristic, ENGINEHEUR_OPERATION_GRAPH, BACKEND_DESCRIPTOR, 1, (D[]){CREATE(OPERATIONGRAPH)}));
    ASSERT(!strcmp(ranking(heuristic = open_heuristic(graph)), "cpu reference "));
    BAD(FINALIZE(heuristic));
    BAD(GET(heuristic, ENGINEHEUR_MODE, HEUR_MODE, 2, ids));
    NULL_POINTER(GET(heuristic, ENGINEHEUR_OPERATION_GRAPH, BACKEND_DESCRIPTOR, 1, NULL));
    OK(FETCH(heuristic, ENGINEHEUR_OPERATION_GRAPH, BACKEND_DESCRIPTOR, 1, &got));
    OK(GET(keep(got), OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR, 0, NULL));
    NULL_POINTER(GET(heuristic, ENGINEHEUR_RESULTS, BACKEND_DESCRIPTOR, 1, (D[]){NULL}));
    NULL_POINTER(FETCH(heuristic, ENGINEHEUR_RESULTS, BACKEND_DESCRIPTOR, 1, &got));
    got = finalized(open_config(engine_named(graph, "cpu")));
    NOT_INITIALIZED(GET(heuristic, ENGINEHEUR_RESULTS, BACKEND_DESCRIPTOR, 1, &got));
    OK(GET(heuristic, ENGINEHEUR_POLICY_ORDER_EXT, INT64, 4, ids));
    ASSERT(n == 2 && ids[0] == 8780545043193714113 && ids[1] == -5112828146460458467);

    OK(SET(heuristic = open_heuristic(graph), ENGINEHEUR_FIND_FIRST_EXT, BOOLEAN, 1, &YES));
    ASSERT(!strcmp(ranking(heuristic), "cpu "));
    OK(SET(heuristic = open_heuristic(graph), ENGINEHEUR_POLICY_ORDER_EXT, INT64, 0, NULL));
    IS(HIPDNN_STATUS_INTERNAL_ERROR, FINALIZE(heuristic));
    setenv("HIPDNN_HEUR_FALLBACK_ENGINE_ORDER", "reference", 1);
    ASSERT(!strcmp(ranking(open_heuristic(graph)), "reference "));
    unsetenv("HIPDNN_HEUR_FALLBACK_ENGINE_ORDER");

    D engine = CREATE(ENGINE);
    OK(SET(engine, ENGINE_OPERATION_GRAPH, BACKEND_DESCRIPTOR, 1, &graph));
    OK(SET(engine, ENGINE_GLOBAL_INDEX, INT64, 1, I64(0)));
    BAD(FINALIZE(engine));
    BAD(FINALIZE(engine = engine_named(graph, "cpu")));
    int32_t notes[4];
    OK(GET(engine, ENGINE_BEHAVIOR_NOTE, BEHAVIOR_NOTE, 4, notes));
    ASSERT(n == 1 && notes[0] == HIPDNN_BEHAVIOR_NOTE_SUPPORTS_EXECUTION_PLAN_SERIALIZATION);
    OK(FETCH(engine, ENGINE_NAME_EXT, CHAR, 9, text));
    ASSERT(!strcmp(text, "cpu"));
    NOT_SUPPORTED(GET(engine, ENGINE_NUMERICAL_NOTE, NUMERICAL_NOTE, 0, NULL));
}

static void engine_lists(void) {
    char texts[4][64];
    size_t lengths[4];
    int64_t id, same;
    OK(hipdnnGetEngineCount_ext(handle, &size));
    ASSERT(size == 2);
#define INFO(function, index, first) \
    function(handle, index, &id, first, &lengths[0], texts[1], &lengths[1], texts[2], &lengths[2], texts[3], &lengths[3])
    OK(INFO(hipdnnGetEngineInfo_ext, 1, NULL));
    ASSERT(lengths[0] == sizeof "reference");
    OK(INFO(hipdnnGetEngineInfo_ext, 1, texts[0]));
    ASSERT(!strcmp(texts[0], "reference") && !strcmp(texts[1], "ferrodnn"));
    BAD(INFO(hipdnnGetEngineInfo_ext, 2, NULL));
    NULL_POINTER(hipdnnGetEngineInfo_ext(handle, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL));
    OK(hipdnnGetEngineIdByName_ext(handle, "reference", &same));
    ASSERT(id == same);
    NOT_SUPPORTED(hipdnnGetEngineIdByName_ext(handle, "MIOPEN_ENGINE", &same));
    NOT_SUPPORTED(hipdnnGetEngineNameById_ext(handle, 1, NULL, &size));
    OK(hipdnnGetEngineNameById_ext(handle, id, NULL, &size));
    BAD(hipdnnGetEngineNameById_ext(handle, id, text, &(size_t){size - 1}));

    OK(hipdnnGetHeuristicPolicyCount_ext(handle, &size));
    OK(INFO(hipdnnGetHeuristicPolicyInfo_ext, 0, NULL));
    OK(INFO(hipdnnGetHeuristicPolicyInfo_ext, 0, texts[0]));
    ASSERT(size == 2 && !strcmp(texts[0], "SelectionHeuristic::Config") && id == 8780545043193714113);
    BAD(INFO(hipdnnGetHeuristicPolicyInfo_ext, 2, NULL));
    NOT_SUPPORTED(hipdnnSetEnginePluginPaths_ext(0, NULL, HIPDNN_PLUGIN_LOADING_ABSOLUTE));
    NOT_SUPPORTED(hipdnnSetHeuristicPluginPaths_ext(0, NULL, HIPDNN_PLUGIN_LOADING_ABSOLUTE));
    BAD(hipdnnSetPluginUnloadMode_ext(2));
}

static void stored_rankings(void) {
    D graph = finalized(open_graph(finalized(open_subtraction(tensor(5, 9), tensor(6, 9), tensor(7, 9)))));
    D renumbered = finalized(open_graph(finalized(open_subtraction(tensor(2, 9), tensor(1, 9), tensor(0, 9)))));
    hipdnnAutotuneCacheWriteOutcome_ext_t outcome;
    int64_t id;
    OK(hipdnnGetEngineIdByName_ext(handle, "reference", &id));
#define WRITES(graph, count, expected)                                                   \
    OK(hipdnnBackendWriteEngineRankingResults_ext(handle, graph, &id, count, &outcome)); \
    ASSERT(outcome == HIPDNN_AUTOTUNE_CACHE_WRITE_##expected)
    NULL_POINTER(hipdnnBackendWriteEngineRankingResults_ext(NULL, graph, &id, 1, NULL));
    WRITES(NULL, 1, DECLINED_UNKEYABLE_OR_UNFINALIZED);
    WRITES(graph, 0, DECLINED_NO_ENGINES);
    WRITES(graph, 1, WRITTEN);
    WRITES(graph, 1, UNCHANGED);
    ASSERT(!strcmp(ranking(open_heuristic(renumbered)), "reference cpu "));
    setenv("HIPDNN_DISABLE_CACHE", "Yes", 1);
    WRITES(graph, 1, DECLINED_DISABLED);
    ASSERT(!strcmp(ranking(open_heuristic(renumbered)), "cpu reference "));
    unsetenv("HIPDNN_DISABLE_CACHE");
}

static void knobs(void) {
    D engine = engine_named(difference(false), "cpu"), knobs[16];
    int64_t value, tag;
    hipdnnBackendFlatbufferData_t serialized[16];
    OK(GET(engine, KNOB_INFO_SERIALIZED_VALUE, FLATBUFFER_DATA_STRUCT_EXT, 16, serialized));
    int64_t count = n;
    OK(GET(engine, ENGINE_KNOB_INFO, BACKEND_DESCRIPTOR, 16, knobs));
    ASSERT(n == count && count >= 5 && serialized[0].size > 0);
    for (int64_t i = 0; i < count; i++) keep(knobs[i]);
    OK(FETCH(knobs[2], KNOB_INFO_TYPE, CHAR, 99, text));
    OK(FETCH(knobs[2], KNOB_INFO_DEFAULT_VALUE_TYPE, INT64, 1, &tag));
    OK(FETCH(knobs[2], KNOB_INFO_DEFAULT_VALUE, INT64, 1, &value));
    ASSERT(!strcmp(text, "ferrodnn.winograd") && tag == HIPDNN_TYPE_INT64 && value == 1);
    BAD(FETCH(knobs[2], KNOB_INFO_DEFAULT_VALUE, DOUBLE, 1, &value));
    OK(GET(knobs[2], KNOB_INFO_MAXIMUM_VALUE, DOUBLE, 1, &value));
    ASSERT(n == 0);
    OK(GET(knobs[2], KNOB_INFO_MINIMUM_VALUE, INT64, 1, &value));
    ASSERT(n == 1 && value == 0);
    OK(GET(knobs[2], KNOB_INFO_VALID_VALUES_INT, INT64, 0, NULL));
    ASSERT(n == 0);
    OK(GET(knobs[2], KNOB_INFO_DESCRIPTION, CHAR, 0, NULL));
    ASSERT(n > 1);

    D info = CREATE(KNOB_INFO);
    BAD(SET(info, KNOB_INFO_TYPE, CHAR, 0, ""));
    BAD(SET(info, KNOB_INFO_STRIDE, INT64, 1, I64(0)));
    BAD(SET(info, KNOB_INFO_STRING_MAX_LENGTH, INT32, 1, I32(0)));
    OK(SET(info, KNOB_INFO_TYPE, CHAR, 4, "rate"));
    OK(SET(info, KNOB_INFO_DEFAULT_VALUE, DOUBLE, 1, &(double){2}));
    OK(SET(info, KNOB_INFO_MINIMUM_VALUE, DOUBLE, 1, &(double){0}));
    BAD(FINALIZE(info));
    OK(SET(info, KNOB_INFO_MAXIMUM_VALUE, DOUBLE, 1, &(double){1}));
    BAD(FINALIZE(info));
    OK(SET(info, KNOB_INFO_MAXIMUM_VALUE, INT64, 1, I64(3)));
    BAD(FINALIZE(info));
    OK(SET(info, KNOB_INFO_MAXIMUM_VALUE, DOUBLE, 1, &(double){3}));
    BAD(FINALIZE(finalized(info)));

    D choice = CREATE(KNOB_CHOICE), config = open_config(engine);
    OK(SET(choice, KNOB_CHOICE_KNOB_TYPE, CHAR, 13, "ferrodnn.tf32"));
    OK(SET(choice, KNOB_CHOICE_KNOB_VALUE, INT64, 1, I64(7)));
    NOT_FINALIZED(SET(config, ENGINECFG_KNOB_CHOICES, BACKEND_DESCRIPTOR, 1, &choice));
    BAD(GET(finalized(choice), KNOB_CHOICE_KNOB_VALUE, CHAR, 9, text));
    OK(SET(config, ENGINECFG_KNOB_CHOICES, BACKEND_DESCRIPTOR, 1, &choice));
    BAD(FINALIZE(config));
    ASSERT(last_error_says("ferrodnn.tf32 goes from 0 to 3"));
#define SETTINGS(pointer, size) \
    SET(config, KNOB_CHOICE_SERIALIZED_VALUE, FLATBUFFER_DATA_STRUCT_EXT, 1, (&(hipdnnBackendFlatbufferData_t){pointer, size}))
    config = open_config(engine);
    NULL_POINTER(SETTINGS(NULL, 9));
    BAD(SETTINGS(SETTING, 0));
    BAD(SETTINGS(SETTING, 9));
    OK(SETTINGS(SETTING, sizeof SETTING));
    OK(execute(plan_of(config), open_pack()));
    OK(FETCH(config, ENGINECFG_WORKSPACE_SIZE, INT64, 1, &value));
    NOT_SUPPORTED(GET(config, ENGINECFG_KNOB_CHOICES, BACKEND_DESCRIPTOR, 0, NULL));
    ASSERT(c[3] == 5 && value >= 0);
}

static void execution(void) {
    D plan = plan_of(open_config(engine_named(difference(false), "cpu"))), pack = open_pack();
    D resizable = plan_of(open_config(engine_named(difference(true), "cpu")));
    int64_t uids[3];
    bool flag;
    BAD(GET(plan, EXECUTION_PLAN_TENSOR_UIDS_EXT, INT64, 2, uids));
    OK(GET(plan, EXECUTION_PLAN_TENSOR_UIDS_EXT, INT64, 3, uids));
    OK(FETCH(resizable, EXECUTION_PLAN_IS_OVERRIDE_SHAPE_ENABLED_EXT, BOOLEAN, 1, &flag));
    ASSERT(n == 3 && uids[0] == 0 && uids[1] == 2 && uids[2] == 1 && flag);
    BAD(GET(plan, EXECUTION_PLAN_WORKSPACE_SIZE, INT64, 0, NULL));
    NOT_SUPPORTED(GET(plan, EXECUTION_PLAN_HANDLE, HANDLE, 1, uids));
    NULL_POINTER(SET(CREATE(EXECUTION_PLAN), EXECUTION_PLAN_HANDLE, HANDLE, 1, (void*[]){NULL}));

    BAD(hipdnnBackendExecute(handle, plan, pack));
    BAD(execute(pack, pack));
    BAD(execute(CREATE(EXECUTION_PLAN), pack));
    NULL_POINTER(hipdnnBackendExecute(NULL, plan, pack));
    NULL_POINTER(hipdnnBackendExecute(handle, plan, NULL));
    NULL_POINTER(GET(pack, VARIANT_PACK_UNIQUE_IDS, INT64, 0, NULL));
    NULL_POINTER(FETCH(pack, VARIANT_PACK_DATA_POINTERS, VOID_PTR, 3, uids));
    OK(GET(pack, VARIANT_PACK_UNIQUE_IDS, INT64, 0, uids));
    OK(execute(plan, pack));
    ASSERT(n == 3 && c[0] == 2 && c[3] == 5);

    OK(SET(pack = open_pack(), VARIANT_PACK_UNIQUE_IDS, INT64, 2, I64(1, 0)));
    BAD(FINALIZE(pack));
    OK(SET(pack, VARIANT_PACK_UNIQUE_IDS, INT64, 3, I64(1, 0, 9)));
    BAD(execute(plan, pack));
    ASSERT(last_error_says("tensor 2 has no buffer"));
    OK(SET(pack = open_pack(), VARIANT_PACK_DATA_POINTERS, VOID_PTR, 3, ((void*[]){b, text + 1, c})));
    BAD(execute(plan, pack));

    NOT_SUPPORTED(execute(plan, open_resizing_pack()));
    OK(execute(resizable, open_resizing_pack()));
    ASSERT(c[2] == 4 && c[3] == 0);
    OK(SET(pack = open_resizing_pack(), VARIANT_PACK_OVERRIDE_LENGTHS_EXT, INT64, 2, I64(2, 2)));
    BAD(execute(resizable, pack));
    OK(SET(pack = open_resizing_pack(), VARIANT_PACK_OVERRIDE_LENGTHS_EXT, INT64, 3, I64(2, 2, 3)));
    BAD(execute(resizable, pack));
    OK(SET(pack = open_resizing_pack(), VARIANT_PACK_OVERRIDE_LENGTHS_EXT, INT64, 3, I64(2, 4, 0)));
    IS(HIPDNN_STATUS_BAD_PARAM_OUT_OF_BOUND, execute(resizable, pack));
}

static void saved_graphs(void) {
    D graph = difference(false), loaded;
    NULL_POINTER(hipdnnBackendGetSerializedJsonGraph_ext(graph, 0, NULL, NULL));
    BAD(hipdnnBackendGetSerializedJsonGraph_ext(tensor(0, 1), 0, &size, NULL));
    OK(hipdnnBackendGetSerializedJsonGraph_ext(graph, 0, &size, NULL));
    IS(HIPDNN_STATUS_BAD_PARAM_SIZE_INSUFFICIENT, hipdnnBackendGetSerializedJsonGraph_ext(graph, size - 1, &size, text));
    OK(hipdnnBackendGetSerializedJsonGraph_ext(graph, size, &size, text));
    ASSERT(size == strlen(text) + 1 && strstr(text, "\"id\":"));
    BAD(hipdnnBackendCreateAndDeserializeJsonGraph_ext(&loaded, text, 0));
    BAD(hipdnnBackendCreateAndDeserializeJsonGraph_ext(&loaded, text, size / 2));
    NULL_POINTER(hipdnnBackendCreateAndDeserializeJsonGraph_ext(&loaded, NULL, size));
    for (size_t length = size - 1; length <= size; length++) {
        OK(hipdnnBackendCreateAndDeserializeJsonGraph_ext(&loaded, text, length));
        OK(SET(keep(loaded), OPERATIONGRAPH_HANDLE, HANDLE, 1, &handle));
        OK(hipdnnBackendGetSerializedJsonGraph_ext(finalized(loaded), sizeof bytes, &size, (char*)bytes));
        ASSERT(!strcmp(text, (char*)bytes));
    }
    strstr(text, "\"in_0_tensor_uid\":0")[18] = '9';
    IS(HIPDNN_STATUS_INTERNAL_ERROR, hipdnnBackendCreateAndDeserializeJsonGraph_ext(&loaded, text, size));
    strstr(text, "\"major\":1")[8] = '2';
    NOT_SUPPORTED(hipdnnBackendCreateAndDeserializeJsonGraph_ext(&loaded, text, size));

    OK(hipdnnBackendGetSerializedBinaryGraph_ext(graph, sizeof bytes, &size, bytes));
    BAD(hipdnnBackendCreateAndDeserializeGraph_ext(&loaded, bytes, 0));
    BAD(hipdnnBackendCreateAndDeserializeGraph_ext(&loaded, bytes, size / 2));
    OK(hipdnnBackendCreateAndDeserializeGraph_ext(&loaded, bytes, size));
    OK(SET(keep(loaded), OPERATIONGRAPH_NAME_EXT, CHAR, 7, "renamed"));
    OK(hipdnnBackendGetSerializedJsonGraph_ext(loaded, sizeof text, &size, text));
    ASSERT(strstr(text, "renamed") && !strstr(text, "\"id\":"));
}

static void saved_plans(void) {
    D graph = difference(false), plan = plan_of(open_config(engine_named(graph, "cpu"))), loaded;
    int flags;
    int64_t id, cpu;
    NOT_INITIALIZED(hipdnnBackendGetSerializedExecutionPlan_ext(CREATE(EXECUTION_PLAN), 0, &size, NULL));
    OK(hipdnnBackendGetSerializedBinaryGraphAndPlan_ext(graph, NULL, sizeof bytes, &size, bytes));
    OK(hipdnnBackendGetSerializedBinaryContents_ext(bytes, size, &flags));
    ASSERT(flags == 1);
    BAD(hipdnnBackendCreateAndDeserializeExecutionPlan_ext(handle, &loaded, bytes, size));
    BAD(hipdnnBackendGetSerializedBinaryContents_ext(bytes, 12, &flags));
    OK(hipdnnBackendGetSerializedBinaryContents_ext(bytes, 3, &flags));

    for (int is_bare = 0; is_bare < 2; is_bare++) {
        OK(is_bare ? hipdnnBackendGetSerializedExecutionPlan_ext(plan, sizeof bytes, &size, bytes)
                   : hipdnnBackendGetSerializedBinaryGraphAndPlan_ext(graph, plan, sizeof bytes, &size, bytes));
        OK(hipdnnBackendGetSerializedBinaryContents_ext(bytes, size, &flags));
        ASSERT(flags == (is_bare ? 1 : 3));
        if (!is_bare) OK(hipdnnBackendCreateAndDeserializeGraph_ext(&kept[kept_count++], bytes, size));
        BAD(hipdnnBackendCreateAndDeserializeExecutionPlan_ext(handle, &loaded, bytes, 0));
        OK(hipdnnBackendCreateAndDeserializeExecutionPlan_ext(handle, &loaded, bytes, size));
        NULL_POINTER(GET(keep(loaded), EXECUTION_PLAN_ENGINE_CONFIG, BACKEND_DESCRIPTOR, 1, &id));
        OK(FETCH(loaded, EXECUTION_PLAN_ENGINE_GLOBAL_INDEX_EXT, INT64, 1, &id));
        OK(hipdnnGetEngineIdByName_ext(handle, "cpu", &cpu));
        OK(execute(loaded, open_pack()));
        ASSERT(id == cpu && c[1] == 3);
    }
    bytes[size / 2] ^= 1;
    BAD(hipdnnBackendCreateAndDeserializeExecutionPlan_ext(handle, &loaded, bytes, size));
}

static void count_message(void* count, hipdnnSeverity_t severity, const char* message) { ++*(int*)count; }

static void logging(void) {
    int at_once = 0, later = 0;
    hipdnnSeverity_t level;
    BAD(hipdnnBackendGetGlobalLogLevel_ext(NULL));
    BAD(hipdnnBackendSetGlobalLogLevel_ext(5));
    OK(hipdnnBackendGetGlobalLogLevel_ext(&level));
    ASSERT(level == HIPDNN_SEV_OFF);
    BAD(hipdnnSetUserLogCallback_ext(NULL, HIPDNN_SEV_INFO, HIPDNN_LOG_CALLBACK_SYNC, &later));
    BAD(hipdnnSetUserLogCallback_ext(count_message, HIPDNN_SEV_INFO, HIPDNN_LOG_CALLBACK_SYNC, NULL));
    BAD(hipdnnSetUserLogCallback_ext(count_message, HIPDNN_SEV_INFO, 2, &later));
    BAD(hipdnnSetUserLogCallback_ext(count_message, HIPDNN_SEV_OFF, HIPDNN_LOG_CALLBACK_SYNC, &later));
    OK(hipdnnSetUserLogCallback_ext(count_message, HIPDNN_SEV_INFO, HIPDNN_LOG_CALLBACK_SYNC, &at_once));
    OK(hipdnnSetUserLogCallback_ext(count_message, HIPDNN_SEV_ERROR, HIPDNN_LOG_CALLBACK_SYNC, &at_once));
    OK(hipdnnSetUserLogCallback_ext(count_message, HIPDNN_SEV_INFO, HIPDNN_LOG_CALLBACK_ASYNC, &later));
    OK(hipdnnBackendSetGlobalLogLevel_ext(HIPDNN_SEV_WARN));
    hipdnnLoggingCallback_ext(HIPDNN_SEV_INFO, "filtered by the global level");
    hipdnnLoggingCallback_ext(HIPDNN_SEV_WARN, "a warning");
    NULL_POINTER(hipdnnDestroy(NULL));
    OK(hipdnnSetUserLogCallback_ext(count_message, HIPDNN_SEV_OFF, HIPDNN_LOG_CALLBACK_SYNC, &at_once));
    OK(hipdnnSetUserLogCallback_ext(count_message, HIPDNN_SEV_OFF, HIPDNN_LOG_CALLBACK_ASYNC, &later));
    hipdnnLoggingCallback_ext(HIPDNN_SEV_FATAL, "after removal");
    ASSERT(at_once == 1 && later == 2);
    OK(hipdnnBackendSetGlobalLogLevel_ext(HIPDNN_SEV_OFF));
}

static double now_in_milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

static void profiling(void) {
    D control = create(HIPDNN_BACKEND_PROFILING_CONTROL_EXT);
    hipdnnHandle_t other;
    float milliseconds = -1;
    OK(ACT(control, RESET));
    OK(ACT(control, DEVICE_SYNC));
    BAD(ACT(control, START));
    BAD(ACT(control, STALL_ARM));
    BAD(SET(control, PROFILING_RESET_EXT, INT64, 1, &n));
    NOT_SUPPORTED(ACT(control, STALL_USED));
    OK(SET(control, PROFILING_HANDLE_EXT, HANDLE, 1, &handle));
    OK(SET(control, PROFILING_HANDLE_EXT, HANDLE, 1, &handle));
    OK(hipdnnCreate(&other));
    BAD(SET(control, PROFILING_HANDLE_EXT, HANDLE, 1, &other));
    OK(hipdnnDestroy(other));
    OK(hipdnnSetStream(handle, (hipStream_t)8));
    BAD(SET(control, PROFILING_HANDLE_EXT, HANDLE, 1, &handle));
    OK(hipdnnSetStream(handle, NULL));

    BAD(ACT(control, STOP));
    OK(ACT(control, START));
    BAD(ACT(control, START));
    BAD(ACT(control, STALL_ARM));
    BAD(FINALIZE(control));
    OK(ACT(control, RESET)); /* as after an execution that failed; the handle stays */
    BAD(ACT(control, STOP));

    double before = now_in_milliseconds();
    OK(ACT(control, START));
    nanosleep(&(struct timespec){0, 5000000}, NULL);
    OK(ACT(control, STOP));
    double around = now_in_milliseconds() - before;
    BAD(ACT(control, STOP));
    NOT_INITIALIZED(FETCH(control, PROFILING_ELAPSED_MS_EXT, FLOAT, 1, &milliseconds));
    OK(FETCH(finalized(control), PROFILING_ELAPSED_MS_EXT, FLOAT, 1, &milliseconds));
    ASSERT(milliseconds >= 5 && milliseconds <= around);
    BAD(FINALIZE(control));
    NOT_INITIALIZED(ACT(control, START));
    NOT_SUPPORTED(FETCH(control, PROFILING_RESET_EXT, BOOLEAN, 1, text));
    OK(ACT(control, RESET));
    NOT_INITIALIZED(FETCH(control, PROFILING_ELAPSED_MS_EXT, FLOAT, 1, &milliseconds));
}

/* One descriptor times every plan. A sample that was not stalled has the whole comparison made again without stalls. */
static void autotuning(void) {
    D graph = difference(false), control = create(HIPDNN_BACKEND_PROFILING_CONTROL_EXT), pack = open_pack();
    const char* names[2] = {"cpu", "reference"};
    D plans[2];
    int64_t ids[2];
    float least[2] = {1e9, 1e9};
    for (int i = 0; i < 2; i++) plans[i] = plan_of(open_config(engine_named(graph, names[i])));
    Sample stalled = execute_timed(control, plans[0], pack, true);
    ASSERT(stalled.milliseconds > 0 && !stalled.was_stalled && !stalled.timed_out && c[3] == 5);
    for (int i = 0; i < 2; i++) {
        OK(execute(plans[i], pack));
        for (int run = 0; run < 3; run++) {
            Sample sample = execute_timed(control, plans[i], pack, false);
            ASSERT(sample.milliseconds > 0 && !sample.was_stalled && !sample.timed_out && c[3] == 5);
            if (sample.milliseconds < least[i]) least[i] = sample.milliseconds;
        }
    }
    int winner = least[1] < least[0];
    for (int i = 0; i < 2; i++) OK(FETCH(plans[i], EXECUTION_PLAN_ENGINE_GLOBAL_INDEX_EXT, INT64, 1, &ids[i != winner]));
    OK(hipdnnBackendWriteEngineRankingResults_ext(handle, graph, ids, 2, NULL));
    ASSERT(!strcmp(ranking(open_heuristic(graph)), winner ? "reference cpu " : "cpu reference "));
}

int main(int count, char** arguments) {
    OK(hipdnnCreate(&handle));
    workspace = malloc(32 << 20);
    versions_handles_and_errors();
    creation();
    tensors();
    operations();
    graphs();
    ranking_and_engines();
    engine_lists();
    stored_rankings();
    knobs();
    execution();
    saved_graphs();
    saved_plans();
    logging();
    profiling();
    autotuning();
    destroy_all((unsigned)atoi(arguments[1]));
    free(workspace);
    return 0;
}
