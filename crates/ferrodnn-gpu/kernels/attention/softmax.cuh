// The forward pass's running softmax, and its results.
#pragma once
#include "attention/scores.cuh"
#include "attention/statistics.cuh"

class Softmax {
  Real greatest[2] = {-infinity(), -infinity()};
  Real totals[2] = {};  // this lane's share

 public:
  // What the sums so far must be multiplied by, after `absorb`.
  Real corrections[2];

  template <class P> DEVICE Softmax(const P& p, const Job& job, const Rows& rows) {
    if constexpr (HAS(sinks)) {
    UNROLL for (int half = 0; half < 2; half++) {
        if (job.split == 0 && rows.positions[half] < job.extent.queries) greatest[half] = p.sinks({rows.heads[half]});
        totals[half] = threadIdx.x % 4 == 0 && greatest[half] != -infinity();
      }
    }
  }

  // Turns a step's dot products into probabilities, up to the final division.
  template <int N> DEVICE void absorb(const Params& p, const Rows& rows, Real (&sums)[N], Index start) {
    rows.score(p, sums, start);
    Real most[2] = {sums[0], sums[2]}, shifts[2];
    UNROLL for (int i = 0; i < N; i++) most[i / 2 % 2] = maximum(most[i / 2 % 2], sums[i]);
    UNROLL for (int half = 0; half < 2; half++) {
      UNROLL for (int mask = 1; mask < 4; mask *= 2) most[half] = maximum(most[half], shuffle_xor(most[half], mask));
      most[half] = maximum(greatest[half], most[half] * rows.unit(p));
      shifts[half] = most[half] == -infinity() ? 0 : most[half];
      corrections[half] = power(greatest[half] - shifts[half]);
      greatest[half] = most[half], totals[half] *= corrections[half];
    }
    rows.exponentiate(p, sums, [&](int sum) { return shifts[sum / 2 % 2]; });
    UNROLL for (int i = 0; i < N; i++) {
      totals[i / 2 % 2] += sums[i];
      sums[i] *= rows.kept(p, i, start);
    }
  }

  template <int N> DEVICE void correct(Real (&output)[N]) const {
    UNROLL for (int i = 0; i < N; i++) output[i] *= corrections[i / 2 % 2];
  }

  // Where the two rows of the output go, and what multiplies them.
  struct Ending {
    Real factors[2];
    Index places[2];

    template <int N> DEVICE void write(const Params& p, const Job& job, const Rows& rows, const Real (&output)[N]) const {
      rows.write<O_CONTIGUOUS>(p.o, places, output, factors, job.first_column, p.width);
    }
  };

  // Writes the statistics. Splits write to batches of their own.
  DEVICE Ending finish(const Params& p, const Job& job, const Rows& rows) {
    const Index batch = job.batch + job.split * p.batches;
    Ending ending;
    UNROLL for (int half = 0; half < 2; half++) {
      UNROLL for (int mask = 1; mask < 4; mask *= 2) totals[half] += shuffle_xor(totals[half], mask);
      ending.factors[half] = totals[half] == 0 ? 0 : 1 / totals[half];
      const Index head = rows.heads[half], query = rows.positions[half];
      ending.places[half] = output_row(p.o, batch, head, query, job.extent.queries, p.queries);
      if (threadIdx.x % 4 == 0 && job.first_column == 0) {
        write_statistics(p, batch, head, query, job.extent.queries, greatest[half], totals[half]);
      }
    }
    return ending;
  }
};
