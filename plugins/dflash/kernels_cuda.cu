#include "kernel_parts/launch.cuh"
#include "kernels.h"
#include "ranking.cuh"

namespace outrider::dflash {
namespace {

using heads::kRankingThreads;
using heads::Summaries;

// A block for each chunk of each row.
__global__ void __launch_bounds__(kRankingThreads)
    RankChunksKernel(const __grid_constant__ Ranking ranking, Summaries chunks) {
  AwaitEarlierKernels();
  heads::RankChunk(blockIdx.x, ranking.draft_vocabulary, ranking.ScoresOf(blockIdx.x), chunks);
}

// A warp for each row.
__global__ void __launch_bounds__(kWarpSize)
    JoinChunksKernel(const __grid_constant__ Ranking ranking, Summaries chunks, int chunk_count) {
  AwaitEarlierKernels();
  const heads::RankedColumn own = heads::JoinChunks(blockIdx.x, chunks, chunk_count);
  const int rank = threadIdx.x;
  if (rank < ranking.width) ranking.Keep(blockIdx.x, rank, own);
}

// It is the whole block.
template <typename T>
struct Warp {
  using Element = T;
  static constexpr int kSize = kWarpSize;

  __device__ static int Member() { return threadIdx.x; }
  __device__ static float Sum(float own) { return WarpSum(own); }
  __device__ static heads::Key Max(heads::Key own) { return heads::WarpMax(own); }
  __device__ static void Sync() { __syncwarp(); }
  template <typename Memory>
  __device__ static Memory& Shared() {
    __shared__ Memory memory;
    return memory;
  }
};

template <typename T, typename Step>
__global__ void __launch_bounds__(kWarpSize) StepKernel(const __grid_constant__ Step step) {
  AwaitEarlierKernels();
  step(blockIdx.x, Warp<T>());
}

class CudaKernels final : public Kernels {
 public:
  CudaKernels(Device& device, size_t chunk_words)
      : queue_(QueueOf(device, JoinChunksKernel)),
        type_(device.ActivationType()),
        chunks_(device, chunk_words) {}

  void Rank(const Ranking& ranking) override {
    const int rows = ranking.logits.rows;
    const int chunk_count = CeilDiv(ranking.draft_vocabulary, heads::kRankedChunk);
    const Summaries chunks = {chunks_.Data(), ranking.width};
    Launch(queue_, "ranking a block's tokens", RankChunksKernel,
           {dim3(rows, chunk_count), kRankingThreads}, ranking, chunks);
    Launch(queue_, "ranking a block's tokens", JoinChunksKernel, {dim3(rows), kWarpSize}, ranking,
           chunks, chunk_count);
  }

  void Run(const TeamStep& any) override {
    std::visit([this](const auto& step) { LaunchStep(step); }, any);
  }

 private:
  template <typename Step>
  void LaunchStep(const Step& step) const {
    const auto kernel =
        type_ == DType::kFloat16 ? StepKernel<__half, Step> : StepKernel<__nv_bfloat16, Step>;
    Launch(queue_, "drafting from a block", kernel, {dim3(step.Count()), kWarpSize}, step);
  }

  CudaQueue queue_;
  DType type_;
  DeviceArray<heads::Key> chunks_;
};

}  // namespace

std::unique_ptr<Kernels> MakeCudaKernels(Device& device, size_t chunk_words) {
  return std::make_unique<CudaKernels>(device, chunk_words);
}

}  // namespace outrider::dflash
