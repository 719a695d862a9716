// Runs any epilogue on a warp's fragment.
//
// A fragment's pairs make poor accesses to global memory, so a slab of SLAB columns at a time passes through shared
// memory, and comes back as vectors that run along the output's contiguous axis.
//
// The host defines RANK, VECTOR, VECTOR_DOWN_ROWS, SLAB, ACCUMULATORS and the epilogue's `fetch` and `finish`.
#pragma once
#include "gemm/fragment.cuh"

// One warp's share of shared memory.
struct Staging {
  alignas(16) Real cells[ACCUMULATORS][FRAGMENT_ROWS][SLAB];

  // Groups of four columns are permuted so that neither pairs going in nor vectors coming out meet in a bank.
  template <int N> DEVICE Values<Real, N>& at(int accumulator, int row, int column) {
    int group = column / 4, swizzled = (group ^ (row & 3) << 1 ^ (row & 1) ^ group >> 3) % (SLAB / 4);
    return reinterpret_cast<Values<Real, N>&>(cells[accumulator][row][swizzled * 4 + column % 4]);
  }

  DEVICE void drain() {}

  DEVICE void read(Real (&vectors)[ACCUMULATORS][VECTOR], int row, int column) {
    constexpr int RUN = VECTOR_DOWN_ROWS ? 1 : lesser(VECTOR, 4);
    UNROLL for (int accumulator = 0; accumulator < ACCUMULATORS; accumulator++) {
      UNROLL for (int i = 0; i < VECTOR; i += RUN) {
        auto run = VECTOR_DOWN_ROWS ? at<RUN>(accumulator, row + i, column) : at<RUN>(accumulator, row, column + i);
        UNROLL for (int j = 0; j < RUN; j++) vectors[accumulator][i + j] = run.at[j];
      }
    }
  }
};

// `sums` holds the accumulators side by side, of which the first `real_columns` columns each are inside the output.
// `locate(row, column, at)` says whether a vector is in the output, and gives coordinates that are, in either case.
template <int SUMS, class Locate>
DEVICE void finish_fragment(const Params& p, Staging& staging, const Real (&sums)[SUMS], int real_columns, Locate locate) {
  constexpr int COLUMNS = columns_of(SUMS) / ACCUMULATORS, PER_LINE = (VECTOR_DOWN_ROWS ? FRAGMENT_ROWS : SLAB) / VECTOR;
  constexpr int BATCH = lesser(FRAGMENT_ROWS * SLAB / VECTOR / WARP, VECTOR == 1 ? 8 : 4), BATCH_LINES = BATCH * WARP / PER_LINE;
  const int lane = threadIdx.x % WARP;

  UNROLL for (int slab = 0; slab < COLUMNS; slab += SLAB) {
    if (slab >= real_columns) break;
    sync_warp();
    UNROLL for (int accumulator = 0; accumulator < ACCUMULATORS; accumulator++) {
      const Real* from = sums + sums_in(accumulator * COLUMNS + slab);
      UNROLL for (int i = 0; i < sums_in(SLAB); i += 2) {
        staging.at<2>(accumulator, fragment_row(i), fragment_column(i)) = {from[i], from[i + 1]};
      }
    }
    sync_warp();

    NO_UNROLL for (u32 batch = 0; batch < (VECTOR_DOWN_ROWS ? SLAB : FRAGMENT_ROWS) / BATCH_LINES; batch++) {
      int rows[BATCH], columns[BATCH];
      Index at[BATCH][RANK];
      bool is_real[BATCH];
      Operands operands[BATCH];
      UNROLL for (int i = 0; i < BATCH; i++) {
        u32 vector = i * WARP + lane;
        int along = vector % PER_LINE * VECTOR, across = batch * BATCH_LINES + vector / PER_LINE;
        rows[i] = VECTOR_DOWN_ROWS ? along : across, columns[i] = VECTOR_DOWN_ROWS ? across : along;
        is_real[i] = locate(rows[i], slab + columns[i], at[i]);
        operands[i] = fetch(p, at[i]);
      }
      Real vectors[BATCH][ACCUMULATORS][VECTOR];
      UNROLL for (int i = 0; i < BATCH; i++) staging.read(vectors[i], rows[i], columns[i]);
      UNROLL for (int i = 0; i < BATCH; i++) {
        if (is_real[i]) finish(p, at[i], operands[i], vectors[i]);
      }
    }
  }
}
