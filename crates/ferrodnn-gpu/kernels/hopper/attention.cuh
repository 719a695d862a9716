// What Hopper's attention kernels share.
//
// Blocks stay resident. The first warpgroup fills two rings, one with each job's owned tiles and one with the tiles
// that stream past them, and each of the other CONSUMERS warpgroups computes 64 of the owned rows. A tile is panels of
// 64 columns. The tensors numbered 0 (q and k) are padded to HEAD_DIM columns, and those numbered 1 (dO and v) to
// WIDTH.
//
// One thread drives TMA, unless rows are GATHERED: placed by other tensors, or ending where those say. Then
// all of the first warpgroup copies them, 16 bytes at a time.
#pragma once
#include "attention/scores.cuh"
#include "hopper/ring.cuh"
#include "hopper/tile.cuh"

constexpr int PANEL = 64, PANEL_ROW_BYTES = 2 * PANEL, CONSUMER_WARPS = CONSUMERS * WARPGROUP / WARP;
constexpr int OWNED_BYTES = 2 * ROWS * (HEAD_DIM + (OWNED_TILES > 1 ? WIDTH : 0));
using OwnedRing = Ring<OWNED_STAGES>;
using StreamRing = Ring<STAGES>;

struct Shared {
  u8 owned[OWNED_STAGES][OWNED_BYTES], streamed[STAGES][STAGE_BYTES];
  Barrier barriers[OwnedRing::BARRIERS + StreamRing::BARRIERS];
};
static_assert(sizeof(Shared) <= SHARED_BYTES && STAGE_BYTES % 1024 == 0);

template <int LINES, int COLUMNS, class Sequence, class RowOf>
DEVICE void gather_tile(u8* tile, const Sequence& sequence, Index width, RowOf row_of) {
  const int piece = threadIdx.x % 8;
  UNROLL_BY(4) for (int row = threadIdx.x / 8; row < LINES; row += WARPGROUP / 8) {
    const Index position = row_of(row);
    UNROLL for (int column = 0; column < COLUMNS; column += PANEL) {
      u8* to = tile + column * 2 * LINES + swizzled<PANEL_ROW_BYTES>(row, piece);
      const bool is_real = position >= 0 && column + 8 * piece < width;
      if (Sequence::IS_RAGGED && is_real && position % 8 != 0) {
        *reinterpret_cast<Packed<Element, 8>*>(to) = gather<8>(sequence.view.base, position + column + 8 * piece, 1);
      } else {
        copy_async(to, reinterpret_cast<const u16*>(sequence.view.base) + (is_real ? position + column + 8 * piece : 0), is_real);
      }
    }
  }
}

// Tensor maps have the axes (column, head, row, batch).
template <int LINES, int COLUMNS>
DEVICE void copy_tile(u8* tile, const TensorMap& map, Barrier& done, int batch, int head, int first_row) {
  UNROLL for (int column = 0; column < COLUMNS; column += PANEL) copy_box(tile + column * 2 * LINES, map, done, column, head, first_row, batch, 0);
}

// Fills one stage of a ring with what `copy(slot)` copies, which is `bytes` long if TMA does it.
template <class R, class Copy> DEVICE void fill_stage(R& ring, int bytes, Copy copy) {
  if constexpr (GATHERED) {
    auto slot = ring.claim();
    copy(slot);
    slot.filled.arrive_after_copies();
  } else {
    copy(ring.produce(bytes));
  }
}

template <class P> DEVICE void fetch_owned(const P& p, const Job& job, OwnedRing& ring) {
  fill_stage(ring, OWNED_BYTES / ROWS * OWNED * PACK, [&](auto slot) {
    auto fetch = [&]<int NUMBER, int COLUMNS>(const auto& tensor, Index width) {
      u8* tile = slot.data + NUMBER * 2 * ROWS * HEAD_DIM;
      if constexpr (GATHERED) {
        gather_tile<ROWS, COLUMNS>(tile, tensor, width, [&](int row) { return job.owned_row(p, tensor, p.own_groups[NUMBER], job.first_head, row); });
      } else {
        copy_tile<ROWS, COLUMNS>(tile, tensor, slot.filled, job.batch, p.own_groups[NUMBER].divide(job.first_head), job.first());
      }
    };
    fetch.template operator()<0, HEAD_DIM>(p.own0, p.head_dim);
    if constexpr (OWNED_TILES > 1) fetch.template operator()<1, WIDTH>(p.own1, p.width);
  });
}

