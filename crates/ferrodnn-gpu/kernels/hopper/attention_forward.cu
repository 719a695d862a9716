// Attention's forward pass on Hopper.
//
// A consumer computes one step's softmax while the tensor cores weight the values of the step before. The consumers
// also take turns at issuing GEMMs, so that one's softmax falls under the others' GEMMs.
#include "attention/softmax.cuh"
#include "hopper/attention.cuh"

// Tiles stream in the order in which they are used: the keys of a step come before the values of the step before.
DEVICE void produce(const Params& p, const Job& job, StreamRing& ring) {
  NO_UNROLL for (Index step = 0; step <= job.steps; step++) {
    if (step < job.steps) fetch_streamed<0>(p, job, ring, p.stream0, job.first_head, job.start_of(step));
    if (step > 0) fetch_streamed<1>(p, job, ring, p.stream1, job.first_head, job.start_of(step - 1));
  }
}

DEVICE void consume(const Params& p, OwnedRing& owned, StreamRing& streamed, int consumer, int first_row) {
  const Turns<CONSUMERS, WARPGROUP> turns(consumer);
  for_each_job(p, [&](const Job& job) {
    float output[WIDTH / 2] = {}, scores[STEP / 2];
    u32 weights[STEP / 4];
    if (job.steps == 0) {
      const Rows rows(p, job, job.first_head, first_row);
      return Softmax(p, job, rows).finish(p, job, rows).write(p, job, rows, output);
    }
    const u8 *queries = take_stage(owned), *keys = take_stage(streamed);
    turns.await();
    issue_dots<HEAD_DIM>(scores, queries, consumer, keys);
    turns.pass();
    // A short job is mostly waiting, so its bookkeeping goes under its first GEMM and its last.
    const Rows rows(p, job, job.first_head, first_row);
    Softmax softmax(p, job, rows);
    await_wgmma<0>(), pin(scores);
    streamed.release();
    softmax.absorb(p, rows, scores, job.start_of(0));
    round_weights(weights, scores);

    NO_UNROLL for (Index step = 1; step < job.steps; step++) {
      keys = take_stage(streamed);
      turns.await();
      issue_dots<HEAD_DIM>(scores, queries, consumer, keys);
      softmax.correct(output);
      issue_weighted(output, weights, take_stage(streamed));
      turns.pass();
      await_wgmma<1>(), pin(scores);
      streamed.release();
      softmax.absorb(p, rows, scores, job.start_of(step));
      await_wgmma<0>(), pin(output), pin(scores);
      streamed.release();
      round_weights(weights, scores);
    }

    owned.release();
    softmax.correct(output);
    issue_weighted(output, weights, take_stage(streamed));
    const auto ending = softmax.finish(p, job, rows);
    await_wgmma<0>(), pin(output);
    streamed.release();
    ending.write(p, job, rows, output);
  });
}

KERNEL(hopper_attention_forward) {
  run_attention(p, [&](const Job& job, StreamRing& ring) { produce(p, job, ring); },
                [&](auto&&... arguments) { consume(p, arguments...); });
}
