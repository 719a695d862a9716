// The instructions that portable kernels need and C++ lacks. amd/intrinsics.cuh has AMD's.
#pragma once

constexpr int WARP = 32;

#define LAUNCH_BOUNDS __launch_bounds__(THREADS, BLOCKS_PER_SM)

// The block's dynamic shared memory, aligned for any swizzle.
DEVICE u8* shared_memory() {
  extern __shared__ __align__(1024) u8 dynamic_shared[];
  return dynamic_shared;
}

DEVICE u32 shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

// Every kernel calls this before it touches global memory. From Hopper on, a kernel is started while the one before
// it drains, and waits here until that one's results are visible.
DEVICE void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Starts bringing a line of global memory into the second-level cache.
DEVICE void prefetch_line(const void* address) { asm volatile("prefetch.global.L2 [%0];" :: "l"(address)); }

// Loads 16 bytes that no other thread wants, past the first-level cache.
DEVICE void load_once(u32 (&to)[4], const void* from) {
  asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "l"(from));
}

// A device-side assertion: the stream's next synchronization fails, and so does all later work in its context.
DEVICE void fail_on_bad_index() { __assertfail("an index is out of range", "ferrodnn", 0, "a kernel", 1); }

DEVICE void sync_warp() { __syncwarp(); }

// The value of the lane whose number differs from this one's in the bits of `mask`.
template <class T> DEVICE T shuffle_xor(T value, int mask) { return __shfl_xor_sync(~0u, value, mask); }

template <class T> DEVICE T shuffle(T value, int lane) { return __shfl_sync(~0u, value, lane); }

// A value that is the same in all lanes, marked so that the compiler keeps it in a uniform register.
DEVICE int warp_uniform(int value) { return __shfl_sync(~0u, value, 0); }

// A value that is computed where it is written. This compiler finds that out by itself.
template <class T> DEVICE T pinned(T value) { return value; }

constexpr bool REDUCES_IN_WARP = __CUDA_ARCH__ >= 800;

DEVICE int reduce_max(int value) {
#if __CUDA_ARCH__ >= 800
  value = __reduce_max_sync(~0u, value);
#endif
  return value;
}

// Each of the four low digits of `selector` picks one of the eight bytes of `low` and `high`.
DEVICE u32 permute_bytes(u32 low, u32 high, u32 selector) { return __byte_perm(low, high, selector); }

// In one instruction, which the compiler does not find for two constants.
DEVICE u32 mask_and_flip(u32 word, u32 mask, u32 flipped) {
  asm("lop3.b32 %0, %0, %1, %2, 0x6a;" : "+r"(word) : "r"(mask), "r"(flipped));
  return word;
}

// a b + c, for each of two 16-bit floats. In bf16 it needs Ampere.
template <bool BFLOAT16> DEVICE u32 fma_pairs(u32 a, u32 b, u32 c) {
  if constexpr (BFLOAT16) asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  else asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  return a;
}

// The compiler would contract a plain product with a sum in one kernel and not in the next.
DEVICE float rounded_product(float a, float b) { return __fmul_rn(a, b); }
DEVICE double rounded_product(double a, double b) { return __dmul_rn(a, b); }

DEVICE float half_to_float(u16 bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

constexpr bool CONVERTS_E4M3 = __CUDA_ARCH__ >= 890;

DEVICE float e4m3_to_float(u16 code) {
  u32 halves = 0;
#if __CUDA_ARCH__ >= 890
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(code));
#endif
  return half_to_float(halves);
}

DEVICE u32 pack_halves(float low, float high) {
  u32 pair;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
#else
  asm("{.reg .b16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h};}"
      : "=r"(pair) : "f"(low), "f"(high));
#endif
  return pair;
}

DEVICE u32 pack_bfloat16s(float low, float high) {
#if __CUDA_ARCH__ >= 800
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return bfloat16_bits(low) | bfloat16_bits(high) << 16;
#endif
}

// Within two units in the last place; subnormal numbers count as zero.
DEVICE float approximate_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Within two units in the last place, for divisors below 2^126.
DEVICE float approximate_divide(float a, float b) { return __fdividef(a, b); }

// The greater and the lesser of two numbers, or NaN if either is.
DEVICE float max_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a > b || a != a ? a : b;
#endif
}

DEVICE float min_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a < b || a != a ? a : b;
#endif
}

// Loads four 8x8 matrices of 16-bit elements. Lanes 8i to 8i+7 point at the rows of matrix i.
template <bool TRANSPOSE> DEVICE void load_matrices(u32 (&to)[4], const void* row) {
  if constexpr (TRANSPOSE) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(shared_address(row)) : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(shared_address(row)) : "memory");
  }
}

// sums[16x8] += a[16x16] b[16x8] across a warp. Before Ampere there is only f16, in two halves.
template <bool BFLOAT16> DEVICE void warp_mma(float* sums, const u32 (&a)[4], u32 b_low, u32 b_high) {
#if __CUDA_ARCH__ < 800
  UNROLL for (int half = 0; half < 2; half++) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(a[2 * half]), "r"(a[2 * half + 1]), "r"(half == 0 ? b_low : b_high));
  }
#else
#define MMA(type)                                                                                       \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                                    \
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"                                 \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                      \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high))
  if constexpr (BFLOAT16) MMA("bf16"); else MMA("f16");
#undef MMA
#endif
}

// The nearest TF32, with ties away from zero. It and the next need Ampere.
DEVICE u32 round_to_tf32(float value) {
  u32 rounded;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(value));
  return rounded;
}

// sums[16x8] += a[16x8] b[8x8] across a warp. The lanes of a quad hold k = lane % 4 and lane % 4 + 4.
DEVICE void warp_mma_tf32(float* sums, const u32 (&a)[4], u32 b_low, u32 b_high) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b_low), "r"(b_high));
}

// Starts a copy of 16 bytes into shared memory, or of zeros if not `valid`. Before Ampere it is done at once.
DEVICE void copy_async(void* to, const void* from, bool valid) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :: "r"(shared_address(to)), "l"(from), "r"(valid ? 16 : 0) : "memory");
#else
  *static_cast<uint4*>(to) = valid ? *static_cast<const uint4*>(from) : uint4{};
#endif
}

// Closes a batch of this thread's copies.
DEVICE void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits until at most the latest PENDING batches are unfinished.
template <int PENDING> DEVICE void await_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" :: "n"(PENDING) : "memory");
#endif
}
