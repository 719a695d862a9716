// Attention's forward pass in 16 bits, on any tensor cores. Keys travel while values are weighted, and the reverse.
#include "attention/mma.cuh"
#include "attention/softmax.cuh"

struct Shared {
  OwnedTile queries;
  StreamedTile keys, values;
};
static_assert(sizeof(Shared) <= SHARED_BYTES && FRAGMENTS <= 2);

KERNEL(attention_mma_forward) {
  await_previous_kernel();
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  const Job job(p, blockIdx.x);
  if (job.steps > 0) {
    fill_owned<0>(shared.queries, p, job, job.first_head);
    fill_streamed<0>(shared.keys, p, job, job.first_head, job.start_of(0));
  }
  const Rows rows[] = {{p, job, job.first_head, warp_row()}, {p, job, job.first_head, warp_row() + FRAGMENT_ROWS}};
  Softmax softmax[] = {{p, job, rows[0]}, {p, job, rows[1]}};
  float output[FRAGMENTS][sums_in(WIDTH)] = {};
  NO_UNROLL for (Index start = job.start_of(0), end = job.start_of(job.steps); start < end; start += STEP) {
    float scores[FRAGMENTS][sums_in(STEP)] = {};
    await_tiles();
    multiply_tiles<WIDTH>(scores, shared.queries, warp_row(), shared.keys, 0, 0, [&] { fill_streamed<1>(shared.values, p, job, job.first_head, start); });
    await_tiles();
    if (start + STEP < end) fill_streamed<0>(shared.keys, p, job, job.first_head, start + STEP);
    UNROLL for (int f = 0; f < FRAGMENTS; f++) softmax[f].absorb(p, rows[f], scores[f], start), softmax[f].correct(output[f]);
    add_weighted(output, scores, shared.values);
  }
  UNROLL for (int f = 0; f < FRAGMENTS; f++) softmax[f].finish(p, job, rows[f]).write(p, job, rows[f], output[f]);
}
