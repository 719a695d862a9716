// The outputs of the forward pass that have one number for each query.
#pragma once

template <class P>
DEVICE void write_statistics(const P& p, Index batch, Index head, Index query, Index counted, Real greatest,
                             Real total) {
  auto write = [&](const auto& sequence, Real value) {
    const Index position = output_row(sequence, batch, head, query, counted, p.queries);
    if (position >= 0) store_value(sequence.view.base, position, value);
  };
  if constexpr (requires { p.stats; }) write(p.stats, greatest + log(total));
  if constexpr (requires { p.max; }) write(p.max, greatest);
  if constexpr (requires { p.sum_exp; }) write(p.sum_exp, total);
}

// How many of a batch's queries count.
template <class P> DEVICE Index counted_queries(const P& p, Index batch) {
  if constexpr (requires { p.query_counts; }) return lesser<i64>(greater<i64>(p.query_counts({batch}), 0), p.queries);
  return p.queries;
}
