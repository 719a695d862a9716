// One step of a merge sort of each row, which joins FAN_IN sorted runs into one.
//
// A thread takes one key, and finds its rank by counting the keys that precede it in the sibling runs. Of each run only the
// first `kept` keys are stored, which makes a top-k cheap. The first step starts from runs of one key, without `positions`.

constexpr int RANK = decltype(Params::keys)::RANK;

// NaN is greater than any number.
template <class Key> DEVICE bool precedes(Key a, Key b) {
  const Key low = DESCENDING ? b : a, high = DESCENDING ? a : b;
  return low < high || (high != high && low == low);
}

template <class P> DEVICE void merge(const P& p) {
  Index rest = Index(blockIdx.x) * THREADS + threadIdx.x, at[RANK];
  if (rest >= p.slots) return;
  const Index slot = p.kept.take_remainder(rest), run = p.runs.take_remainder(rest), kept = p.kept.value;
  UNROLL for (int axis = RANK - 2; axis >= 0; axis--) at[axis] = p.sizes[axis].take_remainder(rest);
  at[RANK - 1] = 0;

  auto length = [&](Index run) { return run < p.runs.value ? lesser<i64>(kept, p.count - i64(run) * p.run_length) : 0; };
  auto key_at = [&, row = p.keys.position(at)](Index run, Index slot) {
    const auto key = load_value(p.keys.base, row + (run * kept + slot) * p.keys.strides[RANK - 1]);
    if constexpr (WRAPS) return key < 0 ? key + p.wrap : key;
    else return key;
  };
  if (slot >= length(run)) return;
  const auto key = key_at(run, slot);
  // Equal keys keep their order.
  auto comes_first = [&](Index sibling, Index slot) {
    const auto other = key_at(sibling, slot);
    return sibling < run ? !precedes(key, other) : precedes(other, key);
  };

  const Index first = run / FAN_IN * FAN_IN;
  Index rank = 0;
  i64 position = run;
  if constexpr (HAS(positions)) {
    // The binary searches advance together, so that their loads overlap.
    Index counts[FAN_IN] = {};
    for (Index step = p.first_step; step > 0; step /= 2) {
      UNROLL for (int i = 0; i < FAN_IN; i++) {
        const Index probe = counts[i] + step;
        if (first + i != run && probe <= length(first + i) && comes_first(first + i, probe - 1)) counts[i] = probe;
      }
    }
    rank = slot;
    UNROLL for (int i = 0; i < FAN_IN; i++) rank += counts[i];
    at[RANK - 1] = run * kept + slot;
    position = p.positions(at);
  } else {
    const Index end = lesser<Index>(first + FAN_IN, p.count);
    UNROLL_BY(8) for (Index sibling = first; sibling < end; sibling++) rank += comes_first(sibling, 0);
  }
  if (rank >= p.next_kept) return;
  at[RANK - 1] = run / FAN_IN * p.next_kept + rank;
  store_value(p.order.base, p.order.position(at), position);
  if constexpr (HAS(sorted)) store_value(p.sorted.base, p.sorted.position(at), key);
}

KERNEL(ordered_sort) {
  await_previous_kernel();
  merge(p);
}
