// What the pipelined kernels share, which take 16-bit operands on any tensor cores. A tile holds whole rows, the next
// one travels while the last is multiplied, and probabilities stay in registers. Each warp has FRAGMENTS of the rows.
#pragma once
#include "attention/fill.cuh"
#include "attention/scores.cuh"
#include "gemm/warp_tile.cuh"

constexpr int FRAGMENTS = ROWS / FRAGMENT_ROWS / (THREADS / WARP);
using OwnedTile = SharedTile<Element, ROWS, WIDTH, false>;
using StreamedTile = SharedTile<Element, STEP, WIDTH, false>;

DEVICE int warp_row() { return threadIdx.x / WARP * FRAGMENTS * FRAGMENT_ROWS; }

// Adds a streamed tile's rows, weighted. Sums lie in registers as the tensor cores want a left operand.
DEVICE void add_weighted(float (&sums)[FRAGMENTS][WIDTH / 2], const float (&weights)[FRAGMENTS][STEP / 2], StreamedTile& tile) {
  UNROLL for (int k = 0; k < STEP; k += 16) {
    Slice<FRAGMENTS, true> left;
    UNROLL for (int i = 0; i < 4 * FRAGMENTS; i++) {
      const float* pair = weights[i / 4] + k / 2 + i % 4 * 2;
      left.blocks[i / 4][i % 4] = Element::encode_pair(pair[0], pair[1]);
    }
    multiply_slice(sums, left, tile.turned(), 0, k);
  }
}
