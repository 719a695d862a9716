// The gradient of the additive mask. A block owns one tile of it, and adds up the tiles of scores that share that tile
// along the axes (batch, head, block of queries, step of keys) on which the mask repeats.
#include "attention/gradients.cuh"
#include "attention/tiles.cuh"

KERNEL(attention_mask_gradient) {
  await_previous_kernel();
  Index own[4], rest = blockIdx.x;
  UNROLL for (int axis = 3; axis >= 0; axis--) own[axis] = p.distinct[axis].take_remainder(rest);

  Real sums[sums_in(STEP)] = {};
  for (Index repeat = 0; repeat < p.repeat_count; repeat++) {
    Index at[4];
    rest = repeat;
    UNROLL for (int axis = 3; axis >= 0; axis--) at[axis] = own[axis] + p.repeats[axis].take_remainder(rest);
    const Job job(p, (at[0] * p.heads + at[1]) * p.blocks + p.blocks - 1 - at[2]);
    if (!within(at[3] - job.first_step, job.steps)) continue;

    const Rows rows(p, job, at[1], warp_row());
    const Pairs pairs(p, rows);
    Real probabilities[1][sums_in(STEP)] = {}, gradients[1][sums_in(STEP)] = {};
    dot_products<0>(p, job, at[1], at[3] * STEP, true, probabilities);
    dot_products<1>(p, job, at[1], at[3] * STEP, true, gradients);
    recover(p, rows, pairs, probabilities[0], at[3] * STEP);
    differentiate(p, rows, pairs, probabilities[0], gradients[0], at[3] * STEP);
    UNROLL for (int i = 0; i < sums_in(STEP); i++) sums[i] += gradients[0][i];
  }

  UNROLL for (int i = 0; i < sums_in(STEP); i++) {
    const Index query = own[2] * ROWS + warp_row() + fragment_row(i), key = own[3] * STEP + fragment_column(i);
    if (query < p.d_mask_sizes[0] && key < p.d_mask_sizes[1]) {
      store_value(p.d_mask.base, p.d_mask.position({own[0], own[1], query, key}), sums[i]);
    }
  }
}
