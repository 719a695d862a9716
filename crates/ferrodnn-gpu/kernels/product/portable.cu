// Any product, in any type and layout, on any card.
//
// The host describes it as a matrix product whose batch, row, column and depth are each a number of several digits,
// the innermost first. For each of the two factors and the output, a digit moves along at most one axis by a fixed
// weight. Axes that are CHECKED may be left that way, as at a convolution's border, and then read as zero.
#include "product/jobs.cuh"
#include "product/warp_tile.cuh"

enum Part { BATCH, ROW, COLUMN, DEPTH };
enum Tensor { A, B, OUTPUT };
using Job = Conditional<ROUTED, RoutedJob<Params>, Conditional<SEGMENTED, SegmentedJob<Params>, DenseJob>>;

// With two PRODUCTS, each warp's columns are half from `p.b` and half from `p.b_twin`, which is laid out alike.
constexpr int OWN_COLUMNS = WARP_COLUMNS / PRODUCTS;

template <int TENSOR, class P, class V> DEVICE const auto& base_of(const P& p, const V& view, int line) {
  if constexpr (TENSOR == B && PRODUCTS > 1) return line % WARP_COLUMNS < OWN_COLUMNS ? view.base : p.b_twin.base;
  return view.base;
}

// Coordinates in one of the three tensors.
template <int TENSOR> struct Place {
  Index at[MOST_AXES] = {};

  static DEVICE Place origin(const Params& p) {
    Place place;
    UNROLL for (int axis = 0; axis < MOST_AXES; axis++) place.at[axis] = p.origins[TENSOR * MOST_AXES + axis];
    return place;
  }

  template <int PART> DEVICE Place moved(const Params& p, Index number) const {
    Place place = *this;
    UNROLL for (int digit = 0; digit < DIGITS; digit++) {
      if (DIGIT_PART[digit] != PART) continue;
      bool is_outermost = digit + 1 == DIGITS || DIGIT_PART[(digit + 1) % DIGITS] != PART;
      Index value = is_outermost ? number : p.digit_sizes[digit].take_digit(number);
      int axis = DIGIT_AXIS[TENSOR * DIGITS + digit];
      if (axis >= 0) place.at[axis] += value * p.digit_weights[TENSOR * DIGITS + digit];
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

// Brings one factor's tiles to shared memory by way of registers, so that a tile travels while the last is multiplied.
// A thread takes several lines at one depth, in runs of RUN elements that go along the depth or ACROSS the lines.
// If it has a Prologue, that computes the runs from other tensors.
template <int TENSOR, class V, class Prologue, int LINES, int RUN, bool ACROSS> class Loader {
  static constexpr int LINE_RUN = ACROSS ? RUN : 1, DEPTH_RUN = ACROSS ? 1 : RUN;
  static constexpr int DEPTH_THREADS = TILE_DEPTH / DEPTH_RUN, LINE_THREADS = THREADS / DEPTH_THREADS;
  static constexpr int COUNT = ceil_div(LINES / LINE_RUN, LINE_THREADS);
  static constexpr bool IS_STORED = SAME<typename Prologue::Operands, Packed<typename V::Type, RUN>>;

  Place<TENSOR> places[COUNT];
  Place<B> partner;
  Index positions[COUNT];
  u32 real_lines = 0;
  u32 fetched_lines;
  typename Prologue::Operands runs[COUNT];

  static DEVICE int depth() { return (ACROSS ? threadIdx.x / LINE_THREADS : threadIdx.x % DEPTH_THREADS) * DEPTH_RUN; }
  static DEVICE int line(int i) {
    return ((ACROSS ? threadIdx.x % LINE_THREADS : threadIdx.x / DEPTH_THREADS) + i * LINE_THREADS) * LINE_RUN;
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
  // Only the tensor cores' loads can transpose for free.
  using Tile = SharedTile<Element, LINES, TILE_DEPTH, ACROSS && Element::BITS == 16>;

  // `number(line)` is the row or column that a line of the tile shows, or negative for none.
  template <class Number> DEVICE Loader(const Params& p, const V& view, Index batch, Number number) {
    Place<TENSOR> start = Place<TENSOR>::origin(p).template moved<BATCH>(p, batch);
    partner = Place<B>::origin(p).moved<BATCH>(p, batch);
    UNROLL for (int i = 0; i < COUNT; i++) {
      Index shown = line(i) < LINES ? number(line(i)) : -1;
      real_lines |= u32(shown >= 0) << i;
      places[i] = start.template moved<TENSOR == A ? ROW : COLUMN>(p, greater<Index>(shown, 0));
      positions[i] = view.offset + places[i].distance(view);
    }
  }

  DEVICE void fetch(const Params& p, const V& view, Index first_depth, Index end_depth) {
    u32 wanted = first_depth + depth() < end_depth ? real_lines : 0;
    if (SKIPS_TOGETHER && !partner.moved<DEPTH>(p, first_depth + depth()).is_inside(p)) wanted = 0;
    Place<TENSOR> step = Place<TENSOR>().template moved<DEPTH>(p, first_depth + depth());
    Index distance = step.distance(view);
    fetched_lines = wanted;
    UNROLL for (int i = 0; i < COUNT; i++) {
      runs[i] = {};
      if (!(wanted >> i & 1 && places[i].is_inside(p, step))) continue;
      if constexpr (IS_STORED) runs[i] = load<RUN>(base_of<TENSOR>(p, view, line(i)), positions[i] + distance);
      else runs[i] = Prologue::fetch(p, (places[i] + step).at);
    }
  }

  DEVICE void deliver(const Params& p, Tile& tile) const {
    UNROLL for (int i = 0; i < COUNT; i++) {
      if (line(i) >= LINES) break;
      Packed<Element, RUN> run = elements(p, i);
      if constexpr (ACROSS == Tile::TRANSPOSED) {
        tile.template run<RUN>(line(i), depth()) = run;
      } else {
        UNROLL for (int j = 0; j < RUN; j++) tile.at(line(i) + j, depth()) = run.code(j);
      }
    }
  }
};

using LoaderA = Loader<A, decltype(Params::a), PrologueA, TILE_ROWS, A_RUN, A_ACROSS>;
using LoaderB = Loader<B, decltype(Params::b), PrologueB, TILE_COLUMNS, B_RUN, B_ACROSS>;

union Shared {
  struct {
    LoaderA::Tile a;
    LoaderB::Tile b;
  } stages[2];
  Staging staging[THREADS / WARP];
};
static_assert(sizeof(Shared) <= SHARED_BYTES);

KERNEL(product_portable) {
  await_previous_kernel();
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  const Job job(p);
  auto column_number = [&](int line) {
    const Index number = job.first_column + line / WARP_COLUMNS * OWN_COLUMNS + line % OWN_COLUMNS;
    return number < p.columns ? number : -1;
  };
  LoaderA a(p, p.a, job.batch, [&](int line) { return job.source_row(p, job.first_row + line); });
  LoaderB b(p, p.b, job.batch, column_number);

  constexpr int WARPS_ACROSS = TILE_COLUMNS / WARP_COLUMNS, FRAGMENTS = WARP_ROWS / FRAGMENT_ROWS;
  const int warp = threadIdx.x / WARP, row = warp / WARPS_ACROSS * WARP_ROWS, column = warp % WARPS_ACROSS * WARP_COLUMNS;
  Real sums[FRAGMENTS][WARP_COLUMNS / 2] = {};

  a.fetch(p, p.a, job.first_depth, job.end_depth), b.fetch(p, p.b, job.first_depth, job.end_depth);
  int turn = 0;
  for (Index depth = job.first_depth; depth < job.end_depth; depth += TILE_DEPTH) {
    auto& stage = shared.stages[turn ^= 1];
    a.deliver(p, stage.a), b.deliver(p, stage.b);
    __syncthreads();
    a.fetch(p, p.a, depth + TILE_DEPTH, job.end_depth), b.fetch(p, p.b, depth + TILE_DEPTH, job.end_depth);
    multiply_tiles<TILE_DEPTH, ROUNDS_TO_TF32>(sums, stage.a, row, stage.b, column);
  }
  __syncthreads();

  const Place<OUTPUT> start = Place<OUTPUT>::origin(p).moved<BATCH>(p, job.batch);
  const int real_columns = lesser<Index>(p.columns - job.first_column - column / PRODUCTS, OWN_COLUMNS);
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
