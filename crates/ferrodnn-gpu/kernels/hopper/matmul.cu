// Batched matrix products in 16 bits.
#include "hopper/matmul.cuh"

KERNEL(hopper_matmul) { run_product<MatmulJob>(p); }
