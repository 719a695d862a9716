// Sixteen bytes of a column of weights, as they lie in memory: 16-bit elements, or integer codes that are decoded in
// registers.
//
// The host defines their type `Stored`, and a `Prologue` that makes a weight of a code if it DEQUANTIZES. The other
// operands of that stay the same throughout the sixteen bytes. If it works IN_PAIRS, it only has a `scale` and an `offset`
// of the elements' own type, which 16-bit arithmetic applies to two int4 codes at once.
#pragma once

constexpr int RUN = 8, STORED_RUN = 128 / Stored::BITS, PARTS = STORED_RUN / RUN;
using Run = Packed<Element, RUN>;

// Code `i` of a word. A byte in the mantissa of 2^23 takes an addition, where converting it would take the slowest unit.
template <class T> DEVICE float code_of(u32 word, int i) {
  constexpr u32 BIAS = -T::MIN;
  const u32 bytes = T::BITS == 4 ? (word ^ BIAS * 0x11111111) >> i % 2 * 4 & 0x0f0f0f0f : word ^ BIAS * 0x01010101;
  return Float::decode(permute_bytes(0x4b000000, bytes, 0x3004 + i * T::BITS / 8)) - float((1 << 23) + BIAS);
}

template <class T = Stored, class P = Prologue> struct Weights {
  u32 words[4] = {};
  typename P::Operands operands = {};

  DEVICE void load(const Params& p, const Run* from, Index k, Index column) {
    load_once(words, from);
    const Index at[] = {k, column};
    if constexpr (DEQUANTIZES) operands = P::fetch(p, at);
  }

  DEVICE Run part(const Params& p, int number) const {
    if constexpr (SAME<T, Element>) {
      return {words[0], words[1], words[2], words[3]};
    } else if constexpr (IN_PAIRS) {
      constexpr bool IS_BFLOAT16 = SAME<Element, BFloat16>;
      // In the mantissa of 128 or of 1024, a code is exact, and so is subtracting that again with the codes' bias of 8.
      constexpr u32 BOTH = 0x10001, BIASED = (IS_BFLOAT16 ? 0x4308 : 0x6408) * BOTH, ONES = (IS_BFLOAT16 ? 0x3f80 : 0x3c00) * BOTH;
      Run run;
      UNROLL for (int i = 0; i < 4; i++) {
        const u32 codes = fma_pairs<IS_BFLOAT16>(mask_and_flip(words[number] >> 4 * i, 15 * BOTH, BIASED), ONES, BIASED | 0x8000 * BOTH);
        run.words[i] = fma_pairs<IS_BFLOAT16>(codes, P::scale(operands) * BOTH, P::offset(operands) * BOTH);
      }
      return run;
    } else {
      constexpr int PER_WORD = 32 / T::BITS;
      float values[RUN];
      UNROLL for (int i = 0; i < RUN; i++) {
        const float code[1][1] = {code_of<T>(words[(number * RUN + i) / PER_WORD], i % PER_WORD)};
        if constexpr (DEQUANTIZES) P::compute(p, nullptr, operands, code, values + i);
        else values[i] = code[0][0];
      }
      return Run::encode(values);
    }
  }
};

// A row's elements in the order of a part's weights.
DEVICE Run like_weights(Run row) {
  if constexpr (!IN_PAIRS) return row;
  Run paired;
  UNROLL for (int i = 0; i < 4; i++) paired.words[i] = permute_bytes(row.words[i / 2], row.words[2 + i / 2], i % 2 == 0 ? 0x5410 : 0x7632);
  return paired;
}
