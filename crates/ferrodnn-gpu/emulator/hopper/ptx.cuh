// kernels/hopper/ptx.cuh on the host. Copies and GEMMs finish as they are issued. Blocks run one at a time, so each
// stands in for the other of its pair.
#pragma once

constexpr int WARPGROUP = 128;

struct alignas(64) TensorMap {
  u64 opaque[16];
};

struct Barrier {
  int bytes;
  u8 arrivals, missing, phase, unused;

  void initialize(int count) { *this = {0, u8(count), u8(count), 0, 0}; }
  void arrive() { arrive_expecting(0); }
  void arrive_in(int) { arrive(); }
  void arrive_after_copies() { arrive(); }
  void arrive_expecting(int expected) { missing--, transfer(-expected); }

  void transfer(int count) {
    bytes -= count;
    if (missing == 0 && bytes == 0) missing = arrivals, phase ^= 1;
    emulator::note_progress();
  }

  // Lanes of a real warp do not drift a whole phase apart, so neither may those of an emulated one.
  void await(int parity) {
    while (phase == parity) emulator::yield();
    if (threadIdx.x >= WARPGROUP) sync_warp();
  }
};

#define KERNEL_IN_PAIRS KERNEL
inline void sync_pair() { __syncthreads(); }
inline void fence_async_proxy() {}
inline void sync_threads(int barrier, int threads) { emulator::arrive(barrier, threads, true); }
inline void signal_threads(int barrier, int threads) { emulator::arrive(barrier, threads, false); }
inline void prefetch(const TensorMap&) {}

inline u8* swizzled_byte(u32 address, u32 row_bytes) {
  return emulator::shared + (address ^ (address >> 3 & (row_bytes - 16)));
}

// Calls `move(in_shared, in_global, bytes)` for each element of a box, with a null `in_global` outside the tensor.
template <class Move>
int for_each_element(const TensorMap& encoded, const void* box, const int (&corner)[5], Move move) {
  const auto& map = reinterpret_cast<const emulator::TensorMap&>(encoded);
  int counts[5], elements = 1, bytes = map.stride_bytes[0], row_bytes = map.box[0] * bytes;
  if (shared_address(box) % (8 * row_bytes) != 0) emulator::fail("a box does not start a swizzle pattern");
  if (corner[0] * bytes % 16 != 0) emulator::fail("a box does not start on 16 bytes");
  for (int axis = 0; axis < 5; axis++) elements *= counts[axis] = ceil_div<int>(map.box[axis], map.steps[axis]);
  for (int element = 0; element < elements; element++) {
    u8* in_global = map.address;
    bool inside = true;
    for (int axis = 0, rest = element; axis < 5; rest /= counts[axis++]) {
      i64 position = corner[axis] + rest % counts[axis] * map.steps[axis];
      inside &= within(position, i64(map.sizes[axis]));
      in_global += position * map.stride_bytes[axis];
    }
    move(swizzled_byte(shared_address(box) + bytes * element, row_bytes), inside ? in_global : nullptr, bytes);
  }
  return elements * bytes;
}

inline void copy_box(void* to, const TensorMap& map, Barrier& done, int c0, int c1, int c2, int c3, int c4) {
  done.transfer(for_each_element(map, to, {c0, c1, c2, c3, c4}, [](u8* to, u8* from, int bytes) {
    from ? memcpy(to, from, bytes) : memset(to, 0, bytes);
    if (bytes == 4) *reinterpret_cast<u32*>(to) = round_to_tf32(*reinterpret_cast<float*>(to));
  }));
}

inline void copy_boxes_in_pair(u8* to, int box_bytes, int box_rows, const TensorMap& map, Barrier& done, int c0, int c1,
                               int c2, int c3, int c4) {
  for (int block = 0; block < 2; block++) copy_box(to + block * box_bytes, map, done, c0, c1 + block * box_rows, c2, c3, c4);
}

inline void copy_bytes(void* to, const void* from, int bytes, Barrier& done) {
  memcpy(to, from, bytes), done.transfer(bytes);
}

inline void store_box(const TensorMap& map, const void* from, int c0, int c1, int c2, int c3, int c4) {
  for_each_element(map, from, {c0, c1, c2, c3, c4}, [](u8* from, u8* to, int bytes) {
    if (to) memcpy(to, from, bytes);
  });
}

inline void add_floats(void* to, const void* from, int bytes) {
  for (int i = 0; i < bytes / 4; i++) static_cast<float*>(to)[i] += static_cast<const float*>(from)[i];
}

inline void commit_stores() {}
template <int PENDING> void await_stores() {}

