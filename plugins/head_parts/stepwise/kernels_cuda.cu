#include "kernel_parts/launch.cuh"
#include "kernels.h"
#include "ranking.cuh"

namespace outrider::heads {
namespace {

constexpr int kThreads = 256;
constexpr int kPackElements = 8;

__global__ void CopyRowsKernel(const __grid_constant__ RowCopy copy) {
  using Values = Pack<uint16_t, kPackElements>;
  AwaitEarlierKernels();
  const Matrix& part = copy.parts[blockIdx.y];
  const uint16_t* from = part.Row<uint16_t>(copy.from_rows[blockIdx.x]);
  uint16_t* to = copy.to.Row<uint16_t>(copy.to_rows ? copy.to_rows[blockIdx.x] : blockIdx.x) +
                 size_t{blockIdx.y} * part.columns;
  for (int at = threadIdx.x * kPackElements; at < part.columns; at += kThreads * kPackElements) {
    Values::Load(from + at).Store(to + at);
  }
}

// A block for each chunk of each lane of each tree.
__global__ void __launch_bounds__(kRankingThreads)
    RankChunksKernel(const __grid_constant__ Forest forest, Summaries chunks) {
  AwaitEarlierKernels();
  const Tree tree(forest, blockIdx.x);
  const int tree_lane = blockIdx.z;
  if (tree_lane >= tree.Lanes()) return;
  RankChunk(
      tree.RowOf(tree_lane), forest.draft_vocabulary,
      [&](int column) { return tree.Score(tree_lane, column); }, chunks);
}

// A block for each tree, with a warp for each lane.
__global__ void __launch_bounds__(kMostWidth* kWarpSize)
    GrowKernel(const __grid_constant__ Forest forest, Summaries chunks, int chunk_count) {
  AwaitEarlierKernels();
  const Tree tree(forest, blockIdx.x);
  const int tree_lane = threadIdx.x / kWarpSize;
  const int own_rank = threadIdx.x % kWarpSize;
  if (tree_lane < tree.Lanes()) {
    const RankedColumn own = JoinChunks(tree.RowOf(tree_lane), chunks, chunk_count);
    if (own_rank < forest.width) tree.Offer(tree_lane, own_rank, own.column, own.chance);
  }
  __syncthreads();
  tree.Select(threadIdx.x, blockDim.x);
  __syncthreads();
  tree.Finish(threadIdx.x, blockDim.x);
}

class CudaKernels final : public Kernels {
 public:
  CudaKernels(Device& device, const KernelLimits& limits)
      : queue_(QueueOf(device, GrowKernel)), chunks_(device, limits.ChunkWords()) {}

  void CopyRows(const RowCopy& copy) override {
    Launch(queue_, "copying features", CopyRowsKernel, {dim3(copy.rows, copy.part_count), kThreads},
           copy);
  }

  void Grow(const Forest& forest) override {
    const int chunk_count = CeilDiv(forest.draft_vocabulary, kRankedChunk);
    const Summaries chunks = {chunks_.Data(), forest.width};
    const int lanes = forest.pass == 0 ? 1 : forest.width;
    Launch(queue_, "ranking draft tokens", RankChunksKernel,
           {dim3(forest.count, chunk_count, lanes), kRankingThreads}, forest, chunks);
    Launch(queue_, "growing drafts", GrowKernel,
           {dim3(forest.count), dim3(forest.width * kWarpSize)}, forest, chunks, chunk_count);
  }

 private:
  CudaQueue queue_;
  DeviceArray<Key> chunks_;
};

}  // namespace

std::unique_ptr<Kernels> MakeCudaKernels(Device& device, const KernelLimits& limits) {
  return std::make_unique<CudaKernels>(device, limits);
}

}  // namespace outrider::heads
