// The same as hopper/matmul.cu, in pairs of blocks.
#include "hopper/matmul.cuh"

KERNEL_IN_PAIRS(hopper_paired_matmul) { run_gemm<MatmulJob>(p); }
