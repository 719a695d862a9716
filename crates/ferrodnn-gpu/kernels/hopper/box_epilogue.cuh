// The epilogue for one 16-bit output whose other operands are few, such as a bias.
//
// The formula runs on the fragment as it lies in registers. Its results go to shared memory a slab at a time, and
// TMA takes them from there while the warp gets on with its next job.
//
// The host defines RANK, SLAB, SLABS, ACCUMULATORS, the `Output` type and the `Epilogue` formula, over vectors of 2.
#pragma once
#include "hopper/tile.cuh"
#include "gemm/fragment.cuh"

// One warp's share of shared memory.
struct Staging {
  static constexpr int ROW_BYTES = 2 * SLAB;
  u8 slabs[SLABS][FRAGMENT_ROWS * ROW_BYTES];

  DEVICE void drain() {
    if (threadIdx.x % WARP == 0) await_stores<0>();
  }
};

// `fragment(row, column, at)` gives the coordinates of a pair, and `fragment.store` starts a slab on its way.
// The slabs of a job's fragments take the staging's SLABS places in turn.
template <int SUMS, class Fragment>
DEVICE void finish_fragment(const Params& p, Staging& staging, const float (&sums)[SUMS], int real_columns,
                            Fragment fragment) {
  constexpr int COLUMNS = 2 * SUMS / ACCUMULATORS, PAIRS = SLAB / 4;
  const int lane = threadIdx.x % WARP;

  UNROLL for (int first = 0; first < COLUMNS; first += SLAB) {
    u8* slab = staging.slabs[(fragment.block % BLOCKS * (COLUMNS / SLAB) + first / SLAB) % SLABS];
    if (first < real_columns) {
      u32 pairs[PAIRS];
      UNROLL for (int pair = 0; pair < PAIRS; pair++) {
        Index at[RANK];
        fragment(fragment_row(2 * pair), first + fragment_column(2 * pair), at);
        float accumulators[ACCUMULATORS][2], results[2];
        UNROLL for (int i = 0; i < 2 * ACCUMULATORS; i++) accumulators[i / 2][i % 2] = sums[(i / 2 * COLUMNS + first) / 2 + 2 * pair + i % 2];
        Epilogue::compute(p, at, Epilogue::fetch(p, at), accumulators, results);
        pairs[pair] = Output::encode_pair(results[0], results[1]);
      }
      if (lane == 0) await_stores<SLABS - 1>();
      sync_warp();
      UNROLL for (int square = 0; square < SLAB / 16; square++) {
        store_matrices(slab + swizzled<Staging::ROW_BYTES>(lane % 16, 2 * square + lane / 16), pairs + 4 * square);
      }
      fence_async_proxy();
      sync_warp();
      if (lane == 0) fragment.store(p.outputs, slab, first);
    }
    // Even a slab outside the output counts as a batch, or the wait above would lose track of the places.
    if (lane == 0) commit_stores();
  }
}
