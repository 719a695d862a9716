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
  struct Stream* stream;
};

struct Node {
  LaunchConfig config;
  const Kernel* function;
  alignas(64) uint8_t parameters[4096];
};

// A node's handle is its number. The only streams are those that ferrodnn creates to capture a graph.
using Graph = std::vector<Node>;

struct Stream {
  Graph graph;
  size_t last;
};

int cuLaunchKernelEx(const LaunchConfig* config, const Kernel* function, const void** arguments, void**) {
  if (config->grid[0] == 0 || config->block[0] - 1 >= MAX_THREADS) return INVALID_VALUE;
  if (!config->stream) return launch(function, config->grid[0], config->block[0], config->shared_bytes, arguments[0]), SUCCESS;
  config->stream->last = config->stream->graph.size();
  memcpy(config->stream->graph.emplace_back(*config, function).parameters, arguments[0], function->parameter_bytes);
  return SUCCESS;
}

int cuStreamCreate(Stream** stream, unsigned) { return *stream = new Stream, SUCCESS; }
int cuStreamDestroy_v2(Stream* stream) { return delete stream, SUCCESS; }
int cuStreamBeginCapture_v2(Stream*, int) { return SUCCESS; }
int cuStreamEndCapture(Stream* stream, Graph** graph) { return *graph = new Graph(stream->graph), SUCCESS; }
int cuStreamGetCaptureInfo_v3(Stream* stream, int* status, void*, void*, size_t** last, void*, size_t* count) {
  return *status = 1, *last = &stream->last, *count = 1, SUCCESS;
}

int cuGraphInstantiateWithFlags(Graph** executable, Graph* graph, uint64_t) {
  return *executable = new Graph(*graph), SUCCESS;
}
int cuGraphDestroy(Graph* graph) { return delete graph, SUCCESS; }
int cuGraphExecDestroy(Graph* graph) { return delete graph, SUCCESS; }

struct KernelNode {
  const Kernel* function;
  unsigned grid[3], block[3], shared_bytes;
  const void** arguments;
};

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