inline void store_matrices(void* row, const u32* from) {
  void* const* rows = exchange(row);
  for (int i = 0; i < 4; i++) static_cast<u32*>(rows[8 * i + threadIdx.x % WARP / 4])[threadIdx.x % 4] = from[i];
}

template <int REGISTERS> void shrink_registers() {}
template <int REGISTERS> void grow_registers() {}
inline void begin_wgmma() {}
inline void commit_wgmma() {}
template <int PENDING> void await_wgmma() { sync_warp(); }
template <class T, int N> void pin(T (&)[N]) {}

// The 16 summed elements of one row of `a` or one column of `b`.
template <bool BFLOAT16, bool TRANSPOSED> void read_line(float (&line)[16], u64 descriptor, int index) {
  u32 start = (descriptor & 0x3fff) << 4, leading = (descriptor >> 16 & 0x3fff) << 4,
      stride = (descriptor >> 32 & 0x3fff) << 4;
  u32 row_bytes = 256 >> (descriptor >> 62), width = row_bytes / 2;
  for (int k = 0; k < 16; k++) {
    u32 offset = TRANSPOSED ? index / width * leading + index % width * 2 + k / 8 * stride + k % 8 * row_bytes
                            : index / 8 * stride + index % 8 * row_bytes + k * 2;
    line[k] = widen<BFLOAT16>(*reinterpret_cast<u16*>(swizzled_byte(start + offset, row_bytes)));
  }
}

template <bool BFLOAT16, int N, bool B_TRANSPOSED>
[[gnu::noinline]] void multiply_rows(float* sums, const float (&rows)[2][16], u64 b, bool accumulate) {
  for (int i = 0; i < N / 4; i++) {
    float column[16];
    read_line<BFLOAT16, B_TRANSPOSED>(column, b, i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2);
    for (int half = 0; half < 2; half++) {
      float& sum = sums[i / 2 * 4 + half * 2 + i % 2];
      if (!accumulate) sum = 0;
      for (int k = 0; k < 16; k++) sum += rows[half][k] * column[k];
    }
  }
}

template <bool BFLOAT16, int N, bool A_TRANSPOSED, bool B_TRANSPOSED>
void warpgroup_mma(float (&sums)[N / 2], u64 a, u64 b, bool accumulate) {
  float rows[2][16];
  int row = threadIdx.x % WARPGROUP / WARP * 16 + threadIdx.x % WARP / 4;
  for (int half = 0; half < 2; half++) read_line<BFLOAT16, A_TRANSPOSED>(rows[half], a, row + 8 * half);
  multiply_rows<BFLOAT16, N, B_TRANSPOSED>(sums, rows, b, accumulate);
}

template <bool BFLOAT16, int N, bool B_TRANSPOSED>
void warpgroup_mma(float (&sums)[N / 2], const u32* a, u64 b, bool accumulate) {
  float rows[2][16];
  gather_rows<BFLOAT16>(rows, a);
  multiply_rows<BFLOAT16, N, B_TRANSPOSED>(sums, rows, b, accumulate);
}

// sums (+)= a b for operands whose 32 bytes along K hold elements of type A and B.
template <class A, class B, int SUMS> void multiply_plain(float (&sums)[SUMS], u64 a, u64 b, bool accumulate) {
  auto element = []<class T>(T, u64 descriptor, int line, int k) {
    const u32 row_bytes = 256 >> (descriptor >> 62), start = (descriptor & 0x3fff) << 4;
    return T::decode(*reinterpret_cast<typename T::Code*>(swizzled_byte(start + line * row_bytes + k * T::BITS / 8, row_bytes)));
  };
  for (int i = 0; i < SUMS; i++) {
    int row = threadIdx.x % WARPGROUP / WARP * 16 + threadIdx.x % WARP / 4 + i / 2 % 2 * 8,
        column = i / 4 * 8 + threadIdx.x % 4 * 2 + i % 2;
    if (!accumulate) sums[i] = 0;
    for (int k = 0; k < 256 / A::BITS; k++) sums[i] += element(A{}, a, row, k) * element(B{}, b, column, k);
  }
}

template <bool A_IS_E4M3, bool B_IS_E4M3, int N>
void warpgroup_mma_fp8(float (&sums)[N / 2], u64 a, u64 b, bool accumulate) {
  multiply_plain<Conditional<A_IS_E4M3, Fp8E4M3, Fp8E5M2>, Conditional<B_IS_E4M3, Fp8E4M3, Fp8E5M2>>(sums, a, b, accumulate);
}

template <int N> void warpgroup_mma_tf32(float (&sums)[N / 2], u64 a, u64 b, bool accumulate) {
  multiply_plain<Float, Float>(sums, a, b, accumulate);
}
