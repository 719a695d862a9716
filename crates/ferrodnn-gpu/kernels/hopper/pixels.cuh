// How Hopper's convolutions cut their pixels into blocks of 64.
//
// A block is a box of a few pixels along each spatial axis and a few images, so a filter tap just moves the box, and
// TMA supplies the padding. Tensor maps order the axes (channel, x, y, image, z), where z is the outermost
// spatial axis that the convolution has. In shared memory, the box one step further along z is therefore the same box a
// whole number of rows on. SHARED_TAPS taps along z use that to share one copy of a taller box.
#pragma once

constexpr int IMAGE = 3;  // pixels have the coordinates (x, y, z, image)

struct Box {
  int corner[4];

  // Boxes past the last one lie past the last image.
  DEVICE Box(const Params& p, int number) {
    UNROLL for (int axis = 0; axis < IMAGE; axis++) corner[axis] = p.boxes[axis].take_remainder(number) << p.box_bits[axis];
    corner[IMAGE] = number << p.box_bits[IMAGE];
  }

  // A coordinate of the pixel in this row of the block.
  DEVICE int pixel(const Params& p, int row, int axis) const {
    return corner[axis] + (row >> p.box_shifts[axis] & ((1 << p.box_bits[axis]) - 1));
  }
};

DEVICE constexpr int filter_element(int axis, int tap) { return FLIPPED ? FILTER[axis] - 1 - tap : tap; }
