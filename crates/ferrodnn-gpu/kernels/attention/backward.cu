// Attention's backward pass on any card: the gradient of the queries, or those of the keys and values.
#include "attention/gradients.cuh"
#include "attention/tiles.cuh"

KERNEL(attention_backward) {
  await_previous_kernel();
  const Job job(p, blockIdx.x);
  Real first[1][sums_in(WIDTH)] = {}, second[1][sums_in(WIDTH)] = {};
  for (Index head = job.first_head; head < job.first_head + p.heads_per_job; head++) {
    const Rows rows(p, job, head, warp_row());
    Pairs pairs(p, rows);
    for (Index step = 0; step < job.steps; step++) {
      const Index start = job.start_of(step);
      Real probabilities[1][sums_in(STEP)] = {}, gradients[1][sums_in(STEP)] = {};
      pairs.of_columns = pairs_of(p, job.batch, head, start);
      dot_products<0>(p, job, head, start, step == 0, probabilities);
      recover(p, rows, pairs, probabilities[0], start);
      if constexpr (WANTS_FIRST) dot_products<1>(p, job, head, start, step == 0, gradients);
      differentiate(p, rows, pairs, probabilities[0], gradients[0], start);
      if constexpr (WANTS_FIRST) add_weighted<0>(p, job, head, start, gradients[0], first);
      if constexpr (WANTS_SECOND) add_weighted<1>(p, job, head, start, probabilities[0], second);
    }
  }
  write_gradients(p, job, Rows(p, job, job.first_head, warp_row()), first[0], second[0]);
}
