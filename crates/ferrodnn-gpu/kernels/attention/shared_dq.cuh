// Where the jobs that own keys add up the queries' gradient, when the order of a sum may vary.
//
// Each fragment of a head's queries has `p.dq_columns` columns, in groups of eight. A group holds four sums of each
// lane, as they lie in its registers, so that a warp's accesses are contiguous.
#pragma once
#include "gemm/fragment.cuh"

template <class P> DEVICE float* shared_dq(const P& p, Index batch, Index head, Index first_query, Index column) {
  const Index row = (batch * p.heads + head) * p.padded_queries + first_query;
  return reinterpret_cast<float*>(p.dq_sums.base) + row * p.dq_columns + column * FRAGMENT_ROWS;
}

// The place of a lane's sums from number `sum` on.
DEVICE int place_of_sums(int sum) { return sum * WARP + threadIdx.x % WARP * 4; }
