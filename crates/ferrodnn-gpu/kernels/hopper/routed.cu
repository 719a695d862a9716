// A mixture of experts' GEMM, on rows that gemm/pack_segments.cu has packed. Each tile has one expert.
#include "hopper/matmul.cuh"

struct RoutedJob : MatmulJob {
  DEVICE RoutedJob(const Params& p, int number) : MatmulJob(p, number) {
    batch[0] = p.tile_experts({row / TILE_ROWS});
    if (batch[0] < 0) steps = 0;
  }

  struct Fragment : MatmulJob::Fragment {
    using MatmulJob::Fragment::Fragment;

    DEVICE int real_columns() const { return job.steps > 0 ? p.columns - job.column : 0; }

    DEVICE bool operator()(int down, int across, Index (&at)[RANK]) const {
      const Index destination = p.table({top + down});
      at[1] = greater<Index>(destination, 0), at[2] = at[3] = at[4] = at[5] = 0;
      return place(at[0], job.column + across, p.columns) & (destination >= 0);
    }
  };
};

KERNEL(hopper_routed) { run_gemm<RoutedJob>(p); }
