// An operand of the portable kernels in shared memory.
#pragma once

// LINES rows of a left operand, or columns of a right one, of K elements each. If TRANSPOSED, neighbours in memory
// are neighbouring lines.
//
// Each row of memory has its pieces in another order, which spreads a column over the banks. On AMD's cards a piece of
// padding does that, as their many small loads would each keep a swizzled address in a register.
template <class T, int LINES, int K, bool IS_TRANSPOSED> struct SharedTile {
  using Type = T;
  using Code = typename T::Code;
  static constexpr bool TRANSPOSED = IS_TRANSPOSED;
  static constexpr int ROWS = TRANSPOSED ? K : LINES, COLUMNS = TRANSPOSED ? LINES : K;
  static constexpr int PIECE = greater(128 / T::BITS, 4), BANK_PIECES = 1024 / (PIECE * T::BITS);
  // Plain arithmetic reads a transposed tile along its rows alone.
  static constexpr bool SPREADS = !TRANSPOSED || T::BITS == 16;
  static constexpr int ORDERS = SPREADS && !IS_AMD ? gcd(COLUMNS / PIECE, BANK_PIECES) : 1;
  static constexpr int PITCH = COLUMNS + (SPREADS && IS_AMD ? PIECE : 0);

  alignas(16) Code codes[ROWS][PITCH];

  // The row or column of the GEMM's tile that a line holds.
  static DEVICE int shown(int line) { return line; }

  DEVICE Code& cell(u32 row, u32 column) { return codes[row][column ^ row / (BANK_PIECES / ORDERS) % ORDERS * PIECE]; }
  DEVICE Code& at(int line, int k) { return TRANSPOSED ? cell(k, line) : cell(line, k); }

  // The same memory as an operand whose lines are this one's K.
  DEVICE auto& turned() { return reinterpret_cast<SharedTile<T, K, LINES, !TRANSPOSED>&>(*this); }

  // Sets N neighbours in memory.
  template <int N> DEVICE void put(int row, int column, const Packed<T, N>& run) {
    using Part = Packed<T, lesser(N, PIECE)>;
    UNROLL for (int i = 0; i < N; i += PIECE) reinterpret_cast<Part&>(cell(row, column + i)) = reinterpret_cast<const Part*>(&run)[i / PIECE];
  }

  // N elements of a line, from `k` on.
  template <int N> DEVICE Packed<T, N> load_run(int line, int k) {
    Packed<T, N> run;
    if constexpr (TRANSPOSED) {
      UNROLL for (int i = 0; i < N; i++) run.set_code(i, at(line, k + i));
    } else {
      using Part = Packed<T, lesser(N, PIECE)>;
      UNROLL for (int i = 0; i < N; i += PIECE) reinterpret_cast<Part*>(&run)[i / PIECE] = reinterpret_cast<Part&>(at(line, k + i));
    }
    return run;
  }

  // Four elements of line `line + 8 * group`. The order of the pieces repeats every eight rows.
  DEVICE Packed<T, 4> load_four(int line, int group, int k) {
    static_assert(!TRANSPOSED);
    return reinterpret_cast<Packed<T, 4>&>((&at(line, k))[8 * group * PITCH]);
  }

  // One element of each of two neighbouring lines.
  DEVICE Packed<T, 2> load_pair(int line, int k) {
    static_assert(TRANSPOSED);
    return reinterpret_cast<Packed<T, 2>&>(at(line, k));
  }
};
