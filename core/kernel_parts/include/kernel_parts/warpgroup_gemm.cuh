// out = in × weightsᵀ on Hopper, for any format of weights and any number of rows. Each block goes
// through tiles of the result: two warps fetch, and each warpgroup sums up to 64 outputs, with the
// input's rows on the narrow side of its instructions. Whatever the plan, each segment of an output
// is one chain of steps in the order of the inputs, and segments are added in order.
//
// Weights are fetched while earlier kernels still run, so none of those may be writing them.
//
// A format is a class with:
//   kKernel   GemmPlan::kernel.
//   kLayout   A GemmLayout.
//   Args      What else the kernel is told.
//   Sum       For a warpgroup: adds a segment of a tile, which it takes from a GemmRing.
#pragma once

#include <utility>

#include "kernel_parts/early_reads.cuh"
#include "kernel_parts/gemm_sums.cuh"

namespace outrider {

// A warp for the weights, and one for the input.
constexpr int GemmFetchingThreads(const GemmKernel& kernel) {
  return kernel.takes_registers ? kGroupThreads : 2 * kWarpSize;
}

// Of 16-bit inputs.
inline constexpr int kUnitPanels = kUnitInputs / kPanelColumns;

// A box of each is a stage's part. y goes through rows, lines of weights, and strips.
struct GemmOperands {
  CUtensorMap in;
  CUtensorMap weights;
  CUtensorMap scales;
};

// How those tensors are laid out.
struct GemmLayout {
  // How far z goes in a unit.
  int input_panels = 1;
  int weight_panels = 1;
  // In one line of weights.
  int line_outputs = kStripOutputs;
  bool fetches_scales = false;
};

template <typename Format>
struct GemmArgs {
  GemmOperands operands;
  typename Format::Args format;
  Matrix out;
  GemmPlan plan;
};

// A block's part of a tile.
struct GemmTile {
  // Tiles with the same weights are neighbours, and so run at the same time.
  __device__ GemmTile(const GemmPlan& plan, int index) {
    const int pair = plan.pairing == Pairing::kNone ? index : index / kPairBlocks;
    const int half = index % kPairBlocks;
    const int across = pair / plan.row_tiles;
    first_row = pair % plan.row_tiles * plan.lines;
    first_output = (plan.pairing == Pairing::kInput ? across * kPairBlocks + half : across) *
                   plan.tile_outputs;
    first_segment = plan.pairing == Pairing::kTile ? half * plan.splits : 0;
  }

  // The input's row for the lane's among the tile's `part`th 32. It may lie past the last.
  __device__ int InputRow(int part) const {
    return first_row + part * kWarpSize + threadIdx.x % kWarpSize;
  }

  int first_row;
  int first_output;
  int first_segment;
};

// The start of a block's shared memory. Its stages follow.
struct alignas(kGemmBarrierBytes) GemmShared {
  __device__ std::byte* Stage(const GemmPlan& plan, int stage) {
    const int offset = stage * plan.stage_bytes;
    return reinterpret_cast<std::byte*>(this + 1) + offset;
  }

  StageBarriers<kMostGemmStages> barriers;
  // For experts.
  int listed_tiles;
};
static_assert(sizeof(GemmShared) == kGemmBarrierBytes);

// A warpgroup's way around its stages.
class GemmRing {
 public:
  __device__ GemmRing(const GemmPlan& plan, GemmShared& shared, int group)
      : plan_(plan), shared_(shared), turn_{group % plan.splits}, place_(group / plan.splits) {}

  // Which 64 of a tile's outputs are the group's.
  __device__ int Place() const { return place_; }
  __device__ const std::byte* Stage() const { return shared_.Stage(plan_, turn_.stage); }
  __device__ GroupOperand Input(int panel) const {
    return GroupOperand::At(Stage()).After(plan_.input_at + panel * plan_.lines * kLineBytes);
  }
  // For weights that lie in swizzled lines.
  __device__ GroupOperand Weights(int panel) const {
    return GroupOperand::At(Stage()).After(WeightsAt(panel));
  }
  // The same as operands in registers.
  __device__ void LoadWeights(int panel, uint32_t (&operands)[kLineBytes / kDepthBytes][4]) const {
    const int lane = threadIdx.x % kWarpSize;
    const int line = threadIdx.x / kWarpSize % kGroupWarps * kStripOutputs + lane % kStripOutputs;
#pragma unroll
    for (int k = 0; k < kLineBytes / kDepthBytes; ++k)
      LoadMatrices(operands[k],
                   Stage() + WeightsAt(panel) + SwizzledAt(line, 2 * k + lane / kStripOutputs));
  }

