// What Kwise kernels share. Tensors have the axes (channel, width, height, batch).
//
// A thread owns VECTOR channels of a strip of WIDTH columns, and walks down the rows of `p.source` that the filter
// links to it, reading each once. It keeps a window of the LIVE rows of its strip that those rows touch. Which tap
// links which two pixels is known at compile time, so a step unrolls to loads and multiply-adds.
#pragma once

// With stride 1, a dilated filter never links two rows that differ modulo the dilation, so those make separate strips.
constexpr int ROW_STEP = STRIDE[1] == 1 ? DILATION[1] : 1, TAP_STEP = DILATION[1] / ROW_STEP,
              REACH = (FILTER[1] - 1) * TAP_STEP;
// The rows of the source that a step reads, and the rows of the strip that it completes.
constexpr int READ = DGRAD ? 1 : STRIDE[1], COMPLETED = DGRAD ? STRIDE[1] : 1;
constexpr int LIVE = DGRAD ? greater(REACH + 1, COMPLETED) : REACH / STRIDE[1] + 1;
// With few taps to a pixel, one step's work does not cover the latency of the next one's loads.
constexpr bool WAITS_FOR_MEMORY = CHANNELS_LAST && FILTER[0] * FILTER[1] <= 25 * STRIDE[0] * STRIDE[1];

// The distinct columns of the source that a strip is linked to, counted from its anchor.
struct Footprint {
  int count = 0, columns[WIDTH * FILTER[0]] = {};
  int slots[WIDTH][FILTER[0]] = {};  // places in `columns`, or -1 where a dgrad's tap links nothing

  constexpr Footprint() {
    for (int own = 0; own < WIDTH; own++) {
      for (int tap = 0; tap < FILTER[0]; tap++) {
        int shift = tap * DILATION[0] - PADDING[0], &slot = slots[own][tap];
        int column = DGRAD ? (own - shift) / STRIDE[0] : own * STRIDE[0] + shift;
        while (slot < count && columns[slot] != column) slot++;
        if (DGRAD && (own - shift) % STRIDE[0] != 0) slot = -1;
        if (slot == count) columns[count++] = column;
      }
    }
  }
};

constexpr Footprint FOOTPRINT;

template <class V> using Pixel = Packed<typename V::Type, VECTOR>;

template <class V> DEVICE Pixel<V> read_pixel(const V& view, Index position, bool is_inside) {
  Pixel<V> pixel = {};
  if (is_inside) pixel = load<VECTOR>(view.base, position);
  return pixel;
}

struct Strip {
  using Lines = Pixel<decltype(Params::source)>[READ][FOOTPRINT.count];

  Index channel, column, first_row, end_row, image, step;

  // `number` counts the strips of all images, the width fastest.
  DEVICE Strip(const Params& p, Index channel, Index number) : channel(channel) {
    column = p.strips[0].take_remainder(number) * WIDTH;
    Index down = p.strips[1].take_remainder(number);
    first_row = down % ROW_STEP + down / ROW_STEP * p.strip_height * ROW_STEP;
    end_row = lesser(first_row + p.strip_height * ROW_STEP, p.size[1]), image = number;
    // The added steps keep the dividend from being negative.
    step = DGRAD ? (first_row + PADDING[1] + REACH * ROW_STEP * (STRIDE[1] - 1)) / STRIDE[1] - REACH * ROW_STEP
                 : first_row;
  }

  // The row in a place of the window.
  DEVICE Index row(int place) const {
    return DGRAD ? step * STRIDE[1] - PADDING[1] + place * ROW_STEP : step - (LIVE - 1 - place) * ROW_STEP;
  }

  DEVICE bool is_done() const { return row(0) >= end_row; }
  DEVICE bool owns(const Params& p, int x, Index y) const {
    return (y >= first_row) & (y < end_row) & (column + x < p.size[0]);
  }
  DEVICE Values<Index, 4> pixel(int x, Index y) const { return {channel, column + x, y, image}; }

