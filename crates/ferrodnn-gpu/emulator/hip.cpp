// The calls that only HIP's runtime has. The build defines EMULATED_GFX, such as "gfx942".
#include <map>

#include "host.h"

namespace emulator {

constexpr unsigned SHARED_LIMIT = 64 << 10;

extern "C" {

int hipDeviceGetName(char* name, int size, int) { return snprintf(name, size, "emulated card"), SUCCESS; }
int hipGetDevice(int* device) { return *device = 0, SUCCESS; }
int hipSetDevice(int device) { return device == 0 ? SUCCESS : INVALID_VALUE; }

int hipDeviceGetAttribute(int* value, int attribute, int) {
  return *value = std::map<int, int>{{63, MULTIPROCESSORS}, {74, SHARED_LIMIT}}.at(attribute), SUCCESS;
}

int hipGetDevicePropertiesR0600(char* properties, int) {
  constexpr int BYTES = 1472, ARCHITECTURE = 1160;
  memset(properties, 0xff, BYTES);
  return strcpy(properties + ARCHITECTURE, EMULATED_GFX ":xnack-"), SUCCESS;
}

int hipModuleLaunchKernel(const Kernel* function, unsigned blocks, unsigned, unsigned, unsigned threads, unsigned, unsigned,
                          unsigned shared_bytes, void*, const void** arguments, void**) {
  if (blocks == 0 || threads - 1 >= MAX_THREADS || shared_bytes > SHARED_LIMIT) return INVALID_VALUE;
  return launch(function, blocks, threads, shared_bytes, arguments[0]), SUCCESS;
}

}  // extern "C"
}  // namespace emulator
