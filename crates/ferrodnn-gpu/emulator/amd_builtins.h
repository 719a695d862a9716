// What AMD's compiler has built in, so that the files of kernels/amd run on the host as they are.
//
// The matrix instructions place their elements as the CDNA 3 and RDNA 3 instruction set manuals do, for D = A B + C
// with A of [i, k], B of [k, j], and C and D of [i, j].
#pragma once
#include "builtins.h"

#ifdef __GFX9__
constexpr int WAVE = 64;
#else
constexpr int WAVE = 32;
#endif

#define __asm__
#define volatile(...)
#define __shared__
#define dynamic_shared (*emulated_shared)
#define __builtin_amdgcn_fence(...)

struct alignas(16) uint4 {
  unsigned x, y, z, w;
};

inline void __builtin_amdgcn_wave_barrier() { emulator::await_warp(WAVE); }
inline float __builtin_amdgcn_exp2f(float x) { return exp2(x); }

template <class T> T __shfl_xor(T value, int mask, int width) {
  if (width != WAVE || mask >= WAVE) emulator::fail("a shuffle leaves its wave");
  return emulator::exchange(value, WAVE)[threadIdx.x % WAVE ^ mask];
}

namespace emulator {

inline float widen(_Float16 value) { return value; }
inline float widen(short bfloat16) { return __builtin_bit_cast(float, unsigned(bfloat16) << 16); }

template <int N> struct Lane {
  float a[N], b[N];
};

template <int N, class Vector> const Lane<N>* exchange_operands(Vector a, Vector b) {
  Lane<N> mine;
  for (int i = 0; i < N; i++) mine.a[i] = widen(a[i]), mine.b[i] = widen(b[i]);
  return exchange(mine, WAVE);
}

// A[i][k] is element k % N of lane 16 (k / N) + i, and B[k][j] that of lane 16 (k / N) + j. D[i][j] is element i % 4 of
// lane 16 (i / 4) + j.
template <int N, class Sums> Sums mfma(const Lane<N>* lanes, Sums sums) {
  for (int element = 0; element < 4; element++) {
    const int i = threadIdx.x % WAVE / 16 * 4 + element, j = threadIdx.x % 16;
    for (int k = 0; k < 4 * N; k++) sums[element] += lanes[k / N * 16 + i].a[k % N] * lanes[k / N * 16 + j].b[k % N];
  }
  return sums;
}

// A[i][k] is element k of lanes i and i + 16, and B[k][j] that of lanes j and j + 16. D[i][j] is element i / 2 of lane
// 16 (i % 2) + j.
template <class Sums> Sums wmma(const Lane<16>* lanes, Sums sums) {
  const int j = threadIdx.x % 16;
  if (memcmp(&lanes[j], &lanes[j + 16], sizeof *lanes) != 0) fail("the halves of a wave give WMMA different operands");
  for (int element = 0; element < 8; element++) {
    const int i = 2 * element + threadIdx.x % WAVE / 16;
    for (int k = 0; k < 16; k++) sums[element] += lanes[i].a[k] * lanes[j].b[k];
  }
  return sums;
}

}  // namespace emulator

#define __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, c, ...) emulator::mfma(emulator::exchange_operands<4>(a, b), c)
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(a, b, c, ...) emulator::mfma(emulator::exchange_operands<4>(a, b), c)
#define __builtin_amdgcn_mfma_f32_16x16x4f32(a, b, c, ...) emulator::mfma(emulator::exchange(emulator::Lane<1>{a, b}, WAVE), c)
#define __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(a, b, c) emulator::wmma(emulator::exchange_operands<16>(a, b), c)
#define __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(a, b, c) emulator::wmma(emulator::exchange_operands<16>(a, b), c)
