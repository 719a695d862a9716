// Convolution fprop and dgrad on Hopper. Rows are output pixels, columns are output channels, and K runs over
// taps and input channels.
//
// A strided dgrad is one dense convolution per phase, which is an output position modulo the stride, using only the
// taps that reach that phase. The filter's map has the axes (c, k, x, y, z), so a dgrad reads it transposed,
// unless it is in TF32: then it comes as (k, c, x, y, z). The epilogue's axes are (channel, x, y, z, image, split).
#include "hopper/pixels.cuh"
#include "hopper/gemm.cuh"

constexpr int A_COPY_BYTES = (MMA_ROWS + (SHARED_TAPS - 1) * TAP_ROWS) * CHUNK * 2;
constexpr int A_BLOCK_BYTES = (A_COPY_BYTES + 1023) / 1024 * 1024, A_BYTES = CONSUMERS * BLOCKS * A_BLOCK_BYTES;
constexpr bool B_TRANSPOSED = DGRAD && Element::BITS == 16;
constexpr int CHANNELS = elements_in<Element>(CHUNK), B_COPY_COLUMNS = B_TRANSPOSED ? lesser(TILE_COLUMNS, 64) : TILE_COLUMNS;
constexpr int B_TAP_BYTES = B_COPY_COLUMNS * CHUNK * 2, B_COPY_BYTES = SHARED_TAPS * B_TAP_BYTES;

// The taps along one axis that reach a phase.
struct Taps {
  int axis, first, count, first_shift;

  DEVICE Taps(int axis, int phase) : axis(axis), first(0), count(FILTER[axis]), first_shift(-PADDING[axis]) {
    if constexpr (DGRAD) {
      auto reach = [&] { return phase + PADDING[axis] - first * DILATION[axis]; };
      while (first < FILTER[axis] && reach() % STRIDE[axis] != 0) first++;
      count = ceil_div(FILTER[axis] - first, spacing()), first_shift = reach() / STRIDE[axis];
    }
  }

  DEVICE int spacing() const { return DGRAD ? STRIDE[axis] / gcd(STRIDE[axis], DILATION[axis]) : 1; }
  DEVICE int element(int i) const { return filter_element(axis, first + i * spacing()); }

  // The input pixel that tap `i` pairs with an output pixel, which a dgrad counts within its phase.
  DEVICE int source(int pixel, int i) const {
    if constexpr (DGRAD) return pixel + first_shift - i * (spacing() * DILATION[axis] / STRIDE[axis]);
    return pixel * STRIDE[axis] + first_shift + i * DILATION[axis];
  }
};

struct Job {
  static constexpr int A_COPIES = CONSUMERS * BLOCKS, B_COPIES = TILE_COLUMNS / B_COPY_COLUMNS;
  static constexpr bool ACCUMULATES = false, REPAIRS = BUNDLE > 1;

  int column, group, first_box, split, phase[3], first_chunk, chunks, steps;

  DEVICE Job(const Params& p, int number) {
    column = p.column_tiles.take_remainder(number) * TILE_COLUMNS;
    group = p.groups.take_remainder(number);
    first_box = p.row_tiles.take_remainder(number) * CONSUMERS * BLOCKS;
    UNROLL for (int axis = 0; axis < 3; axis++) phase[axis] = number % phases(axis), number /= phases(axis);
    split = number, first_chunk = split * p.chunks_per_split, chunks = lesser(p.chunks_per_split, p.chunks - first_chunk);
    steps = chunks * taps(0).count * taps(1).count * (taps(2).count / SHARED_TAPS);
  }

  static DEVICE constexpr int phases(int axis) { return DGRAD ? STRIDE[axis] : 1; }
  DEVICE Taps taps(int axis) const { return Taps(axis, phase[axis]); }

  // Calls `action(channel, x, y, z)` for each stage, with the number of its first tap along each axis.
  template <class Action> DEVICE void for_each_step(Action action) const {
    const int counts[] = {taps(0).count, taps(1).count, taps(2).count};
    NO_UNROLL for (int z = 0; z < counts[2]; z += SHARED_TAPS) {
      NO_UNROLL for (int y = 0; y < counts[1]; y++) {
        NO_UNROLL for (int x = 0; x < counts[0]; x++) {
          NO_UNROLL for (int chunk = first_chunk; chunk < first_chunk + chunks; chunk++) action(chunk * CHANNELS, x, y, z);
        }
      }
    }
  }

  DEVICE void copy_a(const Params& p, Stages& ring, int block) const {
    const Box box(p, first_box + block);
    const Taps along[] = {taps(0), taps(1), taps(2)};
    for_each_step([&](int channel, int x, int y, int z) {
      auto [stage, filled] = ring.produce(A_COPY_BYTES);
      // In a dgrad it is the last of the shared taps that reaches furthest back.
      copy_box(stage + block * A_BLOCK_BYTES, p.a, filled, group * p.group_k + channel,
               along[0].source(box.corner[0], x), along[1].source(box.corner[1], y), box.corner[IMAGE],
               along[2].source(box.corner[2], DGRAD ? z + SHARED_TAPS - 1 : z));
    });
  }

