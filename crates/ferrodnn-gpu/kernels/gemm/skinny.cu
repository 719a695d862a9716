// A 16-bit GEMM of a few rows, as in decoding, which takes as long as reading its right operands once.
//
// Both operands are contiguous along K, and go from memory straight to the tensor cores, with the columns of the result
// as the instruction's rows. A block has 16 columns of each accumulator. Its warps take turns along K, and then add
// their sums in a fixed order. It needs little shared memory, so it can start while the kernel before it still runs.
#include "gemm/fragment.cuh"
#include "gemm/weights.cuh"

constexpr int WARPS = THREADS / WARP, QUAD_K = 4 * STORED_RUN, WARP_K = 2 * QUAD_K, BLOCK_K = WARPS * WARP_K;
constexpr int COLUMNS = FRAGMENT_ROWS, ROWS = 8 * ROW_GROUPS, ITEMS = ceil_div(ROWS * COLUMNS, THREADS);
constexpr int ROW = RANK - 2, COLUMN = RANK - 1;

// The padding spreads a fragment over the banks.
using Shared = float[WARPS][ACCUMULATORS][ROWS][COLUMNS + 4];
static_assert(sizeof(Shared) <= SHARED_BYTES);

// Where the line of an operand starts that lies along `axis`. Lines past the end repeat the last.
template <class V> DEVICE const Run* line_of(const V& view, const Index (&batch)[RANK], int axis, Index line, Index lines) {
  const Index position = view.position(batch) + lesser(line, lines - 1) * view.strides[axis];
  return reinterpret_cast<const Run*>(view.base) + position / (128 / V::Type::BITS);
}

// Weights seldom come from the kernel before, and if they do, the second-level cache follows its writes.
DEVICE void prefetch_columns(const Params& p, const Index (&batch)[RANK], Index first_column) {
  constexpr int LINE_RUNS = 8, PER_COLUMN = THREADS / COLUMNS;
  UNROLL for (const auto& b : p.b) {
    const Run* column = line_of(b, batch, COLUMN, first_column + threadIdx.x / PER_COLUMN, p.columns);
    for (Index run = threadIdx.x % PER_COLUMN * LINE_RUNS; run < p.prefetched_runs; run += PER_COLUMN * LINE_RUNS) {
      prefetch_line(column + run);
    }
  }
}

struct Multiplier {
  const Run *rows[ROW_GROUPS], *columns[ACCUMULATORS][2];
  Index column_numbers[2];
  float sums[ACCUMULATORS][ROW_GROUPS][4] = {};

  DEVICE Multiplier(const Params& p, const Index (&batch)[RANK], Index first_column) {
    const int line = threadIdx.x % WARP / 4;
    UNROLL for (int group = 0; group < ROW_GROUPS; group++) rows[group] = line_of(p.a, batch, ROW, 8 * group + line, p.rows);
    UNROLL for (int half = 0; half < 2; half++) column_numbers[half] = lesser<Index>(first_column + half * 8 + line, p.columns - 1);
    UNROLL for (int i = 0; i < 2 * ACCUMULATORS; i++) {
      columns[i / 2][i % 2] = line_of(p.b[i / 2], batch, COLUMN, column_numbers[i % 2], p.columns);
    }
  }

