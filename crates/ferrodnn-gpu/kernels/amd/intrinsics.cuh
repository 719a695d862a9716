// What base/ptx.cuh gives, for AMD's GPUs. A warp is what AMD calls a wavefront.
#pragma once

#define __grid_constant__

#ifdef __GFX9__
constexpr int WARP = 64;
#else
constexpr int WARP = 32;
#endif

// The second bound counts the warps on each of a multiprocessor's four SIMD units.
#define LAUNCH_BOUNDS __launch_bounds__(THREADS, (THREADS * BLOCKS_PER_SM + 4 * WARP - 1) / (4 * WARP))

DEVICE u8* shared_memory() {
  extern __shared__ __attribute__((aligned(16))) u8 dynamic_shared[];
  return dynamic_shared;
}

DEVICE void await_previous_kernel() {}
DEVICE void prefetch_line(const void*) {}
DEVICE void fail_on_bad_index() { __builtin_trap(); }

// The lanes run in step, so this only keeps the compiler from moving accesses across it.
DEVICE void sync_warp() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

template <class T> DEVICE T shuffle_xor(T value, int mask) { return __shfl_xor(value, mask, WARP); }

// The compiler moves arithmetic out of loops and down to its users, whatever that costs in registers. Neither what leads
// to this value nor what follows from it moves past here.
template <class T> DEVICE T pinned(T value) {
  __asm__ volatile("" : "+v"(value));
  return value;
}

// HIP's __fmul_rn is a plain product.
template <class Real> DEVICE Real rounded_product(Real a, Real b) {
#pragma clang fp contract(off)
  return a * b;
}

DEVICE float half_to_float(u16 bits) { return bit_cast<_Float16>(bits); }
DEVICE u32 pack_halves(float low, float high) {
  return bit_cast<u16>(_Float16(low)) | u32(bit_cast<u16>(_Float16(high))) << 16;
}

DEVICE u32 pack_bfloat16s(float low, float high) { return bfloat16_bits(low) | bfloat16_bits(high) << 16; }

constexpr bool REDUCES_IN_WARP = false, CONVERTS_E4M3 = false;
__device__ int reduce_max(int value);
__device__ float e4m3_to_float(u16 code);

DEVICE float approximate_exp2(float x) { return __builtin_amdgcn_exp2f(x); }
// The quick reciprocal takes a subnormal divisor for zero.
DEVICE float approximate_divide(float a, float b) { return a / b; }
DEVICE float max_or_nan(float a, float b) { return a > b || a != a ? a : b; }
DEVICE float min_or_nan(float a, float b) { return a < b || a != a ? a : b; }

DEVICE void copy_async(void* to, const void* from, bool valid) {
  uint4 chunk = {};
  if (valid) chunk = *static_cast<const uint4*>(from);
  *static_cast<uint4*>(to) = chunk;
}

DEVICE void commit_copies() {}
template <int PENDING> DEVICE void await_copies() {}