// A stage may also carry EXTRA_BYTES from `extra`, at its end.
template <int NUMBER, int EXTRA_BYTES = 0, class Tensor>
DEVICE void fetch_streamed(const Params& p, const Job& job, StreamRing& ring, const Tensor& tensor, Index head, Index start,
                           const void* extra = nullptr) {
  constexpr int COLUMNS = NUMBER == 0 ? HEAD_DIM : WIDTH;
  fill_stage(ring, 2 * STEP * COLUMNS + EXTRA_BYTES, [&](auto slot) {
    u8* end = slot.data + STAGE_BYTES - EXTRA_BYTES;
    if constexpr (GATHERED) {
      gather_tile<STEP, COLUMNS>(slot.data, tensor, NUMBER == 0 ? p.head_dim : p.width, [&](int row) {
        return job.streamed_row(tensor, p.stream_groups[NUMBER], head, start + row);
      });
      if (16 * threadIdx.x < EXTRA_BYTES) copy_async(end + 16 * threadIdx.x, static_cast<const u8*>(extra) + 16 * threadIdx.x, true);
    } else {
      copy_tile<STEP, COLUMNS>(slot.data, tensor, slot.filled, job.batch, p.stream_groups[NUMBER].divide(head), start);
      if constexpr (EXTRA_BYTES > 0) copy_bytes(end, extra, EXTRA_BYTES, slot.filled);
    }
  });
}

template <class R> DEVICE const u8* take_stage(R& ring) {
  const u8* stage = ring.consume();
  if constexpr (GATHERED) fence_async_proxy();
  return stage;
}

// Issues, as one batch, the dot products of a consumer's rows of an owned tile with the rows of a streamed one.
template <int COLUMNS> DEVICE void issue_dots(float (&sums)[STEP / 2], const u8* owned, int consumer, const u8* streamed) {
  begin_wgmma();
  multiply<Element, COLUMNS>(sums, Tile<PANEL, false>(owned + consumer * MMA_ROWS * PANEL_ROW_BYTES, ROWS * PANEL_ROW_BYTES),
                             Tile<PANEL, false>(streamed, STEP * PANEL_ROW_BYTES), false);
  commit_wgmma();
}

// Issues, as one batch, the sums of a streamed tile's rows under these weights.
template <int N> DEVICE void issue_weighted(float (&sums)[N], u32 (&weights)[STEP / 4], const u8* streamed) {
  pin(sums), pin(weights);
  begin_wgmma();
  multiply_registers<Element>(sums, weights, Tile<PANEL, true>(streamed, STEP * PANEL_ROW_BYTES));
  commit_wgmma();
}

DEVICE void round_weights(u32 (&weights)[STEP / 4], const float (&sums)[STEP / 2]) {
  UNROLL for (int i = 0; i < STEP / 4; i++) weights[i] = Element::encode_pair(sums[2 * i], sums[2 * i + 1]);
}

// `produce(job, ring)` streams a job's tiles, and `consume(owned_ring, stream_ring, consumer, first_row)` runs all
// jobs.
template <class Produce, class Consume> DEVICE void run_attention(const Params& p, Produce produce, Consume consume) {
  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  OwnedRing owned(shared.owned[0], OWNED_BYTES, shared.barriers);
  StreamRing streamed(shared.streamed[0], STAGE_BYTES, shared.barriers + OwnedRing::BARRIERS);
  constexpr int PRODUCERS = GATHERED ? WARPGROUP : 1;
  if (threadIdx.x == 0) owned.initialize(PRODUCERS, CONSUMER_WARPS), streamed.initialize(PRODUCERS, CONSUMER_WARPS);
  __syncthreads();
  await_previous_kernel();
  if (threadIdx.x < WARPGROUP) {
    if constexpr (CONSUMERS > 1) shrink_registers<PRODUCER_REGISTERS>();
    if (threadIdx.x >= greater(PRODUCERS, HAS(span_ends) ? WARP : 1)) return;
    for_each_job(p, [&](const Job& job) {
      if (job.steps > 0 && threadIdx.x < PRODUCERS) fetch_owned(p, job, owned), produce(job, streamed);
    });
    if constexpr (GATHERED) commit_copies(), await_copies<0>();
  } else {
    if constexpr (CONSUMERS > 1) grow_registers<CONSUMER_REGISTERS>();
    const int warp = warp_uniform(threadIdx.x / WARP) - WARPGROUP / WARP;
    consume(owned, streamed, warp / 4, warp * FRAGMENT_ROWS);
  }
}