  // Calls add(unit) for each unit of each stage of a segment. That may leave one batch of products
  // running.
  template <int kRows, typename Add>
  __device__ void AddSegment(GroupSums<kRows>& sums, const Add& add) {
    int held = -1;
    Pin(sums);
#pragma unroll 1
    for (int step = 0; step < plan_.steps; ++step) {
      shared_.barriers.AwaitFilled(turn_);
#pragma unroll 1
      for (int unit = 0; unit < plan_.units; ++unit) {
        add(unit);
        Release(held);
        held = -1;
      }
      held = turn_.stage;
      turn_.Advance(plan_.stages, plan_.splits);
    }
    AwaitGroupMmas();
    Pin(sums);
    Release(held);
  }

  // For a format that waits for each batch of products, and so has little time between them. It
  // calls Advance while a batch runs, and Leave once that has ended.
  class Walk {
   public:
    __device__ explicit Walk(GemmRing& ring) : ring_(ring), steps_(ring.plan_.steps) {
      ring_.shared_.barriers.AwaitFilled(ring_.turn_);
    }

    __device__ bool HasMore() const { return steps_ > 0; }
    // In the ring's stage.
    __device__ int Unit() const { return unit_; }

    __device__ void Advance(int units) {
      const GemmPlan& plan = ring_.plan_;
      left_ = -1;
      unit_ += units;
      if (unit_ < plan.units) return;
      unit_ = 0;
      left_ = ring_.turn_.stage;
      ring_.turn_.Advance(plan.stages, plan.splits);
      if (--steps_ > 0) ring_.shared_.barriers.AwaitFilled(ring_.turn_);
    }
    __device__ void Leave() const { ring_.Release(left_); }

   private:
    GemmRing& ring_;
    int steps_;
    int unit_ = 0;
    // The stage that Advance has left, if any.
    int left_ = -1;
  };

  // As AddSegment, for weights that the tensor cores read as they lie, in kPanels for each unit.
  template <typename T, int kPanels, int kRows>
  __device__ void AddLines(GroupSums<kRows>& sums) {
    AddSegment<kRows>(sums, [&](int unit) {
      BeginGroupMmas();
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        const GroupOperand weights = Weights(unit * kPanels + panel);
        const GroupOperand in = Input(unit * kPanels + panel);
#pragma unroll
        for (int k = 0; k < kLineBytes; k += kDepthBytes)
          GroupMma<T>(sums, weights.After(k), in.After(k));
      }
      EndGroupMmas();
      AwaitGroupMmas<1>();
    });
  }

 private:
  __device__ int WeightsAt(int panel) const {
    return (panel * plan_.tile_outputs + place_ * kGemmGroupOutputs) * kLineBytes;
  }

  // -1 is none.
  __device__ void Release(int stage) const {
    const int lane = threadIdx.x % kWarpSize;
    const bool is_shared = plan_.pairing == Pairing::kInput;
    shared_.barriers.ReleaseIf(stage, stage >= 0 && !is_shared && lane == 0,
                               stage >= 0 && is_shared && lane < kPairBlocks);
  }

  const GemmPlan& plan_;
  GemmShared& shared_;
  Turn turn_;
  int place_;
};

// Calls visit(tile, first unit, turn, step of the tile) for each stage that the block sums. Every
// instruction here shows in the pace of few rows. Returns the turn after the last.
template <typename Visit>
__device__ Turn ForEachStage(const GemmPlan& plan, const Visit& visit) {
  const int count = plan.steps * plan.segments / plan.BlocksOfTile();
  const int split_shift = __ffs(plan.splits) - 1;
  Turn turn;
#pragma unroll 1
  for (int index = blockIdx.x; index < plan.parts; index += gridDim.x) {
    const GemmTile tile(plan, index);
#pragma unroll 1
    for (int step = 0; step < count; ++step, turn.Advance(plan.stages)) {
      const int segment = tile.first_segment + (step & (plan.splits - 1));
      visit(tile, (segment * plan.steps + (step >> split_shift)) * plan.units, turn, step);
    }
  }
  return turn;
}

