// How a block's threads share the rows of a loop, and how they join their results.
//
// A thread group of GROUP_THREADS threads sweeps one row. If the last axis is reduced, a thread's vector lies along the
// row and neighbouring lanes are one thread group. If not, its vector spans VECTOR rows, and neighbouring lanes take
// neighbouring rows.
//
// The host defines RANK, REDUCED, VECTOR, GROUP_THREADS, THREADS and the body: `Reducers`, `for_each_reducer`,
// `fetch_row`, `fetch_point`, `visit` and `finish_row`.
#pragma once

constexpr bool ALONG_ROW = REDUCED[RANK - 1];
constexpr int GROUPS = THREADS / GROUP_THREADS;
constexpr int MEMBER_STEP = ALONG_ROW ? 1 : GROUPS;  // in threads

DEVICE int thread_group() { return ALONG_ROW ? threadIdx.x / GROUP_THREADS : threadIdx.x % GROUPS; }
DEVICE int member() { return threadIdx.x / MEMBER_STEP % GROUP_THREADS; }

struct Point {
  Index at[RANK] = {};

  // This point, moved to vector number `number` among the reduced axes or among the others.
  template <bool AMONG_REDUCED> DEVICE Point moved(const Params& p, Index number) const {
    Point point = *this;
    UNROLL for (int axis = RANK - 1; axis >= 0; axis--) {
      if (REDUCED[axis] != AMONG_REDUCED) continue;
      bool outermost = true;
      UNROLL for (int outer = 0; outer < RANK; outer++) outermost &= outer >= axis || REDUCED[outer] != AMONG_REDUCED;
      point.at[axis] = (outermost ? number : p.sizes[axis].take_remainder(number)) * (axis == RANK - 1 ? VECTOR : 1);
    }
    return point;
  }
};

template <class Reducer> DEVICE Reducer shuffle_words(Reducer reducer, int mask) {
  auto words = bit_cast<Values<u32, sizeof(Reducer) / 4>>(reducer);
  UNROLL for (u32& word : words.at) word = shuffle_xor(word, mask);
  return bit_cast<Reducer>(words);
}

// Within each warp by shuffles, and then between the warps.
template <class Reducer> DEVICE void merge_along_row(Reducer& reducer) {
  constexpr int WARPS = ceil_div(GROUP_THREADS, WARP);
  UNROLL for (int distance = 1; distance < lesser(GROUP_THREADS, WARP); distance *= 2) reducer.merge(shuffle_words(reducer, distance));
  if constexpr (WARPS > 1) {
    Reducer* cells = reinterpret_cast<Reducer*>(shared_memory()) + thread_group() * WARPS;
    __syncthreads();
    if (member() % WARP == 0) cells[member() / WARP] = reducer;
    __syncthreads();
    reducer = cells[0];
    for (int warp = 1; warp < WARPS; warp++) reducer.merge(cells[warp]);
  }
}

// Halves the members again and again in shared memory, where each merge is made once, by whichever thread is free.
template <class Reducer> DEVICE void merge_across_rows(Reducer (&slots)[SLOTS]) {
  constexpr int PER_MEMBER = SLOTS * GROUPS;
  Reducer* cells = reinterpret_cast<Reducer*>(shared_memory());
  __syncthreads();
  UNROLL for (int slot = 0; slot < SLOTS; slot++) cells[member() * PER_MEMBER + slot * GROUPS + thread_group()] = slots[slot];
  __syncthreads();
  NO_UNROLL for (int half = GROUP_THREADS / 2 * PER_MEMBER; half >= PER_MEMBER; half /= 2) {
    NO_UNROLL for (int cell = threadIdx.x; cell < half; cell += THREADS) cells[cell].merge(cells[cell + half]);
    __syncthreads();
  }
  UNROLL for (int slot = 0; slot < SLOTS; slot++) slots[slot] = cells[slot * GROUPS + thread_group()];
}

// Leaves every member with its thread group's results of a pass. The order of the merges is fixed.
template <int PASS> DEVICE void merge_group(Reducers& reducers) {
  for_each_reducer<PASS>(reducers, [&]<class Reducer>(Reducer(&slots)[SLOTS], int) {
    if constexpr (ALONG_ROW) merge_along_row(slots[0]);
    else if constexpr (GROUP_THREADS > 1) merge_across_rows(slots);
  });
}

// Runs a pass over every `step`-th vector of a row from `first` on, ITEMS at a time. Odd passes start at the far end,
// which the pass before has left in the cache.
template <int PASS>
DEVICE void sweep(const Params& p, Point row, const RowOperands& row_operands, Reducers& reducers, Index first, Index step) {
  auto point = [&](Index number) { return row.moved<true>(p, PASS % 2 == 1 ? p.row_vectors - 1 - number : number); };
  for (; first < p.row_vectors; first += ITEMS * step) {
    PointOperands operands[ITEMS];
    UNROLL for (int item = 0; item < ITEMS; item++) {
      if (first + item * step < p.row_vectors) operands[item] = fetch_point(p, point(first + item * step).at);
    }
    UNROLL for (int item = 0; item < ITEMS; item++) {
      if (first + item * step >= p.row_vectors) break;
      visit<PASS>(p, point(first + item * step).at, row_operands, operands[item], reducers, nullptr);
    }
  }
}
