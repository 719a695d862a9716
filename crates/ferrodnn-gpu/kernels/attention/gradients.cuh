// What the backward pass does between its GEMMs.
//
// Owning queries, it multiplies (q, dO) by (k, v) and sums dq. Owning keys, it multiplies (k, v) by (q, dO) and sums dk
// if WANTS_FIRST and dv if WANTS_SECOND. Each has one owner, so nothing depends on the order of the blocks.
#pragma once
#include "attention/scores.cuh"

// What attention/delta.cu has written for a query.
struct alignas(2 * sizeof(Real)) Pair {
  Real shift, delta;
};

DEVICE const Pair* pairs_of(const Params& p, Index batch, Index head, Index query) {
  return reinterpret_cast<const Pair*>(p.pairs.base) + (batch * p.heads + head) * p.padded_queries + query;
}

// The pairs for the sums of a fragment: those of its rows, or those of a step's columns.
struct Pairs {
  Pair of_rows[LANE_ROWS];
  const Pair* of_columns;

  DEVICE Pairs(const Params& p, const Rows& rows) {
    if constexpr (!OWNS_KEYS) {
      UNROLL for (int row = 0; row < LANE_ROWS; row++) of_rows[row] = *pairs_of(p, rows.batch, rows.heads[row], rows.positions[row]);
    }
  }

  DEVICE const Pair& operator[](int sum) const { return OWNS_KEYS ? of_columns[fragment_column(sum)] : of_rows[own_row(sum)]; }
};

// Turns the first GEMM into probabilities.
template <int N> DEVICE void recover(const Params& p, const Rows& rows, const Pairs& pairs, Real (&sums)[N], Index start) {
  rows.score(p, sums, start);
  rows.exponentiate(p, sums, [&](int sum) { return pairs[sum].shift; });
}

// Turns the second GEMM into the gradients of the scores, and applies dropout to the probabilities.
template <int N>
DEVICE void differentiate(const Params& p, const Rows& rows, const Pairs& pairs, Real (&probabilities)[N], Real (&sums)[N], Index start) {
  UNROLL for (int i = 0; i < N; i++) {
    const Real kept = rows.kept(p, i, start);
    if constexpr (WANTS_FIRST) sums[i] = probabilities[i] * (sums[i] * kept - pairs[i].delta);
    probabilities[i] *= kept;
  }
}

template <bool CONTIGUOUS, class Sequence, int N>
DEVICE void write_gradient(const Params& p, const Job& job, const Rows& rows, const Sequence& to, const Divisor& group,
                           const Real (&sums)[N], Real factor, Index width) {
  Index places[LANE_ROWS];
  Real factors[LANE_ROWS];
  UNROLL for (int row = 0; row < LANE_ROWS; row++) {
    factors[row] = factor;
    places[row] = output_row(to, job.batch, group.divide(job.first_head), rows.positions[row], job.extent.owned(),
                              OWNS_KEYS ? p.keys : p.queries);
  }
  rows.write<CONTIGUOUS>(to, places, sums, factors, job.first_column, width);
}

template <class P, int N, int M>
DEVICE void write_gradients(const P& p, const Job& job, const Rows& rows, const Real (&first)[N], const Real (&second)[M]) {
  if constexpr (WANTS_FIRST) {
    write_gradient<D_FIRST_CONTIGUOUS>(p, job, rows, p.d_first, p.own_groups[0], first, value_of(p.scale), p.head_dim);
  }
  if constexpr (WANTS_SECOND) write_gradient<D_SECOND_CONTIGUOUS>(p, job, rows, p.d_second, p.own_groups[1], second, 1, p.width);
}
