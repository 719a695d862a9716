// The two GEMMs of attention for any type and head size. Each warp has one fragment of the rows, and a dot product takes
// WIDTH columns at a time.
#pragma once
#include "attention/fill.cuh"
#include "attention/scores.cuh"
#include "gemm/warp_tile.cuh"

struct Shared {
  SharedTile<Element, ROWS, WIDTH, false> owned[OWNED_TILES];
  SharedTile<Element, STEP, WIDTH, false> streamed;
  SharedTile<Element, ROWS, STEP, false> weights;
};
static_assert(sizeof(Shared) <= SHARED_BYTES && THREADS == ROWS / FRAGMENT_ROWS * WARP);

DEVICE Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory()); }
DEVICE int warp_row() { return threadIdx.x / WARP * FRAGMENT_ROWS; }

// The dot products of the owned rows with those of a step. An owned tile that has all its columns stays if not
// `is_new`.
template <int NUMBER>
DEVICE void dot_products(const Params& p, const Job& job, Index head, Index start, bool is_new, Real (&sums)[1][sums_in(STEP)]) {
  const Index width = NUMBER == 0 ? p.head_dim : p.width;
  NO_UNROLL for (Index first = 0; first < width; first += WIDTH) {
    __syncthreads();
    if (is_new || width > WIDTH) fill_owned<NUMBER>(shared().owned[NUMBER], p, job, head, first);
    fill_streamed<NUMBER>(shared().streamed, p, job, head, start, first);
    await_tiles();
    multiply_tiles<WIDTH>(sums, shared().owned[NUMBER], warp_row(), shared().streamed, 0);
  }
}

// Adds the job's columns of a step's rows, weighted.
template <int NUMBER>
DEVICE void add_weighted(const Params& p, const Job& job, Index head, Index start, const Real (&weights)[sums_in(STEP)], Real (&sums)[1][sums_in(WIDTH)]) {
  __syncthreads();
  fill_streamed<NUMBER>(shared().streamed.turned(), p, job, head, start, job.first_column);
  UNROLL for (int i = 0; i < sums_in(STEP); i += 2) {
    shared().weights.put(warp_row() + fragment_row(i), fragment_column(i), Packed<Element, 2>::encode(weights + i));
  }
  await_tiles();
  multiply_tiles<STEP>(sums, shared().weights, warp_row(), shared().streamed.turned(), 0);
}
