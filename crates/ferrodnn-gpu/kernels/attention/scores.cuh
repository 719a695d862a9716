// What is done to a fragment of scores between the GEMMs, on any card.
//
// If the scores are plain, nothing is added to them and their scale is positive. They then stay unscaled, and the scale
// joins the multiplication that each exponential needs anyway. The host says whether they are PLAIN but for the mask.
#pragma once
#include "attention/job.cuh"

constexpr bool IS_NARROW = Element::BITS == 16;

DEVICE Real value_of(Real number) { return number; }
template <class T, int N, class Base> DEVICE Real value_of(const View<T, N, Base>& number) {
  return load_value(number.base, number.offset);
}

DEVICE Real power(Real exponent) {
  if constexpr (IS_NARROW) return approximate_exp(exponent); else return exp(exponent);
}

// The rows of a fragment that a lane has sums of.
struct Rows {
  Index batch, heads[LANE_ROWS], positions[LANE_ROWS];
  Range bands[LANE_ROWS];
  bool reads_mask;

  template <class P>
  DEVICE Rows(const P& p, const Job& job, Index head, int first_row) : batch(job.batch), reads_mask(job.reads_mask) {
    UNROLL for (int row = 0; row < LANE_ROWS; row++) {
      const int line = first_row + fragment_row(sum_at(row, 0));
      heads[row] = head + line % PACK, positions[row] = job.position(p, line);
      bands[row] = job.extent.band(p, positions[row], positions[row]);
      if constexpr (HAS(span_ends)) bands[row] = bands[row] & span_of(p, batch, heads[row], real_position(p, row));
    }
  }

  // A row's position, or the last one in place of a row past the end.
  DEVICE Index real_position(const Params& p, int row) const {
    return lesser(positions[row], (OWNS_KEYS ? p.keys : p.queries) - 1);
  }

  DEVICE bool are_plain() const { return PLAIN && !reads_mask; }

  // The factor from a score as it is kept to its true value.
  DEVICE Real unit(const Params& p) const { return are_plain() ? value_of(p.scale) : 1; }

  // The streamed position of a sum, in the step that starts at `start`.
  static DEVICE Index position_of(int sum, Index start) { return pinned(start + fragment_column(0)) + column_offset(sum); }

  // Its batch, head, query and key.
  DEVICE Values<Index, 4> cell(int sum, Index start) const {
    const Index own = positions[own_row(sum)], other = position_of(sum, start);
    return {batch, heads[own_row(sum)], OWNS_KEYS ? other : own, OWNS_KEYS ? own : other};
  }

  DEVICE bool sees(int sum, Index start) const { return bands[own_row(sum)].holds(position_of(sum, start)); }

  // Multiplies the sums as it adds to them. Columns past the end repeat the last ones, so that no load needs a branch.
  template <class P, int N> DEVICE void add_mask(const P& p, Real (&sums)[N], Real factor, Index start) const {
    constexpr int AXIS = OWNS_KEYS ? 2 : 3;
    const Index last = (OWNS_KEYS ? p.queries : p.keys) - MASK_RUN, stride = MASK_RUN > 1 ? 1 : p.mask.strides[AXIS];
    auto add = [&](Real& sum, Real value) { sum = fma(sum, factor, value); };
    Index rows[LANE_ROWS];
    UNROLL for (int row = 0; row < LANE_ROWS; row++) {
      const Index own = real_position(p, row);
      rows[row] = p.mask.position({batch, heads[row], OWNS_KEYS ? 0 : own, OWNS_KEYS ? own : 0});
    }
    if constexpr (MASK_RUN > COLUMN_RUN) {
      // The lanes of a row load whole runs and then exchange their pairs, which takes a quarter of the cache's lookups.
      UNROLL for (int first = 0; first < N; first += 16) {
        UNROLL for (int row = 0; row < LANE_ROWS; row++) {
          auto run = load<8>(p.mask.base, rows[row] + lesser<Index>(start + 2 * first + threadIdx.x % 4 * 8, last));
          transpose_in_quad(run.words);
          UNROLL for (int i = 0; i < 8; i++) add(sums[first + sum_at(row, i)], run[i]);
        }
      }
    } else {
      const Index origin = position_of(0, start);
      UNROLL for (int i = 0; i < N; i += MASK_RUN) {
        const auto run = load<MASK_RUN>(p.mask.base, rows[own_row(i)] + lesser(origin + column_offset(i), last) * stride);
        UNROLL for (int j = 0; j < MASK_RUN; j++) add(sums[i + j], run[j]);
      }
    }
  }

  // Turns dot products into scores, which are -inf outside the band.
  template <class P, int N> DEVICE void score(const P& p, Real (&sums)[N], Index start) const {
    if (!are_plain()) {
      const Real scale = value_of(p.scale);
      // Adding a mask can scale for free.
      const bool scales_first = HAS(slopes) || !HAS(mask) || !reads_mask;
      UNROLL for (int i = 0; i < N && scales_first; i++) {
        const auto [at] = cell(i, start);
        sums[i] = rounded_product(sums[i], scale);
        if constexpr (HAS(slopes)) sums[i] += p.slopes({at[1]}) * Real(at[3] - at[2]);
      }
      if constexpr (HAS(mask)) {
        if (reads_mask) add_mask(p, sums, scales_first ? 1 : scale, start);
      }
    }
    const Range common = bands[0] & bands[LANE_ROWS - 1];
    if (start >= common.begin && start + columns_of(N) <= common.end) return;
    const Index origin = position_of(0, start);
    // A bit for each of this lane's sums in a row that lies before a column.
    auto bits_before = [&](Index column) {
      const int distance = lesser<Index>(greater<Index>(column - origin, 0), columns_of(N));
      return u32((1ull << (distance / COLUMN_PERIOD * COLUMN_RUN + lesser(distance % COLUMN_PERIOD, COLUMN_RUN))) - 1);
    };
    static_assert(N / LANE_ROWS <= 32);
    UNROLL for (int row = 0; row < LANE_ROWS; row++) {
      const u32 seen = bits_before(bands[row].end) & ~bits_before(bands[row].begin);
      UNROLL for (int i = 0; i < N / LANE_ROWS; i++) {
        if ((seen & 1u << i) == 0) sums[sum_at(row, i)] = -infinity();
      }
    }
  }

