// Attention's forward pass on any card.
#include "attention/softmax.cuh"
#include "attention/tiles.cuh"

KERNEL(attention_forward) {
  await_previous_kernel();
  const Job job(p, blockIdx.x);
  const Rows rows(p, job, job.first_head, warp_row());
  Softmax softmax(p, job, rows);
  Real output[1][sums_in(WIDTH)] = {};
  for (Index step = 0; step < job.steps; step++) {
    Real scores[1][sums_in(STEP)] = {};
    dot_products<0>(p, job, job.first_head, job.start_of(step), step == 0, scores);
    softmax.absorb(p, rows, scores[0], job.start_of(step));
    softmax.correct(output[0]);
    add_weighted<1>(p, job, job.first_head, job.start_of(step), scores[0], output);
  }
  softmax.finish(p, job, rows).write(p, job, rows, output[0]);
}
