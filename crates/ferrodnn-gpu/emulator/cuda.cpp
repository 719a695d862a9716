// The calls that only CUDA's driver has. The build defines EMULATED_CAPABILITY, such as 90.
#include <map>
#include <vector>

#include "host.h"

namespace emulator {

constexpr int CAPABILITY = EMULATED_CAPABILITY, SHARED_LIMIT = (CAPABILITY >= 90 ? 227 : CAPABILITY >= 80 ? 99 : 64) << 10;

extern "C" {

int cuDeviceGetName(char* name, int size, int) { return snprintf(name, size, "emulated sm_%d", CAPABILITY), SUCCESS; }
int cuDevicePrimaryCtxRetain(void**, int) { return SUCCESS; }
int cuDevicePrimaryCtxRelease_v2(int) { return SUCCESS; }
int cuCtxPushCurrent_v2(void*) { return SUCCESS; }
int cuCtxPopCurrent_v2(void**) { return SUCCESS; }

int cuDeviceGetAttribute(int* value, int attribute, int) {
  const std::map<int, int> values = {{16, MULTIPROCESSORS}, {75, CAPABILITY / 10}, {76, CAPABILITY % 10}, {97, SHARED_LIMIT}};
  return *value = values.at(attribute), SUCCESS;
}

int cuFuncSetAttribute(Kernel*, int, int shared_bytes) {
  return shared_bytes <= SHARED_LIMIT ? SUCCESS : INVALID_VALUE;
}

int cuTensorMapEncodeTiled(TensorMap* map, int type, unsigned rank, uint8_t* address, const uint64_t* sizes,
                           const uint64_t* stride_bytes, const unsigned* box, const unsigned* steps, int, int swizzle,
                           int, int) {
  constexpr int TFLOAT32 = 11;
  const unsigned bytes = type == TFLOAT32 ? 4 : 1 << type;
  bool valid =
      rank == 5 && uintptr_t(map) % 64 == 0 && uintptr_t(address) % 16 == 0 && box[0] * bytes == 16u << swizzle;
  map->address = address;
  for (int axis = 0; axis < 5; axis++) {
    map->sizes[axis] = sizes[axis], map->box[axis] = box[axis], map->steps[axis] = steps[axis];
    map->stride_bytes[axis] = axis == 0 ? bytes : stride_bytes[axis - 1];
    valid &= sizes[axis] - 1 < 1ull << 32 && box[axis] - 1 < 256 && steps[axis] - 1 < 8;
    valid &= axis == 0 || (map->stride_bytes[axis] % 16 == 0 && map->stride_bytes[axis] < 1ull << 40);
  }
  return valid ? SUCCESS : INVALID_VALUE;
}

struct LaunchConfig {
  unsigned grid[3], block[3], shared_bytes;
};

int cuLaunchKernelEx(const LaunchConfig* config, const Kernel* function, const void** arguments, void**) {
  if (config->grid[0] == 0 || config->block[0] - 1 >= MAX_THREADS) return INVALID_VALUE;
  return launch(function, config->grid[0], config->block[0], config->shared_bytes, arguments[0]), SUCCESS;
}

struct KernelNode {
  const Kernel* function;
  LaunchConfig config;
  const void** arguments;
};

struct Node {
  LaunchConfig config;
  const Kernel* function;
  alignas(64) uint8_t parameters[4096];
};

// A graph is a chain, and a node's handle is its number.
using Graph = std::vector<Node>;

int cuGraphCreate(Graph** graph, unsigned) { return *graph = new Graph, SUCCESS; }

int cuGraphAddKernelNode_v2(size_t* node, Graph* graph, void*, size_t, const KernelNode* added) {
  *node = graph->size();
  memcpy(graph->emplace_back(added->config, added->function).parameters, added->arguments[0], added->function->parameter_bytes);
  return SUCCESS;
}

int cuGraphAddDependencies_v2(Graph*, const size_t* from, const size_t* to, void*, size_t) {
  return *from + 1 == *to ? SUCCESS : INVALID_VALUE;
}

int cuGraphInstantiateWithFlags(Graph** executable, Graph* graph, uint64_t) {
  return *executable = new Graph(*graph), SUCCESS;
}
int cuGraphDestroy(Graph* graph) { return delete graph, SUCCESS; }
int cuGraphExecDestroy(Graph* graph) { return delete graph, SUCCESS; }

int cuGraphExecKernelNodeSetParams_v2(Graph* graph, size_t node, const KernelNode* update) {
  if (update->function != graph->at(node).function) return INVALID_VALUE;
  return memcpy(graph->at(node).parameters, update->arguments[0], update->function->parameter_bytes), SUCCESS;
}

int cuGraphLaunch(Graph* graph, void*) {
  for (auto& [config, function, parameters] : *graph) launch(function, config.grid[0], config.block[0], config.shared_bytes, parameters);
  return SUCCESS;
}

}  // extern "C"
}  // namespace emulator
