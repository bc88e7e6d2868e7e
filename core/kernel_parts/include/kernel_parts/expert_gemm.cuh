// The grouped GEMM of a mixture of experts, on Hopper: the warpgroup GEMM, for tiles that a router
// lists on the device. Two warps gather each tile's rows of the input, and its sums are scattered.
// An output is one chain of steps, whichever rows share its tile.
//
// Weights are fetched as soon as the lists are complete, while earlier kernels may still run.
#pragma once

#include "kernel_parts/warpgroup_gemm.cuh"
#include "outrider/experts.h"

namespace outrider {

inline constexpr int kGatheringThreads = 2 * kWarpSize;
inline constexpr int kExpertFetchingThreads = kWarpSize + kGatheringThreads;

struct ExpertGemmArgs {
  ExpertRouting routing;
  // Rows of bytes, with a multiple of 16 in each.
  const std::byte* in;
  int in_stride;
  int row_bytes;
  int pairs_of_row;
  // From one expert's first output to the next one's.
  int expert_stride;
};

// `in` is 16-bit.
inline ExpertGemmArgs DescribeExperts(const ExpertRouting& routing, const Matrix& in, int pairs,
                                      int expert_stride) {
  return {routing,
          static_cast<const std::byte*>(in.data),
          static_cast<int>(2 * in.stride),
          2 * in.columns,
          pairs / in.rows,
          expert_stride};
}

// A block's turn: some outputs of one expert, for one tile of its pairs. Lanes share the pairs out.
template <int kRows>
struct ExpertTile {
  __device__ ExpertTile(const ExpertGemmArgs& args, const GemmPlan& plan, int index)
      : first_column(index % plan.parts * plan.tile_outputs), pairs_of_row(args.pairs_of_row) {
    const int tile = index / plan.parts;
    first_output = __ldcg(args.routing.tile_experts + tile) * args.expert_stride + first_column;
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      const int row = part * kWarpSize + threadIdx.x % kWarpSize;
      const int at = tile * kRows + row;
      pairs[part] = row < kRows ? __ldcg(args.routing.tile_pairs + at) : -1;
    }
  }

  // As GemmTile's and RowsInOrder's.
  __device__ int InputRow(int part) const { return max(pairs[part], 0) / pairs_of_row; }
  __device__ int OutputRow(int base, int offset) const {
    return __shfl_sync(kAllLanes, pairs[base / kWarpSize], base % kWarpSize + offset);
  }

  static constexpr int kParts = CeilDiv(kRows, kWarpSize);

  // Among the expert's outputs, and among those of all.
  int first_column;
  int first_output;
  int pairs_of_row;
  int pairs[kParts];
};

// Calls visit(tile) for each of the block's, with the next one's lists on their way.
template <int kRows, typename Visit>
__device__ void ForEachExpertTile(const ExpertGemmArgs& args, const GemmPlan& plan, int count,
                                  const Visit& visit) {
  ExpertTile<kRows> next(args, plan, blockIdx.x);
#pragma unroll 1
  for (int index = blockIdx.x; index < count;) {
    const ExpertTile<kRows> tile = next;
    index += gridDim.x;
    if (index < count) next = ExpertTile<kRows>(args, plan, index);
    visit(tile);
  }
}

template <typename Format>
__device__ void FetchExpertWeights(const GemmArgs<Format>& args, const ExpertGemmArgs& experts,
                                   GemmShared& shared, int count) {
  constexpr int kRows = Format::kKernel.tile_rows;
  const GemmPlan& plan = args.plan;
  const int bytes = plan.copied_bytes - (plan.scales_at - plan.input_at);
  // Only among many rows does an expert often have a second tile.
  const uint64_t eviction = kRows <= kWarpSize ? EarlyEviction() : NormalEviction();
  Turn turn;
  ReadPacer pacer(shared.barriers.Filled(turn));
  ForEachExpertTile<kRows>(experts, plan, count, [&](const ExpertTile<kRows>& tile) {
#pragma unroll 1
    for (int step = 0; step < plan.steps; ++step, turn.Advance(plan.stages)) {
      if (turn.lap == 0 && plan.early.stage_cycles > 0) pacer.AwaitTurn(plan.early.stage_cycles);
      FetchStageWeights(args, shared, turn, tile.first_output, step * plan.units, bytes, eviction);
    }
  });
}

