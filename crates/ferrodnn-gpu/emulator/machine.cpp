// The emulated GPU. A block's threads are fibers, each of which runs until it has to wait. Shared memory starts as NaN,
// and all memory ends at a page that faults.
#undef _FORTIFY_SOURCE  // it forbids jumps between stacks
#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>

#include <map>
#include <mutex>

#include "host.h"

Coordinate threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
namespace {

constexpr size_t PAGE = 4096, STACK_BYTES = 64 << 10;

struct Fiber {
  jmp_buf context;
  bool started, finished;
  alignas(64) char stack[STACK_BYTES];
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

size_t round_up(size_t bytes, size_t unit) { return (bytes + unit - 1) / unit * unit; }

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

}  // namespace

uint8_t* shared;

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

void launch(const Kernel* function, unsigned blocks, unsigned threads, unsigned shared_bytes, const void* given) {
  std::lock_guard lock(machine);
  kernel = function, parameters = given, gridDim.x = blocks, blockDim.x = threads;
  shared = allocate(shared_bytes + 16) + 16;
  for (blockIdx.x = 0; blockIdx.x < gridDim.x; blockIdx.x++) memset(shared, 0xff, shared_bytes), run_block();
  release(shared - 16);
}

}  // namespace emulator
