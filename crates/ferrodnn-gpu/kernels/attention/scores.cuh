// What is done to a fragment of scores between the GEMMs, on any card.
//
// If the scores are PLAIN, nothing is added to them and their scale is positive. They then stay unscaled, and the scale
// joins the multiplication that each exponential needs anyway.
#pragma once
#include "attention/job.cuh"

constexpr bool IS_NARROW = Element::BITS == 16;

DEVICE Real value_of(Real number) { return number; }
template <class T, int N, class Base> DEVICE Real value_of(const View<T, N, Base>& number) {
  return load_value(number.base, number.offset);
}

// The factor from a score as it is kept to its true value.
DEVICE Real unit(const Params& p) { return PLAIN ? value_of(p.scale) : 1; }

// exp(score - shift), for two scores as they are kept.
DEVICE Real power(const Params& p, Real score, Real shift) {
  if constexpr (!IS_NARROW) return exp((score - shift) * unit(p));
  const float factor = unit(p) * LOG2_E;
  return approximate_exp2(PLAIN ? score * factor - shift * factor : (score - shift) * factor);
}

// The two rows of a fragment that a lane has sums of.
struct Rows {
  Index batch, heads[2], positions[2];
  Range bands[2];

  DEVICE Rows(const Params& p, const Job& job, Index head, int first_row) : batch(job.batch) {
    UNROLL for (int half = 0; half < 2; half++) {
      const int row = first_row + fragment_row(2 * half);
      heads[half] = head + row % PACK, positions[half] = job.position(p, row);
      bands[half] = job.extent.band(p, positions[half], positions[half]);
    }
  }

  // The batch, head, query and key of a sum, in the step that starts at `start`.
  DEVICE Values<Index, 4> cell(int sum, Index start) const {
    const Index own = positions[sum / 2 % 2], other = start + fragment_column(sum);
    return {batch, heads[sum / 2 % 2], OWNS_KEYS ? other : own, OWNS_KEYS ? own : other};
  }

  DEVICE bool sees(int sum, Index start) const { return bands[sum / 2 % 2].holds(start + fragment_column(sum)); }

  // Turns dot products into scores, which are -inf outside the band.
  template <class P, int N> DEVICE void score(const P& p, Real (&sums)[N], Index start) const {
    if constexpr (!PLAIN) {
      const Real scale = value_of(p.scale);
      UNROLL for (int i = 0; i < N; i++) {
        const auto [at] = cell(i, start);
        sums[i] *= scale;
        if constexpr (HAS(mask)) sums[i] += sees(i, start) ? Real(p.mask(at)) : 0;
        if constexpr (HAS(slopes)) sums[i] += p.slopes({at[1]}) * Real(at[3] - at[2]);
      }
    }
    if (start >= greater(bands[0].begin, bands[1].begin) && start + 2 * N <= lesser(bands[0].end, bands[1].end)) return;
    const Index origin = start + fragment_column(0);
    UNROLL for (int half = 0; half < 2; half++) {
      const Index begin = bands[half].begin - origin, end = bands[half].end - origin;
      UNROLL for (int i = 0; i < N / 2; i++) {
        const int column = i / 2 * 8 + i % 2;
        if (column < begin || column >= end) sums[i / 2 * 4 + 2 * half + i % 2] = -infinity();
      }
    }
  }

  // What dropout multiplies a probability by.
  template <class P> DEVICE Real kept(const P& p, int sum, Index start) const {
    const auto [at] = cell(sum, start);
    if constexpr (HAS(keep_mask)) {
      return sees(sum, start) ? p.keep_mask(at) * value_of(p.keep_scale) : 0;
    } else if constexpr (HAS(seed)) {
      const i64 counter = ((i64(at[0]) * p.heads + at[1]) * p.queries + at[2]) * p.keys + at[3];
      return uniform(p.seed({0}), p.seed_offset({0}), counter) >= p.drop_probability ? p.keep_scale : 0;
    } else {
      return 1;
    }
  }

  // Writes the fragment as columns from `first` on of an output's rows, each multiplied by its factor.
  template <bool CONTIGUOUS, class Sequence, int N>
  DEVICE void write(const Sequence& to, const Index (&rows)[2], const Real (&sums)[N], const Real (&factors)[2], Index first, Index width) const {
    using Output = ElementOf<Sequence>;
    UNROLL for (int half = 0; half < 2; half++) {
      auto value = [&](int pair, int i) { return sums[4 * pair + 2 * half + i] * factors[half]; };
      if constexpr (CONTIGUOUS && Output::BITS == 16 && SAME<Real, float> && N % 16 == 0) {
        UNROLL for (int pair = 0; pair < N / 4; pair += 4) {
          Packed<Output, 8> run;
          UNROLL for (int j = 0; j < 4; j++) run.words[j] = Output::encode_pair(value(pair + j, 0), value(pair + j, 1));
          transpose_in_quad(run.words);
          const Index column = first + 8 * (pair + threadIdx.x % 4);
          if (rows[half] < 0 || column >= width) continue;
          if (!Sequence::IS_RAGGED || rows[half] % 8 == 0) store(to.view.base, rows[half] + column, run);
          else scatter(to.view.base, rows[half] + column, 1, run);
        }
      } else if (rows[half] >= 0) {
        UNROLL for (int i = 0; i < N / 2; i++) {
          const Index column = first + fragment_column(i / 2 * 4 + i % 2);
          if (column < width) store_value(to.view.base, rows[half] + column * to.view.strides[3], value(i / 2, i % 2));
        }
      }
    }
  }
};
