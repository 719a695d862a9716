// Hopper's instructions: barriers in shared memory, TMA and the warpgroup's tensor cores (wgmma).
#pragma once

constexpr int WARPGROUP = 128;

// The host's description of a tensor of five axes, and of the box that one copy takes from it.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

// A barrier whose phase ends when its count of threads has arrived and the bytes announced have been copied.
struct Barrier {
  u64 state;

  DEVICE void initialize(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" :: "r"(shared_address(this)), "r"(arrivals) : "memory");
  }

  DEVICE void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" :: "r"(shared_address(this)) : "memory");
  }

  // Arrives at the same barrier in a block of this one's pair.
  DEVICE void arrive_in(int block) {
    asm volatile("{.reg .b32 at; mapa.shared::cluster.u32 at, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [at];}"
                 :: "r"(shared_address(this)), "r"(block) : "memory");
  }

  DEVICE void arrive_expecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :: "r"(shared_address(this)), "r"(bytes) : "memory");
  }

  // Arrives, and keeps the phase open until this thread's `copy_async` have landed.
  DEVICE void arrive_after_copies() {
    asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" :: "r"(shared_address(this)) : "memory");
    arrive();
  }

  // Waits for the end of the phase of this parity. A new barrier behaves as if an odd phase had just ended.
  DEVICE void await(int parity) {
    asm volatile("{.reg .pred done; retry: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done bra retry;}"
                 :: "r"(shared_address(this)), "r"(parity) : "memory");
  }
};

// A pair is a cluster of two blocks, which reach each other's shared memory.
#define KERNEL_IN_PAIRS(name) KERNEL(__cluster_dims__(2, 1, 1) name)

DEVICE void sync_pair() {
  __syncwarp();
  asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// Makes this thread's writes to shared memory visible to TMA and the tensor cores.
DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// One of the block's 16 hardware barriers, of which `__syncthreads` is number 0.
DEVICE void sync_threads(int barrier, int threads) {
  asm volatile("bar.sync %0, %1;" :: "r"(barrier), "r"(threads) : "memory");
}

DEVICE void signal_threads(int barrier, int threads) {
  asm volatile("bar.arrive %0, %1;" :: "r"(barrier), "r"(threads) : "memory");
}

DEVICE void prefetch(const TensorMap& map) { asm volatile("prefetch.tensormap [%0];" :: "l"(&map) : "memory"); }

// Starts copying the box at these coordinates, innermost first. Elements outside the tensor arrive as zeros.
DEVICE void copy_box(void* to, const TensorMap& map, Barrier& done, int c0, int c1, int c2, int c3, int c4) {
  asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes "
               "[%0], [%1, {%3, %4, %5, %6, %7}], [%2];"
               :: "r"(shared_address(to)), "l"(&map), "r"(shared_address(&done)),
                  "r"(c0), "r"(c1), "r"(c2), "r"(c3), "r"(c4) : "memory");
}

// Fills `to` in both blocks of a pair with two boxes that follow each other along axis 1. Each block starts one of them,
// and each block's barrier counts both.
DEVICE void copy_boxes_in_pair(u8* to, int box_bytes, int box_rows, const TensorMap& map, Barrier& done, int c0, int c1, int c2, int c3, int c4) {
  const int block = blockIdx.x % 2;
  asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
               "[%0], [%1, {%3, %4, %5, %6, %7}], [%2], %8;"
               :: "r"(shared_address(to + block * box_bytes)), "l"(&map), "r"(shared_address(&done)),
                  "r"(c0), "r"(c1 + block * box_rows), "r"(c2), "r"(c3), "r"(c4), "h"(u16(3)) : "memory");
}

// Starts copying a multiple of 16 bytes.
DEVICE void copy_bytes(void* to, const void* from, int bytes, Barrier& done) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               :: "r"(shared_address(to)), "l"(from), "r"(bytes), "r"(shared_address(&done)) : "memory");
}

// Starts copying a box out of shared memory. Elements outside the tensor are dropped.
DEVICE void store_box(const TensorMap& map, const void* from, int c0, int c1, int c2, int c3, int c4) {
  asm volatile("cp.async.bulk.tensor.5d.global.shared::cta.bulk_group [%0, {%2, %3, %4, %5, %6}], [%1];"
               :: "l"(&map), "r"(shared_address(from)), "r"(c0), "r"(c1), "r"(c2), "r"(c3), "r"(c4) : "memory");
}

