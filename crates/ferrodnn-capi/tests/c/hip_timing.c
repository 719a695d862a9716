/* Timing a plugin's plan in a process that has loaded the HIP runtime, which is mock_hip.c. */
#include "frontend.h"

extern char hip_calls[];
extern int hip_status;

static bool hip_was_asked(const char* calls) {
    bool is_same = !strcmp(hip_calls, calls);
    return hip_calls[0] = 0, is_same;
}

int main(void) {
    OK(hipdnnCreate(&handle));
    OK(hipdnnSetStream(handle, (hipStream_t)7));
    workspace = a;
    D plan = plan_of(open_config(engine_named(difference(false), "for_hip")));
    D control = create(HIPDNN_BACKEND_PROFILING_CONTROL_EXT);
    OK(ACT(control, DEVICE_SYNC));
    ASSERT(hip_was_asked("synchronize, "));
    for (int stalls = 0; stalls < 2; stalls++) {
        Sample sample = execute_timed(control, plan, open_pack(), stalls);
        ASSERT(sample.milliseconds == 2.5f && !sample.was_stalled && !sample.timed_out && c[0] == 42);
        ASSERT(hip_was_asked("record on 7, record on 7, wait, "));
    }

    OK(ACT(control, RESET));
    OK(ACT(control, START));
    OK(ACT(control, RESET));
    ASSERT(hip_was_asked("record on 7, record on 7, wait, "));

    hip_status = 1;
    IS(HIPDNN_STATUS_INTERNAL_ERROR, ACT(control, START));
    ASSERT(last_error_says("hipEventRecord failed: mock trouble"));
    control = create(HIPDNN_BACKEND_PROFILING_CONTROL_EXT);
    IS(HIPDNN_STATUS_INTERNAL_ERROR, SET(control, PROFILING_HANDLE_EXT, HANDLE, 1, &handle));
    destroy_all(1);
    return 0;
}
