// Any contraction, in any type and layout, on any card.
//
// The host describes it as an implicit GEMM, with an index map that cuts each of batch, row, column and K into modes,
// the innermost first. For each of the two operands and the output, a mode moves along at most one axis by a fixed
// weight. Axes that are CHECKED may be left that way, as at a convolution's border, and then read as zero.
#include "gemm/interleaved_tile.cuh"
#include "gemm/jobs.cuh"
#include "gemm/warp_tile.cuh"

enum GemmAxis { BATCH, ROW, COLUMN, K };
enum Tensor { A, B, OUTPUT };
using Job = Conditional<ROUTED, RoutedJob<Params>, Conditional<SEGMENTED, SegmentedJob<Params>, DenseJob>>;

// A warp's columns come in equal shares from `p.b`, `p.b_second` and `p.b_third`, which differ only in where they start.
constexpr int OWN_COLUMNS = WARP_COLUMNS / ACCUMULATORS;
static_assert(ACCUMULATORS == 1 + HAS(b_second) + HAS(b_third));

// The tensor that a line of an operand's tile comes from.
template <int TENSOR, class P, class V> DEVICE const V& view_of(const P& p, const V& view, int line) {
  if constexpr (TENSOR == B && HAS(b_third)) {
    if (line % WARP_COLUMNS >= 2 * OWN_COLUMNS) return p.b_third;
  }
  if constexpr (TENSOR == B && HAS(b_second)) return line % WARP_COLUMNS < OWN_COLUMNS ? view : p.b_second;
  return view;
}

// Coordinates in one of the three tensors.
template <int TENSOR> struct Place {
  Index at[MOST_AXES] = {};

  static DEVICE Place origin(const Params& p) {
    Place place;
    UNROLL for (int axis = 0; axis < MOST_AXES; axis++) place.at[axis] = p.origins[TENSOR * MOST_AXES + axis];
    return place;
  }

  template <int GEMM_AXIS> DEVICE Place moved(const Params& p, Index number) const {
    Place place = *this;
    UNROLL for (int mode = 0; mode < MODES; mode++) {
      if (MODE_GEMM_AXIS[mode] != GEMM_AXIS) continue;
      bool is_outermost = mode + 1 == MODES || MODE_GEMM_AXIS[(mode + 1) % MODES] != GEMM_AXIS;
      Index value = is_outermost ? number : p.mode_sizes[mode].take_remainder(number);
      int axis = MODE_AXIS[TENSOR * MODES + mode];
      if (axis >= 0) place.at[axis] += value * p.mode_weights[TENSOR * MODES + mode];
    }
    return place;
  }

  DEVICE Place operator+(Place step) const {
    UNROLL for (int axis = 0; axis < MOST_AXES; axis++) step.at[axis] += at[axis];
    return step;
  }

  DEVICE bool is_inside(const Params& p, const Place& step = {}) const {
    bool inside = true;
    UNROLL for (int axis = 0; axis < MOST_AXES; axis++) {
      if (CHECKED[TENSOR * MOST_AXES + axis]) inside &= within(at[axis] + step.at[axis], p.sizes[TENSOR * MOST_AXES + axis]);
    }
    return inside;
  }

  template <class V> DEVICE Index distance(const V& view) const {
    Index distance = 0;
    UNROLL for (int axis = 0; axis < V::RANK; axis++) distance += at[axis] * view.strides[axis];
    return distance;
  }
};

