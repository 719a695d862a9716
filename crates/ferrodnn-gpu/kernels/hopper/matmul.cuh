// Batched GEMMs on Hopper: one left operand times ACCUMULATORS right operands, each plain or transposed.
//
// Tensor maps have the axes (contiguous, other, three batch axes). The epilogue's are (column, row, batch axes, split).
#pragma once
#include "hopper/gemm.cuh"

constexpr int TILE_ROWS = CONSUMERS * BLOCKS * MMA_ROWS;
constexpr int A_BLOCK_BYTES = MMA_ROWS * CHUNK * 2, A_BYTES = CONSUMERS * BLOCKS * A_BLOCK_BYTES;
constexpr int B_COPY_COLUMNS = B_TRANSPOSED ? lesser(TILE_COLUMNS, 64) : TILE_COLUMNS,
              B_COPY_BYTES = B_COPY_COLUMNS * CHUNK * 2;
constexpr int BAND =
    16;  // row tiles that are walked together, so that the blocks running at one time share operands in L2

struct MatmulJob {
  static constexpr int A_COPIES = CONSUMERS * BLOCKS, B_COPIES = ACCUMULATORS * TILE_COLUMNS / B_COPY_COLUMNS;
  static constexpr bool ACCUMULATES = false, REPAIRS = false;

  int row, column, batch[3], split, first_k, steps;

  DEVICE MatmulJob(const Params& p, int number) {
    int tile = p.tiles.take_remainder(number), in_band = p.band_tiles.take_remainder(tile);
    int band_row = (tile + 1) * BAND <= p.row_tiles ? in_band % BAND : p.last_band_rows.take_remainder(in_band);
    row = (tile * BAND + band_row) * TILE_ROWS;
    column = ((tile + 1) * BAND <= p.row_tiles ? in_band / BAND : in_band) * TILE_COLUMNS;
    UNROLL for (int axis = 0; axis < 3; axis++) batch[axis] = p.batches[axis].take_remainder(number);
    split = number, first_k = split * p.chunks_per_split * CHUNK;
    steps = lesser(p.chunks_per_split, p.chunks - split * p.chunks_per_split);
  }

  // `moves` is 0 for a batch axis along which the operand repeats, and 1 for the others.
  template <bool TRANSPOSED, bool IS_SHARED>
  DEVICE void copy(Stages& ring, const TensorMap& map, const int (&moves)[3], int line, int offset, int bytes) const {
    const int at[] = {batch[0] * moves[0], batch[1] * moves[1], batch[2] * moves[2]};
    for (int k = first_k; k < first_k + steps * CHUNK; k += CHUNK) {
      auto [stage, filled] = ring.produce(bytes);
      const int inner = TRANSPOSED ? line : elements_in<Element>(k), outer = TRANSPOSED ? k : line;
      if constexpr (IS_SHARED) {
        copy_boxes_in_pair(stage + offset, bytes / 2, (TRANSPOSED ? CHUNK : B_COPY_COLUMNS) / 2, map, filled, inner, outer, at[0], at[1], at[2]);
      } else {
        copy_box(stage + offset, map, filled, inner, outer, at[0], at[1], at[2]);
      }
    }
  }

  DEVICE void copy_a(const Params& p, Stages& ring, int block) const {
    copy<A_TRANSPOSED, false>(ring, p.a, p.a_moves, row + block * MMA_ROWS, block * A_BLOCK_BYTES, A_BLOCK_BYTES);
  }

  DEVICE void copy_b(const Params& p, Stages& ring, int part) const {
    int accumulator = part * B_COPY_COLUMNS / TILE_COLUMNS, line = column + part * B_COPY_COLUMNS % TILE_COLUMNS;
    copy<B_TRANSPOSED, PAIRED>(ring, p.b[accumulator], p.b_moves, line, A_BYTES + part * B_COPY_BYTES, B_COPY_BYTES);
  }

  template <class Sums> static DEVICE void multiply_stage(Sums& sums, const u8* stage, int consumer) {
    Tile<B_TRANSPOSED ? B_COPY_COLUMNS : CHUNK, B_TRANSPOSED> b(stage + A_BYTES, B_COPY_BYTES);
    UNROLL for (int block = 0; block < BLOCKS; block++) {
      Tile<A_TRANSPOSED ? MMA_ROWS : CHUNK, A_TRANSPOSED> a(stage + (consumer * BLOCKS + block) * A_BLOCK_BYTES, 0);
      multiply<Element, CHUNK>(sums[block], a, b);
    }
  }

  struct Fragment {
    const Params& p;
    const MatmulJob& job;
    int block, top;

    DEVICE Fragment(const Params& p, const MatmulJob& job, int block, int first_row)
        : p(p), job(job), block(block), top(job.row + block * MMA_ROWS + first_row) {}

    DEVICE int real_columns() const { return top < p.rows ? p.columns - job.column : 0; }

    DEVICE bool operator()(int down, int across, Index (&at)[RANK]) const {
      at[2] = job.batch[0], at[3] = job.batch[1], at[4] = job.batch[2], at[5] = job.split;
      return place(at[0], job.column + across, p.columns) & place(at[1], top + down, p.rows);
    }

    DEVICE int phase() const { return 0; }
    DEVICE Values<int, 5> corner(int across) const { return {job.column + across, top, job.batch[0], job.batch[1], job.batch[2]}; }
  };
};