// These are each for one thread. The stage is filled once `bytes` have come.
template <typename Format>
__device__ void FetchStageWeights(const GemmArgs<Format>& args, GemmShared& shared,
                                  const Turn& turn, int first_output, int unit, int bytes,
                                  uint64_t eviction) {
  const GemmPlan& plan = args.plan;
  std::byte* stage = shared.Stage(plan, turn.stage);
  SharedBarrier& filled = shared.barriers.Filled(turn);
  shared.barriers.AwaitRoom(turn);
  filled.ArriveExpecting(bytes);
  CopyBox(stage, args.operands.weights, first_output / Format::kLayout.line_outputs,
          unit * Format::kLayout.weight_panels, filled, eviction);
  if constexpr (Format::kLayout.fetches_scales) {
    CopyBox(stage + plan.scales_at, args.operands.scales, first_output / kStripOutputs,
            unit >> plan.scale_shift, filled, eviction);
  }
}

template <typename Format>
__device__ void FetchGemmWeights(const GemmArgs<Format>& args, GemmShared& shared) {
  const GemmPlan& plan = args.plan;
  // Tiles of other rows read the same weights.
  const uint64_t eviction = plan.row_tiles == 1 ? EarlyEviction() : NormalEviction();
  ReadPacer pacer(shared.barriers.Filled({}));
  Turn end = ForEachStage(plan, [&](const GemmTile& tile, int unit, const Turn& turn, int) {
    if (turn.lap == 0 && plan.early.stage_cycles > 0) pacer.AwaitTurn(plan.early.stage_cycles);
    FetchStageWeights(args, shared, turn, tile.first_output, unit, plan.copied_bytes, eviction);
    if (turn.lap == 0 && turn.stage == plan.stages - 1) PrefetchNextWeights(plan.early, pacer);
  });
  if (end.lap == 0) PrefetchNextWeights(plan.early, pacer);
  // A block must outlast the other's releases of its stages, which SyncPair would not wait for.
  if (plan.pairing != Pairing::kInput) return;
#pragma unroll 1
  for (int stage = 0; stage < plan.stages; ++stage, end.Advance(plan.stages))
    shared.barriers.AwaitRoom(end);
}

template <typename Format>
__device__ void FetchGemmInput(const GemmArgs<Format>& args, GemmShared& shared) {
  const GemmPlan& plan = args.plan;
  PrefetchDescription(args.operands.in);
  AwaitEarlierKernels();
  ForEachStage(plan, [&](const GemmTile& tile, int unit, const Turn& turn, int step) {
    // The blocks of a pair take turns. A stage that does not need this warp must not be waited
    // for, since it may be laps ahead.
    const bool is_shared = plan.pairing == Pairing::kInput;
    if (is_shared && (step + blockIdx.x) % kPairBlocks != 0) return;
    std::byte* in = shared.Stage(plan, turn.stage) + plan.input_at;
    SharedBarrier& filled = shared.barriers.Filled(turn);
    const int panel = unit * Format::kLayout.input_panels;
    shared.barriers.AwaitRoom(turn);
    if (is_shared) return CopyBoxToPair(in, args.operands.in, tile.first_row, panel, filled);
    CopyBox(in, args.operands.in, tile.first_row, panel, filled, NormalEviction());
  });
}

// For all groups that share some outputs. True in the one that ends up with their sums.
template <int kRows>
__device__ bool JoinSegments(const GemmPlan& plan, const GemmTile& tile, int group,
                             std::byte* spare, GroupSums<kRows>& sums) {
  const int split = group % plan.splits;
  const int segment = tile.first_segment + split;
  if (plan.pairing == Pairing::kTile) {
    if (segment > 0) LeaveSums<kRows>(sums, segment, InFirstBlock(spare));
    SyncPairAndMemory();
  } else {
    // The last tile's result may still be there.
    SyncGroups(group - split, plan.splits, plan.groups);
    if (segment > 0) LeaveSums<kRows>(sums, segment, spare);
    SyncGroups(group - split, plan.splits, plan.groups);
  }
  if (segment == 0) AddLeftSums<kRows>(sums, plan.segments, spare);
  return segment == 0;
}

