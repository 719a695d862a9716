// Pooling and its gradient. A thread computes VECTOR channels of one output element, so the gradient needs no atomics.
//
// Tensors have the axes (image, channel, AXES spatial axes). ORDER lists them as the output nests them, innermost
// first.

constexpr int RANK = 2 + AXES, CHANNEL = 1;

DEVICE constexpr int volume(const int (&sizes)[AXES]) {
  int volume = 1;
  for (int size : sizes) volume *= size;
  return volume;
}

template <class V> DEVICE auto read(const V& view, const Index (&at)[RANK]) {
  return view.template read<VECTOR, CHANNEL, true>(view.position(at));
}

template <class V, class T> DEVICE void write(const V& view, const Index (&at)[RANK], const T (&values)[VECTOR]) {
  view.template write<VECTOR, CHANNEL, true>(view.position(at), values);
}

// An element's row-major position among the spatial axes of x.
DEVICE i64 place_in_plane(const Params& p, const Index (&x)[RANK]) {
  i64 place = 0;
  UNROLL for (int axis = 0; axis < AXES; axis++) place = place * p.x_sizes[axis] + x[2 + axis];
  return place;
}

DEVICE Real divisor(const Params& p, const Index (&y)[RANK]) {
  if (COUNTS_PADDING) return volume(SIZE);
  Index count = 1;
  UNROLL for (int axis = 0; axis < AXES; axis++) {
    Index start = y[2 + axis] * STRIDE[axis] - PADDING[axis];
    count *= greater<Index>(lesser(start + SIZE[axis], p.x_sizes[axis]) - greater<Index>(start, 0), 0);
  }
  return greater<Index>(count, 1);
}

template <class P> DEVICE void forward(const P& p, const Index (&y)[RANK]) {
  Real results[VECTOR] = {};
  i64 winners[VECTOR];
  bool is_first = true;
  UNROLL_BY(9) for (int tap = 0; tap < volume(SIZE); tap++) {
    Index x[RANK] = {y[0], y[1]};
    bool inside = true;
    int rest = tap;
    UNROLL for (int axis = AXES - 1; axis >= 0; axis--) {
      x[2 + axis] = y[2 + axis] * STRIDE[axis] + rest % SIZE[axis] - PADDING[axis], rest /= SIZE[axis];
      inside &= within(x[2 + axis], p.x_sizes[axis]);
    }
    decltype(read(p.input, x)) values = {};
    if (inside) values = read(p.input, x);
    if (!inside && !ZERO_PADDING) continue;
    UNROLL for (int i = 0; i < VECTOR; i++) {
      Real value = inside ? Real(values[i]) : 0;
      if (!MAXIMUM) {
        results[i] += value;
      } else if (is_first || value > results[i] || (value != value && results[i] == results[i])) {
        results[i] = value, winners[i] = inside ? place_in_plane(p, x) : -1;
      }
    }
    is_first = false;
  }
  UNROLL for (int i = 0; i < VECTOR; i++) {
    if (!MAXIMUM) results[i] /= divisor(p, y);
    else if (is_first) results[i] = p.least_value, winners[i] = -1;
  }
  write(p.output, y, results);
  if constexpr (HAS(index)) write(p.index, y, winners);
}

template <class P> DEVICE void backward(const P& p, const Index (&x)[RANK]) {
  Real sums[VECTOR] = {};
  // Along each axis, the windows that hold x are the last one that starts at or before it and a few before that.
  UNROLL_BY(9) for (int window = 0; window < volume(OVERLAP); window++) {
    Index y[RANK] = {x[0], x[1]};
    bool holds = true;
    int rest = window;
    UNROLL for (int axis = AXES - 1; axis >= 0; axis--) {
      Index padded = x[2 + axis] + PADDING[axis];
      y[2 + axis] = padded / STRIDE[axis] - rest % OVERLAP[axis], rest /= OVERLAP[axis];
      holds &= within(y[2 + axis], p.y_sizes[axis]) && padded - y[2 + axis] * STRIDE[axis] < SIZE[axis];
    }
    if (!holds) continue;
    auto gradients = read(p.input, y);
    if constexpr (HAS(index)) {
      auto winners = read(p.index, y);
      UNROLL for (int i = 0; i < VECTOR; i++) sums[i] += winners[i] == place_in_plane(p, x) ? Real(gradients[i]) : 0;
    } else {
      UNROLL for (int i = 0; i < VECTOR; i++) sums[i] += MAXIMUM ? Real(gradients[i]) : gradients[i] / divisor(p, y);
    }
  }
  write(p.output, x, sums);
}

KERNEL(window) {
  await_previous_kernel();
  Index number = Index(blockIdx.x) * THREADS + threadIdx.x, at[RANK];
  if (number >= p.vectors) return;
  UNROLL for (int i = 0; i < RANK; i++) at[ORDER[i]] = p.sizes[ORDER[i]].take_remainder(number);
  at[CHANNEL] *= VECTOR;
  if constexpr (BACKWARD) backward(p, at); else forward(p, at);
}
