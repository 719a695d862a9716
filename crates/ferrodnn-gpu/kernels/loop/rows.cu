// Runs all the passes of a loop in one launch, a thread group to a row.
//
// If the row is RESIDENT, ITEMS vectors per thread cover it, so it is read once and stays in registers. Only then may
// the body have SUMS_ACROSS rows: a thread keeps its columns' sums, and each block writes one partial row of them.
#include "loop/thread_group.cuh"

using SumsAcross = Real[ITEMS][greater(SUMS_ACROSS, 1)][VECTOR];

DEVICE void run_resident(const Params& p, Point row, bool is_real, const RowOperands& row_operands, Reducers& reducers,
                         SumsAcross& across) {
  auto exists = [&](int item) { return is_real && member() + item * GROUP_THREADS < p.row_vectors; };
  auto point = [&](int item) { return row.moved<true>(p, member() + item * GROUP_THREADS); };
  PointOperands operands[ITEMS];
  UNROLL for (int item = 0; item < ITEMS; item++) {
    if (exists(item)) operands[item] = fetch_point(p, point(item).at);
  }
  for_each_below<PASSES>([&]<int PASS>() {
    UNROLL for (int item = 0; item < ITEMS; item++) {
      if (exists(item)) visit<PASS>(p, point(item).at, row_operands, operands[item], reducers, across[item]);
    }
    merge_group<PASS>(reducers);
  });
}

// Adds the thread groups' sums in order, and writes them as this block's row of `p.partial_sums`.
template <class P> DEVICE void write_sums_across(const P& p, const SumsAcross& across) {
  auto* cells = reinterpret_cast<Real(*)[VECTOR][GROUP_THREADS]>(shared_memory());
  UNROLL for (int item = 0; item < ITEMS; item++) {
    UNROLL for (int sum = 0; sum < SUMS_ACROSS; sum++) {
      __syncthreads();
      UNROLL for (int i = 0; i < VECTOR; i++) cells[thread_group()][i][member()] = across[item][sum][i];
      __syncthreads();
      Index vector = member() + item * GROUP_THREADS;
      for (int i = thread_group(); i < VECTOR && vector < p.row_vectors; i += GROUPS) {
        Real total = 0;
        for (int other = 0; other < GROUPS; other++) total += cells[other][i][member()];
        store_value(p.partial_sums.base, p.partial_sums.position({sum, Index(blockIdx.x), vector * VECTOR + i}), total);
      }
    }
  }
}

KERNEL(loop_rows) {
  await_previous_kernel();
  SumsAcross across = {};
  Index first = Index(blockIdx.x) * GROUPS;
  do {
    // A thread group past the last row still takes part in the block's barriers.
    bool is_real = first + thread_group() < p.rows;
    Point row = Point().moved<false>(p, is_real ? first + thread_group() : 0);
    RowOperands row_operands = fetch_row(p, row.at);
    Reducers reducers;
    if constexpr (RESIDENT) {
      run_resident(p, row, is_real, row_operands, reducers, across);
    } else {
      for_each_below<PASSES>([&]<int PASS>() {
        if (is_real) sweep<PASS>(p, row, row_operands, reducers, member(), GROUP_THREADS);
        merge_group<PASS>(reducers);
      });
    }
    if (is_real && member() == 0) finish_row(p, row.at, row_operands, reducers);
    first += Index(gridDim.x) * GROUPS;
  } while (SUMS_ACROSS > 0 && first < p.rows);
  [&](const auto& p) {
    if constexpr (SUMS_ACROSS > 0) write_sums_across(p, across);
  }(p);
}