// Eight threads copy a line. Those of rows that a tile lacks keep what they had, and their sums are
// dropped.
template <typename Format>
__device__ void GatherExpertInput(const GemmPlan& plan, const ExpertGemmArgs& experts,
                                  GemmShared& shared, int count, int thread) {
  constexpr int kRows = Format::kKernel.tile_rows;
  constexpr int kLinePieces = kLineBytes / sizeof(uint4);
  constexpr int kLinesAtOnce = kGatheringThreads / kLinePieces;
  constexpr int kPanelBytes = kRows * kLineBytes;
  const int line = thread / kLinePieces;
  const int piece = thread % kLinePieces;
  const int panels = plan.units * Format::kLayout.input_panels;
  Turn turn;
  ForEachExpertTile<kRows>(experts, plan, count, [&](const ExpertTile<kRows>& tile) {
    int rows[kRows / kLinesAtOnce];
#pragma unroll
    for (int i = 0; i < kRows / kLinesAtOnce; ++i) {
      const int part = i * kLinesAtOnce / kWarpSize;
      const int own = tile.pairs[part] < 0 ? -1 : tile.InputRow(part);
      rows[i] = __shfl_sync(kAllLanes, own, i * kLinesAtOnce % kWarpSize + line);
    }
    AwaitEarlierKernels();
    int byte = piece * sizeof(uint4);
#pragma unroll 1
    for (int step = 0; step < plan.steps; ++step, turn.Advance(plan.stages)) {
      std::byte* to = shared.Stage(plan, turn.stage) + plan.input_at + SwizzledAt(line, piece);
      shared.barriers.AwaitRoom(turn);
#pragma unroll 1
      for (int panel = 0; panel < panels; ++panel, byte += kLineBytes, to += kPanelBytes) {
        const bool exists = byte < experts.row_bytes;
        const std::byte* from = experts.in + (exists ? byte : 0);
#pragma unroll
        for (int i = 0; i < kRows / kLinesAtOnce; ++i) {
          const int offset = i * kLinesAtOnce * kLineBytes;
          if (rows[i] >= 0)
            CopyAsync(to + offset, from + int64_t{rows[i]} * experts.in_stride, exists);
        }
      }
      shared.barriers.Filled(turn).ArriveAfterCopies();
    }
  });
  // No copy may outlast its thread.
  CommitCopies();
  AwaitCopies<0>();
}

template <typename Format>
__device__ void SumExpertTiles(const GemmArgs<Format>& args, const ExpertGemmArgs& experts,
                               GemmShared& shared, int count, int group) {
  constexpr int kRows = Format::kKernel.tile_rows;
  const GemmPlan& plan = args.plan;
  GemmRing ring(plan, shared, group);
  const int spare_offset = group * plan.spare_bytes;
  std::byte* spare = shared.Stage(plan, plan.stages) + spare_offset;
  ForEachExpertTile<kRows>(experts, plan, count, [&](const ExpertTile<kRows>& tile) {
    AwaitEarlierKernels();
    GroupSums<kRows> sums = {};
    Format::Sum(args.format, plan, tile, ring, sums);
    const int before = group * kGemmGroupOutputs;
    const int first = tile.first_column + before;
    Matrix out = args.out;
    out.data = static_cast<uint16_t*>(out.data) + first;
    out.columns = min(plan.tile_outputs - before, out.columns - first);
    WriteSums<kRows>(sums, out, tile, group, spare);
  });
}

__device__ inline int LoadAcquiring(const int* from) {
  int value = 0;
  asm volatile("ld.acquire.gpu.global.s32 %0, [%1];" : "=r"(value) : "l"(from) : "memory");
  return value;
}