  // Loads the rows of the step that is `ahead` of this one, with zeros outside the source.
  DEVICE void fetch(const Params& p, Lines& lines, int ahead) const {
    const Index left = DGRAD ? column / STRIDE[0] : column * STRIDE[0], own = step + ahead * ROW_STEP;
    UNROLL for (int line = 0; line < READ; line++) {
      const Index y = DGRAD ? own : own * STRIDE[1] + line - PADDING[1], start = p.source.position({channel, left, y, image});
      for_each_below<FOOTPRINT.count>([&]<int SLOT>() {
        constexpr int X = FOOTPRINT.columns[SLOT];
        bool is_inside = within(y, p.source_size[1]) & within(left + X, p.source_size[0]);
        lines[line][SLOT] = read_pixel(p.source, start + X * p.source.strides[1], is_inside);
      });
    }
  }

  // Asks the second-level cache for the rows of the step after next, but not for the columns of other strips.
  DEVICE void prefetch(const Params& p) const {
    const Index left = DGRAD ? column / STRIDE[0] : column * STRIDE[0], own = step + 2 * ROW_STEP;
    constexpr int COLUMNS = !WAITS_FOR_MEMORY ? 0 : DGRAD ? WIDTH / STRIDE[0] : WIDTH * STRIDE[0];
    UNROLL for (int i = 0; i < READ * COLUMNS; i++) {
      const Index x = left + i / READ, y = DGRAD ? own : own * STRIDE[1] + i % READ - PADDING[1];
      if (within(y, p.source_size[1]) & within(x, p.source_size[0])) p.source.prefetch({channel, x, y, image});
    }
  }

  // Calls `meet(place, x, tap_y, tap_x, values)` for every link between a step's rows and the window.
  template <class Meet> static DEVICE void link(const Lines& lines, Meet meet) {
    Real values[READ][FOOTPRINT.count][VECTOR];
    UNROLL for (int i = 0; i < READ * FOOTPRINT.count; i++) {
      UNROLL for (int j = 0; j < VECTOR; j++) values[i % READ][i / READ][j] = lines[i % READ][i / READ][j];
    }
    for_each_below<WIDTH * FILTER[0]>([&]<int LINK>() {
      constexpr int X = LINK % WIDTH, TAP_X = LINK / WIDTH, SLOT = FOOTPRINT.slots[X][TAP_X];
      if constexpr (SLOT >= 0) {
        UNROLL for (int tap_y = 0; tap_y < FILTER[1]; tap_y++) {
          const int down = tap_y * TAP_STEP;
          meet(DGRAD ? down : LIVE - 1 - down / READ, X, tap_y, TAP_X, values[down % READ][SLOT]);
        }
      }
    });
  }

  // Moves the window past its completed rows, and fills it up with zeros.
  DEVICE void advance(Real (&window)[LIVE][WIDTH][VECTOR]) {
    step += ROW_STEP;
    UNROLL for (int place = 0; place < LIVE; place++) {
      UNROLL for (int i = 0; i < WIDTH * VECTOR; i++) {
        window[place][i / VECTOR][i % VECTOR] = place + COMPLETED < LIVE ? window[place + COMPLETED][i / VECTOR][i % VECTOR] : 0;
      }
    }
  }
};

// Splits this thread's number into a first channel and a number below `p.shares`, so that lanes run along memory.
DEVICE bool take_share(const Params& p, Index& channel, Index& share) {
  Index number = Index(blockIdx.x) * THREADS + threadIdx.x;
  if (number >= p.threads) return false;
  if constexpr (CHANNELS_LAST) channel = p.channel_vectors.take_remainder(number) * VECTOR, share = number;
  else share = p.shares.take_remainder(number), channel = number * VECTOR;
  return true;
}

DEVICE constexpr int filter_element(int axis, int tap) { return FLIPPED ? FILTER[axis] - 1 - tap : tap; }
