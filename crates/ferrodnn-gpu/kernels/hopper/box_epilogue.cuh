// The epilogue whose outputs, and whose operands of the same size, are of 16 bits and travel by TMA.
//
// The formula runs on the fragment as it lies in registers. Its results go to shared memory a slab at a time, and
// TMA takes them from there while the warp gets on with its next job. Operands arrive in those same slabs during the
// main loop.
//
// The host defines RANK, SLAB, SLABS, ACCUMULATORS, INPUTS, OUTPUTS and `compute_pairs`.
#pragma once
#include "hopper/tile.cuh"
#include "gemm/fragment.cuh"

// One warp's share of shared memory. The slabs of a job's fragments take its SLABS places in turn.
struct Staging {
  static constexpr int ROW_BYTES = 2 * SLAB, SLAB_BYTES = FRAGMENT_ROWS * ROW_BYTES, PER_FRAGMENT = TILE_COLUMNS / SLAB;
  static_assert(INPUTS == 0 || SLABS == BLOCKS * PER_FRAGMENT);

  u8 slabs[SLABS][greater(INPUTS, OUTPUTS)][SLAB_BYTES];

  DEVICE u8* slab(int block, int column, int tensor) { return slabs[(block % BLOCKS * PER_FRAGMENT + column / SLAB) % SLABS][tensor]; }

  // This lane's row of the four matrices that make 16 columns.
  static DEVICE int square(int number) { return swizzled<ROW_BYTES>(threadIdx.x % 16, 2 * number + threadIdx.x % WARP / 16); }

  DEVICE void drain() {
    if (threadIdx.x % WARP == 0) await_stores<0>();
  }
};

// Starts the copies of a fragment's operands.
template <class P, class Fragment> DEVICE void fetch_boxes(const P& p, Staging& staging, Barrier& done, Fragment fragment) {
  if (threadIdx.x % WARP == 0) {
    await_stores<0>();
    done.arrive_expecting(INPUTS * Staging::PER_FRAGMENT * Staging::SLAB_BYTES);
    UNROLL for (int column = 0; column < TILE_COLUMNS; column += SLAB) {
      const auto [at] = fragment.corner(column);
      UNROLL for (int input = 0; input < INPUTS; input++) {
        const TensorMap& map = p.input_boxes[input][fragment.phase()];
        copy_box(staging.slab(fragment.block, column, input), map, done, at[0], at[1], at[2], at[3], at[4]);
      }
    }
  }
  sync_warp();
}

// `fragment(row, column, at)` gives the coordinates of a pair, and `fragment.corner` those of a slab in a tensor map.
template <int SUMS, class Fragment>
DEVICE void finish_fragment(const Params& p, Staging& staging, const float (&sums)[SUMS], int real_columns,
                            Fragment fragment) {
  constexpr int SQUARES = SLAB / 16;
  const int lane = threadIdx.x % WARP;

  UNROLL for (int first = 0; first < TILE_COLUMNS; first += SLAB) {
    auto slab = [&](int tensor) { return staging.slab(fragment.block, first, tensor); };
    if (first < real_columns) {
      u32 results[SQUARES][OUTPUTS][4];
      UNROLL for (int square = 0; square < SQUARES; square++) {
        u32 operands[greater(INPUTS, 1)][4];
        UNROLL for (int input = 0; input < INPUTS; input++) load_matrices<false>(operands[input], slab(input) + Staging::square(square));
        UNROLL for (int pair = 0; pair < 4; pair++) {
          const int sum = first / 2 + 8 * square + 2 * pair;
          Index at[RANK];
          fragment(fragment_row(sum), fragment_column(sum), at);
          float accumulators[ACCUMULATORS][2];
          UNROLL for (int i = 0; i < 2 * ACCUMULATORS; i++) accumulators[i / 2][i % 2] = sums[i / 2 * TILE_COLUMNS / 2 + sum + i % 2];
          compute_pairs(p, at, accumulators, operands, results[square], pair);
        }
      }
      if (INPUTS == 0 && lane == 0) await_stores<SLABS - 1>();
      sync_warp();
      UNROLL for (int i = 0; i < SQUARES * OUTPUTS; i++) {
        store_matrices(slab(i % OUTPUTS) + Staging::square(i / OUTPUTS), results[i / OUTPUTS][i % OUTPUTS]);
      }
      fence_async_proxy();
      sync_warp();
      const auto [at] = fragment.corner(first);
      UNROLL for (int output = 0; output < OUTPUTS; output++) {
        if (lane == 0) store_box(p.output_boxes[output][fragment.phase()], slab(output), at[0], at[1], at[2], at[3], at[4]);
      }
    }
    // Even a slab outside the output counts as a batch, or the wait above would lose track of the places.
    if (lane == 0) commit_stores();
  }
}
