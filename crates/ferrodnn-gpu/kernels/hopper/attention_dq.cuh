// The queries' gradient as a by-product of the sweep that owns keys, which saves the two GEMMs of a second sweep.
//
// The consumers put their rows of the scores' gradient into one tile. Each then multiplies all of it by some columns of
// the keys, and TMA adds the result to what other blocks have found, in whatever order they come.
#pragma once
#include "attention/shared_dq.cuh"
#include "hopper/attention.cuh"

class QueryGradient {
  static constexpr int PANEL_BYTES = ROWS * PANEL_ROW_BYTES, TILE_BYTES = STEP / PANEL * PANEL_BYTES;
  static constexpr int ACROSS = HEAD_DIM / PANEL, SQUARES = STEP / PANEL * ACROSS;
  static constexpr int FRAGMENT_BYTES = FRAGMENT_ROWS * PANEL * sizeof(float), EXCHANGE_BARRIER = 1;

  // Shared memory ends with a fragment for each warp, and two tiles that take turns, so that a step needs one barrier.
  int first_row, turn = 0;

  DEVICE u8* tile() const { return shared_memory() + SHARED_BYTES - (1 + turn) * TILE_BYTES; }

  DEVICE void send(float* to, const float (&sums)[PANEL / 2]) const {
    u8* fragment = shared_memory() + SHARED_BYTES - 2 * TILE_BYTES - (1 + first_row / FRAGMENT_ROWS) * FRAGMENT_BYTES;
    await_stores<0>(), sync_warp();
    UNROLL for (int i = 0; i < PANEL / 2; i += 4) {
      store(reinterpret_cast<Float*>(fragment), place_of_sums(i), Packed<Float, 4>::encode(sums + i));
    }
    fence_async_proxy(), sync_warp();
    if (threadIdx.x % WARP == 0) add_floats(to, fragment, FRAGMENT_BYTES), commit_stores();
  }

 public:
  DEVICE explicit QueryGradient(int first_row) : first_row(first_row) {}

  DEVICE void exchange(const u32 (&weights)[STEP / 4]) {
    const int lane = threadIdx.x % WARP;
    turn ^= 1;
    UNROLL for (int column = 0; column < STEP; column += 16) {
      const int place = swizzled<PANEL_ROW_BYTES>(first_row + lane % 16, column % PANEL / 8 + lane / 16);
      store_matrices(tile() + column / PANEL * PANEL_BYTES + place, weights + column / 4);
    }
    fence_async_proxy(), sync_threads(EXCHANGE_BARRIER, CONSUMERS * WARPGROUP);
  }

  // `issue_next()` issues one batch, which runs while the last sums are sent off.
  template <class P, class Issue> DEVICE void add(const P& p, const u8* keys, Index batch, Index head, Index start, Issue issue_next) const {
    UNROLL for (int first = 0; first < SQUARES; first += CONSUMERS) {
      // A consumer that is left over repeats a GEMM, since a branch around one would make them all wait.
      const int own = first + first_row / MMA_ROWS, square = lesser(own, SQUARES - 1);
      // The shuffle stops the compiler from hoisting these descriptors, for which it has no uniform registers left.
      const int down = square / ACROSS, across = warp_uniform(square % ACROSS);
      float sums[PANEL / 2];
      begin_wgmma();
      multiply<Element, ROWS>(sums, Tile<PANEL, true>(tile() + down * PANEL_BYTES, PANEL_BYTES),
                              Tile<PANEL, true>(keys + across * PANEL_BYTES, PANEL_BYTES), false);
      commit_wgmma();
      if (first + CONSUMERS < SQUARES) await_wgmma<0>(); else issue_next(), await_wgmma<1>();
      pin(sums);
      if (own < SQUARES) send(shared_dq(p, batch, head, start + down * PANEL + first_row % MMA_ROWS, across * PANEL), sums);
    }
  }
};
