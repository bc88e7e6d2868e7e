#include "kernel_parts/bulk_copy.cuh"
#include "kernel_parts/launch.cuh"
#include "runtime/cuda/kernels/dense_gemm.h"
#include "runtime/cuda/kernels/streamed_product.h"

namespace outrider {
namespace {

// With more, reading the input again in every block costs more than is gained.
constexpr int kMostRows = 16;

// A block's shared memory. Each of kWarps warps sums 8 outputs, and one more fetches. Two blocks
// fit on a multiprocessor, so that the next product can start beside this one.
template <int kWarpsT, int kRowsT>
struct alignas(1024) Pipeline {
  static constexpr int kRows = kRowsT;
  static constexpr int kWarps = kWarpsT;
  static constexpr int kThreads = (kWarps + 1) * kWarpSize;
  static constexpr int kOutputs = 8 * kWarps;
  static constexpr int kPanels = 4;

  struct Stage {
    uint16_t weights[kPanels * kOutputs][kPanelColumns];
    // Panel by panel, with as many rows as the input has.
    uint16_t in[kPanels * kRows][kPanelColumns];
  };
  static constexpr int kStages = size_t{108} * 1024 / sizeof(Stage);

  Stage stages[kStages];
  SharedBarrier filled[kStages];
  SharedBarrier drained[kStages];
};

struct ProductArgs {
  CUtensorMap weights;
  CUtensorMap in;
  Matrix out;
  int steps;
};

// For one thread.
template <typename P>
__device__ void Fetch(const ProductArgs& args, P& pipeline) {
  const int stage_bytes =
      (P::kOutputs + args.out.rows) * P::kPanels * kPanelColumns * sizeof(uint16_t);
  const auto fetch_weights = [&](int step) {
    SharedBarrier& filled = pipeline.filled[step % P::kStages];
    filled.ArriveExpecting(stage_bytes);
    CopyBox(pipeline.stages[step % P::kStages].weights, args.weights, blockIdx.x * P::kOutputs,
            step * P::kPanels, filled, EarlyEviction());
  };
#pragma unroll 1
  for (int step = 0; step < min(P::kStages, args.steps); ++step) fetch_weights(step);
  PrefetchDescription(args.in);
  AwaitEarlierKernels();
#pragma unroll 1
  for (int step = 0; step < args.steps; ++step) {
    if (step >= P::kStages) {
      pipeline.drained[step % P::kStages].AwaitPhase(step / P::kStages - 1);
      fetch_weights(step);
    }
    CopyBox(pipeline.stages[step % P::kStages].in, args.in, 0, step * P::kPanels,
            pipeline.filled[step % P::kStages], NormalEviction());
  }
}

// Loads 32 inputs, one half of a panel, from the line that each of eight lanes names.
[[maybe_unused]] __device__ void LoadHalf(uint32_t (&out)[4],
                                          const uint16_t (*lines)[kPanelColumns], int line,
                                          int half) {
  const int chunk = half * 4 + threadIdx.x % kWarpSize / 8;
  LoadMatrices(out, lines[line] + (chunk ^ line % 8) * ptrdiff_t{8});
}

// Rows that the input lacks repeat its last one, and their sums are dropped.
template <typename T, typename P>
__device__ void AddStage(const typename P::Stage& stage, int rows, float (&sums)[4]) {
  constexpr int kHalves = 2 * P::kPanels;
  const int row = threadIdx.x % 8;
  uint32_t weights[kHalves][4];
  uint32_t low[kHalves][4];
  uint32_t high[kHalves][4] = {};
#pragma unroll
  for (int i = 0; i < kHalves; ++i) {
    LoadHalf(weights[i], stage.weights, i / 2 * P::kOutputs + threadIdx.x / kWarpSize * 8 + row,
             i % 2);
    LoadHalf(low[i], stage.in, i / 2 * rows + min(row, rows - 1), i % 2);
    if (P::kRows > 8) LoadHalf(high[i], stage.in, i / 2 * rows + min(row + 8, rows - 1), i % 2);
  }
#pragma unroll
  for (int i = 0; i < kHalves; ++i) {
    Mma<T>(sums, {low[i][0], high[i][0], low[i][1], high[i][1]}, weights[i][0], weights[i][1]);
    Mma<T>(sums, {low[i][2], high[i][2], low[i][3], high[i][3]}, weights[i][2], weights[i][3]);
  }
}

template <typename T, typename P>
__device__ void Sum(const ProductArgs& args, P& pipeline) {
  const Matrix& out = args.out;
  const int lane = threadIdx.x % kWarpSize;
  float sums[4] = {};
  AwaitEarlierKernels();
#pragma unroll 1
  for (int step = 0; step < args.steps; ++step) {
    pipeline.filled[step % P::kStages].AwaitPhase(step / P::kStages);
    AddStage<T, P>(pipeline.stages[step % P::kStages], out.rows, sums);
    FenceBeforeCopies();
    pipeline.drained[step % P::kStages].Arrive();
  }

#pragma unroll
  for (int i = 0; i < P::kRows / 4; ++i) {
    const int row = lane / 4 + i / 2 * 8;
    const int column =
        blockIdx.x * P::kOutputs + threadIdx.x / kWarpSize * 8 + lane % 4 * 2 + i % 2;
    if (row >= out.rows || column >= out.columns) continue;
    if (out.type == DType::kFloat32) {
      out.Row<float>(row)[column] = sums[i];
    } else {
      out.Row<T>(row)[column] = static_cast<T>(sums[i]);
    }
  }
}

template <typename T, typename P>
__global__ void __launch_bounds__(P::kThreads, 2)
    StreamedProductKernel([[maybe_unused]] const __grid_constant__ ProductArgs args) {
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 900
  extern __shared__ __align__(1024) uint4 product_memory[];
  auto& pipeline = *reinterpret_cast<P*>(product_memory);
  if (threadIdx.x < P::kStages) {
    pipeline.filled[threadIdx.x].Init(1);
    pipeline.drained[threadIdx.x].Init(P::kWarps * kWarpSize);
  }
  __syncthreads();
  if (threadIdx.x < P::kWarps * kWarpSize) {
    Sum<T>(args, pipeline);
  } else if (threadIdx.x % kWarpSize == 0) {
    Fetch(args, pipeline);
  }
#endif
}

template <typename T, typename P>
void LaunchFor(const CudaQueue& queue, const Matrix& weights, const Matrix& in, const Matrix& out) {
  const auto kernel = StreamedProductKernel<T, P>;
  CheckCuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(P)),
            "setting up a product");
  const ProductArgs args = {DescribePanels(weights, P::kOutputs, P::kPanels),
                            DescribePanels(in, in.rows, P::kPanels), out,
                            CeilDiv(weights.columns, P::kPanels * kPanelColumns)};
  Launch(queue, "a matrix product", kernel,
         {dim3(CeilDiv(weights.rows, P::kOutputs)), P::kThreads, sizeof(P)}, args);
}

}  // namespace

bool StreamedProduct::Takes(const Matrix& weights, int rows) const {
  return queue_.is_hopper && weights.columns % kPanelColumns == 0 &&
         (rows <= kMostRows || DenseGemmTakes(queue_, weights, rows));
}

void StreamedProduct::Launch(const Matrix& weights, const Matrix& in, const Matrix& out) const {
  if (in.rows > kMostRows) {
    LaunchDenseGemm(queue_, weights, in, out);
    return;
  }
  // A block's speed is set by the bytes that it has in flight, so a small matrix gets thin blocks.
  using Thin = Pipeline<2, 8>;
  const bool thin = weights.rows <= 2 * queue_.multiprocessors * Thin::kOutputs;
  WithElementType(weights.type, [&]<typename T>(T) {
    auto launch = thin ? LaunchFor<T, Thin> : LaunchFor<T, Pipeline<4, 8>>;
    if (in.rows > 8) launch = LaunchFor<T, Pipeline<4, kMostRows>>;
    launch(queue_, weights, in, out);
  });
}

}  // namespace outrider
