// How portable attention brings rows to shared memory.
//
// The owned tensors are `own0` and `own1` and the streamed ones `stream0` and `stream1`. Those numbered 0 are q and k,
// of `p.head_dim` columns; those numbered 1 are dO and v, of `p.width`.
#pragma once
#include "attention/job.cuh"
#include "gemm/shared_tile.cuh"

// Starts filling a tile with the columns from `first` on. `row_of` gives a row's position in the sequence.
template <bool CONTIGUOUS, class Tile, class Sequence, class RowOf>
DEVICE void fill(Tile& tile, const Sequence& sequence, Index first, Index width, RowOf row_of) {
  constexpr u32 LINES = Tile::ROWS, RUN = 128 / Element::BITS, RUNS = Tile::COLUMNS / RUN;
  constexpr bool IS_COPY = CONTIGUOUS && SAME<ElementOf<Sequence>, Element>;
  const u32 thread = pinned(u32(threadIdx.x));
  UNROLL_BY(IS_COPY ? 8 : 4) for (u32 earlier = 0; earlier < LINES * RUNS; earlier += THREADS) {
    const u32 i = earlier + thread % THREADS, row = i / RUNS, column = i % RUNS * RUN;
    if (LINES * RUNS % THREADS != 0 && row >= LINES) break;
    const Index position = row_of(row);
    if (IS_COPY && (!Sequence::IS_RAGGED || position % RUN == 0)) {
      const bool is_real = position >= 0 && first + Index(column) < width;
      const auto* start = reinterpret_cast<const typename Element::Code*>(sequence.view.base);
      copy_async(&tile.cell(row, column), start + (is_real ? position + first + Index(column) : 0), is_real);
    } else {
      tile.put(row, column, convert<Element>(read_run<RUN, CONTIGUOUS>(sequence, position, first + column, width)));
    }
  }
}

template <int NUMBER, class P, class Tile> DEVICE void fill_owned(Tile& tile, const P& p, const Job& job, Index head, Index first = 0) {
  auto from = [&](const auto& sequence, Index width) {
    fill<OWN_CONTIGUOUS[NUMBER]>(tile, sequence, first, width, [&](int row) { return job.owned_row(p, sequence, p.own_groups[NUMBER], head, row); });
  };
  if constexpr (NUMBER == 0) from(p.own0, p.head_dim); else from(p.own1, p.width);
}

template <int NUMBER, class Tile> DEVICE void fill_streamed(Tile& tile, const Params& p, const Job& job, Index head, Index start, Index first = 0) {
  auto from = [&](const auto& sequence, Index width) {
    fill<STREAM_CONTIGUOUS[NUMBER]>(tile, sequence, first, width, [&](int row) { return job.streamed_row(sequence, p.stream_groups[NUMBER], head, start + row); });
  };
  if constexpr (NUMBER == 0) from(p.stream0, p.head_dim); else from(p.stream1, p.width);
}

// Waits until every thread has finished all that it began to fill, and whatever it did before.
DEVICE void await_tiles() {
  commit_copies(), await_copies<0>();
  __syncthreads();
}
