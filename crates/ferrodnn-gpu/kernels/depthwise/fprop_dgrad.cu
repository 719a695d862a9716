// Depthwise fprop and dgrad: each thread computes one strip of the output, with the whole filter in registers.
#include "depthwise/strip.cuh"

KERNEL(depthwise_fprop_dgrad) {
  await_previous_kernel();
  Index channel, number;
  if (!take_share(p, channel, number)) return;
  Strip strip(p, channel, number);
  Strip::Lines lines, next;
  strip.fetch(p, next, 0);

  Real weights[FILTER[1]][FILTER[0]][VECTOR];
  UNROLL for (int tap = 0; tap < FILTER[1] * FILTER[0]; tap++) {
    const int y = tap / FILTER[0], x = tap % FILTER[0];
    Index position = p.filter.position({channel, filter_element(0, x), filter_element(1, y)});
    auto elements = p.filter.read<VECTOR, 0, FILTER_CONTIGUOUS>(position);
    UNROLL for (int i = 0; i < VECTOR; i++) weights[y][x][i] = elements[i];
  }

  Real sums[LIVE][WIDTH][VECTOR] = {};
  NO_UNROLL for (; !strip.is_done(); strip.advance(sums)) {
    UNROLL for (int i = 0; i < READ * FOOTPRINT.count; i++) lines[i % READ][i / READ] = next[i % READ][i / READ];
    strip.fetch(p, next, 1);
    Operands operands[COMPLETED * WIDTH];
    UNROLL for (int i = 0; i < COMPLETED * WIDTH; i++) {
      const Index x = i % WIDTH, y = strip.row(i / WIDTH);
      const bool is_owned = strip.owns(p, x, y);
      operands[i] = fetch(p, strip.pixel(is_owned ? x : 0, is_owned ? y : 0).at);
    }
    strip.prefetch(p);
    Strip::link(lines, [&](int place, int x, int tap_y, int tap_x, const Real(&values)[VECTOR]) {
      UNROLL for (int i = 0; i < VECTOR; i++) sums[place][x][i] += values[i] * weights[tap_y][tap_x][i];
    });
    UNROLL for (int i = 0; i < COMPLETED * WIDTH; i++) {
      const Index x = i % WIDTH, y = strip.row(i / WIDTH);
      if (strip.owns(p, x, y)) finish(p, strip.pixel(x, y).at, operands[i], &sums[i / WIDTH][i % WIDTH]);
    }
  }
}
