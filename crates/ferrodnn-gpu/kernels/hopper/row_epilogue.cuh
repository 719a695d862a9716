// The epilogue for one 16-bit output whose rows start anywhere, and whose other operands are few.
//
// Each row of results is laid in shared memory at the alignment that it has in the output, so all but its two ends
// leave in whole units of 16 bytes.
//
// The host defines RANK, ACCUMULATORS, `p.output` and the `Epilogue` formula, over single elements.
#pragma once
#include "gemm/fragment.cuh"

constexpr int UNIT = 8;
using Output = decltype(Params::output)::Type;

// One warp's share of shared memory.
struct Staging {
  alignas(16) u16 rows[FRAGMENT_ROWS][TILE_COLUMNS + UNIT];

  DEVICE void drain() {}
};

// `fragment(row, column, at)` says whether an element is in the output, and gives coordinates that are, in either case.
template <int SUMS, class Fragment>
DEVICE void finish_fragment(const Params& p, Staging& staging, const float (&sums)[SUMS], int real_columns,
                            Fragment fragment) {
  if (real_columns <= 0) return;
  const int lane = threadIdx.x % WARP;
  Index at[RANK];
  const Index own_start = fragment(lane % FRAGMENT_ROWS, 0, at) ? p.output.position(at) : -1;

  u16* rows[2];
  UNROLL for (int half = 0; half < 2; half++) {
    rows[half] = staging.rows[fragment_row(2 * half)] + (shuffle(own_start, fragment_row(2 * half)) & (UNIT - 1));
  }
  UNROLL for (int i = 0; i < SUMS / ACCUMULATORS; i++) {
    float accumulators[ACCUMULATORS][1], result;
    UNROLL for (int accumulator = 0; accumulator < ACCUMULATORS; accumulator++) accumulators[accumulator][0] = sums[accumulator * SUMS / ACCUMULATORS + i];
    fragment(fragment_row(i), fragment_column(i), at);
    Epilogue::compute(p, at, Epilogue::fetch(p, at), accumulators, &result);
    rows[i / 2 % 2][fragment_column(i)] = Output::encode(result);
  }
  sync_warp();

  UNROLL_BY(4) for (int row = 0; row < FRAGMENT_ROWS; row++) {
    const Index start = shuffle(own_start, row);
    const int begin = start & (UNIT - 1), end = start < 0 ? 0 : begin + lesser(real_columns, TILE_COLUMNS);
    const int unit = lesser((lane + (begin > 0)) * UNIT, TILE_COLUMNS), element = lane % UNIT + (lane < UNIT ? 0 : end & -UNIT);
    const auto whole = reinterpret_cast<const Packed<Output, UNIT>&>(staging.rows[row][unit]);
    const u16 single = staging.rows[row][element];
    if (unit + UNIT <= end) store(p.output.base, start - begin + unit, whole);
    if (lane < 2 * UNIT && element >= begin && element < end) store_code(p.output.base, start - begin + element, single);
  }
  sync_warp();
}
