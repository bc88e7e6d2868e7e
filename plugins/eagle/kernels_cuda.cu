#include "kernel_parts/launch.cuh"
#include "kernels.h"

namespace outrider::eagle {
namespace {

constexpr int kThreads = 256;
constexpr int kWarps = kThreads / kWarpSize;
constexpr int kOwnLogits = KernelLimits::kChunk / kThreads;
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

__global__ void SpreadKernel(Matrix logits, const int32_t* columns, Matrix out) {
  AwaitEarlierKernels();
  const int token = blockIdx.y * kThreads + threadIdx.x;
  if (token >= out.columns) return;
  const int column = columns[token];
  out.Row<float>(blockIdx.x)[token] =
      column < 0 ? -INFINITY : logits.Row<float>(blockIdx.x)[column];
}

// A score and its column as one number, which is higher for the better. 0 stands for none.
using Key = uint64_t;

__device__ Key MakeKey(float score, int column) {
  if (score == -INFINITY) return 0;
  const uint32_t bits = __float_as_uint(score);
  return Key{bits >> 31 != 0 ? ~bits : bits | 1U << 31} << 32 | ~static_cast<uint32_t>(column);
}
__device__ int ColumnOf(Key key) { return static_cast<int>(~static_cast<uint32_t>(key)); }
__device__ float ScoreOf(Key key) {
  const auto bits = static_cast<uint32_t>(key >> 32);
  return __uint_as_float(bits >> 31 != 0 ? bits ^ 1U << 31 : ~bits);
}
__device__ float Weight(Key key, Key best) {
  return key == 0 ? 0 : expf(ScoreOf(key) - ScoreOf(best));
}

__device__ Key WarpMax(Key key) {
  const auto high = static_cast<uint32_t>(key >> 32);
  const uint32_t best = __reduce_max_sync(kAllLanes, high);
  return Key{best} << 32 |
         __reduce_max_sync(kAllLanes, high == best ? static_cast<uint32_t>(key) : 0);
}

// Some columns of a row: their `width` best keys, falling, and then their total weight relative to
// the first.
struct Summaries {
  Key* words;
  int width;

  __device__ Key* Of(int part) const { return words + int64_t{part} * (width + 1); }
  __device__ void SetTotal(int part, float total) const {
    Of(part)[width] = __float_as_uint(total);
  }

  // A warp joins the first `count`. It calls visit(rank, key) and returns the total weight.
  template <typename Visit>
  __device__ float Join(int count, const Visit& visit) const {
    const int lane = threadIdx.x % kWarpSize;
    Key best = 0;
    Key last = ~Key{0};
    for (int rank = 0; rank < width; ++rank) {
      Key next = 0;
      for (int i = lane; i < count * width; i += kWarpSize) {
        const Key key = Of(i / width)[i % width];
        if (key < last && key > next) next = key;
      }
      last = WarpMax(next);
      if (rank == 0) best = last;
      visit(rank, last);
    }
    float total = 0;
    for (int part = lane; part < count; part += kWarpSize) {
      total += __uint_as_float(static_cast<uint32_t>(Of(part)[width])) * Weight(Of(part)[0], best);
    }
    return WarpSum(total);
  }
};

// A block for each chunk of each lane of each tree.
__global__ void __launch_bounds__(kThreads)
    RankChunksKernel(const __grid_constant__ Forest forest, Summaries chunks) {
  __shared__ Key words[kWarps * (kMostWidth + 1)];
  AwaitEarlierKernels();
  const Tree tree(forest, blockIdx.x);
  const int tree_lane = blockIdx.z;
  if (tree_lane >= tree.Lanes()) return;

  Key keys[kOwnLogits];
#pragma unroll
  for (int i = 0; i < kOwnLogits; ++i) {
    const int column = blockIdx.y * KernelLimits::kChunk + i * kThreads + threadIdx.x;
    const float score = tree.Score(tree_lane, min(column, forest.draft_vocabulary - 1));
    keys[i] = column < forest.draft_vocabulary ? MakeKey(score, column) : 0;
  }

  const Summaries warps = {words, forest.width};
  const int warp = threadIdx.x / kWarpSize;
  const bool leads = threadIdx.x % kWarpSize == 0;
  Key best = 0;
  Key last = ~Key{0};
  for (int rank = 0; rank < forest.width; ++rank) {
    Key next = 0;
#pragma unroll
    for (const Key key : keys) next = key < last && key > next ? key : next;
    last = WarpMax(next);
    if (rank == 0) best = last;
    if (leads) warps.Of(warp)[rank] = last;
  }
  float total = 0;
#pragma unroll
  for (const Key key : keys) total += Weight(key, best);
  total = WarpSum(total);
  if (leads) warps.SetTotal(warp, total);
  __syncthreads();

  if (warp != 0) return;
  const int chunk = tree.RowOf(tree_lane) * gridDim.y + blockIdx.y;
  total = warps.Join(kWarps, [&](int rank, Key key) {
    if (leads) chunks.Of(chunk)[rank] = key;
  });
  if (leads) chunks.SetTotal(chunk, total);
}

// A block for each tree, with a warp for each lane.
__global__ void __launch_bounds__(kMostWidth* kWarpSize)
    GrowKernel(const __grid_constant__ Forest forest, Summaries chunks, int chunk_count) {
  AwaitEarlierKernels();
  const Tree tree(forest, blockIdx.x);
  const int tree_lane = threadIdx.x / kWarpSize;
  const int own_rank = threadIdx.x % kWarpSize;
  if (tree_lane < tree.Lanes()) {
    const Summaries row = {chunks.Of(tree.RowOf(tree_lane) * chunk_count), chunks.width};
    Key best = 0;
    Key own = 0;
    const float total = row.Join(chunk_count, [&](int rank, Key key) {
      if (rank == 0) best = key;
      if (rank == own_rank) own = key;
    });
    if (own_rank < forest.width) {
      tree.Offer(tree_lane, own_rank, ColumnOf(own), Weight(own, best) / total);
    }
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

  void Spread(const Matrix& logits, const int32_t* columns, const Matrix& out) override {
    Launch(queue_, "spreading draft logits", SpreadKernel,
           {dim3(out.rows, CeilDiv(out.columns, kThreads)), kThreads}, logits, columns, out);
  }

  void Grow(const Forest& forest) override {
    const int chunk_count = CeilDiv(forest.draft_vocabulary, KernelLimits::kChunk);
    const Summaries chunks = {chunks_.Data(), forest.width};
    const int lanes = forest.pass == 0 ? 1 : forest.width;
    Launch(queue_, "ranking draft tokens", RankChunksKernel,
           {dim3(forest.count, chunk_count, lanes), kThreads}, forest, chunks);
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

}  // namespace outrider::eagle
