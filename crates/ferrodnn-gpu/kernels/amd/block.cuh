// What gemm/block.cuh gives, on AMD's matrix cores: MFMA on CDNA and WMMA on RDNA 3, both of 16x16 sums.
//
// Either gives a lane one column of its result. So the operands change places, and a lane gets one row of ours.
#pragma once
#include "gemm/fragment.cuh"

#if defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__)
constexpr bool MULTIPLIES_FLOATS = true;
#else
constexpr bool MULTIPLIES_FLOATS = false;
#endif

// With MFMA the lanes of a line share its K. With WMMA each holds all of it.
constexpr int BLOCK_RUN = WARP == 64 ? 4 : 16;
template <class T> constexpr int BLOCK_K = 16;
template <class T> using Block = Packed<T, BLOCK_RUN>;

template <bool IS_LEFT, class Tile> DEVICE Block<typename Tile::Type> load_block(Tile& tile, int line, int k) {
  // WMMA deals its rows out to the two halves of a warp in turn. In this order each half gets a run of our columns.
  const u32 own = IS_LEFT || WARP == 64 ? lane_row() : lane_row() % 2 * COLUMN_RUN + lane_row() / 2;
  return tile.template load_run<BLOCK_RUN>(line + own, k + row_member() * BLOCK_RUN % 16);
}

template <class T> DEVICE Block<T> block_of_sums(const float* sums) {
  const auto own = Packed<T, COLUMN_RUN>::encode(sums);
  if constexpr (COLUMN_RUN == BLOCK_RUN) {
    return own;
  } else {
    Block<T> block;
    UNROLL for (int i = 0; i < COLUMN_RUN / 2; i++) {
      const u32 other = shuffle_xor(own.words[i], ROW_LANE_STEP);
      block.words[i] = row_member() == 0 ? own.words[i] : other;
      block.words[COLUMN_RUN / 2 + i] = row_member() == 0 ? other : own.words[i];
    }
    return block;
  }
}

template <class T> DEVICE void multiply_block(float* sums, const Block<T>& left, const Block<T>& right) {
  using Sums = float __attribute__((vector_size(4 * COLUMN_RUN)));
  using Halves = _Float16 __attribute__((vector_size(2 * BLOCK_RUN)));
  using BFloats = short __attribute__((vector_size(2 * BLOCK_RUN)));
  Sums all;
  UNROLL for (int i = 0; i < COLUMN_RUN; i++) all[i] = sums[i];
#ifdef __GFX9__
  if constexpr (SAME<T, Half>) {
    all = __builtin_amdgcn_mfma_f32_16x16x16f16(bit_cast<Halves>(right), bit_cast<Halves>(left), all, 0, 0, 0);
  } else if constexpr (SAME<T, BFloat16>) {
    all = __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(bit_cast<BFloats>(right), bit_cast<BFloats>(left), all, 0, 0, 0);
  } else {
    // These products are of whole floats. Any order of K will do, as both operands share it.
    UNROLL for (int i = 0; i < BLOCK_RUN; i++) all = __builtin_amdgcn_mfma_f32_16x16x4f32(right[i], left[i], all, 0, 0, 0);
  }
#else
  if constexpr (SAME<T, Half>) {
    all = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(bit_cast<Halves>(right), bit_cast<Halves>(left), all);
  } else {
    all = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(bit_cast<BFloats>(right), bit_cast<BFloats>(left), all);
  }
  all = pinned(all);
#endif
  UNROLL for (int i = 0; i < COLUMN_RUN; i++) sums[i] = all[i];
}