// Returns how many there are. It calls the block's first weights to L2 as soon as it has seen their
// expert: with complete lists, or by a change from the last layer's, which comes a little earlier.
// No result depends on that guess.
template <typename Format>
__device__ int AwaitTiles(const GemmArgs<Format>& args, const ExpertGemmArgs& experts) {
  const GemmPlan& plan = args.plan;
  const int tile = blockIdx.x / plan.parts;
  const volatile int32_t* tile_experts = experts.routing.tile_experts;
  for (int last = -1;;) {
    const int expert = tile_experts[tile];
    const int tiles = LoadAcquiring(experts.routing.tiles_and_one) - 1;
    if (last < 0 ? tile < tiles : expert != last) {
      const int first =
          expert * experts.expert_stride + blockIdx.x % plan.parts * plan.tile_outputs;
#pragma unroll 1
      for (int step = 0; step < plan.early.guessed_stages; ++step) {
        PrefetchBox(args.operands.weights, first / Format::kLayout.line_outputs,
                    step * plan.units * Format::kLayout.weight_panels, EarlyEviction());
      }
    }
    if (tiles >= 0) return tiles;
    last = expert;
  }
}

template <typename Format>
__global__ void __launch_bounds__(Format::kKernel.most_groups* kGroupThreads +
                                      kExpertFetchingThreads,
                                  1)
    ExpertGemmKernel([[maybe_unused]] const __grid_constant__ GemmArgs<Format> args,
                     [[maybe_unused]] const __grid_constant__ ExpertGemmArgs experts) {
#ifdef OUTRIDER_HAS_WARPGROUPS
  extern __shared__ __align__(1024) uint4 gemm_memory[];
  auto& shared = *reinterpret_cast<GemmShared*>(gemm_memory);
  const GemmPlan& plan = args.plan;
  if (threadIdx.x == kWarpSize) {
    PrefetchDescription(args.operands.weights);
    if (Format::kLayout.fetches_scales) PrefetchDescription(args.operands.scales);
    shared.listed_tiles = AwaitTiles(args, experts);
  }
  shared.barriers.Init(1 + kGatheringThreads, plan.groups * kGroupWarps);
  const int count = shared.listed_tiles * plan.parts;
  const int group = GroupIndex();
  const int first_thread = __shfl_sync(kAllLanes, threadIdx.x % kGroupThreads, 0);
  if (static_cast<int>(blockIdx.x) >= count) {
    if (blockIdx.x == 0) AwaitEarlierKernels();
  } else if (group < plan.groups) {
    SumExpertTiles(args, experts, shared, count, group);
  } else if (first_thread > 0) {
    GatherExpertInput<Format>(plan, experts, shared, count,
                              threadIdx.x % kGroupThreads - kWarpSize);
  } else if (IsElected()) {
    FetchExpertWeights(args, experts, shared, count);
  }
#else
  AwaitEarlierKernels();
#endif
}

// Queues it, with a plan from ChooseExpertGemmPlan. `out` is 16-bit. Throws DeviceError.
template <typename Format>
void LaunchExpertGemm(const CudaQueue& queue, const GemmArgs<Format>& args,
                      const ExpertGemmArgs& experts) {
  if constexpr (ServesExperts(Format::kKernel)) {
    const GemmPlan& plan = args.plan;
    CheckCuda(cudaFuncSetAttribute(ExpertGemmKernel<Format>,
                                   cudaFuncAttributeMaxDynamicSharedMemorySize, kHopperSharedBytes),
              "setting up a GEMM");
    const int most = experts.routing.MostTiles(args.out.rows) * plan.parts;
    Launch(queue, "the experts' GEMM", ExpertGemmKernel<Format>,
           {dim3(std::min(most, queue.multiprocessors)),
            dim3(plan.groups * kGroupThreads + kExpertFetchingThreads),
            static_cast<size_t>(plan.SharedBytes())},
           args, experts);
  }
}

}  // namespace outrider