// Brings one operand's tiles to shared memory while earlier ones are multiplied: by copies that are ASYNC, or else by
// way of registers. A thread takes several lines at one K, in runs of RUN elements that go along K or ACROSS the lines.
// If it has a Prologue, that computes the runs from other tensors.
template <int TENSOR, class V, class Prologue, int LINES, int RUN, bool ACROSS, bool TRANSPOSED, bool ASYNC> class Loader {
  static constexpr int LINE_RUN = ACROSS ? RUN : 1, K_RUN = ACROSS ? 1 : RUN;
  static constexpr int K_THREADS = TILE_K / K_RUN, LINE_THREADS = THREADS / K_THREADS;
  static constexpr int COUNT = ceil_div(LINES / LINE_RUN, LINE_THREADS);
  static_assert(COUNT <= 32 && LINE_THREADS * K_THREADS == THREADS);
  static constexpr bool IS_STORED = SAME<typename Prologue::Operands, Packed<typename V::Type, RUN>>;
  static_assert(ACROSS || !TRANSPOSED);

  Place<TENSOR> places[COUNT];
  Place<B> partner;
  Index positions[COUNT];
  u32 real_lines = 0;
  u32 fetched_lines;
  typename Prologue::Operands runs[COUNT];

  // Neighbouring threads write neighbouring banks.
  static DEVICE int k() { return (TRANSPOSED ? threadIdx.x / LINE_THREADS : threadIdx.x) % K_THREADS * K_RUN; }
  static DEVICE int line(int i) {
    return ((TRANSPOSED ? threadIdx.x : threadIdx.x / K_THREADS) % LINE_THREADS + i * LINE_THREADS) * LINE_RUN;
  }

  DEVICE Packed<Element, RUN> elements(const Params& p, int i) const {
    if constexpr (IS_STORED) {
      return convert<Element>(runs[i]);
    } else {
      Real values[RUN] = {};
      if (fetched_lines >> i & 1) Prologue::compute(p, nullptr, runs[i], nullptr, values);
      return Packed<Element, RUN>::encode(values);
    }
  }

 public:
  using Tile = Conditional<INTERLEAVED, InterleavedTile<LINES, TILE_K, TENSOR == A>, SharedTile<Element, LINES, TILE_K, TRANSPOSED>>;

  // `number(line)` is the row or column that a line of the tile shows, or negative for none.
  template <class Number> DEVICE Loader(const Params& p, const V& view, Index batch, Number number) {
    Place<TENSOR> start = Place<TENSOR>::origin(p).template moved<BATCH>(p, batch);
    partner = Place<B>::origin(p).moved<BATCH>(p, batch);
    UNROLL for (int i = 0; i < COUNT; i++) {
      Index shown = line(i) < LINES ? number(Tile::shown(line(i))) : -1;
      real_lines |= u32(shown >= 0) << i;
      places[i] = start.template moved<TENSOR == A ? ROW : COLUMN>(p, greater<Index>(shown, 0));
      positions[i] = view_of<TENSOR>(p, view, line(i)).offset + places[i].distance(view);
    }
  }

  DEVICE void fetch(const Params& p, const V& view, Tile& tile, Index first_k, Index end_k) {
    u32 wanted = first_k + k() < end_k ? real_lines : 0;
    if (SKIPS_TOGETHER && !partner.moved<K>(p, first_k + k()).is_inside(p)) wanted = 0;
    Place<TENSOR> step = Place<TENSOR>().template moved<K>(p, first_k + k());
    Index distance = step.distance(view);
    fetched_lines = wanted;
    UNROLL for (int i = 0; i < COUNT; i++) {
      const bool is_real = (wanted >> i & 1) && places[i].is_inside(p, step);
      const auto& base = view_of<TENSOR>(p, view, line(i)).base;
      if constexpr (ASYNC) {
        const auto* from = reinterpret_cast<const typename Element::Code*>(base) + (positions[i] + distance);
        if (line(i) < LINES) copy_async(&tile.at(line(i), k()), from, is_real);
      } else if (!is_real) {
        runs[i] = {};
      } else if constexpr (IS_STORED) {
        runs[i] = load<RUN>(base, positions[i] + distance);
      } else {
        runs[i] = Prologue::fetch(p, (places[i] + step).at);
      }
    }
  }

  DEVICE void deliver(const Params& p, Tile& tile) const {
    UNROLL for (int i = 0; i < COUNT; i++) {
      if (ASYNC || line(i) >= LINES) break;
      Packed<Element, RUN> run = elements(p, i);
      if constexpr (ACROSS == TRANSPOSED) {
        tile.put(TRANSPOSED ? k() : line(i), TRANSPOSED ? line(i) : k(), run);
      } else {
        UNROLL for (int j = 0; j < RUN; j++) tile.at(line(i) + j, k()) = run.code(j);
      }
    }
  }
};

