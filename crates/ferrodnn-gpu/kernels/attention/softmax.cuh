// The forward pass's running softmax, and its results.
#pragma once
#include "attention/scores.cuh"
#include "attention/statistics.cuh"

class Softmax {
  Real greatest[LANE_ROWS];
  Real totals[LANE_ROWS] = {};  // this lane's share

 public:
  // What the sums so far must be multiplied by, after `absorb`.
  Real corrections[LANE_ROWS];

  template <class P> DEVICE Softmax(const P& p, const Job& job, const Rows& rows) {
    UNROLL for (int row = 0; row < LANE_ROWS; row++) {
      greatest[row] = -infinity();
      if constexpr (HAS(sinks)) {
        if (job.split == 0 && rows.positions[row] < job.extent.queries) greatest[row] = p.sinks({rows.heads[row]});
        totals[row] = row_member() == 0 && greatest[row] != -infinity();
      }
    }
  }

  // Turns a step's dot products into probabilities, up to the final division.
  template <int N> DEVICE void absorb(const Params& p, const Rows& rows, Real (&sums)[N], Index start) {
    rows.score(p, sums, start);
    Real most[LANE_ROWS], shifts[LANE_ROWS];
    UNROLL for (int row = 0; row < LANE_ROWS; row++) most[row] = sums[sum_at(row, 0)];
    UNROLL for (int i = 0; i < N; i++) most[own_row(i)] = maximum(most[own_row(i)], sums[i]);
    UNROLL for (int row = 0; row < LANE_ROWS; row++) {
      most[row] = join_row(most[row], [](Real a, Real b) { return maximum(a, b); });
      most[row] = maximum(greatest[row], most[row] * rows.unit(p));
      shifts[row] = most[row] == -infinity() ? 0 : most[row];
      corrections[row] = power(greatest[row] - shifts[row]);
      greatest[row] = most[row], totals[row] *= corrections[row];
    }
    rows.exponentiate(p, sums, [&](int sum) { return shifts[own_row(sum)]; });
    UNROLL for (int i = 0; i < N; i++) {
      totals[own_row(i)] += sums[i];
      sums[i] *= rows.kept(p, i, start);
    }
  }

  template <int N> DEVICE void correct(Real (&output)[N]) const {
    UNROLL for (int i = 0; i < N; i++) output[i] *= corrections[own_row(i)];
  }

  // Where this lane's rows of the output go, and what multiplies them.
  struct Ending {
    Real factors[LANE_ROWS];
    Index places[LANE_ROWS];

    template <int N> DEVICE void write(const Params& p, const Job& job, const Rows& rows, const Real (&output)[N]) const {
      rows.write<O_CONTIGUOUS>(p.o, places, output, factors, job.first_column, p.width);
    }
  };

  // Writes the statistics. Splits write to batches of their own.
  DEVICE Ending finish(const Params& p, const Job& job, const Rows& rows) {
    const Index batch = job.batch + job.split * p.batches;
    Ending ending;
    UNROLL for (int row = 0; row < LANE_ROWS; row++) {
      totals[row] = join_row(totals[row], [](Real a, Real b) { return a + b; });
      ending.factors[row] = totals[row] == 0 ? 0 : 1 / totals[row];
      const Index head = rows.heads[row], query = rows.positions[row];
      ending.places[row] = output_row(p.o, batch, head, query, job.extent.queries, p.queries);
      if (row_member() == 0 && job.first_column == 0) {
        write_statistics(p, batch, head, query, job.extent.queries, greatest[row], totals[row]);
      }
    }
    return ending;
  }
};