// Starts adding a multiple of 16 bytes of floats from shared memory to global memory, each atomically.
DEVICE void add_floats(void* to, const void* from, int bytes) {
  asm volatile("cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [%0], [%1], %2;"
               :: "l"(to), "r"(shared_address(from)), "r"(bytes) : "memory");
}

// Closes a batch of this thread's `store_box` and `add_floats`.
DEVICE void commit_stores() { asm volatile("cp.async.bulk.commit_group;" ::: "memory"); }

// Waits until at most the latest PENDING batches still read shared memory.
template <int PENDING> DEVICE void await_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" :: "n"(PENDING) : "memory");
}

// The reverse of `load_matrices`.
DEVICE void store_matrices(void* row, const u32* from) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
               :: "r"(shared_address(row)), "r"(from[0]), "r"(from[1]), "r"(from[2]), "r"(from[3]) : "memory");
}

// Moves registers between the block's warpgroups.
template <int REGISTERS> DEVICE void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(REGISTERS));
}

template <int REGISTERS> DEVICE void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(REGISTERS));
}

// wgmma is issued in batches: `begin_wgmma`, any number of `warpgroup_mma`, `commit_wgmma`.
DEVICE void begin_wgmma() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
DEVICE void commit_wgmma() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits until at most the latest PENDING batches are unfinished.
template <int PENDING> DEVICE void await_wgmma() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(PENDING) : "memory");
}

// Stops the compiler from moving uses of these registers across a wait or the start of a batch.
template <int N> DEVICE void pin(float (&registers)[N]) {
  UNROLL for (int i = 0; i < N; i++) asm volatile("" : "+f"(registers[i]) :: "memory");
}

template <int N> DEVICE void pin(u32 (&registers)[N]) {
  UNROLL for (int i = 0; i < N; i++) asm volatile("" : "+r"(registers[i]) :: "memory");
}

// wgmma names each register of its sums, so every width N needs its own text: N / 2 registers, then the operands.
#define REGISTERS_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define REGISTERS_32 REGISTERS_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define REGISTERS_64 REGISTERS_32 \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define REGISTERS_96 REGISTERS_64 \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define REGISTERS_128 REGISTERS_96 \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define REGISTERS_192 REGISTERS_128 \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79" \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define REGISTERS_256 REGISTERS_192 \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define SUMS_16(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3]), \
                   "+f"(sums[i + 4]), "+f"(sums[i + 5]), "+f"(sums[i + 6]), "+f"(sums[i + 7])
