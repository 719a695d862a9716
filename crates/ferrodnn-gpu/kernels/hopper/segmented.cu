// The gradient of a mixture of experts' weights, on rows that gemm/pack_segments.cu has packed.
#include "hopper/matmul.cuh"

struct SegmentedJob : MatmulJob {
  DEVICE SegmentedJob(const Params& p, int number) : MatmulJob(p, number) {
    first_k = p.table({batch[0]});
    steps = (int(p.table({batch[0] + 1})) - first_k) / CHUNK;
  }
};

KERNEL(hopper_segmented) { run_gemm<SegmentedJob>(p); }