template <typename Format>
__device__ void SumGemmTiles(const GemmArgs<Format>& args, GemmShared& shared, int group) {
  constexpr int kRows = Format::kKernel.tile_rows;
  const GemmPlan& plan = args.plan;
  GemmRing ring(plan, shared, group);
  const int spare_offset = ring.Place() * plan.spare_bytes;
  std::byte* spare = shared.Stage(plan, plan.stages) + spare_offset;
  AwaitEarlierKernels();
#pragma unroll 1
  for (int index = blockIdx.x; index < plan.parts; index += gridDim.x) {
    const GemmTile tile(plan, index);
    GroupSums<kRows> sums = {};
    if constexpr (Format::kKernel.in_turn) {
#pragma unroll 1
      for (int segment = 0; segment < plan.segments; ++segment) {
        GroupSums<kRows> part = {};
        Format::Sum(args.format, plan, tile, ring, part);
#pragma unroll
        for (int i = 0; i < kRows / 2; ++i) sums[i / 4][i % 4] += part[i / 4][i % 4];
      }
    } else {
      Format::Sum(args.format, plan, tile, ring, sums);
      if (plan.segments > 1 && !JoinSegments<kRows>(plan, tile, group, spare, sums)) continue;
    }
    const int before = ring.Place() * kGemmGroupOutputs;
    const int first = tile.first_output + before;
    Matrix out = args.out;
    out.data = static_cast<std::byte*>(out.data) +
               (tile.first_row * out.stride + first) * (out.type == DType::kFloat32 ? 4 : 2);
    out.rows = min(plan.lines, out.rows - tile.first_row);
    out.columns = min(plan.tile_outputs - before, out.columns - first);
    WriteSums<kRows>(sums, out, RowsInOrder{out.rows}, group, spare);
  }
}

template <typename Format>
__global__ void __launch_bounds__(Format::kKernel.most_groups* kGroupThreads +
                                      GemmFetchingThreads(Format::kKernel),
                                  1)
    WarpgroupGemmKernel([[maybe_unused]] const __grid_constant__ GemmArgs<Format> args) {
#ifdef OUTRIDER_HAS_WARPGROUPS
  extern __shared__ __align__(1024) uint4 gemm_memory[];
  auto& shared = *reinterpret_cast<GemmShared*>(gemm_memory);
  const GemmPlan& plan = args.plan;
  shared.barriers.Init(1, plan.BlocksOfInput() * plan.groups / plan.splits * kGroupWarps);
  if (plan.pairing != Pairing::kNone) SyncPair();
  const int group = GroupIndex();
  if (group < plan.groups) {
    if constexpr (Format::kKernel.takes_registers) TakeRegisters();
    SumGemmTiles(args, shared, group);
  } else {
    if constexpr (Format::kKernel.takes_registers) GiveRegisters();
    const int first_thread = __shfl_sync(kAllLanes, threadIdx.x % kGroupThreads, 0);
    if (first_thread == 0) {
      if (IsElected()) FetchGemmWeights(args, shared);
    } else if (first_thread == kWarpSize && IsElected()) {
      FetchGemmInput(args, shared);
    }
    if (plan.pairing == Pairing::kTile) SyncPairAndMemory();
  }
#else
  AwaitEarlierKernels();
#endif
}

// Queues it. Throws DeviceError.
template <typename Format>
void LaunchWarpgroupGemm(const CudaQueue& queue, const GemmArgs<Format>& args) {
  const GemmPlan& plan = args.plan;
  CheckCuda(cudaFuncSetAttribute(WarpgroupGemmKernel<Format>,
                                 cudaFuncAttributeMaxDynamicSharedMemorySize, kHopperSharedBytes),
            "setting up a GEMM");
  const int together = plan.pairing == Pairing::kNone ? 1 : kPairBlocks;
  // A pair can join its sums only once.
  const int blocks = plan.pairing == Pairing::kTile
                         ? plan.parts
                         : std::min(plan.parts, queue.multiprocessors / together * together);
  Launch(queue, "a GEMM", WarpgroupGemmKernel<Format>,
         {dim3(blocks), dim3(plan.groups * kGroupThreads + GemmFetchingThreads(plan.kernel)),
          static_cast<size_t>(plan.SharedBytes()), static_cast<unsigned>(together)},
         args);
}

// Calls action(std::integral_constant<size_t, i>{}), where kKernels[i] is the plan's kernel.
template <const auto& kKernels, typename Action>
void WithKernel(const GemmPlan& plan, const Action& action) {
  [&]<size_t... kIndex>(std::index_sequence<kIndex...>) {
    ((kKernels[kIndex] == plan.kernel ? action(std::integral_constant<size_t, kIndex>()) : void()),
     ...);
  }(std::make_index_sequence<std::size(kKernels)>());
}

}  // namespace outrider
