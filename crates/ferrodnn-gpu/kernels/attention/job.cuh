// How the scores are shared out.
//
// A job owns ROWS queries, or keys if OWNS_KEYS, and streams the other kind past them, STEP at a time. It skips the
// steps that the band or the mask hides from all its rows. With PACK above 1, its rows are that many heads of each of
// fewer queries.
#pragma once
#include "gemm/fragment.cuh"

constexpr int OWNED = ROWS / PACK;

// Positions from `begin` up to `end`.
struct Range {
  Index begin, end;

  DEVICE bool holds(Index position) const { return (position >= begin) & (position < end); }
  DEVICE Range operator&(Range other) const { return {greater(begin, other.begin), lesser(end, other.end)}; }
};

// The streamed positions outside which the mask hides everything from an owned one.
template <class P> DEVICE Range span_of(const P& p, Index batch, Index head, Index position) {
  return {Index(p.span_begins({batch, head, position})), Index(p.span_ends({batch, head, position}))};
}

// The queries and keys of a batch that count.
struct Extent {
  Index queries, keys;

  template <class P> DEVICE Extent(const P& p, Index batch) : queries(p.queries), keys(p.keys) {
    if constexpr (HAS(query_counts)) {
      queries = lesser<i64>(greater<i64>(p.query_counts({batch}), 0), queries);
      keys = lesser<i64>(greater<i64>(p.key_counts({batch}), 0), keys);
    }
  }

  DEVICE Index owned() const { return OWNS_KEYS ? keys : queries; }
  DEVICE Index streamed() const { return OWNS_KEYS ? queries : keys; }

  // The streamed positions that any of the owned ones from `first` to `last` meets.
  DEVICE Range band(const Params& p, Index first, Index last) const {
    const Index shift = (p.bottom_right ? keys - queries : 0) * (OWNS_KEYS ? -1 : 1);
    if (first >= owned()) return {0, 0};
    return {greater<Index>(first + shift - (OWNS_KEYS ? p.right : p.left), 0),
            lesser(lesser(last, owned() - 1) + shift + (OWNS_KEYS ? p.left : p.right) + 1, streamed())};
  }
};

struct Job {
  // Parts either split the steps or take different columns of the output.
  Index block, split, first_column, first_head, batch;
  Extent extent;
  Index first_step, steps;
  // Whether the mask does more to its rows than end their spans.
  bool reads_mask = HAS(mask);

  // Under a causal band, a unit's two members are a long block and its short mirror image, the long one first.
  // Whole warps make a job together.
  DEVICE Job(const Params& p, Index unit, int member = 0)
      : block(p.blocks_per_head.take_remainder(unit)),
        split(p.splits.take_remainder(unit)),
        first_column(p.column_parts.take_remainder(unit) * WIDTH),
        first_head(p.head_units.take_remainder(unit) * p.heads_per_job),
        batch(unit),
        extent(p, batch) {
    if ((member == 0) != OWNS_KEYS) block = p.blocks - 1 - block;
    Range band = extent.band(p, first(), first() + OWNED - 1);
    if constexpr (HAS(span_ends)) band = band & join_spans(p);
    const Index all = band.end > band.begin ? ceil_div<Index>(band.end, STEP) - band.begin / STEP : 0;
    const Index share = p.splits.divide(all + Index(p.splits.value) - 1);
    first_step = band.begin / STEP + split * share, steps = greater<Index>(lesser(share, all - split * share), 0);
  }

  // The least range that holds the spans of all its rows. This also finds whether it `reads_mask`.
  template <class P> DEVICE Range join_spans(const P& p) {
    Range all = {extent.streamed(), 0};
    int has_holes = 0;
    NO_UNROLL for (Index head = first_head; head < first_head + p.span_heads; head++) {
      UNROLL for (int row = 0; row < OWNED; row += WARP) {
        const Index position = lesser<Index>(first() + lesser<int>(row + threadIdx.x % WARP, OWNED - 1), (OWNS_KEYS ? p.keys : p.queries) - 1);
        const Range span = span_of(p, batch, head, position);
        has_holes |= Index(p.span_zeros({batch, head, position})) < span.end - span.begin;
        all = {lesser(all.begin, span.begin), greater(all.end, span.end)};
      }
    }
    reads_mask = warp_max(has_holes);
    return {-warp_max(-all.begin), warp_max(all.end)};
  }

  DEVICE Index first() const { return block * OWNED; }
  DEVICE Index start_of(Index step) const { return (first_step + step) * STEP; }

  // The position of an owned row. Rows that packing leaves over lie past every position.
  DEVICE Index position(const Params& p, int row) const {
    return row < OWNED * PACK ? first() + row / PACK : p.queries + p.keys;
  }

  // Where an owned row starts in a sequence whose heads each serve `group`, or -1 if it does not count.
  template <class Sequence>
  DEVICE Index owned_row(const Params& p, const Sequence& sequence, const Divisor& group, Index head, int row) const {
    return position(p, row) < extent.owned() ? sequence.row(batch, group.divide(head + row % PACK), position(p, row))
                                             : -1;
  }

  template <class Sequence>
  DEVICE Index streamed_row(const Sequence& sequence, const Divisor& group, Index head, Index position) const {
    return position < extent.streamed() ? sequence.row(batch, group.divide(head), position) : -1;
  }
};

// Runs the jobs of this block, which stays resident.
template <class Action> DEVICE void for_each_job(const Params& p, Action action) {
  NO_UNROLL for (Index unit = blockIdx.x; unit < p.units; unit += gridDim.x) {
    NO_UNROLL for (int member = 0; member < p.members; member++) {
      const Job job(p, unit, member);
      // The middle block is its own mirror image.
      if (member == 0 || 2 * job.block + 1 != p.blocks) action(job);
    }
  }
}
