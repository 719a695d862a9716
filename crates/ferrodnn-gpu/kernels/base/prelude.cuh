// What every kernel starts from. Nothing here or in the templates needs a header of the toolkit.
#pragma once

#define DEVICE __device__ __forceinline__
#define KERNEL_OF(Type, name) extern "C" __global__ void LAUNCH_BOUNDS name(const __grid_constant__ Type p)
#define KERNEL(name) KERNEL_OF(Params, name)
#define UNROLL _Pragma("unroll")
#define PRAGMA(text) _Pragma(#text)
#define UNROLL_BY(count) PRAGMA(unroll count)
#define NO_UNROLL UNROLL_BY(1)

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;
using i64 = long long;

template <bool CONDITION, class Then, class Else> struct Choose {
  using Type = Then;
};
template <class Then, class Else> struct Choose<false, Then, Else> {
  using Type = Else;
};
template <bool CONDITION, class Then, class Else> using Conditional = typename Choose<CONDITION, Then, Else>::Type;

template <class A, class B> constexpr bool SAME = false;
template <class A> constexpr bool SAME<A, A> = true;

// The host declares every optional field of Params, as Absent if a launch does without it. So a name that the two sides
// spell differently is an error, which asking whether the member exists would hide.
struct Absent {};
#define HAS(field) (!SAME<decltype(Params::field), const Absent>)

template <auto VALUE> constexpr auto CONSTANT = VALUE;

// Calls `action.operator()<NUMBER>()` for each number from FIRST up to END.
template <int END, int FIRST = 0, class Action> DEVICE void for_each_below(Action&& action) {
  if constexpr (END - FIRST == 1) action.template operator()<FIRST>();
  if constexpr (END - FIRST > 1)
    for_each_below<(FIRST + END) / 2, FIRST>(action), for_each_below<END, (FIRST + END) / 2>(action);
}

template <class To, class From> DEVICE To bit_cast(From from) { return __builtin_bit_cast(To, from); }

template <class T> constexpr T lesser(T a, T b) { return b < a ? b : a; }
template <class T> constexpr T greater(T a, T b) { return a < b ? b : a; }
template <class T> constexpr T ceil_div(T a, T b) { return (a + b - 1) / b; }
constexpr int gcd(int a, int b) {
  while (b != 0) {
    int rest = a % b;
    a = b, b = rest;
  }
  return a;
}

// Whether 0 <= position < size, in one comparison.
DEVICE bool within(int position, int size) { return u32(position) < u32(size); }
DEVICE bool within(i64 position, i64 size) { return u64(position) < u64(size); }

// A size that kernels divide by. For 32-bit numbers the host has turned the division into a multiplication.
struct Divisor {
  i64 value;
  u32 multiplier, shift;

  DEVICE int divide(int number) const { return (__umulhi(number, multiplier) + u32(number)) >> shift; }
  DEVICE i64 divide(i64 number) const { return number >> 31 == 0 ? divide(int(number)) : number / value; }

  // Gives the remainder of a number that is not negative, and leaves the quotient in its place.
  template <class T> DEVICE T take_remainder(T& number) const {
    T rest = divide(number), remainder = number - rest * T(value);
    number = rest;
    return remainder;
  }
};

// The nearest bf16, where no instruction finds it.
DEVICE u32 bfloat16_bits(float value) {
  const u32 bits = bit_cast<u32>(value);
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

#ifdef __HIP__
constexpr bool IS_AMD = true;
#include "amd/intrinsics.cuh"
#else
constexpr bool IS_AMD = false;
#include "base/ptx.cuh"
#endif
#include "base/types.cuh"
#include "base/packed.cuh"
#include "base/math.cuh"
