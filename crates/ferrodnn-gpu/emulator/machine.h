// The emulated GPU, as its kernels and its driver share it.
#pragma once
#include <cstdint>

struct Coordinate {
  unsigned x;
};
extern Coordinate threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

constexpr int WARP_BARRIERS = 16;  // the barrier of warp w is number WARP_BARRIERS + w

struct TensorMap {
  uint8_t* address;
  uint64_t sizes[5], stride_bytes[5];
  uint16_t box[5], steps[5];
};

extern uint8_t* shared;

// Arrives at a barrier that opens for `threads` threads and, if `wait`, runs the others until it has.
void arrive(int barrier, int threads, bool wait);
// Lets the other threads run. If all of them only ever do this, the block has deadlocked.
void yield();
void note_progress();
[[noreturn]] void fail(const char* what);

}  // namespace emulator
