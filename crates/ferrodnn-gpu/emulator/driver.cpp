// The calls that CUDA's driver and HIP's runtime share.
#include <dlfcn.h>

#include <chrono>

#include "host.h"

namespace emulator {
extern "C" {

int EITHER(cuInit, hipInit)(unsigned) { return SUCCESS; }
int EITHER(cuGetErrorString, hipDrvGetErrorString)(int status, const char** text) {
  return *text = status == OUT_OF_MEMORY ? "out of memory" : "invalid argument", SUCCESS;
}
int EITHER(cuDeviceGetCount, hipGetDeviceCount)(int* count) { return *count = 1, SUCCESS; }
int EITHER(cuDeviceGet, hipDeviceGet)(int* device, int ordinal) { return *device = ordinal, SUCCESS; }
int EITHER(cuCtxSynchronize, hipDeviceSynchronize)() { return SUCCESS; }
int EITHER(cuDriverGetVersion, hipDriverGetVersion)(int* version) { return *version = 0, SUCCESS; }

// A launch is over when its call returns, so an event is a reading of the host's clock.
using Event = std::chrono::steady_clock::time_point;

int EITHER(cuEventCreate, hipEventCreateWithFlags)(Event** event, unsigned) { return *event = new Event, SUCCESS; }
int EITHER(cuEventDestroy_v2, hipEventDestroy)(Event* event) { return delete event, SUCCESS; }
int EITHER(cuEventRecord, hipEventRecord)(Event* event, void*) { return *event = Event::clock::now(), SUCCESS; }
int EITHER(cuEventSynchronize, hipEventSynchronize)(Event*) { return SUCCESS; }
int EITHER(cuEventElapsedTime, hipEventElapsedTime)(float* milliseconds, Event* start, Event* stop) {
  return *milliseconds = std::chrono::duration<float, std::milli>(*stop - *start).count(), SUCCESS;
}

int EITHER(cuThreadExchangeStreamCaptureMode, hipThreadExchangeStreamCaptureMode)(int*) { return SUCCESS; }
int EITHER(cuUserObjectCreate, hipUserObjectCreate)() { return INVALID_VALUE; }
int EITHER(cuGraphRetainUserObject, hipGraphRetainUserObject)() { return INVALID_VALUE; }

// No stream of a caller's is ever captured.
int EITHER(cuStreamGetCaptureInfo_v2, hipStreamGetCaptureInfo_v2)(void*, int* status) { return *status = 0, SUCCESS; }

int EITHER(cuMemAlloc_v2, hipMalloc)(uint8_t** address, size_t bytes) { return (*address = allocate(bytes)) ? SUCCESS : OUT_OF_MEMORY; }
int EITHER(cuMemFree_v2, hipFree)(uint8_t* address) { return release(address), SUCCESS; }
int EITHER(cuMemsetD8_v2, hipMemsetD8)(void* to, uint8_t value, size_t bytes) { return memset(to, value, bytes), SUCCESS; }
int EITHER(cuMemcpyHtoD_v2, hipMemcpyHtoD)(void* to, const void* from, size_t bytes) { return memcpy(to, from, bytes), SUCCESS; }
int EITHER(cuMemcpyDtoH_v2, hipMemcpyDtoH)(void* to, const void* from, size_t bytes) { return memcpy(to, from, bytes), SUCCESS; }

int EITHER(cuModuleLoadData, hipModuleLoadData)(Kernel** module, const char* image) {
  char* contents;
  size_t size = strtoul(image, &contents, 10);
  std::filesystem::path directory = temporary_directory();
  std::ofstream(directory / "kernel.so", std::ios::binary).write(contents + 1, size);
  void* library = dlopen((directory / "kernel.so").c_str(), RTLD_NOW);
  std::filesystem::remove_all(directory);
  if (!library) return INVALID_VALUE;
  *module = new Kernel{reinterpret_cast<void (*)(const void*)>(dlsym(library, "emulate"))};
  (*module)->parameter_bytes = *static_cast<unsigned*>(dlsym(library, "parameter_bytes"));
  return SUCCESS;
}

int EITHER(cuModuleUnload, hipModuleUnload)(Kernel* module) { return delete module, SUCCESS; }
int EITHER(cuModuleGetFunction, hipModuleGetFunction)(Kernel** function, Kernel* module, const char* name) {
  return module->name = name, *function = module, SUCCESS;
}

}  // extern "C"
}  // namespace emulator
