// Elements as they lie in memory, moved up to 16 bytes at a time and decoded only when they are used.
#pragma once

template <class T, int N> struct Packed {
  using Code = typename T::Code;
  static constexpr int BYTES = N * sizeof(Code);
  using Word = Conditional<(sizeof(Code) < 4 && BYTES >= 4), u32, Code>;
  static constexpr int PER_WORD = sizeof(Word) / sizeof(Code), CODE_BITS = 8 * sizeof(Code);

  alignas(BYTES < 16 ? BYTES : 16) Word words[N / PER_WORD];

  DEVICE Code code(int i) const { return words[i / PER_WORD] >> (i % PER_WORD * CODE_BITS); }

  // Elements must be set in order.
  DEVICE void set_code(int i, Code code) {
    words[i / PER_WORD] = i % PER_WORD == 0 ? code : words[i / PER_WORD] | Word(code) << (i % PER_WORD * CODE_BITS);
  }

  DEVICE auto operator[](int i) const {
    if constexpr (SAME<T, BFloat16> && N > 1) {
      return Float::decode(i % 2 == 0 ? words[i / 2] << 16 : words[i / 2] & 0xffff0000);
    } else {
      return T::decode(code(i));
    }
  }

  template <class V> static DEVICE Packed encode(const V* values) {
    Packed packed;
    if constexpr (T::BITS == 16 && N > 1 && SAME<V, float>) {
    UNROLL for (int i = 0; i < N / 2; i++) packed.words[i] = T::encode_pair(values[2 * i], values[2 * i + 1]);
    } else {
      UNROLL for (int i = 0; i < N; i++) packed.set_code(i, T::encode(values[i]));
    }
    return packed;
  }
};

template <class T> DEVICE typename T::Code load_code(const T* base, i64 index) {
  if constexpr (T::BITS % 8 == 0) {
    return reinterpret_cast<const typename T::Code*>(base)[index];
  } else {
    const u8* bytes = reinterpret_cast<const u8*>(base) + (index * T::BITS >> 3);
    int shift = index * T::BITS & 7;
    u32 window = shift + T::BITS > 8 ? bytes[0] | bytes[1] << 8 : bytes[0];
    return window >> shift & ((1 << T::BITS) - 1);
  }
}

template <class T> DEVICE void store_code(T* base, i64 index, typename T::Code code) {
  if constexpr (T::BITS % 8 == 0) {
    reinterpret_cast<typename T::Code*>(base)[index] = code;
  } else {
    // Other threads own the rest of the word, and the element may reach into the next.
    i64 bit = index * T::BITS + (u64(base) & 3) * 8;
    u32* word = reinterpret_cast<u32*>(u64(base) & ~3ull) + (bit >> 5);
    for (u64 mask = u64((1 << T::BITS) - 1) << (bit & 31), bits = u64(code) << (bit & 31); mask != 0; word++) {
      atomicAnd(word, ~u32(mask));
      atomicOr(word, u32(bits));
      mask >>= 32, bits >>= 32;
    }
  }
}

template <class T> DEVICE auto load_value(const T* base, i64 index) { return T::decode(load_code(base, index)); }
template <class T, class V> DEVICE void store_value(T* base, i64 index, V value) { store_code(base, index, T::encode(value)); }

// N neighbours, of which the first is aligned to all N or to 16 bytes.
template <int N, class T> DEVICE Packed<T, N> load(const T* base, i64 index) {
  if constexpr (T::BITS % 8 == 0) {
    return *reinterpret_cast<const Packed<T, N>*>(reinterpret_cast<const typename T::Code*>(base) + index);
  } else if constexpr (T::BITS == 4 && N > 1) {
    Packed<Uint8, N / 2> pairs = load<N / 2>(reinterpret_cast<const Uint8*>(base), index >> 1);
    Packed<T, N> packed;
    UNROLL for (int i = 0; i < N; i++) packed.set_code(i, pairs.code(i / 2) >> i % 2 * 4 & 15);
    return packed;
  } else {
    Packed<T, N> packed;
    UNROLL for (int i = 0; i < N; i++) packed.set_code(i, load_code(base, index + i));
    return packed;
  }
}

template <int N, class T> DEVICE void store(T* base, i64 index, const Packed<T, N>& packed) {
  if constexpr (T::BITS % 8 == 0) {
    *reinterpret_cast<Packed<T, N>*>(reinterpret_cast<typename T::Code*>(base) + index) = packed;
  } else if constexpr (T::BITS * N % 8 == 0) {
    u64 bits = 0;
    UNROLL for (int i = 0; i < N; i++) bits |= u64(packed.code(i)) << (i * T::BITS);
    UNROLL for (int i = 0; i < T::BITS * N / 8; i++) reinterpret_cast<u8*>(base)[index * T::BITS / 8 + i] = bits >> (8 * i);
  } else {
    UNROLL for (int i = 0; i < N; i++) store_code(base, index + i, packed.code(i));
  }
}

// N elements at any distance from each other.
template <int N, class T> DEVICE Packed<T, N> gather(const T* base, i64 index, i64 stride) {
  Packed<T, N> packed;
  UNROLL for (int i = 0; i < N; i++) packed.set_code(i, load_code(base, index + i * stride));
  return packed;
}

template <int N, class T> DEVICE void scatter(T* base, i64 index, i64 stride, const Packed<T, N>& packed) {
  UNROLL for (int i = 0; i < N; i++) store_code(base, index + i * stride, packed.code(i));
}

// N values that registers exchange with shared memory in one access.
template <class V, int N> struct alignas(N * sizeof(V) < 16 ? N * sizeof(V) : 16) Values {
  V at[N];
};

// The same values as another type.
template <class To, class From, int N> DEVICE Packed<To, N> convert(const Packed<From, N>& from) {
  if constexpr (SAME<To, From>) return from;
  Conditional<SAME<To, Double>, double, float> values[N];
  UNROLL for (int i = 0; i < N; i++) values[i] = from[i];
  return Packed<To, N>::encode(values);
}