  // Takes DEPTH turns from `first` on, with all the weights' loads in flight together. Any order of K will do if both
  // operands share it, so a lane's run of eight feeds two instructions.
  template <bool IS_WHOLE> DEVICE void add(const Params& p, Index first) {
    auto k_of = [&](int i) { return first + i / 2 * BLOCK_K + i % 2 * QUAD_K; };
    auto is_real = [&](int i) { return IS_WHOLE || k_of(i) < p.k; };
    Weights<> weights[2 * DEPTH][ACCUMULATORS][2];
    UNROLL for (int i = 0; i < 2 * DEPTH; i++) {
      UNROLL for (int j = 0; j < 2 * ACCUMULATORS; j++) {
        if (is_real(i)) weights[i][j / 2][j % 2].load(p, columns[j / 2][j % 2] + k_of(i) / STORED_RUN, k_of(i), column_numbers[j % 2]);
      }
    }
    UNROLL for (int i = 0; i < 2 * DEPTH; i++) {
      // Decoding is worth skipping, where a whole warp is past the end.
      if (!IS_WHOLE && PARTS > 1 && k_of(i) / QUAD_K * QUAD_K >= p.k) break;
      UNROLL for (int part = 0; part < PARTS; part++) {
        Run left[ACCUMULATORS][2];
        UNROLL for (int j = 0; j < 2 * ACCUMULATORS; j++) {
          left[j / 2][j % 2] = DEQUANTIZES && !is_real(i) ? Run{} : weights[i][j / 2][j % 2].part(p, part);
        }
        UNROLL for (int group = 0; group < ROW_GROUPS; group++) {
          multiply(group, left, is_real(i) ? like_weights(rows[group][k_of(i) / RUN + part]) : Run{});
        }
      }
    }
  }

  DEVICE void multiply(int group, const Run (&left)[ACCUMULATORS][2], const Run row) {
    UNROLL for (int accumulator = 0; accumulator < ACCUMULATORS; accumulator++) {
      const u32 *upper = left[accumulator][0].words, *lower = left[accumulator][1].words;
      UNROLL for (int word = 0; word < 4; word += 2) {
        warp_mma<SAME<Element, BFloat16>>(sums[accumulator][group], {upper[word], lower[word], upper[word + 1], lower[word + 1]},
                                          row.words[word], row.words[word + 1]);
      }
    }
  }
};

KERNEL(gemm_skinny) {
  Index batch[RANK] = {}, rest = blockIdx.x;
  const Index first_column = p.column_tiles.take_remainder(rest) * COLUMNS;
  UNROLL for (int axis = ROW - 1; axis >= 0; axis--) batch[axis] = p.sizes[axis].take_remainder(rest);
  if (blockIdx.x < p.prefetching_blocks) prefetch_columns(p, batch, first_column);
  Multiplier multiplier(p, batch, first_column);
  await_previous_kernel();

  Index at[ITEMS][RANK];
  bool is_real[ITEMS];
  Operands operands[ITEMS];
  UNROLL for (int item = 0; item < ITEMS; item++) {
    const int cell = item * THREADS + threadIdx.x;
    UNROLL for (int axis = 0; axis < ROW; axis++) at[item][axis] = batch[axis];
    is_real[item] = place(at[item][ROW], cell / COLUMNS, p.rows) & place(at[item][COLUMN], first_column + cell % COLUMNS, p.columns);
    operands[item] = fetch(p, at[item]);
  }

  const int warp = threadIdx.x / WARP, own_k = warp * WARP_K + threadIdx.x % 4 * STORED_RUN;
  Index k = 0;
  NO_UNROLL for (; k + DEPTH * BLOCK_K <= p.k; k += DEPTH * BLOCK_K) multiplier.add<true>(p, k + own_k);
  if (k + warp * WARP_K < p.k) multiplier.add<false>(p, k + own_k);

  Shared& shared = *reinterpret_cast<Shared*>(shared_memory());
  UNROLL for (int accumulator = 0; accumulator < ACCUMULATORS; accumulator++) {
    UNROLL for (int i = 0; i < 4 * ROW_GROUPS; i++) {
      shared[warp][accumulator][fragment_column(i)][fragment_row(i)] = multiplier.sums[accumulator][i / 4][i % 4];
    }
  }
  __syncthreads();
  UNROLL for (int item = 0; item < ITEMS; item++) {
    if (!is_real[item]) continue;
    const int cell = item * THREADS + threadIdx.x;
    float totals[ACCUMULATORS][1] = {};
    UNROLL for (int i = 0; i < ACCUMULATORS * WARPS; i++) totals[i / WARPS][0] += shared[i % WARPS][i / WARPS][cell / COLUMNS][cell % COLUMNS];
    finish(p, at[item], operands[item], totals);
  }
}
