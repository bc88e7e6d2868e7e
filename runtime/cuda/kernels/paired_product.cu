#include <algorithm>

#include "runtime/cuda/kernels/block_pair.cuh"
#include "runtime/cuda/kernels/paired_product.h"
#include "runtime/cuda/kernels/warpgroup.cuh"

namespace outrider {
namespace {

// Each warpgroup of a block sums kGroupColumns outputs, and one more warp fetches.
constexpr int kMostGroups = 7;
constexpr int kPanels = 2;
constexpr int kLineBytes = kPanelColumns * sizeof(uint16_t);
constexpr int kStagesBytes = 216 * 1024;
constexpr int kMostStages = kStagesBytes / (kPanels * kGroupColumns * kLineBytes);

// The start of a block's shared memory. Its stages follow.
struct alignas(1024) Pipeline {
  SharedBarrier filled[kMostStages];
  // By both blocks, since either may fetch the next input.
  SharedBarrier drained[kMostStages];
};

struct ProductArgs {
  CUtensorMap weights;
  CUtensorMap in;
  Matrix out;
  int steps;
  int groups;
  // A stage has the input's panels and then the weights'. Where the input has fewer rows than a
  // warpgroup multiplies, what follows stands in for them, and their sums are dropped.
  int in_panel_bytes;
  int weight_panel_bytes;
  int stage_bytes;
  int stages;
};

// Counts steps around the ring of stages.
struct Turn {
  int step = 0;
  int stage = 0;
  int phase = 0;

