// out = in × weightsᵀ on Hopper, for any format of weights. Each block goes through tiles of the
// result: one warp fetches, and each warpgroup sums 64 outputs, with the input's rows on the narrow
// side of its instructions. An output is one chain of steps in the order of the inputs, whatever
// the plan.
//
// A format is a class with:
//   kRows                         GemmPlan::tile_rows.
//   Args                          What the kernel is told of the operands.
//   WeightBytes, FetchWeights,    Each for one thread, a tile and a step. Weights are fetched while
//   InputBytes, FetchInput        earlier kernels still run, and input for both blocks of a pair.
//   Sum                           For a warpgroup: takes a tile's steps from a GemmRing.
#pragma once

#include "kernel_parts/bulk_copy.cuh"
#include "kernel_parts/gemm_plan.h"
#include "kernel_parts/stage_ring.cuh"
#include "kernel_parts/warpgroup.cuh"

namespace outrider {

struct GemmTile {
  // Tiles with the same weights are neighbours, and so run at the same time.
  __device__ GemmTile(const GemmPlan& plan, int index)
      : first_row(index / plan.blocks % plan.row_tiles * plan.lines),
        first_output((index / plan.blocks / plan.row_tiles * plan.blocks + index % plan.blocks) *
                     plan.groups * kGemmGroupOutputs) {}

  int first_row;
  int first_output;
};

// The start of a block's shared memory. Its stages follow.
struct alignas(1024) GemmShared {
  static constexpr int kTurnedRows = 64;

  std::byte turned[kMostGemmGroups][kTurnedRows * kLineBytes];
  StageBarriers<kMostGemmStages> barriers;
};
static_assert(sizeof(GemmShared) == kGemmFixedBytes);

// One warp's way around the stages.
class GemmRing {
 public:
  __device__ GemmRing(const GemmPlan& plan, GemmShared& shared) : plan_(plan), shared_(shared) {}

  __device__ std::byte* Input() const {
    const int offset = turn_.stage * plan_.stage_bytes;
    return reinterpret_cast<std::byte*>(&shared_ + 1) + offset;
  }
  __device__ std::byte* Weights() const { return Input() + plan_.input_bytes; }
  __device__ void Advance() {
    last_stage_ = turn_.stage;
    turn_.Advance(plan_.stages);
  }

  __device__ void AwaitRoom() const { shared_.barriers.AwaitRoom(turn_); }
  __device__ SharedBarrier& Filled() const { return shared_.barriers.Filled(turn_); }

  __device__ void AwaitFilled() const { shared_.barriers.AwaitFilled(turn_); }
  // The stage before the last Advance.
  __device__ void ReleaseLast() const {
    if (plan_.blocks > 1) return shared_.barriers.ReleaseInPair(last_stage_);
    shared_.barriers.Release(last_stage_);
  }

 private:
  const GemmPlan& plan_;
  GemmShared& shared_;
  Turn turn_;
  int last_stage_ = 0;
};

// Half of a format: 16-bit input, which Args has as `in`.
struct PanelInput {
  static constexpr int kPanels = kGemmStepInputs / kPanelColumns;