  DEVICE void copy_b(const Params& p, Stages& ring, int part) const {
    const Taps along[] = {taps(0), taps(1), taps(2)};
    for_each_step([&](int channel, int x, int y, int z) {
      auto [stage, filled] = ring.produce(B_COPY_BYTES);
      int c = DGRAD ? column + part * B_COPY_COLUMNS : channel;
      int k = DGRAD ? group * p.group_k + channel : group * p.group_columns + column;
      copy_box(stage + A_BYTES + part * B_COPY_BYTES, p.b[0], filled, DGRAD == B_TRANSPOSED ? c : k, DGRAD == B_TRANSPOSED ? k : c, along[0].element(x), along[1].element(y),
               along[2].element(FLIPPED ? z + SHARED_TAPS - 1 : z));
    });
  }

  static DEVICE void multiply_stage(Sums& sums, const u8* stage, int consumer) {
    UNROLL for (int tap = 0; tap < SHARED_TAPS; tap++) {
      int a_shift = (DGRAD ? SHARED_TAPS - 1 - tap : tap) * TAP_ROWS * CHUNK * 2;
      int b_shift = (FLIPPED ? SHARED_TAPS - 1 - tap : tap) * B_TAP_BYTES;
      Tile<B_TRANSPOSED ? B_COPY_COLUMNS : CHUNK, B_TRANSPOSED> b(stage + A_BYTES + b_shift, B_COPY_BYTES);
      UNROLL for (int block = 0; block < BLOCKS; block++) {
        Tile<CHUNK, false> a(stage + (consumer * BLOCKS + block) * A_BLOCK_BYTES + a_shift, 0);
        multiply<Element, CHUNK>(sums[block], a, b);
      }
    }
  }

  struct Fragment {
    const Params& p;
    const Job& job;
    Box box;
    int block, first_row;

    DEVICE Fragment(const Params& p, const Job& job, int block, int first_row)
        : p(p), job(job), box(p, job.first_box + block), block(block), first_row(first_row) {}

    DEVICE int real_columns() const { return p.group_columns - job.column; }

    DEVICE bool operator()(int down, int across, Index (&at)[RANK]) const {
      bool is_real = place(at[0], job.column + across, p.group_columns);
      at[0] += job.group * p.group_columns, at[5] = job.split;
      UNROLL for (int axis = 0; axis <= IMAGE; axis++) {
        int pixel = box.pixel(p, first_row + down, axis);
        is_real &= place(at[1 + axis], axis == IMAGE ? pixel : pixel * phases(axis) + job.phase[axis], p.pixels[axis]);
      }
      return is_real;
    }

    // A block-diagonal filter multiplies the other groups' inputs by zero, which makes a NaN of any that is not finite.
    // So each sum that is NaN is taken again, over its own group.
    template <int SUMS> DEVICE void repair(float (&sums)[SUMS]) const {
      float total = 0;
      UNROLL for (float sum : sums) total += sum;
      if (total == total) return;
      NO_UNROLL for (int i = 0; i < SUMS; i++) {
        // An index that is not a constant would move the sums to memory.
        float sum = 0;
        UNROLL for (int j = 0; j < SUMS; j++) sum = j == i ? sums[j] : sum;
        Index at[RANK];
        if (sum == sum || !(*this)(fragment_row(i), fragment_column(i), at)) continue;
        sum = sum_directly(p, at);
        UNROLL for (int j = 0; j < SUMS; j++) sums[j] = j == i ? sum : sums[j];
      }
    }

    template <class P> DEVICE float sum_directly(const P& p, const Index (&at)[RANK]) const {
      const int column = at[0] - job.group * p.group_columns, channels = p.group_k / BUNDLE;
      const int own = column / (p.group_columns / BUNDLE) * channels;
      const int first = greater(own, job.first_chunk * CHANNELS), end = lesser(own + channels, (job.first_chunk + job.chunks) * CHANNELS);
      const Taps along[] = {job.taps(0), job.taps(1), job.taps(2)};
      float sum = 0;
      NO_UNROLL for (int tap = 0; tap < along[0].count * along[1].count * along[2].count; tap++) {
        Index input[] = {0, 0, 0, 0, at[1 + IMAGE]}, weight[] = {0, 0, 0, 0, 0};
        bool is_real = true;
        UNROLL for (int axis = 0, rest = tap; axis < 3; rest /= along[axis++].count) {
          input[1 + axis] = along[axis].source(at[1 + axis] / phases(axis), rest % along[axis].count);
          weight[1 + axis] = along[axis].element(rest % along[axis].count);
          is_real &= within(input[1 + axis], p.input_pixels[axis]);
        }
        NO_UNROLL for (int channel = first; is_real && channel < end; channel++) {
          input[0] = job.group * p.group_k + channel;
          weight[0] = DGRAD ? column : channel, weight[4] = DGRAD ? input[0] : at[0];
          sum += p.inputs(input) * p.filter(weight);
        }
      }
      return sum;
    }

    // Each phase has its own tensor maps.
    DEVICE int phase() const { return (job.phase[2] * phases(1) + job.phase[1]) * phases(0) + job.phase[0]; }

    DEVICE Values<int, 5> corner(int across) const {
      auto along = [&](int axis) { return box.pixel(p, first_row, axis); };
      return {job.group * p.group_columns + job.column + across, along(0), along(1), along(IMAGE), along(2)};
    }
  };
};

KERNEL(hopper_convolution) {
  run_gemm<Job>(p);
}
