// The element types. Each has BITS, the unsigned `Code` that holds one element, and `decode` and `encode` between a
// code and a value. Encoding rounds to nearest, ties to even, exactly as the host does.
#pragma once

struct Float {
  static constexpr int BITS = 32;
  using Code = u32;
  static DEVICE float decode(Code code) { return bit_cast<float>(code); }
  template <class V> static DEVICE Code encode(V value) { return bit_cast<Code>(float(value)); }

  static DEVICE float round_up(double value) {
    float nearest = value > 3.4028234663852886e38 ? 3.4028234663852886e38 : value;
    return nearest < value && nearest < 3.4028234663852886e38f ? decode(encode(nearest) + 1) : nearest;
  }
};

struct Double {
  static constexpr int BITS = 64;
  using Code = u64;
  static DEVICE double decode(Code code) { return bit_cast<double>(code); }
  template <class V> static DEVICE Code encode(V value) { return bit_cast<Code>(double(value)); }
  static DEVICE double round_up(double value) { return lesser(value, 1.7976931348623157e308); }
};

DEVICE float infinity() { return Float::decode(0x7f800000); }
DEVICE float not_a_number() { return Float::decode(0x7fffffff); }

// Which codes of a small format are not numbers.
enum class Specials { Ieee, AllOnesNan, NegativeZeroNan, None };

// A floating-point format of at most 16 bits. One without mantissa bits has no sign, no zero and no subnormals.
template <int EXPONENT, int MANTISSA, int BIAS, Specials SPECIALS> struct MiniFloat {
  static constexpr bool SIGNED = MANTISSA > 0;
  static constexpr int BITS = SIGNED + EXPONENT + MANTISSA;
  using Code = Conditional<(BITS > 8), u16, u8>;

  static constexpr u32 SIGN = 1u << (EXPONENT + MANTISSA);
  static constexpr u32 MAX_CODE =
      SIGN - 1 - (SPECIALS == Specials::Ieee ? 1 << MANTISSA : SPECIALS == Specials::AllOnesNan);
  static constexpr u32 NAN_CODE = SPECIALS == Specials::None ? 0 : SIGN - (SPECIALS != Specials::NegativeZeroNan);

  static DEVICE float decode(u32 code) {
    if constexpr (EXPONENT == 5 && BIAS == 15) return half_to_float(code << (16 - BITS));
    if constexpr (EXPONENT == 4 && BIAS == 7 && CONVERTS_E4M3) return e4m3_to_float(code);
    u32 magnitude = code & (SIGN - 1);
    if (SPECIALS == Specials::NegativeZeroNan && code == SIGN) return not_a_number();
    if (magnitude > MAX_CODE && !(SPECIALS == Specials::Ieee && magnitude == MAX_CODE + 1)) return not_a_number();
    if (!SIGNED) return Float::decode(greater(magnitude << 23, 1u << 22));
    // In a float's fields, normal and subnormal codes alike are off by the difference between the biases.
    float value = Float::decode(magnitude << (23 - MANTISSA)) * Float::decode((254 - BIAS) << 23);
    if (magnitude > MAX_CODE) value = infinity();
    return code & SIGN ? -value : value;
  }

  template <class V> static DEVICE Code encode(V value) {
    constexpr u32 LIMIT = MAX_CODE + (SPECIALS == Specials::Ieee);
    if constexpr (SAME<V, float> && SIGNED) {
      // Normal numbers are rounded in their bits. Subnormal ones are added to a number whose last bit has their
      // spacing.
      constexpr u32 DROPPED = 23 - MANTISSA, LEAST_NORMAL = (128 - BIAS) << 23, ANCHOR = LEAST_NORMAL + (DROPPED << 23);
      const u32 bits = Float::encode(fabs(value));
      const u32 normal =
          ((bits + (1 << DROPPED) / 2 - 1 + (bits >> DROPPED & 1)) >> DROPPED) - ((127 - BIAS) << MANTISSA);
      const u32 code = bits < LEAST_NORMAL ? Float::encode(fabs(value) + Float::decode(ANCHOR)) - ANCHOR : normal;
      return value != value ? NAN_CODE : with_sign(lesser(code, LIMIT), value);
    } else {
      return encode_with(double(value), [](double steps) { return rint(steps); }, LIMIT);
    }
  }

  template <class Real> static DEVICE float round_up(Real value) {
    if (SAME<Real, float> && value >= Float::decode(greater(128 - BIAS, 1) << 23)) {
      constexpr u32 DROPPED = 23 - MANTISSA;
      return decode(
          lesser(((Float::encode(value) + (1 << DROPPED) - 1) >> DROPPED) - ((127 - BIAS) << MANTISSA), MAX_CODE));
    }
    return decode(encode_with(value, [](Real steps) { return ceil(steps); }, MAX_CODE));
  }

 private:
  template <class Real, class Round> static DEVICE Code encode_with(Real value, Round round, int limit) {
    if (value != value || (!SIGNED && value < 0)) return NAN_CODE;
    int exponent = lesser(greater(ilogb(value), SIGNED - BIAS), 129);
    // Codes count representable values, so a mantissa that rounds up carries into the exponent by itself.
    int steps = lesser(round(ldexp(fabs(value), MANTISSA - exponent)), Real(1 << 20));
    int code = lesser(greater((exponent + BIAS - 1) * (1 << MANTISSA) + steps, 0), limit);
    return with_sign(code, value);
  }

  template <class Real> static DEVICE Code with_sign(u32 code, Real value) {
    bool keeps_sign = SIGNED && (code != 0 || SPECIALS != Specials::NegativeZeroNan);
    return keeps_sign && copysign(Real(1), value) < 0 ? code | SIGN : code;
  }
};

