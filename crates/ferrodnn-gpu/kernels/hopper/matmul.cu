// Batched matrix products in 16 bits.
#include "hopper/matmul.cuh"

KERNEL(hopper_matmul, CLUSTERED) { run_product<MatmulJob>(p); }
