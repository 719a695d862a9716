// A fragment is 16 rows of sums in a warp's registers, laid out as the matrix instructions leave them.
//
// A lane has sums of LANE_ROWS rows, which lie eight apart. It shares each with ROW_LANES lanes, ROW_LANE_STEP apart, which
// take turns at runs of COLUMN_RUN columns. Its sums come a run at a time, for each of its rows in turn.
//
//                      WARP  LANE_ROWS  ROW_LANES  ROW_LANE_STEP  COLUMN_RUN
//   mma.sync, wgmma     32       2          4            1             2
//   MFMA                64       1          4           16             4
//   WMMA                32       1          2           16             8
#pragma once

constexpr int FRAGMENT_ROWS = 16;
constexpr int LANE_ROWS = IS_AMD ? 1 : 2, ROW_LANES = WARP * LANE_ROWS / FRAGMENT_ROWS;
constexpr int ROW_LANE_STEP = IS_AMD ? 16 : 1, COLUMN_RUN = IS_AMD ? 16 / ROW_LANES : 2;
constexpr int COLUMN_PERIOD = ROW_LANES * COLUMN_RUN;

// A lane's sums in so many columns, and the reverse.
constexpr int sums_in(int columns) { return columns * FRAGMENT_ROWS / WARP; }
constexpr int columns_of(int sums) { return sums * WARP / FRAGMENT_ROWS; }

// Sum number `i` of one of a lane's rows, and the reverse.
constexpr int sum_at(int row, int i) { return (i / COLUMN_RUN * LANE_ROWS + row) * COLUMN_RUN + i % COLUMN_RUN; }
constexpr int own_row(int sum) { return sum / COLUMN_RUN % LANE_ROWS; }

// How far a sum lies to the right of the lane's first.
constexpr int column_offset(int sum) { return sum / (COLUMN_RUN * LANE_ROWS) * COLUMN_PERIOD + sum % COLUMN_RUN; }

// This lane's first row, and its turn among the lanes of that row.
DEVICE u32 lane_row() { return IS_AMD ? threadIdx.x % FRAGMENT_ROWS : threadIdx.x % WARP / ROW_LANES; }
DEVICE u32 row_member() { return threadIdx.x / ROW_LANE_STEP % ROW_LANES; }

DEVICE int fragment_row(int sum) { return lane_row() + own_row(sum) * 8; }
DEVICE int fragment_column(int sum) { return row_member() * COLUMN_RUN + column_offset(sum); }

// Joins what the lanes of a row hold, and gives each of them the result.
template <class T, class Join> DEVICE T join_row(T value, Join join) {
  UNROLL for (int mask = 1; mask < ROW_LANES; mask *= 2) value = join(value, shuffle_xor(value, mask * ROW_LANE_STEP));
  return value;
}

// Sets a coordinate to `position` if that is below `size`, and to zero if not.
DEVICE bool place(Index& coordinate, Index position, Index size) {
  coordinate = position < size ? position : 0;
  return position < size;
}

// Four neighbouring lanes exchange words, so that lane q gets word q of each.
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
