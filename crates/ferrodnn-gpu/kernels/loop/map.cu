// Runs a body without reductions at every point of its space.
//
// The host defines RANK, VECTOR, ITEMS, THREADS and the body's `fetch` and `finish`. A thread takes ITEMS vectors along
// the last axis, and issues all their loads before it uses any.

DEVICE void run_block(const Params& p, Index block) {
  Index first = block * ITEMS * THREADS + threadIdx.x, at[ITEMS][RANK];
  Operands operands[ITEMS];
  UNROLL for (int item = 0; item < ITEMS; item++) {
    Index rest = first + item * THREADS;
    if (rest >= p.vectors) break;
    UNROLL for (int axis = RANK - 1; axis > 0; axis--) at[item][axis] = p.sizes[axis].take_remainder(rest);
    at[item][0] = rest;
    at[item][RANK - 1] *= VECTOR;
    operands[item] = fetch(p, at[item]);
  }
  UNROLL for (int item = 0; item < ITEMS; item++) {
    if (first + item * THREADS < p.vectors) finish(p, at[item], operands[item], nullptr);
  }
}

KERNEL(loop_map) {
  await_previous_kernel();
  run_block(p, blockIdx.x);
}