#define SUMS_32(i) SUMS_16(i), SUMS_16(i + 8)
#define SUMS_64(i) SUMS_32(i), SUMS_32(i + 16)
#define SUMS_96(i) SUMS_64(i), SUMS_32(i + 32)
#define SUMS_128(i) SUMS_64(i), SUMS_64(i + 32)
#define SUMS_192(i) SUMS_128(i), SUMS_64(i + 64)
#define SUMS_256(i) SUMS_128(i), SUMS_128(i + 64)
#define WGMMA_OF(shape, n, flag, operands, ...)                                                          \
  asm volatile("{.reg .pred keep; setp.ne.b32 keep, " flag ", 0; "                                      \
               "wgmma.mma_async.sync.aligned.m64n" #n shape " {" REGISTERS_##n "}, "                    \
               operands ";}" : SUMS_##n(0) : "r"(int(accumulate)), __VA_ARGS__)
#define WGMMA(n, ...)                                                                                   \
  if constexpr (N == n) {                                                                               \
    if constexpr (BFLOAT16) WGMMA_OF("k16.f32.bf16.bf16", n, __VA_ARGS__);                              \
    else WGMMA_OF("k16.f32.f16.f16", n, __VA_ARGS__);                                                   \
  }

// sums[64xN] = a[64x16] b[16xN], plus sums if `accumulate`, with both operands described in shared memory.
template <bool BFLOAT16, int N, bool A_TRANSPOSED, bool B_TRANSPOSED>
DEVICE void warpgroup_mma(float (&sums)[N / 2], u64 a, u64 b, bool accumulate) {
#define OPERANDS "l"(a), "l"(b), "n"(int(A_TRANSPOSED)), "n"(int(B_TRANSPOSED))
  WGMMA(16, "%8", "%9, %10, keep, 1, 1, %11, %12", OPERANDS)
  WGMMA(32, "%16", "%17, %18, keep, 1, 1, %19, %20", OPERANDS)
  WGMMA(64, "%32", "%33, %34, keep, 1, 1, %35, %36", OPERANDS)
  WGMMA(96, "%48", "%49, %50, keep, 1, 1, %51, %52", OPERANDS)
  WGMMA(128, "%64", "%65, %66, keep, 1, 1, %67, %68", OPERANDS)
  WGMMA(192, "%96", "%97, %98, keep, 1, 1, %99, %100", OPERANDS)
  WGMMA(256, "%128", "%129, %130, keep, 1, 1, %131, %132", OPERANDS)
#undef OPERANDS
}

// The same with `a` in four registers, laid out as for `warp_mma`.
template <bool BFLOAT16, int N, bool B_TRANSPOSED>
DEVICE void warpgroup_mma(float (&sums)[N / 2], const u32* a, u64 b, bool accumulate) {
#define OPERANDS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(int(B_TRANSPOSED))
  WGMMA(64, "%32", "{%33, %34, %35, %36}, %37, keep, 1, 1, %38", OPERANDS)
  WGMMA(128, "%64", "{%65, %66, %67, %68}, %69, keep, 1, 1, %70", OPERANDS)
  WGMMA(192, "%96", "{%97, %98, %99, %100}, %101, keep, 1, 1, %102", OPERANDS)
  WGMMA(256, "%128", "{%129, %130, %131, %132}, %133, keep, 1, 1, %134", OPERANDS)
#undef OPERANDS
}

// sums[64xN] = a[64x32] b[32xN] in FP8, plus sums if `accumulate`. Each operand is E4M3, or else E5M2.
template <bool A_IS_E4M3, bool B_IS_E4M3, int N> DEVICE void warpgroup_mma_fp8(float (&sums)[N / 2], u64 a, u64 b, bool accumulate) {
#define FP8_OF(types, n, ...) WGMMA_OF("k32.f32." types, n, __VA_ARGS__, "l"(a), "l"(b))
#define FP8(n, ...)                                                                             \
  if constexpr (N == n && A_IS_E4M3 && B_IS_E4M3) FP8_OF("e4m3.e4m3", n, __VA_ARGS__);          \
  if constexpr (N == n && A_IS_E4M3 && !B_IS_E4M3) FP8_OF("e4m3.e5m2", n, __VA_ARGS__);         \
  if constexpr (N == n && !A_IS_E4M3 && B_IS_E4M3) FP8_OF("e5m2.e4m3", n, __VA_ARGS__);         \
  if constexpr (N == n && !A_IS_E4M3 && !B_IS_E4M3) FP8_OF("e5m2.e5m2", n, __VA_ARGS__);
  FP8(64, "%32", "%33, %34, keep, 1, 1")
  FP8(128, "%64", "%65, %66, keep, 1, 1")
}

// sums[64xN] = a[64x8] b[8xN] in TF32, plus sums if `accumulate`. Neither operand can be transposed.
template <int N> DEVICE void warpgroup_mma_tf32(float (&sums)[N / 2], u64 a, u64 b, bool accumulate) {
#define TF32(n, ...) if constexpr (N == n) WGMMA_OF("k8.f32.tf32.tf32", n, __VA_ARGS__, "l"(a), "l"(b));
  TF32(16, "%8", "%9, %10, keep, 1, 1")
  TF32(32, "%16", "%17, %18, keep, 1, 1")
  TF32(64, "%32", "%33, %34, keep, 1, 1")
  TF32(96, "%48", "%49, %50, keep, 1, 1")
  TF32(128, "%64", "%65, %66, keep, 1, 1")
  TF32(192, "%96", "%97, %98, keep, 1, 1")
  TF32(256, "%128", "%129, %130, keep, 1, 1")
}
