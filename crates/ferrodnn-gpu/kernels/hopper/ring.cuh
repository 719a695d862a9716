// A ring of stages in shared memory, which a few threads fill through TMA and several warps drain.
#pragma once
#include "hopper/ptx.cuh"

// Each thread has its own copy, which tracks its place in the ring. The rings of a pair of blocks fill each other, so a
// stage is free when both have drained it.
template <int STAGES, bool IS_PAIRED = false> class Ring {
  u8* stages;
  int stage_bytes;
  Barrier *filled, *drained;
  int head = 0, parity = 0, tail = 0;

  DEVICE void advance() {
    if (++head == STAGES) head = 0, parity ^= 1;
  }

 public:
  static constexpr int BARRIERS = 2 * STAGES;

  struct Slot {
    u8* data;
    Barrier& filled;
  };

  DEVICE Ring(u8* stages, int stage_bytes, Barrier* barriers)
      : stages(stages), stage_bytes(stage_bytes), filled(barriers), drained(barriers + STAGES) {}

  // Called by one thread, before a barrier of the whole block.
  DEVICE void initialize(int producer_threads, int consumer_warps) {
    for (int stage = 0; stage < STAGES; stage++) {
      filled[stage].initialize(producer_threads);
      drained[stage].initialize(consumer_warps * (IS_PAIRED ? 2 : 1));
    }
    fence_async_proxy();
  }

  // A producer waits for a free stage, at whose barrier it must then arrive.
  DEVICE Slot claim() {
    drained[head].await(parity ^ 1);
    Slot slot{stages + head * stage_bytes, filled[head]};
    advance();
    return slot;
  }

  // A producer waits for a free stage, into which TMA must then put exactly `bytes` for it.
  DEVICE Slot produce(int bytes) {
    Slot slot = claim();
    slot.filled.arrive_expecting(bytes);
    return slot;
  }

  // A consumer waits for the next full stage.
  DEVICE const u8* consume() {
    filled[head].await(parity);
    const u8* data = stages + head * stage_bytes;
    advance();
    return data;
  }

  // A consumer warp gives up the oldest stage that it holds.
  DEVICE void release() {
    if (IS_PAIRED && threadIdx.x % WARP < 2) drained[tail].arrive_in(threadIdx.x % WARP);
    if (!IS_PAIRED && threadIdx.x % WARP == 0) drained[tail].arrive();
    if (++tail == STAGES) tail = 0;
  }

  // A consumer that holds no stage passes over some that are for others.
  DEVICE void skip(int count) {
    parity ^= (head + count) / STAGES % 2;
    tail = head = (head + count) % STAGES;
  }
};

// Lets COUNT groups of SIZE threads do something in turn, through the hardware barriers from number 1 on.
template <int COUNT, int SIZE> struct Turns {
  int own;

  DEVICE Turns(int own) : own(own) {
    if (own == COUNT - 1) pass();
  }

  DEVICE void await() const {
    if constexpr (COUNT > 1) sync_threads(1 + own, 2 * SIZE);
  }

  DEVICE void pass() const {
    if constexpr (COUNT > 1) signal_threads(own == COUNT - 1 ? 1 : 2 + own, 2 * SIZE);
  }
};
