// A fragment is 16 rows of sums in a warp's registers, laid out as the tensor cores leave them: sum 4j + 2h + e of a
// lane is in row lane / 4 + 8h and column 8j + 2 (lane % 4) + e.
#pragma once

constexpr int FRAGMENT_ROWS = 16;

DEVICE int fragment_row(int sum) { return threadIdx.x % WARP / 4 + sum / 2 % 2 * 8; }
DEVICE int fragment_column(int sum) { return sum / 4 * 8 + threadIdx.x % 4 * 2 + sum % 2; }

// Sets a coordinate to `position` if that is below `size`, and to zero if not.
DEVICE bool place(Index& coordinate, Index position, Index size) {
  coordinate = position < size ? position : 0;
  return position < size;
}

// The four lanes of a row exchange words, so that lane q gets word q of each.
DEVICE void transpose_in_quad(u32 (&words)[4]) {
  UNROLL for (int mask = 1; mask < 4; mask *= 2) {
    const bool is_upper = threadIdx.x & mask;
    UNROLL for (int low = 0; low < 4; low++) {
      if (low & mask) continue;
      const u32 received = shuffle_xor(is_upper ? words[low] : words[low | mask], mask);
      words[low] = is_upper ? received : words[low], words[low | mask] = is_upper ? words[low | mask] : received;
    }
  }
}
