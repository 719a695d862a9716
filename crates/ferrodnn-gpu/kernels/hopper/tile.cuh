// Operands in shared memory, as TMA writes them and the tensor cores read them.
//
// Both work on panels: rows of 16, 32 or 64 elements, swizzled so that eight rows cover all banks. In a plain operand a
// row runs along the summed axis; in a transposed one it runs across, and the rows count the summed axis.
#pragma once
#include "hopper/ptx.cuh"

constexpr int MMA_ROWS = 64, MMA_K = 16;

// Where a 16-byte piece of a row lies in its panel.
template <int ROW_BYTES> DEVICE int swizzled(int row, int piece) {
  int plain = row * ROW_BYTES + piece * 16;
  return plain ^ (plain >> 3 & (ROW_BYTES - 16));
}

template <int WIDTH, bool IS_TRANSPOSED> struct Tile {
  static constexpr bool TRANSPOSED = IS_TRANSPOSED;
  static constexpr int ROW_BYTES = 2 * WIDTH;

  u32 address;
  u32 panel_bytes;  // from one panel to the next

  DEVICE Tile(const void* start, u32 panel_bytes) : address(shared_address(start)), panel_bytes(panel_bytes) {}

  // The descriptor of the 16 summed elements from `k` on.
  DEVICE u64 descriptor(int k) const {
    constexpr u32 SWIZZLE = WIDTH == 64 ? 1 : WIDTH == 32 ? 2 : 3;
    u32 offset = TRANSPOSED ? k * ROW_BYTES : k / WIDTH * panel_bytes + k % WIDTH * 2;
    u32 start = (address >> 4 & 0x3fff) + (offset >> 4), leading = TRANSPOSED ? panel_bytes >> 4 : 1;
    return u64(8 * ROW_BYTES >> 4 | SWIZZLE << 30) << 32 | (start + (leading << 16));
  }
};

// Sizes along K are counted in units of 16 bits.
template <class Element> DEVICE constexpr int elements_in(int units) { return Element::BITS > 16 ? units / 2 : units * (16 / Element::BITS); }

// Issues sums[64xN] (+)= a b over K units.
template <class Element, int K, int SUMS, class A, class B>
DEVICE void multiply(float (&sums)[SUMS], A a, B b, bool accumulate = true) {
  UNROLL for (int k = 0; k < K; k += MMA_K) {
    if constexpr (SAME<Element, Float>) {
      static_assert(!A::TRANSPOSED && !B::TRANSPOSED);
      warpgroup_mma_tf32<2 * SUMS>(sums, a.descriptor(k), b.descriptor(k), accumulate || k > 0);
    } else {
      warpgroup_mma<SAME<Element, BFloat16>, 2 * SUMS, A::TRANSPOSED, B::TRANSPOSED>(
          sums, a.descriptor(k), b.descriptor(k), accumulate || k > 0);
    }
  }
}

// Issues sums[64xN] += a b, where `a` holds the sums of an earlier GEMM, rounded and paired.
template <class Element, int SUMS, int PAIRS, class B>
DEVICE void multiply_registers(float (&sums)[SUMS], const u32 (&a)[PAIRS], B b) {
  UNROLL for (int i = 0; i < PAIRS / 4; i++) {
    warpgroup_mma<SAME<Element, BFloat16>, 2 * SUMS, B::TRANSPOSED>(sums, a + 4 * i, b.descriptor(i * MMA_K), true);
  }
}
