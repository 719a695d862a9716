// Copies the rows of a mixture of experts so that each segment starts on a multiple of UNIT rows, with zeros between.
//
// A block takes a row for each of its warps. If the rows are ROUTED, it notes in `p.table` where each row's result
// goes, and in `p.tile_experts` which expert each tile has, or -1. Otherwise `p.table` gets each segment's first packed
// row.
#include "gemm/routing.cuh"

constexpr int RUN = 8;

template <class P> DEVICE void write_tables(const P& p, const SegmentTile<UNIT>& tile, Index packed_row, bool is_real) {
  if constexpr (ROUTED) {
    store_value(p.table.base, packed_row, is_real ? routed_destination(p, tile.first_row) : -1);
    if (packed_row % UNIT == 0)
      store_value(p.tile_experts.base, packed_row / UNIT, is_real ? tile.segment % p.experts : -1);
  } else if (packed_row == 0) {
    Index start = 0;
    store_value(p.table.base, 0, start);
    for (Segments<P> segments(p, p.rows); segments.next(p, p.rows);) {
      start += ceil_div<Index>(segments.end - segments.begin, UNIT) * UNIT;
      store_value(p.table.base, segments.number + 1, start);
    }
  }
}

KERNEL(gemm_pack_segments) {
  await_previous_kernel();
  const Index packed_row = Index(blockIdx.x) * (THREADS / WARP) + threadIdx.x / WARP;
  const SegmentTile<UNIT> tile(p, packed_row, p.rows);
  const bool is_real = tile.first_row < tile.end_row;
  if (threadIdx.x % WARP == 0) write_tables(p, tile, packed_row, is_real);
  if (tile.end_row == 0) return;

  const Index source = is_real ? routed_source(p, tile.first_row) : -1;
  UNROLL_BY(4) for (Index column = threadIdx.x % WARP * RUN; column < p.columns; column += WARP * RUN) {
    Packed<decltype(p.from)::Type, RUN> run = {};
    if (source >= 0 && CONTIGUOUS) run = load<RUN>(p.from.base, p.from.position({source, column}));
    if (source >= 0 && !CONTIGUOUS) {
      UNROLL for (int i = 0; i < RUN; i++) run.set_code(i, column + i < p.columns ? load_code(p.from.base, p.from.position({source, column + i})) : 0);
    }
    store(p.to.base, p.to.position({packed_row, column}), convert<decltype(p.to)::Type>(run));
  }
}