using LoaderA = Loader<A, decltype(Params::a), PrologueA, TILE_ROWS, A_RUN, A_ACROSS, A_TRANSPOSED, A_ASYNC>;
using LoaderB = Loader<B, decltype(Params::b), PrologueB, TILE_COLUMNS, B_RUN, B_ACROSS, B_TRANSPOSED, B_ASYNC>;

// The warps form K_GROUPS groups, each of which multiplies the whole tile over its own share of a stage.
constexpr int GROUP_THREADS = THREADS / K_GROUPS, GROUP_K = TILE_K / K_GROUPS, FRAGMENTS = WARP_ROWS / FRAGMENT_ROWS;
constexpr int SUMS = sums_in(WARP_COLUMNS);
using Sums = Real[FRAGMENTS][SUMS];

union Shared {
  struct {
    LoaderA::Tile a;
    LoaderB::Tile b;
  } stages[STAGES];
  Staging staging[GROUP_THREADS / WARP];
  Real group_sums[K_GROUPS > 1 ? sizeof(Sums) / sizeof(Real) : 1][THREADS];
};
static_assert(sizeof(Shared) <= SHARED_BYTES);

// Leaves the totals with the first group.
DEVICE void add_groups(Sums& sums, Shared& shared) {
  UNROLL for (int i = 0; i < FRAGMENTS * SUMS; i++) shared.group_sums[i][threadIdx.x] = sums[i / SUMS][i % SUMS];
  __syncthreads();
  NO_UNROLL for (int other = threadIdx.x + GROUP_THREADS; threadIdx.x < GROUP_THREADS && other < THREADS; other += GROUP_THREADS) {
    UNROLL for (int i = 0; i < FRAGMENTS * SUMS; i++) sums[i / SUMS][i % SUMS] += shared.group_sums[i][other];
  }
  __syncthreads();
}

DEVICE void await_stage() {
  await_copies<STAGES - 2>();
  __syncthreads();
}

// Large tiles leave the tensor cores too few warps to cover a barrier, so each slice is loaded during the one before it,
// even across stages.
constexpr bool LOADS_AHEAD = (Element::BITS == 16 || ROUNDS_TO_TF32) && WARP_ROWS * WARP_COLUMNS >= 4096 && STAGES > 2;

template <class S, class Stage, class Refill, class EndStep>
DEVICE void multiply_ahead(S& sums, Stage (&stages)[STAGES], int row, int column, const Job& job, Refill refill, EndStep end_step) {
  using T = typename decltype(Stage::a)::Type;
  constexpr int SLICE_K = BLOCK_K<T>, SLICES = TILE_K / SLICE_K, BLOCKS = WARP_COLUMNS / 16;
  static_assert(!LOADS_AHEAD || SLICES % 2 == 0);
  Slice<T, FRAGMENTS, true> left[2];
  Slice<T, BLOCKS, false> right[2];
  auto load = [&](Stage& stage, int slice) {
    left[slice % 2].load(stage.a, row, slice * SLICE_K), right[slice % 2].load(stage.b, column, slice * SLICE_K);
  };
  load(stages[0], 0);
  int turn = 0;
  NO_UNROLL for (Index k = job.first_k; k < job.end_k; k += TILE_K) {
    Stage& drained = stages[turn > 0 ? turn - 1 : STAGES - 1];
    UNROLL for (int slice = 0; slice < SLICES; slice++) {
      if (slice + 1 == SLICES) end_step(drained), turn = turn + 1 < STAGES ? turn + 1 : 0;
      load(stages[turn], (slice + 1) % SLICES);
      UNROLL for (int i = 0; i < BLOCKS * FRAGMENTS; i++) {
        const int block = i / FRAGMENTS, f = i % FRAGMENTS;
        multiply_block<T>(sums[f] + sums_in(16 * block), left[slice % 2].blocks[f], right[slice % 2].blocks[block]);
      }
      if (slice == 0) refill(drained, k);
    }
  }
}

