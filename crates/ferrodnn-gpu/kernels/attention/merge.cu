// Joins the results of a forward pass that was split along the keys. A thread computes one element of the output.
#include "attention/lengths.cuh"
#include "attention/statistics.cuh"

KERNEL(attention_merge) {
  await_previous_kernel();
  Index batch = Index(blockIdx.x) * THREADS + threadIdx.x;
  if (batch >= p.elements) return;
  const Index column = p.sizes[3].take_remainder(batch), query = p.sizes[2].take_remainder(batch),
              head = p.sizes[1].take_remainder(batch);

  Real greatest = -infinity(), total = 0, sum = 0;
  UNROLL_BY(8) for (Index part = batch; part < p.parts; part += p.batches) greatest = maximum(greatest, p.part_max({part, head, query, 0}));
  const Real shift = greatest == -infinity() ? 0 : greatest;
  UNROLL_BY(8) for (Index part = batch; part < p.parts; part += p.batches) {
    const Real weight = p.part_sum_exp({part, head, query, 0}) * exp(p.part_max({part, head, query, 0}) - shift);
    total += weight, sum += weight * p.part_o({part, head, query, column});
  }

  const Index counted = counted_queries(p, batch), position = output_row(p.o, batch, head, query, counted, p.queries);
  if (position >= 0) store_value(p.o.view.base, position + column * p.o.view.strides[3], total == 0 ? 0 : sum / total);
  if (column == 0) write_statistics(p, batch, head, query, counted, greatest, total);
}
