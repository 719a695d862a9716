// Copies a tensor into the layout and type that TMA needs, adding zeros where the source has no element.
//
// Axes are listed innermost first. A thread moves ITEMS blocks of WIDTH elements along axis 0, which is contiguous in
// the destination, by HEIGHT along axis 1. HEIGHT is above 1 where axis 1 is contiguous in the source: the block is
// then transposed in registers, and both sides see wide accesses.

using Source = decltype(Params::from)::Type;
using Destination = decltype(Params::to)::Type;

struct Block {
  Index at[RANK];
  Packed<Source, HEIGHT> lines[WIDTH];

  DEVICE void fetch(const Params& p, Index number) {
    // A few lanes go along axis 0 and the rest along axis 1, so that a warp covers whole sectors of both tensors.
    at[0] = p.lanes.take_remainder(number);
    UNROLL for (int axis = 1; axis < RANK; axis++) {
      at[axis] = p.blocks[axis].take_remainder(number) * (axis == 1 ? HEIGHT : 1);
      if (axis == 1) at[0] = (at[0] + p.blocks[0].take_remainder(number) * Index(p.lanes.value)) * WIDTH;
    }
    Index from[RANK];
    bool inside = DIAGONAL[0] < 0 || at[greater(DIAGONAL[0], 0)] == at[greater(DIAGONAL[1], 0)];
    UNROLL for (int axis = 0; axis < RANK; axis++) {
      from[axis] = at[axis] - p.margins[axis];
      inside &= axis == 0 || within(from[axis], p.sizes[axis]);
    }
    UNROLL for (int i = 0; i < WIDTH; i++) {
      lines[i] = {};
      if (inside && from[0] + i < p.sizes[0]) lines[i] = load<HEIGHT>(p.from.base, p.from.position(from) + i * p.from.strides[0]);
    }
  }

  DEVICE void deliver(const Params& p) const {
    UNROLL for (int j = 0; j < HEIGHT; j++) {
      Packed<Source, WIDTH> line;
      UNROLL for (int i = 0; i < WIDTH; i++) line.set_code(i, lines[i].code(j));
      store(p.to.base, p.to.position(at) + j * p.to.strides[1], convert<Destination>(line));
    }
  }
};

KERNEL(repack) {
  await_previous_kernel();
  Index first = Index(blockIdx.x) * ITEMS * THREADS + threadIdx.x;
  Block blocks[ITEMS];
  UNROLL for (int item = 0; item < ITEMS; item++) {
    if (first + item * THREADS < p.count) blocks[item].fetch(p, first + item * THREADS);
  }
  UNROLL for (int item = 0; item < ITEMS; item++) {
    if (first + item * THREADS < p.count) blocks[item].deliver(p);
  }
}
