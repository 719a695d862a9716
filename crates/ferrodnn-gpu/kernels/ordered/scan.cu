// Prefix sums of each part of each row, by a thread group of a warp or of one thread.
//
// Rows are split when they are too few to fill the GPU. One launch then stores only each part's total, which is ONLY_TOTALS.
// After a scan of those, another starts each part from its carry.

constexpr int RANK = decltype(Params::input)::RANK;
using Value = decltype(decltype(Params::input)::Type::decode(0));
// Unsigned integers wrap around.
using Sum = Conditional<SAME<Value, i64>, u64, Value>;

template <class P> DEVICE void scan(const P& p) {
  const Index thread = Index(blockIdx.x) * THREADS + threadIdx.x;
  if (thread >= p.threads) return;
  const int member = thread % GROUP_THREADS;
  Index part = thread / GROUP_THREADS, at[RANK];
  UNROLL for (int axis = RANK - 2; axis >= 0; axis--) at[axis] = p.sizes[axis].take_remainder(part);
  auto position = [&](const auto& view, Index along) {
    at[RANK - 1] = along;
    return view.position(at);
  };

  Sum carry = 0;
  if constexpr (HAS(carries)) {
    if (part > 0) carry = load_value(p.carries.base, position(p.carries, part - 1));
  }
  const Index end = lesser<Index>(p.count, (part + 1) * p.part_length);
  for (Index first = part * p.part_length; first < end; first += ITEMS * GROUP_THREADS) {
    auto place = [&](int item) { return first + item * GROUP_THREADS + member; };
    Sum terms[ITEMS];
    UNROLL for (int item = 0; item < ITEMS; item++) {
      terms[item] = place(item) < end ? Sum(load_value(p.input.base, position(p.input, place(item)))) : Sum(0);
    }
    UNROLL for (int item = 0; item < ITEMS; item++) {
      // In each step a thread learns the total of the other half of its block of lanes.
      Sum prefix = terms[item], total = prefix;
      UNROLL for (int distance = 1; distance < GROUP_THREADS; distance *= 2) {
        const Sum other = shuffle_xor(total, distance);
        if (member & distance) prefix += other;
        total += other;
      }
      if (!ONLY_TOTALS && place(item) < end) {
        store_value(p.output.base, position(p.output, place(item)), Value(carry + prefix));
      }
      carry += total;
    }
  }
  if (ONLY_TOTALS && member == 0) store_value(p.output.base, position(p.output, part), Value(carry));
}

KERNEL(ordered_scan) {
  await_previous_kernel();
  scan(p);
}
