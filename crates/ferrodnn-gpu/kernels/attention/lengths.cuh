// How many of a batch's queries count.
#pragma once

template <class P> DEVICE Index counted_queries(const P& p, Index batch) {
  if constexpr (HAS(query_counts)) return lesser<i64>(greater<i64>(p.query_counts({batch}), 0), p.queries);
  return p.queries;
}