  __device__ void Advance(const ProductArgs& args) {
    ++step;
    if (++stage < args.stages) return;
    stage = 0;
    ++phase;
  }
  __device__ std::byte* In(const ProductArgs& args, Pipeline& pipeline) const {
    return reinterpret_cast<std::byte*>(&pipeline + 1) + ptrdiff_t{stage} * args.stage_bytes;
  }
  __device__ std::byte* Weights(const ProductArgs& args, Pipeline& pipeline) const {
    return In(args, pipeline) + ptrdiff_t{kPanels} * args.in_panel_bytes;
  }
};

// For one thread. The blocks of a pair take turns at the input.
[[maybe_unused]] __device__ void Fetch(const ProductArgs& args, Pipeline& pipeline) {
  const auto fetch_weights = [&](const Turn& turn) {
    SharedBarrier& filled = pipeline.filled[turn.stage];
    filled.ArriveExpecting(args.stage_bytes);
    CopyBox(turn.Weights(args, pipeline), args.weights, blockIdx.x * args.groups * kGroupColumns,
            turn.step * kPanels, filled, EarlyEviction());
  };
#pragma unroll 1
  for (Turn turn; turn.step < args.steps && turn.phase == 0; turn.Advance(args)) {
    fetch_weights(turn);
  }
  PrefetchDescription(args.in);
  AwaitEarlierKernels();
#pragma unroll 1
  for (Turn turn; turn.step < args.steps; turn.Advance(args)) {
    if (turn.phase > 0) {
      pipeline.drained[turn.stage].AwaitPhase(turn.phase - 1);
      fetch_weights(turn);
    }
    if ((turn.step + blockIdx.x) % kPairBlocks == 0) {
      CopyBoxToPair(turn.In(args, pipeline), args.in, turn.step * kPanels,
                    pipeline.filled[turn.stage]);
    }
  }
}

template <typename T>
__device__ void Store(const GroupSums& sums, const Matrix& out, int first_column) {
  const int lane = threadIdx.x % kWarpSize;
  const int first_row = threadIdx.x % kGroupThreads / kWarpSize * 16 + lane / 4;
#pragma unroll
  for (int i = 0; i < kGroupColumns / 2; i += 2) {
    const int row = first_row + i / 2 % 2 * 8;
    const int column = first_column + i / 4 * 8 + lane % 4 * 2;
    if (row >= out.rows || column >= out.columns) continue;
    const auto store = [&]<typename Out>(Out* place) {
      const Pack<Out, 2> two = {static_cast<Out>(sums[i]), static_cast<Out>(sums[i + 1])};
      if (column + 1 < out.columns) {
        two.Store(place);
      } else {
        *place = two.values[0];
      }
    };
    if (out.type == DType::kFloat32) {
      store(out.Row<float>(row) + column);
    } else {
      store(out.Row<T>(row) + column);
    }
  }
}

template <typename T>
__device__ void Sum(const ProductArgs& args, Pipeline& pipeline, int group) {
  const int lane = threadIdx.x % kWarpSize;
  GroupSums sums = {};
  AwaitEarlierKernels();
#pragma unroll 1
  for (Turn turn; turn.step < args.steps; turn.Advance(args)) {
    const auto in = GroupOperand::At(turn.In(args, pipeline));
    const auto weights =
        GroupOperand::At(turn.Weights(args, pipeline)).After(group * kGroupColumns * kLineBytes);
    pipeline.filled[turn.stage].AwaitPhase(turn.phase);
    BeginGroupMmas();
#pragma unroll
    for (int input = 0; input < kPanels * kPanelColumns; input += kGroupDepth) {
      const int panel = input / kPanelColumns;
      const int within = input % kPanelColumns * sizeof(T);
      GroupMma<T>(sums, in.After(panel * args.in_panel_bytes).After(within),
                  weights.After(panel * args.weight_panel_bytes).After(within));
    }
    AwaitGroupMmas(sums);
    const bool is_refilled = turn.step + args.stages < args.steps;
    if (is_refilled && lane < kPairBlocks) ArriveIn(lane, pipeline.drained[turn.stage]);
  }
  Store<T>(sums, args.out, (blockIdx.x * args.groups + group) * kGroupColumns);
}

template <typename T>
__global__ void __launch_bounds__(kMostGroups* kGroupThreads + kWarpSize, 1)
    PairedProductKernel([[maybe_unused]] const __grid_constant__ ProductArgs args) {
#if !defined(__CUDA_ARCH__) || defined(__CUDA_ARCH_FEAT_SM90_ALL)
  extern __shared__ __align__(1024) uint4 paired_memory[];
  auto& pipeline = *reinterpret_cast<Pipeline*>(paired_memory);
  if (threadIdx.x < kMostStages) {
    pipeline.filled[threadIdx.x].Init(1);
    pipeline.drained[threadIdx.x].Init(kPairBlocks * args.groups * kGroupWarps);
  }
  __syncthreads();
  SyncPair();
  // The shuffle shows the compiler that a warp agrees, which keeps operands in its uniform
  // registers.
  const int group = __shfl_sync(kAllLanes, threadIdx.x / kGroupThreads, 0);
  if (group < args.groups) {
    Sum<T>(args, pipeline, group);
  } else if (IsElected()) {
    Fetch(args, pipeline);
  }
  // Neither may end while the other can still reach into it.
  SyncPair();
#else
  AwaitEarlierKernels();
#endif
}

// As few as let all blocks run at once.
int GroupsFor(const CudaQueue& queue, const Matrix& weights) {
  return std::min(kMostGroups, CeilDiv(weights.rows, queue.multiprocessors * kGroupColumns));
}

int BlocksFor(const CudaQueue& queue, const Matrix& weights) {
  return kPairBlocks *
         CeilDiv(weights.rows, kPairBlocks * GroupsFor(queue, weights) * kGroupColumns);
}

}  // namespace

bool PairedProductTakes(const CudaQueue& queue, const Matrix& weights, int rows) {
  // Fewer multiprocessors cannot take in all that device memory delivers.
  return rows <= kGroupRows && BlocksFor(queue, weights) >= 0.7 * queue.multiprocessors;
}

void LaunchPairedProduct(const CudaQueue& queue, const Matrix& weights, const Matrix& in,
                         const Matrix& out) {
  const int groups = GroupsFor(queue, weights);
  const int in_lines = CeilDiv(in.rows, 8) * 8;
  const int weight_lines = groups * kGroupColumns;
  const int stage_bytes = kPanels * (in_lines + weight_lines) * kLineBytes;
  const ProductArgs args = {.weights = DescribePanels(weights, weight_lines, kPanels),
                            .in = DescribePanels(in, in_lines, kPanels),
                            .out = out,
                            .steps = CeilDiv(weights.columns, kPanels * kPanelColumns),
                            .groups = groups,
                            .in_panel_bytes = in_lines * kLineBytes,
                            .weight_panel_bytes = weight_lines * kLineBytes,
                            .stage_bytes = stage_bytes,
                            .stages = kStagesBytes / stage_bytes};
  const Grid grid = {dim3(BlocksFor(queue, weights)), dim3(groups * kGroupThreads + kWarpSize),
                     sizeof(Pipeline) + kStagesBytes, kPairBlocks};
  WithElementType(weights.type, [&]<typename T>(T) {
    const auto kernel = PairedProductKernel<T>;
    CheckCuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                   grid.shared_bytes),
              "setting up a product");
    Launch(queue, "a matrix product", kernel, grid, args);
  });
}

}  // namespace outrider
