// A warp's GEMM on two tiles in shared memory, on tensor cores for 16-bit elements and TF32, and by plain arithmetic
// otherwise. Either way, the sums are fragments.
#pragma once
#include "gemm/fragment.cuh"

// LINES rows of a left operand, or columns of a right one, of K elements each. If TRANSPOSED, neighbours in memory
// are neighbouring lines. The padding spreads a column over the banks.
template <class T, int LINES, int K, bool IS_TRANSPOSED> struct SharedTile {
  using Type = T;
  using Code = typename T::Code;
  static constexpr bool TRANSPOSED = IS_TRANSPOSED;

  alignas(16) Code codes[TRANSPOSED ? K : LINES][(TRANSPOSED ? LINES : K) + 16 / sizeof(Code)];

  DEVICE Code& at(int line, int k) { return TRANSPOSED ? codes[k][line] : codes[line][k]; }

  // N neighbours in memory.
  template <int N> DEVICE Packed<T, N>& run(int line, int k) {
    return reinterpret_cast<Packed<T, N>&>(at(line, k));
  }

  // Four 8x8 matrices of the 16x16 block at (line, k). A left operand wants them by lines first, a right one by k.
  template <bool LINES_FIRST> DEVICE void load_block(u32 (&matrices)[4], int line, int k) {
    int lane = threadIdx.x % WARP, low = lane & 8, high = lane / 16 * 8;
    line += LINES_FIRST ? low : high, k += LINES_FIRST ? high : low;
    load_matrices<TRANSPOSED>(matrices, TRANSPOSED ? &at(line, k + lane % 8) : &at(line + lane % 8, k));
  }

  // Four elements of a line.
  DEVICE Packed<T, 4> load_four(int line, int k) {
    if constexpr (!TRANSPOSED) return run<4>(line, k);
    Packed<T, 4> four;
    UNROLL for (int i = 0; i < 4; i++) four.set_code(i, at(line, k + i));
    return four;
  }
};

// Adds to `sums` a's lines from `row` on times b's from `column` on.
template <int K, bool ROUNDS_TO_TF32 = false, class Sum, int FRAGMENTS, int SUMS, class A, class B>
DEVICE void multiply_tiles(Sum (&sums)[FRAGMENTS][SUMS], A& a, int row, B& b, int column) {
  using Element = typename A::Type;
  if constexpr (Element::BITS == 16) {
    UNROLL for (int k = 0; k < K; k += 16) {
      u32 left[FRAGMENTS][4], right[4];
      UNROLL for (int f = 0; f < FRAGMENTS; f++) a.template load_block<true>(left[f], row + 16 * f, k);
      UNROLL for (int block = 0; block < SUMS / 8; block++) {
        b.template load_block<false>(right, column + 16 * block, k);
        UNROLL for (int f = 0; f < FRAGMENTS; f++) {
          warp_mma<SAME<Element, BFloat16>>(sums[f] + 8 * block, left[f], right[0], right[1]);
          warp_mma<SAME<Element, BFloat16>>(sums[f] + 8 * block + 4, left[f], right[2], right[3]);
        }
      }
    }
  } else if constexpr (ROUNDS_TO_TF32) {
    // Any order of K will do if both operands share it, so a lane takes four neighbours for two instructions.
    auto load_rounded = [](auto& tile, int line, int k, u32(&to)[4]) {
      Packed<Element, 4> four = tile.load_four(line + threadIdx.x % WARP / 4, k + threadIdx.x % 4 * 4);
      UNROLL for (int i = 0; i < 4; i++) to[i] = round_to_tf32(four[i]);
    };
    UNROLL for (int k = 0; k < K; k += 16) {
      u32 left[2 * FRAGMENTS][4], right[4];
      UNROLL for (int r = 0; r < 2 * FRAGMENTS; r++) load_rounded(a, row + 8 * r, k, left[r]);
      UNROLL for (int block = 0; block < SUMS / 4; block++) {
        load_rounded(b, column + 8 * block, k, right);
        UNROLL for (int f = 0; f < FRAGMENTS; f++) {
          const u32 *upper = left[2 * f], *lower = left[2 * f + 1];
          warp_mma_tf32(sums[f] + 4 * block, {upper[0], lower[0], upper[1], lower[1]}, right[0], right[1]);
          warp_mma_tf32(sums[f] + 4 * block, {upper[2], lower[2], upper[3], lower[3]}, right[2], right[3]);
        }
      }
    }
  } else {
    const int lane = threadIdx.x % WARP;
    UNROLL_BY(2) for (int k = 0; k < K; k += 4) {
      Packed<Element, 4> left[2 * FRAGMENTS];
      UNROLL for (int r = 0; r < 2 * FRAGMENTS; r++) left[r] = a.load_four(row + 8 * r + lane / 4, k);
      UNROLL for (int c = 0; c < SUMS / 2; c++) {
        Packed<Element, 4> right = b.load_four(column + c / 2 * 8 + lane % 4 * 2 + c % 2, k);
        UNROLL for (int i = 0; i < 4; i++) {
          UNROLL for (int r = 0; r < 2 * FRAGMENTS; r++) sums[r / 2][c / 2 * 4 + r % 2 * 2 + c % 2] += left[r][i] * right[i];
        }
      }
    }
  }
}
