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

// Adds a streamed tile's rows, weighted.
DEVICE void add_weighted(float (&sums)[FRAGMENTS][sums_in(WIDTH)], const float (&weights)[FRAGMENTS][sums_in(STEP)], StreamedTile& tile) {
  UNROLL for (int k = 0; k < STEP; k += 16) {
    Slice<Element, FRAGMENTS, true> left;
    UNROLL for (int f = 0; f < FRAGMENTS; f++) left.blocks[f] = block_of_sums<Element>(weights[f] + sums_in(k));
    multiply_slice(sums, left, tile.turned(), 0, k);
  }
}
