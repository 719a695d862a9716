// Scales and rounds the sums of attention/shared_dq.cuh, and writes them as the queries' gradient.
#include "attention/gradients.cuh"
#include "attention/shared_dq.cuh"

KERNEL(attention_finish_dq) {
  await_previous_kernel();
  const Job job(p, blockIdx.x);
  const int first_row = threadIdx.x / WARP * FRAGMENT_ROWS;
  const float* from = shared_dq(p, job.batch, job.first_head, job.first() + first_row, job.first_column);
  float sums[WIDTH / 2] = {};
  UNROLL for (int i = 0; i < WIDTH / 2; i += 4) {
    if (job.first_column + fragment_column(i) >= p.head_dim) continue;
    const auto group = load<4>(reinterpret_cast<const Float*>(from), place_of_sums(i));
    UNROLL for (int j = 0; j < 4; j++) sums[i + j] = group[j];
  }
  write_gradients(p, job, Rows(p, job, job.first_head, first_row), sums, sums);
}
