// A warp's GEMM on tiles in shared memory, on the matrix instructions if they take the elements, and by plain arithmetic
// otherwise. Either way, the sums are fragments.
#pragma once
#include "gemm/shared_tile.cuh"
#ifdef __HIP__
#include "amd/block.cuh"
#else
#include "gemm/block.cuh"
#endif

// Blocks of an operand at one K.
template <class T, int BLOCKS, bool IS_LEFT> struct Slice {
  Block<T> blocks[BLOCKS];

  template <class Tile> DEVICE void load(Tile& tile, int line, int k) {
    UNROLL for (int block = 0; block < BLOCKS; block++) blocks[block] = load_block<IS_LEFT>(tile, line + 16 * block, k);
  }
};

// Adds to `sums` a slice times b's lines from `column` on.
template <class T, int FRAGMENTS, int SUMS, class B>
DEVICE void multiply_slice(float (&sums)[FRAGMENTS][SUMS], const Slice<T, FRAGMENTS, true>& left, B& b, int column, int k) {
  UNROLL for (int own = 0; own < columns_of(SUMS); own += 16) {
    const Block<T> right = load_block<false>(b, column + own, k);
    UNROLL for (int f = 0; f < FRAGMENTS; f++) multiply_block<T>(sums[f] + sums_in(own), left.blocks[f], right);
  }
}

struct Nothing {
  DEVICE void operator()() const {}
};

// Adds four steps of K by plain arithmetic.
template <class Sum, int FRAGMENTS, int SUMS, class A, class B>
DEVICE void multiply_four(Sum (&sums)[FRAGMENTS][SUMS], A& a, int row, B& b, int column, int k) {
  using Element = typename A::Type;
  constexpr int ROWS = LANE_ROWS * FRAGMENTS, COLUMNS = SUMS / LANE_ROWS;
  auto sum = [&](int r, int c) -> Sum& { return sums[r / LANE_ROWS][sum_at(r % LANE_ROWS, c)]; };
  // It keeps later loads from piling up before these columns are done.
  auto pin = [&](int first, int count) {
    UNROLL for (int i = 0; i < ROWS * count; i++) sum(i % ROWS, first + i / ROWS) = pinned(sum(i % ROWS, first + i / ROWS));
  };
  column += fragment_column(0);
  Packed<Element, 4> left[ROWS];
  UNROLL for (int r = 0; r < ROWS; r++) left[r] = a.load_four(row + lane_row(), r * 2 / LANE_ROWS, k);
  if constexpr (B::TRANSPOSED) {
    UNROLL for (int i = 0; i < 4; i++) {
      Packed<Element, 2> right[COLUMNS / 2];
      UNROLL for (int pair = 0; pair < COLUMNS / 2; pair++) right[pair] = b.load_pair(column + column_offset(sum_at(0, 2 * pair)), k + i);
      UNROLL for (int r = 0; r < ROWS; r++) {
        UNROLL for (int c = 0; c < COLUMNS; c++) sum(r, c) += left[r][i] * right[c / 2][c % 2];
      }
      pin(0, COLUMNS);
    }
  } else {
    UNROLL for (int c = 0; c < COLUMNS; c++) {
      const Packed<Element, 4> right = b.load_four(column + c % COLUMN_RUN, c / COLUMN_RUN * COLUMN_PERIOD / 8, k);
      UNROLL for (int i = 0; i < 4; i++) {
        UNROLL for (int r = 0; r < ROWS; r++) sum(r, c) += left[r][i] * right[i];
      }
      if ((c + 1) % COLUMN_RUN == 0) pin(c + 1 - COLUMN_RUN, COLUMN_RUN);
    }
  }
}

// Adds to `sums` a's lines from `row` on times b's from `column` on, over K steps from `first_k` on. It calls `meanwhile`
// once its arithmetic has begun.
template <int K, bool ROUNDS_TO_TF32 = false, class Sum, int FRAGMENTS, int SUMS, class A, class B, class Meanwhile = Nothing>
DEVICE void multiply_tiles(Sum (&sums)[FRAGMENTS][SUMS], A& a, int row, B& b, int column, int first_k = 0, Meanwhile meanwhile = {}) {
  using Element = typename A::Type;
  if constexpr (Element::BITS == 16 || (Element::BITS == 32 && (ROUNDS_TO_TF32 || MULTIPLIES_FLOATS))) {
    UNROLL for (int k = 0; k < K; k += BLOCK_K<Element>) {
      Slice<Element, FRAGMENTS, true> left;
      left.load(a, row, first_k + k);
      multiply_slice(sums, left, b, column, first_k + k);
      if (k == 0) meanwhile();
    }
  } else {
    meanwhile();
    UNROLL_BY(2) for (int k = 0; k < K; k += 4) multiply_four(sums, a, row, b, column, first_k + k);
  }
}