  // Turns each score into exp(score - shift), where `shift_of(sum)` is a true value.
  template <int N, class ShiftOf> DEVICE void exponentiate(const Params& p, Real (&sums)[N], ShiftOf shift_of) const {
    if (are_plain()) {
      const float factor = value_of(p.scale) * LOG2_E;
      UNROLL for (int i = 0; i < N; i++) sums[i] = approximate_exp2(sums[i] * factor - shift_of(i) * LOG2_E);
    } else {
      UNROLL for (int i = 0; i < N; i++) sums[i] = power(sums[i] - shift_of(i));
    }
  }

  // What dropout multiplies a probability by.
  template <class P> DEVICE Real kept(const P& p, int sum, Index start) const {
    if constexpr (HAS(keep_mask)) {
      const auto [at] = cell(sum, start);
      return sees(sum, start) ? p.keep_mask(at) * value_of(p.keep_scale) : 0;
    } else if constexpr (HAS(seed)) {
      // As ScoreDraws defines them. Sums that are eight rows or columns apart name the same number, which the compiler
      // then computes once, and all numbers are reckoned from the first of their row.
      static_assert(STEP % 16 == 0 && (PACK > 1 || OWNED % 16 == 0));
      const int row = PACK > 1 ? own_row(sum) : 0;
      const Index own = positions[row] & ~8, other = start + (fragment_column(0) & ~8);
      const i64 counter = ((i64(batch) * p.heads + heads[row]) * p.queries + (OWNS_KEYS ? other : own)) * p.keys + (OWNS_KEYS ? own : other);
      const Draw first = stream_of(p.seed({0}), p.seed_offset({0})) + counter;
      const u64 pitch = (Draw{} + (OWNS_KEYS ? i64(p.keys) : 1)).state;
      const u64 bits = Draw{first.state + pitch * unsigned(column_offset(sum) & ~8)}.bits();
      const int own_bit = PACK > 1 || LANE_ROWS == 1 ? positions[row] / 8 % 2 : own_row(sum);
      const int other_bit = (COLUMN_PERIOD > 8 ? fragment_column(0) : column_offset(sum)) / 8 % 2;
      const int field = OWNS_KEYS ? 2 * other_bit + own_bit : 2 * own_bit + other_bit;
      // The bits below a draw do not change how it compares with a whole number.
      const u32 draw = u32(bits >> field / 2 * 32) << (field % 2 == 0 ? 16 : 0);
      return draw >= u32(p.least_kept) ? p.keep_scale : 0;
    } else {
      return 1;
    }
  }

  // Writes the fragment as columns from `first` on of an output's rows, each multiplied by its factor.
  template <bool CONTIGUOUS, class Sequence, int N>
  DEVICE void write(const Sequence& to, const Index (&rows)[LANE_ROWS], const Real (&sums)[N], const Real (&factors)[LANE_ROWS], Index first, Index width) const {
    using Output = ElementOf<Sequence>;
    UNROLL for (int row = 0; row < LANE_ROWS; row++) {
      auto value = [&](int i) { return sums[sum_at(row, i)] * factors[row]; };
      auto write_run = [&]<int COUNT>(Index column, const Packed<Output, COUNT>& run) {
        if (rows[row] < 0 || column >= width) return;
        if (!Sequence::IS_RAGGED || rows[row] % COUNT == 0) store(to.view.base, rows[row] + column, run);
        else scatter(to.view.base, rows[row] + column, 1, run);
      };
      constexpr bool HAS_RUNS = CONTIGUOUS && Output::BITS == 16 && SAME<Real, float>;
      if constexpr (HAS_RUNS && COLUMN_RUN > 2) {
        UNROLL for (int i = 0; i < N / LANE_ROWS; i += COLUMN_RUN) {
          Packed<Output, COLUMN_RUN> run;
          UNROLL for (int j = 0; j < COLUMN_RUN; j += 2) run.words[j / 2] = Output::encode_pair(value(i + j), value(i + j + 1));
          write_run(first + fragment_column(sum_at(row, i)), run);
        }
      } else if constexpr (HAS_RUNS && N % 16 == 0) {
        // Pairs are too short for an access, so the lanes of a row exchange them.
        UNROLL for (int pair = 0; pair < N / 4; pair += 4) {
          Packed<Output, 8> run;
          UNROLL for (int j = 0; j < 4; j++) run.words[j] = Output::encode_pair(value(2 * (pair + j)), value(2 * (pair + j) + 1));
          transpose_in_quad(run.words);
          write_run(first + 8 * (pair + row_member()), run);
        }
      } else if (rows[row] >= 0) {
        UNROLL for (int i = 0; i < N / LANE_ROWS; i++) {
          const Index column = first + fragment_column(sum_at(0, i));
          if (column < width) store_value(to.view.base, rows[row] + column * to.view.strides[3], value(i));
        }
      }
    }
  }
};
