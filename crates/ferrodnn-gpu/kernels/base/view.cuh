// Tensors as kernel parameters. The host defines Index, which is 32 bits wide when that is enough.
#pragma once

template <class T, int N, class Base = T*> struct View {
  using Type = T;
  static constexpr int RANK = N;

  alignas(8) Base base;
  Index offset, strides[RANK];

  DEVICE Index position(const Index (&at)[RANK]) const {
    Index position = offset;
    UNROLL for (int axis = 0; axis < RANK; axis++) position += at[axis] * strides[axis];
    return position;
  }

  DEVICE auto operator()(const Index (&at)[RANK]) const { return load_value(base, position(at)); }

  DEVICE void prefetch(const Index (&at)[RANK]) const {
    prefetch_line(reinterpret_cast<const u8*>(base) + (i64(position(at)) * T::BITS >> 3));
  }

  // COUNT elements along AXIS, in one access if the host has found them CONTIGUOUS and aligned.
  template <int COUNT, int AXIS, bool CONTIGUOUS> DEVICE Packed<T, COUNT> read(Index position) const {
    if constexpr (CONTIGUOUS) return load<COUNT>(base, position);
    else return gather<COUNT>(base, position, strides[AXIS]);
  }

  // The same from `distance` elements further on. One outside 0..reach gives zeros, and one past it stops the kernel.
  template <int COUNT, int AXIS, bool CONTIGUOUS>
  DEVICE auto read_at(Index position, i64 distance, Index reach) const {
    Values<decltype(T::decode(0)), COUNT> values = {};
    if (distance >= reach) fail_on_bad_index();
    if (!within(distance, i64(reach))) return values;
    position += Index(distance);
    const Packed<T, COUNT> packed = CONTIGUOUS && distance % COUNT == 0 ? read<COUNT, AXIS, CONTIGUOUS>(position)
                                                                        : read<COUNT, AXIS, false>(position);
    UNROLL for (int i = 0; i < COUNT; i++) values.at[i] = packed[i];
    return values;
  }

  template <int COUNT, int AXIS, bool CONTIGUOUS, class V> DEVICE void write(Index position, const V* values) const {
    if constexpr (CONTIGUOUS) store(base, position, Packed<T, COUNT>::encode(values));
    else scatter(base, position, strides[AXIS], Packed<T, COUNT>::encode(values));
  }
};

// A value from the host's memory travels in the parameter itself.
template <class T, int N> using HostScalar = View<T, N, T[8]>;
