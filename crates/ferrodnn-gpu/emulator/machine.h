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

extern uint8_t* shared asm("emulated_shared");  // amd_builtins.h knows it by that name

// Arrives at a barrier that opens for `threads` threads and, if `wait`, runs the others until it has.
void arrive(int barrier, int threads, bool wait);
// Lets the other threads run. If all of them only ever do this, the block has deadlocked.
void yield();
void note_progress();
[[noreturn]] void fail(const char* what);

inline void await_warp(int lanes) { arrive(WARP_BARRIERS + threadIdx.x / lanes, lanes, true); }

// What each lane of this thread's warp has given, valid until the exchange after the next.
template <class T> const T* exchange(const T& mine, int lanes) {
  static T values[2][1024];
  static bool turn[1024];
  T* warp = values[turn[threadIdx.x] ^= 1] + threadIdx.x / lanes * lanes;
  warp[threadIdx.x % lanes] = mine;
  await_warp(lanes);
  return warp;
}

}  // namespace emulator
