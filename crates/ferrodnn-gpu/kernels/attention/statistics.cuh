// The outputs of the forward pass that have one number for each query.
#pragma once

template <class P>
DEVICE void write_statistics(const P& p, Index batch, Index head, Index query, Index counted, Real greatest,
                             Real total) {
  auto write = [&](const auto& sequence, Real value) {
    const Index position = output_row(sequence, batch, head, query, counted, p.queries);
    if (position >= 0) store_value(sequence.view.base, position, value);
  };
  if constexpr (HAS(stats)) write(p.stats, greatest + log(total));
  if constexpr (HAS(max)) write(p.max, greatest);
  if constexpr (HAS(sum_exp)) write(p.sum_exp, total);
}
