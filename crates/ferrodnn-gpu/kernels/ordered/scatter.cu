// Updates slices of `target` at computed places, without atomics.
//
// A thread takes one vector of one update, and makes all the updates to that vector if it is the first to name it. With
// `order`, the indices are sorted and those are its neighbours. Otherwise they are few, and it reads them all.
//
// A long run of one index would be a long chain of sums. So an earlier launch, which FILLS_CHUNKS, combines every CHUNK
// sorted updates that have the same index.

constexpr int RANK = decltype(Params::target)::RANK;
using Element = decltype(Params::target)::Type;
using Value = decltype(Element::decode(0));

template <class P> DEVICE void update(const P& p) {
  Index rest = Index(blockIdx.x) * THREADS + threadIdx.x, at[RANK];
  if (rest >= p.vectors) return;
  UNROLL for (int axis = RANK - 1; axis > 0; axis--) at[axis] = p.sizes[axis].take_remainder(rest);
  at[0] = 0;
  at[RANK - 1] *= VECTOR;
  const Index own = FILLS_CHUNKS ? rest * CHUNK : rest;

  auto slice_at = [&](Index number) {
    const i64 index = p.index({number});
    return WRAPS && index < 0 ? index + p.slices : index;
  };
  auto place = [&](const auto& view, Index first) { return view.position(at) + first * view.strides[0]; };
  auto source = [&](Index number) {
    if constexpr (HAS(order)) number = p.order({number});
    return load<VECTOR>(p.source.base, place(p.source, number));
  };
  Value sums[VECTOR];
  auto start = [&](const auto& vector) {
    UNROLL for (int i = 0; i < VECTOR; i++) sums[i] = vector[i];
  };
  auto add = [&](const auto& vector) {
    UNROLL for (int i = 0; i < VECTOR; i++) sums[i] = combine(sums[i], vector[i]);
  };

  const i64 slice = slice_at(own);
  if constexpr (FILLS_CHUNKS) {
    if (slice_at(own + CHUNK - 1) != slice) return;
    start(source(own));
    UNROLL_BY(8) for (int i = 1; i < CHUNK; i++) add(source(own + i));
    return store(p.chunks.base, place(p.chunks, rest), Packed<Element, VECTOR>::encode(sums));
  }
  if (!within(slice, i64(p.slices))) {
    if (slice >= 0 || !SKIPS) fail_on_bad_index();
    return;
  }

  // When updates replace each other, it is the last that counts.
  const Index step = COMBINES ? -1 : 1;
  for (Index other = own + step; within(other, p.count); other += step) {
    if (slice_at(other) == slice) return;
    if (HAS(order)) break;
  }
  const Index position = place(p.target, slice);
  if constexpr (!COMBINES) return store(p.target.base, position, source(own));

  start(load<VECTOR>(p.target.base, position));
  if constexpr (HAS(order)) {
    // The end of the run, by doubling and then halving a stride. The loops after it then know their lengths.
    Index last = own, stride = 1;
    auto is_in_run = [&] { return stride < p.count - last && slice_at(last + stride) == slice; };
    for (; is_in_run(); stride *= 2) last += stride;
    for (stride /= 2; stride > 0; stride /= 2) last += is_in_run() ? stride : 0;

    Index next = own;
    auto add_up_to = [&](Index end) {
      UNROLL_BY(8) for (; next < end; next++) add(source(next));
    };
    if constexpr (HAS(chunks)) {
      add_up_to(lesser(ceil_div<Index>(own, CHUNK) * CHUNK, last + 1));
      UNROLL_BY(8) for (; next + CHUNK <= last + 1; next += CHUNK) {
        add(load<VECTOR>(p.chunks.base, place(p.chunks, next / CHUNK)));
      }
    }
    add_up_to(last + 1);
  } else {
    for (Index other = own; other < p.count; other++) {
      if (slice_at(other) == slice) add(source(other));
    }
  }
  store(p.target.base, position, Packed<Element, VECTOR>::encode(sums));
}

KERNEL(ordered_scatter) {
  await_previous_kernel();
  update(p);
}
