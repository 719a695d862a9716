// kernels/base/ptx.cuh on the host.
#pragma once

constexpr int WARP = 32;

#define LAUNCH_BOUNDS

inline u8* shared_memory() { return emulator::shared; }
inline u32 shared_address(const void* pointer) { return static_cast<const u8*>(pointer) - emulator::shared; }
inline void await_previous_kernel() {}
inline void prefetch_line(const void*) {}
inline void load_once(u32 (&to)[4], const void* from) { memcpy(to, from, 16); }
inline void fail_on_bad_index() { __builtin_trap(); }
inline void sync_warp() { emulator::await_warp(WARP); }

template <class T> const T* exchange(const T& mine) { return emulator::exchange(mine, WARP); }
template <class T> T shuffle_xor(T value, int mask) { return exchange(value)[threadIdx.x % WARP ^ mask]; }
template <class T> T shuffle(T value, int lane) { return exchange(value)[lane]; }
inline int warp_uniform(int value) { return exchange(value)[0]; }

constexpr bool REDUCES_IN_WARP = false;
int reduce_max(int value);

inline u32 permute_bytes(u32 low, u32 high, u32 selector) {
  u32 word = 0;
  for (int i = 0; i < 4; i++) word |= u32(u8((u64(high) << 32 | low) >> 8 * (selector >> 4 * i & 7))) << 8 * i;
  return word;
}

template <class T> T pinned(T value) { return value; }
template <class Real> Real rounded_product(Real a, Real b) { return a * b; }

inline float half_to_float(u16 bits) { return bit_cast<_Float16>(bits); }
constexpr bool CONVERTS_E4M3 = false;
float e4m3_to_float(u16 code);

inline u32 pack_halves(float low, float high) {
  return bit_cast<u16>(_Float16(low)) | u32(bit_cast<u16>(_Float16(high))) << 16;
}

inline u32 pack_bfloat16s(float low, float high) { return bfloat16_bits(low) | bfloat16_bits(high) << 16; }

inline u32 mask_and_flip(u32 word, u32 mask, u32 flipped) { return word & mask ^ flipped; }

template <bool BFLOAT16> u32 fma_pairs(u32 a, u32 b, u32 c) {
  auto half = [](u32 pair, int i) { return BFLOAT16 ? bit_cast<float>(pair >> 16 * i << 16) : half_to_float(pair >> 16 * i); };
  auto result = [&](int i) { return half(a, i) * half(b, i) + half(c, i); };
  return (BFLOAT16 ? pack_bfloat16s : pack_halves)(result(0), result(1));
}

inline float approximate_exp2(float x) { return exp2(x); }
inline float approximate_divide(float a, float b) { return a / b; }
inline float max_or_nan(float a, float b) { return a > b || a != a ? a : b; }
inline float min_or_nan(float a, float b) { return a < b || a != a ? a : b; }

template <bool TRANSPOSE> void load_matrices(u32 (&to)[4], const void* row) {
  struct alignas(16) Row {
    u16 at[8];
  };
  const Row* rows = exchange(*static_cast<const Row*>(row));
  int major = threadIdx.x % WARP / 4, minor = threadIdx.x % 4 * 2;
  for (int i = 0; i < 4; i++) {
    auto element = [&](int e) -> u32 {
      return TRANSPOSE ? rows[8 * i + minor + e].at[major] : rows[8 * i + major].at[minor + e];
    };
    to[i] = element(0) | element(1) << 16;
  }
}

template <bool BFLOAT16> float widen(u16 bits) {
  return BFLOAT16 ? bit_cast<float>(u32(bits) << 16) : half_to_float(bits);
}

// This lane's two rows of the 16x16 matrix that the warp holds in `a`.
template <bool BFLOAT16> void gather_rows(float (&rows)[2][16], const u32* a) {
  struct Fragment {
    u32 at[4];
  };
  const Fragment* quad = exchange(Fragment{{a[0], a[1], a[2], a[3]}}) + threadIdx.x % WARP / 4 * 4;
  for (int half = 0; half < 2; half++) {
    for (int k = 0; k < 16; k++) rows[half][k] = widen<BFLOAT16>(quad[k % 8 / 2].at[k / 8 * 2 + half] >> k % 2 * 16);
  }
}

template <bool BFLOAT16> void warp_mma(float* sums, const u32 (&a)[4], u32 b_low, u32 b_high) {
  float rows[2][16];
  gather_rows<BFLOAT16>(rows, a);
  const u64* b = exchange(u64(b_high) << 32 | b_low);
  for (int i = 0; i < 4; i++) {
    const u64* column = b + (threadIdx.x % 4 * 2 + i % 2) * 4;
    for (int k = 0; k < 16; k++)
      sums[i] += rows[i / 2][k] * widen<BFLOAT16>(column[k % 8 / 2] >> (k / 8 * 32 + k % 2 * 16));
  }
}

inline u32 round_to_tf32(float value) { return value != value ? 0x7fffe000 : (bit_cast<u32>(value) + 0x1000) & ~0x1fff; }

inline void warp_mma_tf32(float* sums, const u32 (&a)[4], u32 b_low, u32 b_high) {
  struct Operands {
    u32 a[4], b[2];
  };
  const Operands* lanes = exchange(Operands{{a[0], a[1], a[2], a[3]}, {b_low, b_high}});
  for (int i = 0; i < 4; i++) {
    const Operands *row = lanes + threadIdx.x % WARP / 4 * 4, *column = lanes + (threadIdx.x % 4 * 2 + i % 2) * 4;
    for (int k = 0; k < 8; k++)
      sums[i] += bit_cast<float>(row[k % 4].a[k / 4 * 2 + i / 2]) * bit_cast<float>(column[k % 4].b[k / 4]);
  }
}

inline void copy_async(void* to, const void* from, bool valid) {
  struct alignas(16) Chunk {
    u8 bytes[16];
  };
  *static_cast<Chunk*>(to) = valid ? *static_cast<const Chunk*>(from) : Chunk{};
}

inline void commit_copies() {}
template <int PENDING> void await_copies() {}
