/* Loading and using plugins. The argument is a directory with the mocks in engines/ and heuristics/. */
#include "frontend.h"

static void use_only(const char* directory, const char* engines) {
    char paths[2][512];
    snprintf(paths[0], sizeof paths[0], "%s/%s", directory, engines);
    snprintf(paths[1], sizeof paths[1], "%s/heuristics/reverse", directory); /* a name without lib and .so */
    OK(hipdnnSetEnginePluginPaths_ext(1, (const char*[]){paths[0]}, HIPDNN_PLUGIN_LOADING_ABSOLUTE));
    OK(hipdnnSetHeuristicPluginPaths_ext(1, (const char*[]){paths[1]}, HIPDNN_PLUGIN_LOADING_ADDITIVE));
    OK(hipdnnCreate(&handle));
}

static void ranks(void) {
    D graph = difference(false);
    ASSERT(!strcmp(ranking(open_heuristic(graph)), "sound cpu reference "));
    setenv("HIPDNN_HEUR_POLICY_ORDER", "missing, reverse", 1);
    ASSERT(!strcmp(ranking(open_heuristic(graph)), "reference cpu sound "));
    unsetenv("HIPDNN_HEUR_POLICY_ORDER");

    /* A run-time scalar needs API 1.2, and the mock has 1.1. */
    D scalar = open_tensor(1, 1);
    OK(SET(scalar, TENSOR_IS_RUNTIME_PASS_BY_VALUE_EXT, BOOLEAN, 1, &YES));
    graph = finalized(open_graph(finalized(open_subtraction(tensor(0, 4), finalized(scalar), tensor(2, 4)))));
    ASSERT(!strcmp(ranking(open_heuristic(graph)), "cpu reference "));
}

static void has_knobs_and_notes(D engine) {
    D knobs[2];
    int32_t notes[2];
    int64_t step;
    bool is_deprecated;
    char choices[16];
    OK(FETCH(engine, ENGINE_BEHAVIOR_NOTE, BEHAVIOR_NOTE, 2, notes));
    OK(FETCH(engine, ENGINE_KNOB_INFO, BACKEND_DESCRIPTOR, 2, knobs));
    OK(FETCH(keep(knobs[0]), KNOB_INFO_STRIDE, INT64, 1, &step));
    OK(FETCH(keep(knobs[1]), KNOB_INFO_DEPRECATED, BOOLEAN, 1, &is_deprecated));
    OK(GET(knobs[1], KNOB_INFO_VALID_VALUES_STRING, CHAR, 16, choices));
    ASSERT(notes[1] == 99 && step == 2 && is_deprecated && n == 11 && !memcmp(choices, "fast\0exact", 11));
    OK(GET(knobs[1], KNOB_INFO_VALID_VALUES_STRING, CHAR, 10, choices));
    ASSERT(n == 5);
}

static uint8_t saved[4096];
static size_t saved_size;

static void runs(void) {
    D engine = engine_named(difference(true), "sound"), config = open_config(engine), choice = CREATE(KNOB_CHOICE);
    has_knobs_and_notes(engine);
    OK(SET(choice, KNOB_CHOICE_KNOB_TYPE, CHAR, 4, "mode"));
    OK(SET(choice, KNOB_CHOICE_KNOB_VALUE, CHAR, 5, "exact"));
    OK(SET(config, ENGINECFG_KNOB_CHOICES, BACKEND_DESCRIPTOR, 1, (D[]){finalized(choice)}));
    D plan = plan_of(config), restored;
    int64_t sizes[2];
    OK(FETCH(config, ENGINECFG_WORKSPACE_SIZE, INT64, 1, &sizes[0]));
    OK(FETCH(plan, EXECUTION_PLAN_WORKSPACE_SIZE, INT64, 1, &sizes[1]));
    ASSERT(sizes[0] == 100 && sizes[1] == 64);

    workspace = NULL;
    IS(HIPDNN_STATUS_PLUGIN_ERROR, execute(plan, open_pack()));
    ASSERT(last_error_says("mock trouble"));
    workspace = saved;
    OK(hipdnnSetStream(handle, (hipStream_t)7));
    OK(hipdnnBackendGetSerializedExecutionPlan_ext(plan, sizeof saved, &saved_size, saved));
    OK(hipdnnBackendCreateAndDeserializeExecutionPlan_ext(handle, &restored, saved, saved_size));
    OK(execute(keep(restored), open_resizing_pack()));
    ASSERT(c[0] == 43 && c[1] == 7 && c[2] == 3);
}

int main(int count, char** arguments) {
    char path[512];
    size_t paths, longest;
    D plan;
    use_only(arguments[1], "engines");
    OK(hipdnnBackendSetGlobalLogLevel_ext(HIPDNN_SEV_ERROR));
    ranks();
    runs();
    destroy_all(0);

    /* Without HIP our own engine declines, but plugins still run: one that names no devices and takes no log too. */
    setenv("FERRODNN_DEVICE", "hip", 1);
    OK(hipdnnSetPluginUnloadMode_ext(HIPDNN_PLUGIN_UNLOAD_EAGER));
    use_only(arguments[1], "engines/libfor_hip.so");
    OK(hipdnnGetLoadedEnginePluginPaths_ext(handle, &paths, NULL, &longest));
    BAD(hipdnnGetLoadedEnginePluginPaths_ext(handle, &paths, (char*[]){path}, &(size_t){longest - 1}));
    OK(hipdnnGetLoadedEnginePluginPaths_ext(handle, &paths, (char*[]){path}, &longest));
    ASSERT(paths == 1 && strstr(path, "libfor_hip.so"));
    ASSERT(!strcmp(ranking(open_heuristic(difference(false))), "for_hip "));
    IS(HIPDNN_STATUS_INTERNAL_ERROR, hipdnnBackendCreateAndDeserializeExecutionPlan_ext(handle, &plan, saved, saved_size));
    IS(HIPDNN_STATUS_INTERNAL_ERROR, ACT(create(HIPDNN_BACKEND_PROFILING_CONTROL_EXT), DEVICE_SYNC));
    ASSERT(last_error_says("cannot load AMD's HIP runtime"));
    destroy_all(1);
    return 0;
}