// The two formats that the hardware converts, a pair at a time.
struct Half : MiniFloat<5, 10, 15, Specials::Ieee> {
  static DEVICE u32 encode_pair(float low, float high) { return pack_halves(low, high); }
  static DEVICE Code encode(float value) { return encode_pair(value, 0); }
  using MiniFloat::encode;
};

struct BFloat16 : MiniFloat<8, 7, 127, Specials::Ieee> {
  static DEVICE float decode(u32 code) { return Float::decode(code << 16); }
  static DEVICE u32 encode_pair(float low, float high) { return pack_bfloat16s(low, high); }
  static DEVICE Code encode(float value) { return encode_pair(value, 0); }
  using MiniFloat::encode;
};

using Fp8E4M3 = MiniFloat<4, 3, 7, Specials::AllOnesNan>;
using Fp8E5M2 = MiniFloat<5, 2, 15, Specials::Ieee>;
using Fp8E8M0 = MiniFloat<8, 0, 127, Specials::AllOnesNan>;
using Fp8E4M3Fnuz = MiniFloat<4, 3, 8, Specials::NegativeZeroNan>;
using Fp8E5M2Fnuz = MiniFloat<5, 2, 16, Specials::NegativeZeroNan>;
using Fp6E2M3 = MiniFloat<2, 3, 1, Specials::None>;
using Fp6E3M2 = MiniFloat<3, 2, 3, Specials::None>;
using Fp4E2M1 = MiniFloat<2, 1, 1, Specials::None>;

// An integer type. Encoding saturates, and NaN becomes zero.
template <int WIDTH, class Storage, bool SIGNED> struct Integer {
  static constexpr int BITS = WIDTH;
  using Code = Storage;
  static constexpr i64 MAX = ~0ull >> (64 - BITS + SIGNED), MIN = SIGNED ? -MAX - 1 : 0;

  static DEVICE i64 decode(u64 code) { return SIGNED ? i64(code << (64 - BITS)) >> (64 - BITS) : i64(Code(code)); }

  template <class V> static DEVICE Code encode(V value) {
    i64 nearest;
    if constexpr (SAME<V, float> || SAME<V, double>) {
      nearest = value != value ? 0 : value >= V(MAX) ? MAX : value <= V(MIN) ? MIN : i64(rint(value));
    } else {
      nearest = lesser(greater(i64(value), MIN), MAX);
    }
    return nearest & (~0ull >> (64 - BITS));
  }

  template <class Real> static DEVICE i64 round_up(Real value) { return decode(encode(ceil(value))); }
};

using Int4 = Integer<4, u8, true>;
using Int8 = Integer<8, u8, true>;
using Uint8 = Integer<8, u8, false>;
using Int32 = Integer<32, u32, true>;
using Int64 = Integer<64, u64, true>;

struct Boolean {
  static constexpr int BITS = 8;
  using Code = u8;
  static DEVICE bool decode(Code code) { return code != 0; }
  template <class V> static DEVICE Code encode(V value) { return value != 0; }
  template <class Real> static DEVICE bool round_up(Real value) { return value > 0; }
};

// The value after storing it as a T.
template <class T, class V> DEVICE auto rounded(V value) { return T::decode(T::encode(value)); }
