// The two GEMMs of portable attention, for any type, layout and head size. Each warp has one fragment of the rows.
//
// The owned tensors are `own0` and `own1` and the streamed ones `stream0` and `stream1`. Those numbered 0 are q and k,
// of `p.head_dim` columns; those numbered 1 are dO and v, of `p.width`. A dot product takes CHUNK columns at a time.
#pragma once
#include "attention/scores.cuh"
#include "gemm/warp_tile.cuh"

constexpr int RUN = 128 / Element::BITS;
using OwnedTile = SharedTile<Element, ROWS, CHUNK, false>;

struct Shared {
  OwnedTile owned[OWNED_TILES];
  union {
    SharedTile<Element, STEP, CHUNK, false> by_rows;
    SharedTile<Element, WIDTH, STEP, true> by_columns;
  };
  SharedTile<Element, ROWS, STEP, false> weights;
};
static_assert(sizeof(Shared) <= SHARED_BYTES && THREADS == ROWS / FRAGMENT_ROWS * WARP);

DEVICE Shared& shared() { return *reinterpret_cast<Shared*>(shared_memory()); }
DEVICE int warp_row() { return threadIdx.x / WARP * FRAGMENT_ROWS; }

// Fills a tile's rows with COLUMNS columns from `first` on. `row_of` gives a row's position in the sequence.
template <int COLUMNS, bool CONTIGUOUS, class Code, int LINES, int PITCH, class Sequence, class RowOf>
DEVICE void fill(Code (&tile)[LINES][PITCH], const Sequence& sequence, Index first, Index width, RowOf row_of) {
  UNROLL_BY(4) for (int i = threadIdx.x; i < LINES * COLUMNS / RUN; i += THREADS) {
    const int row = i / (COLUMNS / RUN), column = i % (COLUMNS / RUN) * RUN;
    auto run = read_run<RUN, CONTIGUOUS>(sequence, row_of(row), first + column, width);
    reinterpret_cast<Packed<Element, RUN>&>(tile[row][column]) = convert<Element>(run);
  }
}

template <int NUMBER, class P> DEVICE const auto& owned(const P& p) {
  if constexpr (NUMBER == 0) return p.own0; else return p.own1;
}

template <int NUMBER> DEVICE const auto& streamed(const Params& p) {
  if constexpr (NUMBER == 0) return p.stream0; else return p.stream1;
}

// The dot products of the owned rows with those of a step. An owned tile that has all its columns stays if not
// `is_new`.
template <int NUMBER>
DEVICE void dot_products(const Params& p, const Job& job, Index head, Index start, bool is_new, Real (&sums)[1][STEP / 2]) {
  const Index width = NUMBER == 0 ? p.head_dim : p.width;
  NO_UNROLL for (Index first = 0; first < width; first += CHUNK) {
    __syncthreads();
    if (is_new || width > CHUNK) {
      fill<CHUNK, OWN_CONTIGUOUS[NUMBER]>(shared().owned[NUMBER].codes, owned<NUMBER>(p), first, width, [&](int row) {
        return job.owned_row(p, owned<NUMBER>(p), p.own_groups[NUMBER], head, row);
      });
    }
    fill<CHUNK, STREAM_CONTIGUOUS[NUMBER]>(shared().by_rows.codes, streamed<NUMBER>(p), first, width, [&](int row) {
      return job.streamed_row(streamed<NUMBER>(p), p.stream_groups[NUMBER], head, start + row);
    });
    __syncthreads();
    multiply_tiles<CHUNK>(sums, shared().owned[NUMBER], warp_row(), shared().by_rows, 0);
  }
}

// Adds the job's columns of a step's rows, weighted.
template <int NUMBER>
DEVICE void add_weighted(const Params& p, const Job& job, Index head, Index start, const Real (&weights)[STEP / 2], Real (&sums)[1][WIDTH / 2]) {
  __syncthreads();
  UNROLL for (int i = 0; i < STEP / 2; i += 2) {
    shared().weights.run<2>(warp_row() + fragment_row(i), fragment_column(i)) = Packed<Element, 2>::encode(weights + i);
  }
  fill<WIDTH, STREAM_CONTIGUOUS[NUMBER]>(shared().by_columns.codes, streamed<NUMBER>(p), job.first_column, NUMBER == 0 ? p.head_dim : p.width, [&](int row) {
    return job.streamed_row(streamed<NUMBER>(p), p.stream_groups[NUMBER], head, start + row);
  });
  __syncthreads();
  multiply_tiles<STEP>(sums, shared().weights, warp_row(), shared().by_columns, 0);
}
