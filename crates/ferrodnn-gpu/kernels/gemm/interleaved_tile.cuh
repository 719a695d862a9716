// An operand of plain arithmetic in f32, laid out so that one load gives a thread four of its lines at one K.
//
// A multiply-add stalls if two of its fresh operands share a register bank, and a load's elements alternate between the
// two banks. In this layout each sum meets the same banks at every K, so the assembler can keep most of them apart.
#pragma once
#include "gemm/fragment.cuh"

template <int LINES, int K, bool IS_LEFT> struct InterleavedTile {
  using Type = Float;
  static constexpr bool TRANSPOSED = false;
  static constexpr int PERIOD = IS_LEFT ? 32 : 16;

  alignas(16) u32 codes[K][LINES];

  // The row or column of the GEMM's tile that a line holds.
  static DEVICE int shown(u32 line) {
    const u32 lane = line % PERIOD / 4, own = line % 4;
    return line / PERIOD * PERIOD + (IS_LEFT ? lane + 8 * own : 2 * lane + own / 2 * 8 + own % 2);
  }

  // The runs along K that a warp puts together go to different banks.
  DEVICE u32& at(u32 line, u32 k) { return codes[k][line ^ k / 4 % 4 * 8]; }

  DEVICE void put(int line, int k, const Packed<Float, 4>& run) {
    UNROLL for (int i = 0; i < 4; i++) (&at(line, k))[i * LINES] = run.code(i);
  }

  // This lane's lines from `first` on, at step `i` of the run that starts at `k`.
  template <int COUNT> DEVICE void load(Packed<Float, 4> (&fours)[COUNT], int first, int k, int i) {
    const u32 lane = IS_LEFT ? threadIdx.x % WARP / 4 : threadIdx.x % 4;
    UNROLL for (int four = 0; four < COUNT; four++) {
      fours[four] = reinterpret_cast<Packed<Float, 4>&>((&at(first + four * PERIOD + 4 * lane, k))[i * LINES]);
    }
  }
};

// As for other tiles.
template <int K, bool, int FRAGMENTS, int SUMS, int ROWS, int COLUMNS, class Meanwhile>
DEVICE void multiply_tiles(float (&sums)[FRAGMENTS][SUMS], InterleavedTile<ROWS, K, true>& a, int row,
                           InterleavedTile<COLUMNS, K, false>& b, int column, int, Meanwhile meanwhile) {
  meanwhile();
  NO_UNROLL for (int k = 0; k < K; k += 4) {
    UNROLL for (int i = 0; i < 4; i++) {
      Packed<Float, 4> left[FRAGMENTS / 2], right[SUMS / 8];
      a.load(left, row, k, i), b.load(right, column, k, i);
      UNROLL for (int c = 0; c < SUMS / 2; c++) {
        UNROLL for (int r = 0; r < 2 * FRAGMENTS; r++) sums[r / 2][c / 2 * 4 + r % 2 * 2 + c % 2] += left[r / 4][r % 4] * right[c / 4][c % 4];
      }
    }
  }
}
