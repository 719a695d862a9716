// What the C++ of CUDA and HIP has built in, for the host's compiler.
#pragma once
#define _GLIBCXX_BITS_SPECFUN_H  // parsing the special functions would take as long as compiling a small kernel
#include <math.h>
#include <string.h>

#include "machine.h"

#define __device__
#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)

inline void __syncthreads() { emulator::arrive(0, blockDim.x, true); }
inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t(a) * b >> 32; }
inline void atomicAnd(unsigned* word, unsigned bits) { *word &= bits; }
inline void atomicOr(unsigned* word, unsigned bits) { *word |= bits; }
inline float rsqrt(float x) { return 1 / sqrt(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
