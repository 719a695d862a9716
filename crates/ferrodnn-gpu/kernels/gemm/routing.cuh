// Where the rows of a mixture of experts come from and go to. An index that is missing or out of range skips its row.
#pragma once

// Steps through the segments that `p.starts` cuts `total` rows into. They never overlap, whatever the data.
template <class P> struct Segments {
  Index number = -1, begin, end;

  DEVICE Segments(const P& p, Index total) { end = clamped_start(p, 0, total); }

  DEVICE bool next(const P& p, Index total) {
    if (++number >= p.segments) return false;
    begin = end, end = number + 1 < p.segments ? greater(clamped_start(p, number + 1, total), begin) : total;
    return true;
  }

  static DEVICE Index clamped_start(const P& p, Index segment, Index total) {
    return lesser(greater(i64(p.starts({segment})), 0ll), i64(total));
  }
};

// A tile of `TILE` rows, counted as if every segment were padded to whole tiles. One past the last segment is empty.
template <int TILE> struct SegmentTile {
  Index segment = 0, first_row = 0, end_row = 0;

  template <class P> DEVICE SegmentTile(const P& p, Index padded_row, Index total) {
    for (Segments<P> segments(p, total); segments.next(p, total);) {
      const Index covered = ceil_div<Index>(segments.end - segments.begin, TILE) * TILE;
      if (padded_row < covered) {
        segment = segments.number, first_row = segments.begin + padded_row, end_row = segments.end;
        return;
      }
      padded_row -= covered;
    }
  }
};

// The row of `a` that a row reads, or -1.
template <class P> DEVICE Index routed_source(const P& p, Index row) {
  i64 source = row;
  if constexpr (HAS(sources)) source = row < p.source_count ? i64(p.sources({row})) : -1;
  return within(source, i64(p.tokens)) ? source : -1;
}

// The row of the output that a row writes, or -1.
template <class P> DEVICE Index routed_destination(const P& p, Index row) {
  if (routed_source(p, row) < 0) return -1;
  if constexpr (HAS(ranks)) {
    if (row >= p.destination_count) return -1;
    const i64 token = p.destinations({row}), rank = p.ranks({row});
    const bool is_valid = within(token, i64(p.rows)) && within(rank, i64(p.top_k)) && token * p.top_k + rank < p.rows;
    return is_valid ? token * p.top_k + rank : -1;
  }
  return row;
}