  static CUtensorMap Describe(const GemmPlan& plan, const Matrix& in) {
    return DescribePanels(in, plan.lines, kPanels);
  }
  template <typename Args>
  __device__ static int InputBytes(const Args& /*args*/, const GemmPlan& plan,
                                   const GemmTile& /*tile*/) {
    return kPanels * plan.lines * kLineBytes;
  }
  template <typename Args>
  __device__ static void FetchInput(const Args& args, const GemmPlan& plan, const GemmTile& tile,
                                    int step, const GemmRing& ring) {
    if (plan.blocks > 1)
      return CopyBoxToPair(ring.Input(), args.in, tile.first_row, step * kPanels, ring.Filled());
    CopyBox(ring.Input(), args.in, tile.first_row, step * kPanels, ring.Filled(), NormalEviction());
  }
  __device__ static GroupOperand Panel(const GemmPlan& plan, const GemmRing& ring, int panel) {
    return GroupOperand::At(ring.Input()).After(panel * plan.lines * kLineBytes);
  }
};

// Sum, for weights that the tensor cores read as they lie. `start` starts one step's products.
template <int kRows, typename Start>
__device__ void SumInOneChain(const GemmPlan& plan, GemmRing& ring, GroupSums<kRows>& sums,
                              const Start& start) {
  Pin(sums);
#pragma unroll 1
  for (int step = 0; step < plan.steps; ++step, ring.Advance()) {
    ring.AwaitFilled();
    BeginGroupMmas();
    start();
    EndGroupMmas();
    AwaitGroupMmas<1>();
    if (step > 0) ring.ReleaseLast();
  }
  AwaitGroupMmas();
  Pin(sums);
  ring.ReleaseLast();
}

template <typename Format>
struct GemmArgs {
  typename Format::Args format;
  Matrix out;
  GemmPlan plan;
};

// For one thread.
template <typename Format>
__device__ void FetchGemmStages(const GemmArgs<Format>& args, GemmShared& shared) {
  const GemmPlan& plan = args.plan;
  const auto fetch_weights = [&](const GemmRing& ring, const GemmTile& tile, int step) {
    ring.Filled().ArriveExpecting(Format::WeightBytes(args.format, plan, tile) +
                                  Format::InputBytes(args.format, plan, tile));
    // Tiles of other rows read the same weights.
    Format::FetchWeights(args.format, plan, tile, step, ring,
                         plan.row_tiles == 1 ? EarlyEviction() : NormalEviction());
  };
  const int early = min(plan.steps, plan.stages);
  const GemmTile first(plan, blockIdx.x);
  GemmRing ahead(plan, shared);
#pragma unroll 1
  for (int step = 0; step < early; ++step, ahead.Advance()) fetch_weights(ahead, first, step);
  AwaitEarlierKernels();
  GemmRing ring(plan, shared);
#pragma unroll 1
  for (int index = blockIdx.x; index < plan.tiles; index += gridDim.x) {
    const GemmTile tile(plan, index);
#pragma unroll 1
    for (int step = 0; step < plan.steps; ++step, ring.Advance()) {
      ring.AwaitRoom();
      if (index != blockIdx.x || step >= early) fetch_weights(ring, tile, step);
      // The blocks of a pair take turns.
      if (plan.blocks == 1 || (step + index) % kPairBlocks == 0)
        Format::FetchInput(args.format, plan, tile, step, ring);
    }
  }
}

// `out` is a group's part of a tile, which may have fewer columns or none.
template <int kRows>
__device__ void WriteEachSum(const GroupSums<kRows>& sums, const Matrix& out) {
  const int lane = threadIdx.x % kWarpSize;
  const int first = threadIdx.x % kGroupThreads / kWarpSize * 16 + lane / 4;
  const auto write = [&]<typename Out>(Out* data) {
#pragma unroll
    for (int i = 0; i < kRows / 2; ++i) {
      const int row = i / 4 * 8 + lane % 4 * 2 + i % 2;
      const int column = first + i / 2 % 2 * 8;
      if (row < out.rows && column < out.columns)
        data[row * static_cast<int>(out.stride) + column] = static_cast<Out>(sums[i / 4][i % 4]);
    }
  };
  if (out.type == DType::kFloat32) return write(static_cast<float*>(out.data));
  if (out.type == DType::kFloat16) return write(static_cast<__half*>(out.data));
  write(static_cast<__nv_bfloat16*>(out.data));
}

// The same in whole lines, for 64 aligned 16-bit columns.
template <typename T, int kRows>
__device__ void WriteTurnedSums(const GroupSums<kRows>& sums, const Matrix& out, int group,
                                std::byte* turned) {
  constexpr int kPart = std::min(kRows, GemmShared::kTurnedRows);
  const int thread = threadIdx.x % kGroupThreads;
  const auto sync = [group] {
    // Barrier 0 is the whole block's.
    asm volatile("bar.sync %0, %1;" ::"r"(1 + group), "n"(kGroupThreads) : "memory");
  };
#pragma unroll
  for (int first = 0; first < kRows; first += kPart) {
    sync();
#pragma unroll
    for (int row = 0; row < kPart; row += 16) {
      const float(&upper)[4] = sums[(first + row) / 8];
      const float(&lower)[4] = sums[(first + row) / 8 + 1];
      asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(
                       SharedAddress(turned + SwizzledAt(row + thread / 16 % 2 * 8 + thread % 8,
                                                         thread / kWarpSize * 2 + thread / 8 % 2))),
                   "r"(PackPair<T>(upper[0], upper[1])), "r"(PackPair<T>(upper[2], upper[3])),
                   "r"(PackPair<T>(lower[0], lower[1])), "r"(PackPair<T>(lower[2], lower[3]))
                   : "memory");
    }
    sync();
#pragma unroll
    for (int i = 0; i < kPart / 16; ++i) {
      const int row = i * 16 + thread / 8;
      if (first + row >= out.rows) continue;
      reinterpret_cast<uint4*>(out.Row<T>(first + row))[thread % 8] =
          *reinterpret_cast<const uint4*>(turned + SwizzledAt(row, thread % 8));
    }
  }
}

