// The gradient of a mixture of experts' weights, on rows that product/pack_segments.cu has packed.
#include "hopper/matmul.cuh"

struct SegmentedJob : MatmulJob {
  DEVICE SegmentedJob(const Params& p, int number) : MatmulJob(p, number) {
    first_depth = p.table({batch[0]});
    steps = (int(p.table({batch[0] + 1})) - first_depth) / CHUNK;
  }
};

KERNEL(hopper_segmented) { run_product<SegmentedJob>(p); }
