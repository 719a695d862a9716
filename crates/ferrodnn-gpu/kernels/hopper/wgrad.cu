// Convolution wgrad on Hopper. Rows are channels of dy, columns are taps and channels of x, and K runs over
// boxes of pixels, so both operands are transposed.
//
// The columns come in panels of CHUNK channels of one tap, with the taps along z innermost. If SHARED_TAPS is above 1,
// a tile is those taps' panels, which overlap in one tall box. With too few rows for all the consumers, SLICES of them
// take different boxes, and each counts as a split. The epilogue's axes are (c, x, y, z, k, split).
#include "hopper/pixels.cuh"
#include "hopper/gemm.cuh"

constexpr int ROW_BLOCKS = CONSUMERS * BLOCKS / SLICES, PANELS = TILE_COLUMNS / CHUNK,
              COPIES_PER_SLICE = PANELS / SHARED_TAPS;
constexpr int A_BLOCK_BYTES = MMA_ROWS * MMA_ROWS * 2, A_BYTES = CONSUMERS * BLOCKS * A_BLOCK_BYTES;
constexpr int B_COPY_BYTES = (MMA_ROWS + (SHARED_TAPS - 1) * TAP_ROWS) * CHUNK * 2;

struct Panel {
  int tap[3], channel;

  // Panels past the last one lie past the last channel.
  DEVICE Panel(u32 number) {
    UNROLL for (int axis = 2; axis >= 0; axis--) tap[axis] = number % FILTER[axis], number /= FILTER[axis];
    channel = number * CHUNK;
  }
};

struct Job {
  static constexpr int A_COPIES = CONSUMERS * BLOCKS, B_COPIES = SLICES * COPIES_PER_SLICE;
  static constexpr bool ACCUMULATES = false, REPAIRS = false;

  int first_panel, row, group, split, steps;

  DEVICE Job(const Params& p, int number) {
    first_panel = p.column_tiles.take_remainder(number) * PANELS;
    row = p.row_tiles.take_remainder(number) * ROW_BLOCKS * MMA_ROWS;
    group = p.groups.take_remainder(number);
    split = number, steps = lesser(p.steps_per_split, p.steps - split * p.steps_per_split);
  }

  DEVICE Box box(const Params& p, int step, int slice) const { return Box(p, (split * p.steps_per_split + step) * SLICES + slice); }

  DEVICE void copy_a(const Params& p, Stages& ring, int block) const {
    const int k = group * p.group_rows + row + block % ROW_BLOCKS * MMA_ROWS;
    NO_UNROLL for (int step = 0; step < steps; step++) {
      auto [x, y, z, image] = box(p, step, block / ROW_BLOCKS).corner;
      auto [stage, filled] = ring.produce(A_BLOCK_BYTES);
      copy_box(stage + block * A_BLOCK_BYTES, p.a, filled, k, x, y, image, z);
    }
  }

  DEVICE void copy_b(const Params& p, Stages& ring, int part) const {
    const Panel panel(first_panel + part % COPIES_PER_SLICE);
    auto source = [&](int axis, int pixel) { return pixel * STRIDE[axis] + panel.tap[axis] * DILATION[axis] - PADDING[axis]; };
    NO_UNROLL for (int step = 0; step < steps; step++) {
      auto [x, y, z, image] = box(p, step, part / COPIES_PER_SLICE).corner;
      auto [stage, filled] = ring.produce(B_COPY_BYTES);
      copy_box(stage + A_BYTES + part * B_COPY_BYTES, p.b[0], filled, group * p.group_columns + panel.channel,
               source(0, x), source(1, y), image, source(2, z));
    }
  }

  static DEVICE void multiply_stage(Sums& sums, const u8* stage, int consumer) {
    UNROLL for (int own = 0; own < BLOCKS; own++) {
      int block = consumer * BLOCKS + own;
      Tile<MMA_ROWS, true> a(stage + block * A_BLOCK_BYTES, 0);
      Tile<CHUNK, true> b(stage + A_BYTES + block / ROW_BLOCKS * COPIES_PER_SLICE * B_COPY_BYTES,
                          SHARED_TAPS > 1 ? TAP_ROWS * CHUNK * 2 : B_COPY_BYTES);
      multiply<Element, MMA_ROWS>(sums[own], a, b);
    }
  }

  struct Fragment {
    const Params& p;
    const Job& job;
    int top, slice;

    DEVICE Fragment(const Params& p, const Job& job, int block, int first_row)
        : p(p), job(job), top(job.row + block % ROW_BLOCKS * MMA_ROWS + first_row), slice(block / ROW_BLOCKS) {}

    DEVICE int real_columns() const { return top < p.group_rows ? TILE_COLUMNS : 0; }

    DEVICE bool operator()(int down, int across, Index (&at)[RANK]) const {
      const Panel panel(job.first_panel + across / CHUNK);
      bool is_real = place(at[0], panel.channel + across % CHUNK, p.group_columns) & place(at[4], top + down, p.group_rows);
      UNROLL for (int axis = 0; axis < 3; axis++) at[1 + axis] = filter_element(axis, panel.tap[axis]);
      at[4] += job.group * p.group_rows, at[5] = job.split * SLICES + slice;
      return is_real;
    }
  };
};

KERNEL(hopper_wgrad) {
  run_gemm<Job>(p);
}
