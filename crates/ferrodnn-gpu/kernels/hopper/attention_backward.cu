// Attention's backward pass on Hopper: the gradient of the queries, or those of the keys and values, or all three.
#include "attention/gradients.cuh"
#include "hopper/attention_dq.cuh"

// When queries stream, their pairs travel with them.
constexpr int PAIR_BYTES = OWNS_KEYS ? STEP * sizeof(Pair) : 0;

// Tiles stream in the order in which they are given up.
DEVICE void produce(const Params& p, const Job& job, StreamRing& ring) {
  NO_UNROLL for (Index head = job.first_head; head < job.first_head + p.heads_per_job; head++) {
    NO_UNROLL for (Index start = job.start_of(0); start < job.start_of(job.steps); start += STEP) {
      fetch_streamed<1>(p, job, ring, p.stream1, head, start);
      fetch_streamed<0, PAIR_BYTES>(p, job, ring, p.stream0, head, start, pairs_of(p, job.batch, head, start));
    }
  }
}

DEVICE void await_sums(float (&first)[HEAD_DIM / 2], float (&second)[WIDTH / 2]) {
  await_wgmma<0>();
  if constexpr (WANTS_FIRST) pin(first);
  if constexpr (WANTS_SECOND) pin(second);
}

template <class P> DEVICE void consume(const P& p, OwnedRing& owned, StreamRing& streamed, int consumer, int first_row) {
  constexpr bool ADDS_DQ = HAS(dq_sums);
  // Narrow heads leave the registers to start a step's dot products behind the sums of the last one.
  constexpr bool OVERLAPS = HEAD_DIM + WIDTH <= 128 && STAGES >= 6 && !ADDS_DQ;
  QueryGradient dq(first_row);
  auto end_step = [&] {
    if constexpr (WANTS_SECOND) streamed.release();
    streamed.release();
  };
  for_each_job(p, [&](const Job& job) {
    float first[HEAD_DIM / 2] = {}, second[WIDTH / 2] = {};
    if (job.steps > 0) {
      const u8* own = take_stage(owned);
      bool has_begun = false;
      NO_UNROLL for (Index head = job.first_head; head < job.first_head + p.heads_per_job; head++) {
        const Rows rows(p, job, head, first_row);
        Pairs pairs(p, rows);
        NO_UNROLL for (Index start = job.start_of(0); start < job.start_of(job.steps); start += STEP) {
          const u8 *stream1 = take_stage(streamed), *stream0 = take_stage(streamed);
          pairs.of_columns = reinterpret_cast<const Pair*>(stream0 + STAGE_BYTES - PAIR_BYTES);
          float probabilities[STEP / 2], gradients[STEP / 2];
          issue_dots<HEAD_DIM>(probabilities, own, consumer, stream0);
          if constexpr (WANTS_FIRST) issue_dots<WIDTH>(gradients, own + 2 * ROWS * HEAD_DIM, consumer, stream1);
          await_wgmma<WANTS_FIRST>(), pin(probabilities);
          if (OVERLAPS && has_begun) end_step();
          has_begun = true;
          recover(p, rows, pairs, probabilities, start);
          if constexpr (WANTS_FIRST) pin(probabilities), await_wgmma<0>(), pin(gradients);
          if constexpr (!WANTS_SECOND) streamed.release();
          differentiate(p, rows, pairs, probabilities, gradients, start);

          u32 first_weights[STEP / 4], second_weights[STEP / 4];
          if constexpr (WANTS_SECOND) round_weights(second_weights, probabilities), issue_weighted(second, second_weights, stream1);
          if constexpr (WANTS_FIRST) round_weights(first_weights, gradients);
          auto issue_first = [&] { issue_weighted(first, first_weights, stream0); };
          if constexpr (ADDS_DQ) dq.exchange(first_weights), dq.add(p, own, job.batch, head, start, issue_first);
          else if constexpr (WANTS_FIRST) issue_first();
          if constexpr (!OVERLAPS) await_sums(first, second), end_step();
        }
      }
      if constexpr (OVERLAPS) await_sums(first, second), end_step();
      owned.release();
    }
    write_gradients(p, job, Rows(p, job, job.first_head, first_row), first, second);
  });
  if constexpr (ADDS_DQ) await_stores<0>();
}

KERNEL(hopper_attention_backward) {
  run_attention(p, [&](const Job& job, StreamRing& ring) { produce(p, job, ring); },
                [&](auto&&... arguments) { consume(p, arguments...); });
}
