// A block is what the tensor cores take of an operand at once: 16 lines by BLOCK_K, shared out among a warp's lanes.
#pragma once
#include "gemm/fragment.cuh"

template <class T> constexpr int BLOCK_K = 256 / T::BITS;
template <class T> using Block = Packed<T, BLOCK_K<T> / 2>;

// Whether they take f32 as it is. Here they round it to TF32.
constexpr bool MULTIPLIES_FLOATS = false;

// Four matrices of 8 lines and 16 bytes, from (line, k) on. A left operand wants them by lines first, a right one by K.
template <bool IS_LEFT, class Tile> DEVICE Block<typename Tile::Type> load_block(Tile& tile, int line, int k) {
  const u32 lane = threadIdx.x % WARP, low = lane / 8 % 2, high = lane / 16;
  line += 8 * (IS_LEFT ? low : high), k += Tile::PIECE * (IS_LEFT ? high : low);
  Block<typename Tile::Type> block;
  load_matrices<Tile::TRANSPOSED>(block.words, Tile::TRANSPOSED ? &tile.at(line, k + lane % 8) : &tile.at(line + lane % 8, k));
  if constexpr (SAME<typename Tile::Type, Float>) {
    UNROLL for (u32& word : block.words) word = round_to_tf32(Float::decode(word));
  }
  return block;
}

// 16 columns of a fragment as a left operand of 16 bits. They already lie in the right lanes.
template <class T> DEVICE Block<T> block_of_sums(const float* sums) { return Block<T>::encode(sums); }

// Adds to 16 columns of a fragment.
template <class T> DEVICE void multiply_block(float* sums, const Block<T>& left, const Block<T>& right) {
  UNROLL for (int half = 0; half < 2; half++) {
    const u32 low = right.words[2 * half], high = right.words[2 * half + 1];
    if constexpr (SAME<T, Float>) warp_mma_tf32(sums + 4 * half, left.words, low, high);
    else warp_mma<SAME<T, BFloat16>>(sums + 4 * half, left.words, low, high);
  }
}
