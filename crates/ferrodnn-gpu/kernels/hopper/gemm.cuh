// Hopper's main loop for every dense GEMM.
//
// Blocks stay resident and take one Job after another. The first warpgroup only starts copies into a ring of stages: a
// thread per copy, with two warps for each operand. Each of the other CONSUMERS warpgroups multiplies BLOCKS blocks of
// 64 rows by all TILE_COLUMNS, then runs the epilogue while the ring fills for its next job.
//
// With two TEAMS of consumers, they take the jobs in turn, so that one's epilogue falls under the other's main loop.
// If blocks are PAIRED, their jobs have the same right operand, of which each fetches half for both.
//
// A Job has: A_COPIES, B_COPIES, `copy_a` and `copy_b`, which fill `steps` stages; `multiply_stage`, or if it
// ACCUMULATES its own `accumulate`; and `Fragment`, which places a warp's rows in the output, and has `repair` if the
// job REPAIRS their sums.
#pragma once
#include "hopper/ring.cuh"
#include "hopper/tile.cuh"

constexpr int CONSUMER_WARPS = CONSUMERS * WARPGROUP / WARP;
using Stages = Ring<STAGES, PAIRED>;
using TeamTurns = Turns<TEAMS, CONSUMERS * WARPGROUP>;
using Sums = float[BLOCKS][ACCUMULATORS * TILE_COLUMNS / 2];

struct Shared {
  u8 stages[STAGES][STAGE_BYTES];
  Staging staging[TEAMS * CONSUMER_WARPS];
  Barrier barriers[Stages::BARRIERS], boxes_arrived[TEAMS * CONSUMER_WARPS];
};
static_assert(sizeof(Shared) <= SHARED_BYTES && STAGE_BYTES % 1024 == 0);

template <class Job> DEVICE void produce(const Params& p, Stages ring) {
  const int warp = threadIdx.x / WARP, copy = threadIdx.x % WARP * 2 + warp % 2;
  if (warp < 2 && copy < Job::A_COPIES) {
    for (int job = blockIdx.x; job < p.jobs; job += gridDim.x) Job(p, job).copy_a(p, ring, copy);
  } else if (warp >= 2 && copy < Job::B_COPIES) {
    for (int job = blockIdx.x; job < p.jobs; job += gridDim.x) Job(p, job).copy_b(p, ring, copy);
  }
}

// It calls `meanwhile` once, when TMA has had some steps to store the last job's results.
template <class Job, class Meanwhile>
DEVICE void accumulate(Sums& sums, Stages& ring, const TeamTurns& turns, int consumer, int steps, Meanwhile meanwhile) {
  if (steps == 0) meanwhile();
  turns.await();
  NO_UNROLL for (int step = 0; step < steps; step++) {
    const u8* stage = ring.consume();
    UNROLL for (auto& block : sums) pin(block);
    begin_wgmma();
    Job::multiply_stage(sums, stage, consumer);
    commit_wgmma();
    await_wgmma<1>();
    if (step > 0) ring.release();
    if (step == lesser(steps - 1, 2)) meanwhile();
  }
  turns.pass();
  await_wgmma<0>();
  UNROLL for (auto& block : sums) pin(block);
  if (steps > 0) ring.release();
}

// An epilogue's own loads are too few to cover the memory's latency, so a warp asks for its operands ahead of them.
template <class Job, class P> DEVICE void prefetch_epilogue(const P& p, int number, int warp) {
  Index at[RANK];
  if constexpr (PREFETCHES) {
    constexpr int LINE_COLUMNS = 32;
    const Job job(p, number);
    const int lane = threadIdx.x % WARP;
    UNROLL for (int block = 0; block < BLOCKS; block++) {
      const typename Job::Fragment fragment(p, job, warp / 4 * BLOCKS + block, warp % 4 * FRAGMENT_ROWS);
      for (int column = lane / FRAGMENT_ROWS * LINE_COLUMNS; column < TILE_COLUMNS; column += 2 * LINE_COLUMNS) {
        if (fragment(lane % FRAGMENT_ROWS, column, at)) prefetch_operands(p, at);
      }
    }
  }
}

template <class Job> DEVICE void consume(const Params& p, Stages ring, Shared& shared) {
  static_assert(TEAMS == 1 || !Job::ACCUMULATES);
  const int in_block = warp_uniform(threadIdx.x / WARP) - WARPGROUP / WARP, team = TEAMS > 1 ? in_block / CONSUMER_WARPS : 0;
  const int warp = in_block - team * CONSUMER_WARPS, consumer = warp / 4;
  const TeamTurns turns(team);
  auto fragment_of = [&](const Job& job, int block) {
    return typename Job::Fragment(p, job, consumer * BLOCKS + block, warp % 4 * FRAGMENT_ROWS);
  };
  for (int number = blockIdx.x + team * gridDim.x, parity = 0; number < p.jobs; number += TEAMS * gridDim.x, parity ^= 1) {
    if (TEAMS > 1 && number >= gridDim.x) ring.skip(Job(p, number - gridDim.x).steps);
    prefetch_epilogue<Job>(p, number, warp);
    auto fetch_inputs = [&] {
      if constexpr (INPUTS > 0) {
        const Job job(p, number);
        UNROLL for (int block = 0; block < BLOCKS; block++) {
          fetch_boxes(p, shared.staging[in_block], shared.boxes_arrived[in_block], fragment_of(job, block));
        }
      }
    };
    Sums sums = {};
    if constexpr (Job::ACCUMULATES) fetch_inputs(), Job(p, number).accumulate(p, sums, ring, warp);
    else accumulate<Job>(sums, ring, turns, consumer, Job(p, number).steps, fetch_inputs);

    if constexpr (INPUTS > 0) shared.boxes_arrived[in_block].await(parity);
    const Job job(p, number);
    UNROLL for (int block = 0; block < BLOCKS; block++) {
      auto fragment = fragment_of(job, block);
      if constexpr (Job::REPAIRS) fragment.repair(sums[block]);
      finish_fragment(p, shared.staging[in_block], sums[block], fragment.real_columns(), fragment);
    }
  }
  shared.staging[in_block].drain();
}

template <class Job> DEVICE void run_gemm(const Params& p) {
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  Stages ring(shared.stages[0], STAGE_BYTES, shared.barriers);
  if (INPUTS > 0 && threadIdx.x == 0) {
    for (Barrier& barrier : shared.boxes_arrived) barrier.initialize(BLOCKS);
  }
  if (threadIdx.x == 0) ring.initialize(Job::A_COPIES + Job::B_COPIES, CONSUMER_WARPS);
  if (threadIdx.x == WARP) prefetch(p.a), prefetch(p.b[0]);
  if constexpr (PAIRED) sync_pair(); else __syncthreads();
  await_previous_kernel();
  if (threadIdx.x < WARPGROUP) {
    if constexpr (THREADS * BLOCKS_PER_SM > 256) shrink_registers<PRODUCER_REGISTERS>();
    produce<Job>(p, ring);
  } else {
    if constexpr (THREADS * BLOCKS_PER_SM > 256) grow_registers<CONSUMER_REGISTERS>();
    consume<Job>(p, ring, shared);
  }
  // The other block may still arrive at this one's barriers.
  if constexpr (PAIRED) sync_pair();
}
