// Batched GEMMs in 16 bits or TF32.
#include "hopper/matmul.cuh"

KERNEL(hopper_matmul) { run_gemm<MatmulJob>(p); }
