// Attention's backward pass in 16 bits, on any tensor cores: the gradient of the queries, or those of the keys and values.
#include "attention/gradients.cuh"
#include "attention/mma.cuh"

struct Stage {
  StreamedTile streamed[2];
  // When queries stream, their pairs travel with them.
  alignas(16) Pair pairs[STEP];

  DEVICE void fill(const Params& p, const Job& job, Index head, Index start) {
    fill_streamed<0>(streamed[0], p, job, head, start), fill_streamed<1>(streamed[1], p, job, head, start);
    if (OWNS_KEYS && 2 * threadIdx.x < STEP) copy_async(pairs + 2 * threadIdx.x, pairs_of(p, job.batch, head, start + 2 * threadIdx.x), true);
  }
};

struct Shared {
  OwnedTile owned[2];
  Stage stages[2];
};
static_assert(sizeof(Shared) <= SHARED_BYTES && FRAGMENTS == 1);

KERNEL(attention_mma_backward) {
  await_previous_kernel();
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  const Job job(p, blockIdx.x);
  const Index begin = job.start_of(0), end = job.start_of(job.steps), end_head = job.first_head + p.heads_per_job;
  if (job.steps > 0) {
    fill_owned<0>(shared.owned[0], p, job, job.first_head), fill_owned<1>(shared.owned[1], p, job, job.first_head);
    shared.stages[0].fill(p, job, job.first_head, begin);
  }
  float first[1][sums_in(WIDTH)] = {}, second[1][sums_in(WIDTH)] = {};
  int turn = 0;
  NO_UNROLL for (Index head = job.first_head; head < end_head; head++) {
    const Rows rows(p, job, head, warp_row());
    Pairs pairs(p, rows);
    NO_UNROLL for (Index start = begin; start < end; start += STEP, turn ^= 1) {
      Stage& stage = shared.stages[turn];
      pairs.of_columns = stage.pairs;
      float probabilities[1][sums_in(STEP)] = {}, gradients[1][sums_in(STEP)] = {};
      await_tiles();
      const bool is_last = start + STEP == end;
      if (head + is_last < end_head) shared.stages[turn ^ 1].fill(p, job, head + is_last, is_last ? begin : start + STEP);
      multiply_tiles<WIDTH>(probabilities, shared.owned[0], warp_row(), stage.streamed[0], 0);
      recover(p, rows, pairs, probabilities[0], start);
      multiply_tiles<WIDTH>(gradients, shared.owned[1], warp_row(), stage.streamed[1], 0);
      differentiate(p, rows, pairs, probabilities[0], gradients[0], start);
      if constexpr (WANTS_SECOND) add_weighted(second, probabilities, stage.streamed[1]);
      add_weighted(first, gradients, stage.streamed[0]);
    }
  }
  write_gradients(p, job, Rows(p, job, job.first_head, warp_row()), first[0], second[0]);
}
