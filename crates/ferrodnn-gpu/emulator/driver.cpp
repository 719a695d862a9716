// A stand-in for libcuda and NVRTC that runs the kernels on the host, so that their logic is tested without a GPU.
//
// "Compiling" builds a shared object with g++, against the two ptx.cuh beside this file. A block's threads are fibers,
// each of which runs until it has to wait. Memory starts as NaN and ends at a page that faults, and a misaligned access
// traps. Timing, and the ordering of asynchronous copies and GEMMs, are not modelled.
//
// EMULATED_CAPABILITY picks the card (90 by default). The build defines EMULATOR_DIRECTORY and EMULATOR_LIBRARY.
#undef _FORTIFY_SOURCE  // it forbids jumps between stacks
#include <dlfcn.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <chrono>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "machine.h"

Coordinate threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
namespace {

constexpr size_t PAGE = 4096, STACK_BYTES = 64 << 10, MAX_THREADS = 1024;
constexpr int SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, COMPILATION_FAILED = 6;

struct Fiber {
  jmp_buf context;
  bool started, finished;
  alignas(64) char stack[STACK_BYTES];
};

struct Kernel {
  void (*entry)(const void* parameters);
  std::string name;
  unsigned parameter_bytes;
};

struct Program {
  std::filesystem::path directory;
  std::string output;
};

std::recursive_mutex machine;
std::map<uint8_t*, size_t> allocations;
Fiber fibers[MAX_THREADS];
jmp_buf scheduler;
struct {
  int arrived, generation;
} barriers[WARP_BARRIERS + MAX_THREADS / 32];
bool progressed;
const Kernel* kernel;
const void* parameters;

int capability() { return getenv("EMULATED_CAPABILITY") ? atoi(getenv("EMULATED_CAPABILITY")) : 90; }
int shared_limit() { return (capability() >= 90 ? 227 : capability() >= 80 ? 99 : 64) << 10; }
size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

uint8_t* allocate(size_t bytes) {
  std::lock_guard lock(machine);
  size_t mapped = round_up(bytes, PAGE);
  auto* start =
      static_cast<uint8_t*>(mmap(nullptr, mapped + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  if (start == MAP_FAILED) return nullptr;
  mprotect(start + mapped, PAGE, PROT_NONE);
  uint8_t* address = start + mapped - round_up(bytes, 16);
  allocations[address] = mapped + PAGE;
  return address;
}

void release(uint8_t* address) {
  std::lock_guard lock(machine);
  munmap(address - uintptr_t(address) % PAGE, allocations.extract(address).mapped());
}

void resume(Fiber& fiber) {
  if (_setjmp(scheduler)) return;
  if (fiber.started) _longjmp(fiber.context, 1);
  fiber.started = true;
  ucontext_t start;
  getcontext(&start);
  start.uc_stack = {fiber.stack, 0, STACK_BYTES};
  makecontext(
      &start,
      [] {
        kernel->entry(parameters);
        fibers[threadIdx.x].finished = progressed = true;
        _longjmp(scheduler, 1);
      },
      0);
  setcontext(&start);
}

void run_block() {
  memset(barriers, 0, sizeof barriers);
  for (unsigned thread = 0; thread < blockDim.x; thread++) fibers[thread].started = fibers[thread].finished = false;
  for (bool running = true; running;) {
    running = progressed = false;
    for (threadIdx.x = 0; threadIdx.x < blockDim.x; threadIdx.x++) {
      if (!fibers[threadIdx.x].finished) resume(fibers[threadIdx.x]), running = true;
    }
    if (running && !progressed) fail("deadlock");
  }
}

std::string read_file(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

std::filesystem::path temporary_directory() {
  std::string pattern = std::filesystem::temp_directory_path() / "ferrodnn-emulator-XXXXXX";
  return mkdtemp(pattern.data());
}

}  // namespace

uint8_t* shared;

void fail(const char* what) {
  fprintf(stderr, "emulator: %s in block %u of %s\n", what, blockIdx.x, kernel->name.c_str());
  abort();
}

void note_progress() { progressed = true; }

void yield() {
  if (!_setjmp(fibers[threadIdx.x].context)) _longjmp(scheduler, 1);
}

void arrive(int number, int threads, bool wait) {
  auto& barrier = barriers[number];
  int generation = barrier.generation;
  if (++barrier.arrived == threads) barrier.arrived = 0, barrier.generation++;
  note_progress();
  while (wait && barrier.generation == generation) yield();
}

extern "C" {

int nvrtcCreateProgram(Program** program, const char* text, const char* name, int count, const char** headers,
                       const char** names) {
  *program = new Program{temporary_directory()};
  for (int i = 0; i < count; i++) {
    std::filesystem::path path = (*program)->directory / names[i];
    std::filesystem::create_directories(path.parent_path());
    std::ofstream(path) << headers[i];
  }
  std::ofstream((*program)->directory / "main.cpp")
      << text << "\ntemplate <class P> P parameter_of(void (*)(P));\nusing Given = decltype(parameter_of(" << name << "));\n"
      << "extern \"C\" void emulate(const void* p) { " << name << "(*static_cast<const Given*>(p)); }\n"
      << "extern \"C\" const unsigned parameter_bytes = sizeof(Given);\n";
  return SUCCESS;
}

int nvrtcVersion(int*, int*) { return 0; }

int nvrtcCompileProgram(Program* program, int, const char**) {
  std::string command = "cd '" + program->directory.string() +
                        "' && rm */ptx.cuh && env -u LD_PRELOAD g++ -std=c++20 -Og -w -shared -fPIC "
                        "-fno-strict-aliasing -fno-gnu-unique -fsanitize=alignment -fsanitize-undefined-trap-on-error "
                        "-I '" EMULATOR_DIRECTORY "' -I . -include builtins.h main.cpp '" EMULATOR_LIBRARY
                        "' -o kernel.so 2> log";
  bool built = system(command.c_str()) == 0;
  program->output = read_file(program->directory / (built ? "kernel.so" : "log"));
  // A module is loaded from a bare pointer, so it starts with its length.
  if (built) program->output = std::to_string(program->output.size()) + ' ' + program->output;
  return built ? SUCCESS : COMPILATION_FAILED;
}

int nvrtcGetCUBINSize(Program* program, size_t* size) { return *size = program->output.size() + 1, SUCCESS; }
int nvrtcGetCUBIN(Program* program, char* to) {
  return memcpy(to, program->output.c_str(), program->output.size() + 1), SUCCESS;
}
int nvrtcGetProgramLogSize(Program* program, size_t* size) { return nvrtcGetCUBINSize(program, size); }
int nvrtcGetProgramLog(Program* program, char* to) { return nvrtcGetCUBIN(program, to); }
int nvrtcDestroyProgram(Program** program) {
  return std::filesystem::remove_all((*program)->directory), delete *program, SUCCESS;
}

int cuInit(unsigned) { return SUCCESS; }
int cuGetErrorString(int status, const char** text) {
  return *text = status == OUT_OF_MEMORY ? "out of memory" : "invalid argument", SUCCESS;
}
int cuDeviceGetCount(int* count) { return *count = 1, SUCCESS; }
int cuDeviceGet(int* device, int ordinal) { return *device = ordinal, SUCCESS; }
int cuDeviceGetName(char* name, int size, int) { return snprintf(name, size, "emulated sm_%d", capability()), SUCCESS; }
int cuDevicePrimaryCtxRetain(void**, int) { return SUCCESS; }
int cuDevicePrimaryCtxRelease_v2(int) { return SUCCESS; }
int cuCtxPushCurrent_v2(void*) { return SUCCESS; }
int cuCtxPopCurrent_v2(void**) { return SUCCESS; }
int cuCtxSynchronize() { return SUCCESS; }

// A launch is over when its call returns, so an event is a reading of the host's clock.
using Event = std::chrono::steady_clock::time_point;

int cuEventCreate(Event** event, unsigned) { return *event = new Event, SUCCESS; }
int cuEventDestroy_v2(Event* event) { return delete event, SUCCESS; }
int cuEventRecord(Event* event, void*) { return *event = Event::clock::now(), SUCCESS; }
int cuEventSynchronize(Event*) { return SUCCESS; }
int cuEventElapsedTime(float* milliseconds, Event* start, Event* stop) {
  return *milliseconds = std::chrono::duration<float, std::milli>(*stop - *start).count(), SUCCESS;
}

int cuThreadExchangeStreamCaptureMode(int*) { return SUCCESS; }
int cuUserObjectCreate() { return INVALID_VALUE; }
int cuGraphRetainUserObject() { return INVALID_VALUE; }

int cuDeviceGetAttribute(int* value, int attribute, int) {
  // Few multiprocessors make small problems loop over their tiles.
  *value =
      std::map<int, int>{{16, 4}, {75, capability() / 10}, {76, capability() % 10}, {97, shared_limit()}}.at(attribute);
  return SUCCESS;
}

int cuMemAlloc_v2(uint8_t** address, size_t bytes) { return (*address = allocate(bytes)) ? SUCCESS : OUT_OF_MEMORY; }
int cuMemFree_v2(uint8_t* address) { return release(address), SUCCESS; }
int cuMemsetD8_v2(void* to, uint8_t value, size_t bytes) { return memset(to, value, bytes), SUCCESS; }
int cuMemcpyHtoD_v2(void* to, const void* from, size_t bytes) { return memcpy(to, from, bytes), SUCCESS; }
int cuMemcpyDtoH_v2(void* to, const void* from, size_t bytes) { return memcpy(to, from, bytes), SUCCESS; }

int cuModuleLoadData(Kernel** module, const char* image) {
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

int cuModuleUnload(Kernel* module) { return delete module, SUCCESS; }
int cuModuleGetFunction(Kernel** function, Kernel* module, const char* name) {
  return module->name = name, *function = module, SUCCESS;
}
int cuFuncSetAttribute(Kernel*, int, int shared_bytes) {
  return shared_bytes <= shared_limit() ? SUCCESS : INVALID_VALUE;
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

static int launch(const LaunchConfig* config, const Kernel* function, const void** arguments) {
  std::lock_guard lock(machine);
  kernel = function, parameters = arguments[0], gridDim.x = config->grid[0], blockDim.x = config->block[0];
  shared = allocate(config->shared_bytes + 16) + 16;
  for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) memset(shared, 0xff, config->shared_bytes), run_block();
  release(shared - 16);
  return SUCCESS;
}

int cuLaunchKernelEx(const LaunchConfig* config, const Kernel* function, const void** arguments, void**) {
  if (config->grid[0] == 0 || config->block[0] - 1 >= MAX_THREADS) return INVALID_VALUE;
  if (!config->stream) return launch(config, function, arguments);
  config->stream->last = config->stream->graph.size();
  memcpy(config->stream->graph.emplace_back(*config, function).parameters, arguments[0], function->parameter_bytes);
  return SUCCESS;
}

int cuStreamCreate(Stream** stream, unsigned) { return *stream = new Stream, SUCCESS; }
int cuStreamDestroy_v2(Stream* stream) { return delete stream, SUCCESS; }
int cuStreamBeginCapture_v2(Stream*, int) { return SUCCESS; }
int cuStreamEndCapture(Stream* stream, Graph** graph) { return *graph = new Graph(stream->graph), SUCCESS; }
int cuStreamGetCaptureInfo_v3(Stream* stream, int* status, void*, void*, size_t** last, void*, size_t* count) {
  if ((*status = stream != nullptr)) *last = &stream->last, *count = 1;
  return SUCCESS;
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
  for (Node& node : *graph) {
    const void* argument = node.parameters;
    launch(&node.config, node.function, &argument);
  }
  return SUCCESS;
}

}  // extern "C"
}  // namespace emulator
