// What base/ptx.cuh gives, for AMD's GPUs. It has only been compiled, never run.
//
// There are no matrix instructions here, so plans for these cards have capability 0. A wavefront of 64 counts as two
// warps, whose shuffles stay within their halves.
#pragma once

#define __grid_constant__

constexpr int WARP = 32;

DEVICE u8* shared_memory() {
  extern __shared__ __attribute__((aligned(16))) u8 dynamic_shared[];
  return dynamic_shared;
}

DEVICE void await_previous_kernel() {}
DEVICE void prefetch_line(const void*) {}
DEVICE void fail_on_bad_index() { __builtin_trap(); }

DEVICE void sync_warp() {
  __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "wavefront");
  __builtin_amdgcn_wave_barrier();
}

template <class T> DEVICE T shuffle_xor(T value, int mask) { return __shfl_xor(value, mask, WARP); }

DEVICE float half_to_float(u16 bits) { return bit_cast<_Float16>(bits); }
DEVICE u32 pack_halves(float low, float high) {
  return bit_cast<u16>(_Float16(low)) | u32(bit_cast<u16>(_Float16(high))) << 16;
}

DEVICE u32 pack_bfloat16s(float low, float high) {
  auto round = [](float value) {
    u32 bits = bit_cast<u32>(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  };
  return round(low) | round(high) << 16;
}

constexpr bool REDUCES_IN_WARP = false, CONVERTS_E4M3 = false;
__device__ int reduce_max(int value);
__device__ float e4m3_to_float(u16 code);

DEVICE float approximate_exp2(float x) { return __builtin_amdgcn_exp2f(x); }
DEVICE float approximate_divide(float a, float b) { return a * __builtin_amdgcn_rcpf(b); }
DEVICE float max_or_nan(float a, float b) { return a > b || a != a ? a : b; }
DEVICE float min_or_nan(float a, float b) { return a < b || a != a ? a : b; }

DEVICE void copy_async(void* to, const void* from, bool valid) {
  *static_cast<uint4*>(to) = valid ? *static_cast<const uint4*>(from) : uint4{};
}

DEVICE void commit_copies() {}
template <int PENDING> DEVICE void await_copies() {}

// Named by templates that such a plan never instantiates.
template <bool TRANSPOSE> __device__ void load_matrices(u32 (&to)[4], const void* row);
template <bool BFLOAT16> __device__ void warp_mma(float* sums, const u32 (&a)[4], u32 b_low, u32 b_high);
__device__ u32 round_to_tf32(float value);
__device__ void warp_mma_tf32(float* sums, const u32 (&a)[4], u32 b_low, u32 b_high);