template <int kRows>
__device__ void WriteSums(const GroupSums<kRows>& sums, const Matrix& out, int group,
                          GemmShared& shared) {
  if constexpr (kRows >= 32) {
    const bool in_lines = out.columns >= kGemmGroupOutputs && out.stride % 8 == 0 &&
                          reinterpret_cast<uintptr_t>(out.data) % 16 == 0;
    if (in_lines && out.type == DType::kFloat16)
      return WriteTurnedSums<__half, kRows>(sums, out, group, shared.turned[group]);
    if (in_lines && out.type == DType::kBFloat16)
      return WriteTurnedSums<__nv_bfloat16, kRows>(sums, out, group, shared.turned[group]);
  }
  WriteEachSum<kRows>(sums, out);
}

template <typename Format>
__device__ void SumGemmTiles(const GemmArgs<Format>& args, GemmShared& shared, int group) {
  const GemmPlan& plan = args.plan;
  AwaitEarlierKernels();
  GemmRing ring(plan, shared);
#pragma unroll 1
  for (int index = blockIdx.x; index < plan.tiles; index += gridDim.x) {
    const GemmTile tile(plan, index);
    GroupSums<Format::kRows> sums = {};
    Format::Sum(args.format, plan, tile, group, ring, sums);
    const int first = tile.first_output + group * kGemmGroupOutputs;
    Matrix out = args.out;
    out.data = static_cast<std::byte*>(out.data) +
               (tile.first_row * out.stride + first) * (out.type == DType::kFloat32 ? 4 : 2);
    out.rows = min(plan.lines, out.rows - tile.first_row);
    out.columns -= first;
    WriteSums<Format::kRows>(sums, out, group, shared);
  }
}

template <typename Format>
__global__ void __launch_bounds__(kMostGemmGroups* kGroupThreads + kWarpSize, 1)
    WarpgroupGemmKernel([[maybe_unused]] const __grid_constant__ GemmArgs<Format> args) {
#ifdef OUTRIDER_HAS_WARPGROUPS
  extern __shared__ __align__(1024) uint4 gemm_memory[];
  auto& shared = *reinterpret_cast<GemmShared*>(gemm_memory);
  const GemmPlan& plan = args.plan;
  shared.barriers.Init(1, plan.blocks * plan.groups * kGroupWarps);
  if (plan.blocks > 1) SyncPair();
  const int group = GroupIndex();
  if (group < plan.groups) {
    SumGemmTiles(args, shared, group);
  } else if (IsElected()) {
    FetchGemmStages(args, shared);
  }
  // Neither may end while the other can still reach into it.
  if (plan.blocks > 1) SyncPair();
#else
  AwaitEarlierKernels();
#endif
}

// Queues it. Throws DeviceError.
template <typename Format>
void LaunchWarpgroupGemm(const CudaQueue& queue, const GemmArgs<Format>& args) {
  const GemmPlan& plan = args.plan;
  CheckCuda(
      cudaFuncSetAttribute(WarpgroupGemmKernel<Format>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                           kGemmFixedBytes + kGemmRingBytes),
      "setting up a GEMM");
  Launch(queue, "a GEMM", WarpgroupGemmKernel<Format>,
         {dim3(std::min(plan.tiles, queue.multiprocessors / plan.blocks * plan.blocks)),
          dim3(plan.groups * kGroupThreads + kWarpSize),
          static_cast<size_t>(kGemmFixedBytes + plan.stages * plan.stage_bytes),
          static_cast<unsigned>(plan.blocks)},
         args);
}

// Calls action(std::integral_constant<int, plan.tile_rows>{}).
template <int kLeast, int kMost, typename Action>
void WithTileRows(const GemmPlan& plan, const Action& action) {
  if constexpr (kLeast < kMost) {
    if (plan.tile_rows > kLeast) return WithTileRows<2 * kLeast, kMost>(plan, action);
  }
  action(std::integral_constant<int, kLeast>());
}

}  // namespace outrider
