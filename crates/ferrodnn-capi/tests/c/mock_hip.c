/* Stands in for libamdhip64, with one card and no compiler. It lists its calls, and its clock moves on by 2.5 ms with
   each event. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

char hip_calls[256];
int hip_status;
static float now;

static int note(const char* call) { return strcat(hip_calls, call), hip_status; }

int hipDrvGetErrorString(int status, const char** text) { return *text = "mock trouble", 0; }
int hipDeviceSynchronize(void) { return note("synchronize, "); }
int hipEventCreateWithFlags(float** event) { return hip_status ? hip_status : (*event = malloc(sizeof now), 0); }
int hipEventDestroy(float* event) { return free(event), 0; }
int hipEventSynchronize(float* event) { return note(*event == now ? "wait, " : "wait for an old event, "); }
int hipEventElapsedTime(float* milliseconds, float* start, float* stop) { return *milliseconds = *stop - *start, 0; }

int hipEventRecord(float* event, void* stream) {
    char call[32];
    snprintf(call, sizeof call, "record on %d, ", (int)(intptr_t)stream);
    return *event = now += 2.5f, note(call);
}

int hipGetDeviceCount(int* count) { return *count = 1, 0; }
int hipGetDevicePropertiesR0600(char* properties) { return strcpy(properties + 1160, "gfx942"), 0; }

/* These succeed, and leave their results as zeros. */
#define IDLE(name) int hip##name(void) { return 0; }
IDLE(Init) IDLE(DriverGetVersion) IDLE(DeviceGet) IDLE(DeviceGetName) IDLE(DeviceGetAttribute) IDLE(GetDevice) IDLE(SetDevice)
IDLE(Malloc) IDLE(Free) IDLE(MemsetD8) IDLE(MemcpyHtoD) IDLE(MemcpyDtoH)
IDLE(ModuleLoadData) IDLE(ModuleUnload) IDLE(ModuleGetFunction) IDLE(ModuleLaunchKernel)
IDLE(StreamGetCaptureInfo_v2) IDLE(ThreadExchangeStreamCaptureMode) IDLE(UserObjectCreate) IDLE(GraphRetainUserObject)
