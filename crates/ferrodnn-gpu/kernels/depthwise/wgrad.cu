// Depthwise wgrad: each thread sums a whole filter over its share of the strips of dy, and writes it to the workspace.
#include "depthwise/strip.cuh"

using Gradients = Pixel<decltype(Params::dy)>[WIDTH];

DEVICE void fetch_gradients(const Params& p, const Strip& strip, Gradients& gradients, int ahead) {
  const Index y = strip.row(LIVE - 1 + ahead);
  UNROLL for (int x = 0; x < WIDTH; x++) gradients[x] = read_pixel(p.dy, p.dy.position(strip.pixel(x, y).at), strip.owns(p, x, y));
}

KERNEL(depthwise_wgrad) {
  await_previous_kernel();
  Index channel, share;
  if (!take_share(p, channel, share)) return;

  Real sums[FILTER[1]][FILTER[0]][VECTOR] = {};
  NO_UNROLL for (Index number = share; number < p.strip_count; number += p.shares.value) {
    Strip strip(p, channel, number);
    Strip::Lines lines, next;
    Gradients gradients;
    strip.fetch(p, next, 0), fetch_gradients(p, strip, gradients, 0);
    Real window[LIVE][WIDTH][VECTOR] = {};
    NO_UNROLL for (; !strip.is_done(); strip.advance(window)) {
      UNROLL for (int i = 0; i < READ * FOOTPRINT.count; i++) lines[i % READ][i / READ] = next[i % READ][i / READ];
      UNROLL for (int i = 0; i < WIDTH * VECTOR; i++) window[LIVE - 1][i / VECTOR][i % VECTOR] = gradients[i / VECTOR][i % VECTOR];
      strip.fetch(p, next, 1), fetch_gradients(p, strip, gradients, 1);
      strip.prefetch(p);
      Strip::link(lines, [&](int place, int x, int tap_y, int tap_x, const Real(&values)[VECTOR]) {
        UNROLL for (int i = 0; i < VECTOR; i++) sums[tap_y][tap_x][i] += values[i] * window[place][x][i];
      });
    }
  }

  UNROLL for (int y = 0; y < FILTER[1]; y++) {
    UNROLL for (int x = 0; x < FILTER[0]; x++) {
      Index position = p.partials.position({channel, filter_element(0, x), filter_element(1, y), share});
      p.partials.write<VECTOR, 0, true>(position, sums[y][x]);
    }
  }
}
