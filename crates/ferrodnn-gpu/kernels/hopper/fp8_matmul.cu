// Batched GEMMs on the FP8 tensor cores, with both operands contiguous along K.
//
// Those keep fewer bits than f32 in their sums, so each stage (K = 128) starts from zero and is then added in f32.
// That is also where the operands' scales come in: `ScaleA` and `ScaleB` give them, and change only between stages.
#include "hopper/matmul.cuh"

static_assert(BLOCKS == 1 && CHUNK == 64);

struct ScaledJob : MatmulJob {
  static constexpr bool ACCUMULATES = true;
  using MatmulJob::MatmulJob;

  template <class Scale> DEVICE float scale(const Params& p, Index matrix_row, Index matrix_column) const {
    Index at[BATCH_RANK + 2];
    UNROLL for (int axis = 0; axis < BATCH_RANK; axis++) at[axis] = batch[BATCH_RANK - 1 - axis];
    at[BATCH_RANK] = matrix_row, at[BATCH_RANK + 1] = matrix_column;
    float value;
    Scale::compute(p, at, Scale::fetch(p, at), nullptr, &value);
    return value;
  }

  DEVICE void accumulate(const Params& p, Sums& sums, Stages& ring, int warp) const {
    constexpr int SUMS = TILE_COLUMNS / 2, B_SCALES = B_SCALE_PER_COLUMN ? SUMS / 2 : 1;
    NO_UNROLL for (int step = 0; step < steps; step++) {
      const int k = elements_in<Element>(first_k + step * CHUNK);
      float of_rows[2], of_columns[B_SCALES], partial[SUMS];
      UNROLL for (int half = 0; half < 2; half++) {
        of_rows[half] = scale<ScaleA>(p, lesser<Index>(row + warp * FRAGMENT_ROWS + fragment_row(2 * half), p.rows - 1), k);
      }
      UNROLL for (int i = 0; i < B_SCALES; i++) {
        of_columns[i] = scale<ScaleB>(p, k, lesser<Index>(column + fragment_column(i / 2 * 4 + i % 2), p.columns - 1));
      }

      const u8* stage = ring.consume();
      const Tile<CHUNK, false> a(stage + warp / 4 * A_BLOCK_BYTES, 0), b(stage + A_BYTES, 0);
      begin_wgmma();
      UNROLL for (int unit = 0; unit < CHUNK; unit += MMA_K) {
        warpgroup_mma_fp8<SAME<Element, Fp8E4M3>, SAME<ElementB, Fp8E4M3>, TILE_COLUMNS>(partial, a.descriptor(unit), b.descriptor(unit), unit > 0);
      }
      commit_wgmma();
      await_wgmma<0>(), pin(partial);
      ring.release();
      UNROLL for (int i = 0; i < SUMS; i++) sums[0][i] += partial[i] * (of_rows[i / 2 % 2] * of_columns[(i / 4 * 2 + i % 2) % B_SCALES]);
    }
  }
};

KERNEL(hopper_fp8_matmul) { run_gemm<ScaledJob>(p); }