KERNEL(gemm_portable) {
  await_previous_kernel();
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  const Job job(p);
  auto column_number = [&](int line) {
    const Index number = job.first_column + line / WARP_COLUMNS * OWN_COLUMNS + line % OWN_COLUMNS;
    return number < p.columns ? number : -1;
  };
  LoaderA a(p, p.a, job.batch, [&](int line) { return job.source_row(p, job.first_row + line); });
  LoaderB b(p, p.b, job.batch, column_number);

  constexpr int WARPS_ACROSS = TILE_COLUMNS / WARP_COLUMNS;
  const int group = K_GROUPS > 1 ? threadIdx.x / GROUP_THREADS : 0, warp = (threadIdx.x - group * GROUP_THREADS) / WARP;
  const int row = warp / WARPS_ACROSS * WARP_ROWS, column = warp % WARPS_ACROSS * WARP_COLUMNS;
  Sums sums = {};

  auto fetch_stage = [&](auto& stage, Index k) {
    a.fetch(p, p.a, stage.a, k, job.end_k), b.fetch(p, p.b, stage.b, k, job.end_k), commit_copies();
  };
  NO_UNROLL for (int turn = 0; turn < STAGES - 1; turn++) {
    auto& stage = shared.stages[turn];
    fetch_stage(stage, job.first_k + turn * TILE_K), a.deliver(p, stage.a), b.deliver(p, stage.b);
  }
  auto refill = [&](auto& drained, Index k) { fetch_stage(drained, k + (STAGES - 1) * TILE_K); };
  auto end_step = [&](auto& drained) { a.deliver(p, drained.a), b.deliver(p, drained.b), await_stage(); };
  await_stage();
  if constexpr (LOADS_AHEAD) {
    multiply_ahead(sums, shared.stages, row, column, job, refill, end_step);
  } else {
    int turn = STAGES - 1;
    NO_UNROLL for (Index k = job.first_k; k < job.end_k; k += TILE_K) {
      auto &drained = shared.stages[turn], &stage = shared.stages[turn = turn + 1 < STAGES ? turn + 1 : 0];
      multiply_tiles<GROUP_K, ROUNDS_TO_TF32>(sums, stage.a, row, stage.b, column, group * GROUP_K, [&] { refill(drained, k); });
      end_step(drained);
    }
  }
  await_copies<0>();
  __syncthreads();
  if constexpr (K_GROUPS > 1) add_groups(sums, shared);
  if (group > 0) return;
  // The epilogue stores sums in pairs, which would tie them to register banks. Adding zero frees them.
  if constexpr (INTERLEAVED) {
    UNROLL for (int i = 0; i < FRAGMENTS * SUMS; i++) sums[i % FRAGMENTS][i / FRAGMENTS] += 0;
  }

  const Place<OUTPUT> start = Place<OUTPUT>::origin(p).moved<BATCH>(p, job.batch);
  const int real_columns = lesser<Index>(p.columns - job.first_column - column / ACCUMULATORS, OWN_COLUMNS);
  UNROLL for (int fragment = 0; fragment < FRAGMENTS; fragment++) {
    finish_fragment(p, shared.staging[warp], sums[fragment], real_columns, [&](int down, int across, Index(&at)[RANK]) {
      Index out_row = job.destination_row(p, job.first_row + row + fragment * FRAGMENT_ROWS + down);
      Index out_column = column_number(column + across);
      Place<OUTPUT> place = start.moved<ROW>(p, greater<Index>(out_row, 0)).moved<COLUMN>(p, greater<Index>(out_column, 0));
      bool is_real = out_row >= 0 && out_column >= 0 && place.is_inside(p);
      UNROLL for (int axis = 0; axis < RANK - 1; axis++) at[axis] = is_real ? place.at[axis] : 0;
      at[RANK - 1] = job.split;
      return is_real;
    });
  }
}
