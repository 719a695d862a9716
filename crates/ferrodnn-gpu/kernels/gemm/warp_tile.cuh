// A warp's GEMM on tiles in shared memory, on tensor cores for 16-bit elements and TF32, and by plain arithmetic
// otherwise. Either way, the sums are fragments.
#pragma once
#include "gemm/fragment.cuh"
#include "gemm/shared_tile.cuh"

// What the tensor cores take of BLOCKS times 16 lines of an operand: two pieces of K.
template <int BLOCKS, bool IS_LEFT> struct Slice {
  u32 blocks[BLOCKS][4];

  template <class Tile> DEVICE void load(Tile& tile, int line, int k) {
    UNROLL for (int block = 0; block < BLOCKS; block++) {
      tile.template load_block<IS_LEFT>(blocks[block], line + 16 * block, k);
      if constexpr (SAME<typename Tile::Type, Float>) {
        UNROLL for (u32& word : blocks[block]) word = round_to_tf32(Float::decode(word));
      }
    }
  }
};

// Adds to 16 columns of sums.
template <class Element> DEVICE void multiply_block(float* sums, const u32 (&left)[4], const u32 (&right)[4]) {
  UNROLL for (int half = 0; half < 2; half++) {
    if constexpr (SAME<Element, Float>) warp_mma_tf32(sums + 4 * half, left, right[2 * half], right[2 * half + 1]);
    else warp_mma<SAME<Element, BFloat16>>(sums + 4 * half, left, right[2 * half], right[2 * half + 1]);
  }
}

// Adds to `sums` a slice times b's lines from `column` on.
template <int FRAGMENTS, int SUMS, class B>
DEVICE void multiply_slice(float (&sums)[FRAGMENTS][SUMS], const Slice<FRAGMENTS, true>& left, B& b, int column, int k) {
  UNROLL for (int block = 0; block < SUMS / 8; block++) {
    Slice<1, false> right;
    right.load(b, column + 16 * block, k);
    UNROLL for (int f = 0; f < FRAGMENTS; f++) multiply_block<typename B::Type>(sums[f] + 8 * block, left.blocks[f], right.blocks[0]);
  }
}

struct Nothing {
  DEVICE void operator()() const {}
};

// Adds four steps of K by plain arithmetic.
template <class Sum, int FRAGMENTS, int SUMS, class A, class B>
DEVICE void multiply_four(Sum (&sums)[FRAGMENTS][SUMS], A& a, int row, B& b, int column, int k) {
  using Element = typename A::Type;
  constexpr int ROWS = 2 * FRAGMENTS, COLUMNS = SUMS / 2;
  const u32 lane = threadIdx.x % WARP;
  auto sum = [&](int r, int c) -> Sum& { return sums[r / 2][c / 2 * 4 + r % 2 * 2 + c % 2]; };
  Packed<Element, 4> left[ROWS];
  UNROLL for (int r = 0; r < ROWS; r++) left[r] = a.load_four(row + lane / 4, r, k);
  if constexpr (B::TRANSPOSED) {
    UNROLL for (int i = 0; i < 4; i++) {
      Packed<Element, 2> right[COLUMNS / 2];
      UNROLL for (int pair = 0; pair < COLUMNS / 2; pair++) right[pair] = b.load_pair(column + lane % 4 * 2 + 8 * pair, k + i);
      UNROLL for (int r = 0; r < ROWS; r++) {
        UNROLL for (int c = 0; c < COLUMNS; c++) sum(r, c) += left[r][i] * right[c / 2][c % 2];
      }
    }
  } else {
    UNROLL for (int c = 0; c < COLUMNS; c++) {
      const Packed<Element, 4> right = b.load_four(column + lane % 4 * 2 + c % 2, c / 2, k);
      UNROLL for (int i = 0; i < 4; i++) {
        UNROLL for (int r = 0; r < ROWS; r++) sum(r, c) += left[r][i] * right[i];
      }
    }
  }
}

// Adds to `sums` a's lines from `row` on times b's from `column` on, over K steps from `first_k` on. It calls `meanwhile`
// once its arithmetic has begun.
template <int K, bool ROUNDS_TO_TF32 = false, class Sum, int FRAGMENTS, int SUMS, class A, class B, class Meanwhile = Nothing>
DEVICE void multiply_tiles(Sum (&sums)[FRAGMENTS][SUMS], A& a, int row, B& b, int column, int first_k = 0, Meanwhile meanwhile = {}) {
  if constexpr (A::Type::BITS == 16 || ROUNDS_TO_TF32) {
    UNROLL for (int k = 0; k < K; k += 2 * A::PIECE) {
      Slice<FRAGMENTS, true> left;
      left.load(a, row, first_k + k);
      multiply_slice(sums, left, b, column, first_k + k);
      if (k == 0) meanwhile();
    }
  } else {
    meanwhile();
    UNROLL_BY(2) for (int k = 0; k < K; k += 4) multiply_four(sums, a, row, b, column, first_k + k);
  }
}
