// Batched GEMMs in 16 bits.
#include "hopper/matmul.cuh"

KERNEL(hopper_matmul) { run_gemm<MatmulJob>(p); }
