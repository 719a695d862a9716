/* Stands in for libamdhip64. It lists its calls, and its clock moves on by 2.5 ms with each event. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char hip_calls[256];
int hip_status;
static float now;

static int note(const char* call) { return strcat(hip_calls, call), hip_status; }

const char* hipGetErrorString(int status) { return "mock trouble"; }
int hipDeviceSynchronize(void) { return note("synchronize, "); }
int hipEventCreate(float** event) { return hip_status ? hip_status : (*event = malloc(sizeof now), 0); }
int hipEventDestroy(float* event) { return free(event), 0; }
int hipEventSynchronize(float* event) { return note(*event == now ? "wait, " : "wait for an old event, "); }
int hipEventElapsedTime(float* milliseconds, float* start, float* stop) { return *milliseconds = *stop - *start, 0; }

int hipEventRecord(float* event, void* stream) {
    char call[32];
    snprintf(call, sizeof call, "record on %d, ", (int)(intptr_t)stream);
    return *event = now += 2.5f, note(call);
}
