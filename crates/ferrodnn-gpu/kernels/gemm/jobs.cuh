// The share of a portable GEMM that one block computes.
#pragma once
#include "gemm/routing.cuh"

// A tile of a matmul or a convolution, over one split of K.
struct DenseJob {
  Index batch, split, first_row, end_row, first_column, first_k, end_k;

  DEVICE DenseJob(const Params& p) : batch(blockIdx.x), end_row(p.rows) {
    first_column = p.column_tiles.take_remainder(batch) * (TILE_COLUMNS / ACCUMULATORS);
    first_row = p.row_tiles.take_remainder(batch) * TILE_ROWS;
    split = p.splits.take_remainder(batch);
    first_k = split * p.k_per_split, end_k = lesser(first_k + p.k_per_split, p.k);
  }

  // The row of `a` that a row of the tile reads, and the row of the output that it writes; negative for none.
  DEVICE Index source_row(const Params&, Index row) const { return row < end_row ? row : -1; }
  DEVICE Index destination_row(const Params& p, Index row) const { return source_row(p, row); }
};

// A tile of one expert's weight gradient, which sums over that expert's rows.
template <class P> struct SegmentedJob : DenseJob {
  DEVICE SegmentedJob(const P& p) : DenseJob(p) {
    Segments<P> segments(p, p.k);
    while (segments.number < batch) segments.next(p, p.k);
    first_k = segments.begin, end_k = segments.end;
  }
};

// A tile of the rows that go to one expert. The grid has a spare row tile per segment, and those left over are empty.
template <class P> struct RoutedJob : DenseJob {
  DEVICE RoutedJob(const P& p) : DenseJob(p) {
    const SegmentTile<TILE_ROWS> tile(p, first_row, p.rows);
    batch = tile.segment % p.experts, first_row = tile.first_row, end_row = tile.end_row;
    if (end_row == 0) end_k = 0;
  }

  DEVICE Index source_row(const P& p, Index row) const { return row < end_row ? routed_source(p, row) : -1; }
  DEVICE Index destination_row(const P& p, Index row) const { return row < end_row ? routed_destination(p, row) : -1; }
};
