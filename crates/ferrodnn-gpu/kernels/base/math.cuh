// The scalar functions of fused bodies that C++ does not have as they are needed.
#pragma once

DEVICE float maximum(float a, float b) { return max_or_nan(a, b); }
DEVICE float minimum(float a, float b) { return min_or_nan(a, b); }
template <class T> DEVICE T maximum(T a, T b) { return a > b || a != a ? a : b; }
template <class T> DEVICE T minimum(T a, T b) { return a < b || a != a ? a : b; }

// The greatest of the integers that a warp's lanes hold.
template <class T> DEVICE T warp_max(T value) {
  if constexpr (REDUCES_IN_WARP && SAME<T, int>) return reduce_max(value);
  UNROLL for (int mask = 1; mask < WARP; mask *= 2) value = greater(value, shuffle_xor(value, mask));
  return value;
}

template <class Real> DEVICE Real sigmoid(Real x) { return 1 / (1 + exp(-x)); }

// Integer arithmetic wraps, and a division by zero gives zero.
DEVICE i64 wrapping_add(i64 a, i64 b) { return u64(a) + u64(b); }
DEVICE i64 wrapping_sub(i64 a, i64 b) { return u64(a) - u64(b); }
DEVICE i64 wrapping_mul(i64 a, i64 b) { return u64(a) * u64(b); }
DEVICE i64 wrapping_neg(i64 a) { return -u64(a); }
DEVICE i64 wrapping_abs(i64 a) { return a < 0 ? wrapping_neg(a) : a; }
DEVICE i64 wrapping_div(i64 a, i64 b) { return b == 0 ? 0 : b == -1 ? wrapping_neg(a) : a / b; }

DEVICE i64 wrapping_pow(i64 base, i64 exponent) {
  i64 power = exponent >= 0 || base == 1 || base == -1;
  for (u64 bits = wrapping_abs(exponent); bits != 0; bits >>= 1, base = wrapping_mul(base, base)) {
    if (bits & 1) power = wrapping_mul(power, base);
  }
  return power;
}

// A count outside 0..63 shifts every bit out.
DEVICE i64 shift_left(i64 a, i64 count) { return u64(count) < 64 ? u64(a) << count : 0; }
DEVICE i64 shift_right(i64 a, i64 count) { return a >> lesser<u64>(count, 63); }

// For values that end up in 16 bits. The relative error is below 5e-5, and results below 2^-126 become zero.
constexpr float LOG2_E = 1.4426950408889634f;
DEVICE float approximate_exp(float x) { return approximate_exp2(x * LOG2_E); }
DEVICE float approximate_sigmoid(float x) { return approximate_divide(1, 1 + approximate_exp(-x)); }

// A minimax fit of log2(erfc(x)) / x, whose error of 7e-7 is absolute. That is enough for a term of a sum, as in GELU.
DEVICE float approximate_erf_term(float x) {
  const float a = fabs(x), upper = -0.148665627f + a * (0.0295900401f + a * -0.00294415716f);
  return copysign(1 - approximate_exp2(a * (-1.62788901f + a * (-0.918509365f + a * upper))), x);
}

// Near zero, the series keeps the error relative.
DEVICE float approximate_erf(float x) { return fabs(x) < 0.1f ? x * (1.12837917f - 0.376126389f * x * x) : approximate_erf_term(x); }

// A place in a random stream: SplitMix64, keyed by a hash of seed and offset. Moving it by a constant is one addition.
struct Draw {
  static constexpr u64 GAMMA = 0x9e3779b97f4a7c15;
  u64 state;

  DEVICE Draw operator+(i64 places) const { return {state + u64(places) * GAMMA}; }

  DEVICE u64 bits() const {
    u64 z = state + GAMMA;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
  }
};

DEVICE Draw stream_of(i64 seed, i64 offset) { return {(Draw{u64(seed)} + offset).bits()}; }

// Number `counter` of a random stream, in [0, 1).
DEVICE float uniform(i64 seed, i64 offset, i64 counter) {
  return float(int((stream_of(seed, offset) + counter).bits() >> 40)) / (1 << 24);
}
