// One step of a loop whose rows are too few to fill the GPU, so that each is split between several thread groups.
//
// A pass takes two launches. In the first, each thread group sweeps its part of a row and writes its reducers to the
// workspace. In the second, which MERGES, a thread group joins a row's parts, and writes the results as one more part
// for later passes.
#include "loop/thread_group.cuh"

// Where the reducer with this number keeps a part of a row.
template <class Reducer> DEVICE Reducer* cell(const Params& p, int number, Index part, Index row) {
  return reinterpret_cast<Reducer*>(p.cells.base + p.cells.position({number, 0})) + (part * p.rows + row) * SLOTS;
}

KERNEL(loop_split_rows) {
  await_previous_kernel();
  Index part = blockIdx.x, number = p.row_blocks.take_remainder(part) * GROUPS + thread_group();
  bool is_real = number < p.rows;
  if (!is_real) number = 0;
  Point row = Point().moved<false>(p, number);
  RowOperands row_operands = fetch_row(p, row.at);

  Reducers reducers;
  for_each_below<THIS_PASS>([&]<int PASS>() {
    for_each_reducer<PASS>(reducers, [&]<class Reducer>(Reducer(&slots)[SLOTS], int reducer) {
  UNROLL for (int slot = 0; slot < SLOTS; slot++) slots[slot] = cell<Reducer>(p, reducer, p.parts, number)[slot];
    });
  });
  if constexpr (MERGES) {
    UNROLL_BY(4) for (Index other = member(); other < p.parts; other += GROUP_THREADS) {
      for_each_reducer<THIS_PASS>(reducers, [&]<class Reducer>(Reducer(&slots)[SLOTS], int reducer) {
        UNROLL for (int slot = 0; slot < SLOTS; slot++) slots[slot].merge(cell<Reducer>(p, reducer, other, number)[slot]);
      });
    }
  } else if (is_real) {
    sweep<THIS_PASS>(p, row, row_operands, reducers, part * GROUP_THREADS + member(), p.parts * GROUP_THREADS);
  }
  merge_group<THIS_PASS>(reducers);

  if (!is_real || member() != 0) return;
  for_each_reducer<THIS_PASS>(reducers, [&]<class Reducer>(Reducer(&slots)[SLOTS], int reducer) {
    UNROLL for (int slot = 0; slot < SLOTS; slot++) cell<Reducer>(p, reducer, MERGES ? p.parts : part, number)[slot] = slots[slot];
  });
  // Only one block may, since running statistics can be updated in place.
  if (FINISHES_ROWS && part == 0) finish_row(p, row.at, row_operands, reducers);
}
