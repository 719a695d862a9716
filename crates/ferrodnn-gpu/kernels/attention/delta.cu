// Prepares the backward pass. For each query it writes a pair: the forward statistic, and the dot product of o and dO.
// A query that does not count, or that saw nothing, gets +inf, which makes all its probabilities zero.
#include "attention/lengths.cuh"

constexpr int GROUP_THREADS = 8, RUN = 8;

template <class P> DEVICE void clear_dq_sums(const P& p, Index row) {
  if constexpr (HAS(dq_sums)) {
    for (Index column = threadIdx.x % GROUP_THREADS * 4; column < p.dq_columns; column += GROUP_THREADS * 4) {
      store(p.dq_sums.base, row * p.dq_columns + column, Packed<Float, 4>{});
    }
  }
}

KERNEL(attention_delta) {
  await_previous_kernel();
  // The rows are padded to whole blocks.
  const Index number = Index(blockIdx.x) * (THREADS / GROUP_THREADS) + threadIdx.x / GROUP_THREADS;
  clear_dq_sums(p, number);
  Index batch = number;
  const Index query = p.padded_queries.take_remainder(batch), head = p.heads.take_remainder(batch);
  const bool counts = query < counted_queries(p, batch);
  auto row_of = [&](const auto& sequence) { return counts ? sequence.row(batch, head, query) : -1; };
  const Index o_row = row_of(p.o), d_o_row = row_of(p.d_o);
  const Real statistic = read_run<1, false>(p.forward_stats, row_of(p.forward_stats), 0, 1)[0];

  Real delta = 0;
  UNROLL_BY(2) for (Index column = threadIdx.x % GROUP_THREADS * RUN; column < p.width; column += GROUP_THREADS * RUN) {
    const auto o = read_run<RUN, O_CONTIGUOUS>(p.o, o_row, column, p.width);
    const auto d_o = read_run<RUN, D_O_CONTIGUOUS>(p.d_o, d_o_row, column, p.width);
    UNROLL for (int i = 0; i < RUN; i++) delta += Real(o[i]) * d_o[i];
  }
  UNROLL for (int mask = 1; mask < GROUP_THREADS; mask *= 2) delta += shuffle_xor(delta, mask);
  const Real pair[] = {counts && statistic != -infinity() ? statistic : infinity(), delta};
  if (threadIdx.x % GROUP_THREADS == 0) p.pairs.write<2, 0, true>(2 * number, pair);
}
