// Attention for long runs of plain text on Hopper. In each block one warpgroup fetches, and two
// take 64 queries each. Those take turns on the tensor cores, and each weighs a tile's scores while
// the last tile's values are added, as in FlashAttention-3.
#include "kernel_parts/shared_bytes.h"
#include "runtime/cuda/kernels/attention.h"
#include "runtime/cuda/kernels/wide_sums.cuh"

namespace outrider {
namespace {

template <typename Head>
constexpr bool kHasWideKernel = sizeof(WideShared<Head>) <= kHopperSharedBytes;

static_assert(kHasWideKernel<HeadType<__half, false, 256>>);

// Barrier 0 is the block's.
[[maybe_unused]] __device__ void AwaitTensorCores(int group) {
  asm volatile("bar.sync %0, %1;" ::"r"(1 + group), "n"(kQueryThreads) : "memory");
}
[[maybe_unused]] __device__ void PassTensorCores(int group) {
  asm volatile("bar.arrive %0, %1;" ::"r"(2 - group), "n"(kQueryThreads) : "memory");
}

// A warpgroup's queries of one task.
template <typename Head>
class GroupAttention {
  using Operand = typename Head::Operand;
  using Shared = WideShared<Head>;
  static constexpr int kKeyTile = Head::kKeyTile;
  using Folded = FoldedSums<Head>;

 public:
  __device__ GroupAttention(const AttendArgs& args, const WideTask& task, Shared& shared, int group)
      : args_(args), task_(task), shared_(shared), group_(group), folded_(args, shared) {
#pragma unroll
    for (int q = 0; q < 2; ++q) key_counts_[q] = Own(q).key_count;
    ClearFolded();
  }

  __device__ __forceinline__ void Run() {
    const AttentionWork& work = task_.work;
    shared_.query_barriers.AwaitFilled({0, task_.round});
    int key = work.key_begin;
    AwaitKeys(key);
    StartScores(key);
    AwaitScores<0>(key);
    Weigh(key);
    AwaitKeys(key + kKeyTile);
    PackWeights<Operand>(scores_, weights_);
#pragma unroll 1
    for (key += kKeyTile; key < work.key_end; key += kKeyTile) {
      AwaitTensorCores(group_);
      StartScores(key);
      StartValues(key - kKeyTile);
      PassTensorCores(group_);
      if (Head::Segments().OneBeginsAt(key)) FoldTotals();
      AwaitScores<1>(key);
      Weigh(key);
      AwaitKeys(key + kKeyTile);
      AwaitValues(key - kKeyTile);
      PackWeights<Operand>(scores_, weights_);
      if (!Head::Segments().OneBeginsAt(key)) {
        ScaleSums(decays_[0], decays_[1], values_);
      } else {
        FoldValues();
        if (key % kKeySpan == 0) KeepSpan(key);
      }
    }
    shared_.query_barriers.Release(0);
    StartValues(key - kKeyTile);
    FoldTotals();
    AwaitValues(key - kKeyTile);
    FoldValues();
    GatherSpans(key, [&](int part, const auto& totals, const auto& sums) {
      const int column = task_.first_column + part * Folded::kPartColumns;
#pragma unroll
      for (int q = 0; q < 2; ++q) WriteResult<Head>(args_, Own(q), q, column, totals[q], sums);
    });
  }

 private:
  // Of the tile that begins with `key`.
  __device__ unsigned TileOf(int key) const {
    return task_.first_tile + static_cast<unsigned>(key - task_.work.key_begin) / kKeyTile;
  }
  __device__ Turn KeyTurn(int key) const { return Shared::Keys::TurnOf(TileOf(key)); }
  __device__ Turn ValueTurn(int key) const { return Shared::Values::TurnOf(TileOf(key)); }

  template <typename Barriers>
  __device__ static void Release(Barriers& barriers, const Turn& turn) {
    if constexpr (Shared::kSharesKv) {
      barriers.ReleaseInPair(turn.stage);
    } else {
      barriers.Release(turn.stage);
    }
  }

  // Looked up again where needed, since registers are scarce.
  __device__ Query Own(int q) const {
    return task_.QueryAt(args_, threadIdx.x / kWarpSize * 16 + q * 8 + threadIdx.x % kWarpSize / 4);
  }

  // The assembler would put off the weighing until the values are added, which idles the tensor
  // cores. So this wait, which comes between, pretends to need the weights' sums.
  __device__ __forceinline__ void AwaitKeys(int key) {
    Turn turn = KeyTurn(key);
    turn.lap += fminf(softmax_[0].Sum(), softmax_[1].Sum()) < 0;
    if (key < task_.work.key_end) shared_.key_barriers.AwaitFilled(turn);
  }

  __device__ __forceinline__ void StartScores(int key) {
    constexpr int kLineSteps = kLineBytes / kDepthBytes;
    // The assembler would keep a descriptor for each step across tiles, and spill those of a wide
    // head. So this term, which is 0, pretends that they depend on the key.
    const unsigned nothing = static_cast<unsigned>(key) >> 31 << 4;
    const auto queries = GroupOperand::At(shared_.queries.tiles)
                             .After(group_ * kGroupRows * kLineBytes)
                             .After(Head::kDim > kWarpColumns ? nothing : 0);
    const auto keys = GroupOperand::At(shared_.keys.tiles[KeyTurn(key).stage]);
    BeginGroupMmas();
#pragma unroll
    for (int k = 0; k < Head::kDim / 16; ++k) {
      const int panel = k / kLineSteps;
      const int depth = k % kLineSteps * kDepthBytes;
      GroupMma<Operand>(scores_, queries.After(panel * kBlockQueries * kLineBytes + depth),
                        keys.After(panel * Shared::Keys::kPanelBytes + depth), k > 0);
    }
    EndGroupMmas();
  }

  template <int kPending>
  __device__ __forceinline__ void AwaitScores(int key) {
    AwaitGroupMmas<kPending>();
    Pin(scores_);
    Release(shared_.key_barriers, KeyTurn(key));
  }

  __device__ __forceinline__ void Weigh(int key) {
    const AttentionWork& work = task_.work;
    if (key + kKeyTile > work.least_key_count || key < FirstKey(work.key_end, args_.window)) {
#pragma unroll
      for (int q = 0; q < 2; ++q) MaskScores(q, key_counts_[q], args_.window, key, scores_);
    }
    const float highest[2] = {HighestScore(0, scores_), HighestScore(1, scores_)};
#pragma unroll
    for (int q = 0; q < 2; ++q) {
      decays_[q] = softmax_[q].Raise(highest[q], args_.log2_scale);
      float sums[kTileQuarters];
      softmax_[q].Weigh(q, args_.log2_scale, scores_, sums);
      softmax_[q].Add(sums);
    }
    Pin(scores_);
  }

  __device__ __forceinline__ void StartValues(int key) {
    const bool adds = key != task_.work.key_begin && !Head::Segments().OneBeginsAt(key);
    shared_.value_barriers.AwaitFilled(ValueTurn(key));
    const auto values =
        GroupOperand::At(shared_.values.tiles[ValueTurn(key).stage], Shared::Values::kPanelBytes);
    Pin(weights_);
    Pin(values_);
    BeginGroupMmas();
#pragma unroll
    for (int k = 0; k < kKeyTile / 16; ++k)
      GroupMma<Operand, 1>(values_, weights_[k], values.After(k * 16 * kLineBytes), adds || k > 0);
    EndGroupMmas();
  }

  __device__ __forceinline__ void AwaitValues(int key) {
    AwaitGroupMmas();
    Pin(values_);
    Release(shared_.value_barriers, ValueTurn(key));
  }

  __device__ __forceinline__ void ClearFolded() {
    totals_[0] = totals_[1] = {};
    folded_.Clear();
  }

  // These two end a segment. Its totals are known a tile before its sums of values.
  __device__ __forceinline__ void FoldTotals() {
#pragma unroll
    for (int q = 0; q < 2; ++q) folds_[q] = totals_[q].Absorb(softmax_[q].Take());
  }
  __device__ __forceinline__ void FoldValues() { folded_.Add(folds_, values_); }

  // Calls use(part, totals, sums) with those of all keys before `key`. It overwrites `values_`.
  template <typename Use>
  __device__ __forceinline__ void GatherSpans(int key, const Use& use) {
    auto& sums = reinterpret_cast<typename Folded::Part&>(values_);
#pragma unroll
    for (int part = 0; part < Folded::kParts; ++part) {
      Total totals[] = {totals_[0], totals_[1]};
      folded_.Read(part, sums);
      if (task_.work.key_begin / kKeySpan < (key - 1) / kKeySpan)
        Spans(part).FoldInto(totals, sums);
      use(part, totals, sums);
    }
  }

  __device__ typename Folded::Stored Spans(int part) const { return {args_, kEarlierSpans, part}; }

  __device__ __forceinline__ void KeepSpan(int key) {
    GatherSpans(key, [&](int part, const auto& totals, const auto& sums) {
      Spans(part).Keep(totals, sums);
    });
    ClearFolded();
  }

  const AttendArgs& args_;
  const WideTask& task_;
  Shared& shared_;
  int group_;
  int key_counts_[2];
  GroupSums<kKeyTile> scores_;
  uint32_t weights_[kKeyTile / 16][4];
  SegmentSoftmax softmax_[2];
  float decays_[2];
  GroupSums<Shared::kColumns> values_;
  Fold folds_[2];
  // Of the span's earlier segments.
  Total totals_[2];
  Folded folded_;
};

template <typename Head>
__global__ void __launch_bounds__(kQueryThreads + kGroupThreads, 1)
    WideAttendKernel([[maybe_unused]] const __grid_constant__ WideArgs args) {
#ifdef OUTRIDER_HAS_WARPGROUPS
  using Shared = WideShared<Head>;
  extern __shared__ __align__(1024) uint4 wide_memory[];
  auto& shared = *reinterpret_cast<Shared*>(wide_memory);
  constexpr int kReaders = kQueryGroups * kGroupWarps;
  constexpr int kKvReaders = Shared::kSharesKv ? kPairBlocks * kReaders : kReaders;
  shared.query_barriers.Init(Shared::kFetchingWarps, kReaders);
  shared.key_barriers.Init(Shared::kFetchingWarps, kKvReaders);
  shared.value_barriers.Init(Shared::kFetchingWarps, kKvReaders);
  if constexpr (Shared::kSharesKv) SyncPair();
  AwaitEarlierKernels();
  const int group = GroupIndex();
  if (group == kQueryGroups) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
    const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize % kGroupWarps, 0);
    if (warp < Shared::kFetchingWarps) {
      ForEachWideTask<Head>(args.attend, [&](const WideTask& task) {
        WideFeed<Head>(args, task, shared, warp).Run();
      });
    }
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
    if (group == 1) PassTensorCores(group);
    ForEachWideTask<Head>(args.attend, [&](const WideTask& task) {
      GroupAttention<Head>(args.attend, task, shared, group).Run();
    });
    if (group == 0) AwaitTensorCores(group);
  }
  // The other block's signals must have reached this one before it ends.
  if constexpr (Shared::kSharesKv) SyncPairAndMemory();
#else
  AwaitEarlierKernels();
#endif
}

}  // namespace

int SetUpWideAttend(const CudaQueue& queue, DType type, const KvLayer& kv) {
  int blocks = 0;
  WithHeadType(type, kv, [&]<typename Head>(Head) {
    if constexpr (kHasWideKernel<Head>) {
      if (!queue.is_hopper) return;
      CheckCuda(
          cudaFuncSetAttribute(WideAttendKernel<Head>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                               sizeof(WideShared<Head>)),
          "setting up attention");
      blocks = std::min(queue.multiprocessors, kMostAttendBlocks / 2) / kPairBlocks * kPairBlocks;
    }
  });
  return blocks;
}

void LaunchWideAttend(const CudaQueue& queue, const AttendArgs& args, int blocks) {
  const KvLayer& kv = args.kv;
  WideArgs wide = {.attend = args};
  if (!kv.is_fp8) {
    wide.lines = DescribePanels({kv.place.data, args.out.type, kv.lines, kv.head_dim, kv.head_dim},
                                kPageTokens, 1);
  }
  WithHeadType(args.out.type, kv, [&]<typename Head>(Head) {
    if constexpr (kHasWideKernel<Head>) {
      Launch(queue, "attention for prompts", WideAttendKernel<Head>,
             {dim3(blocks), dim3(kQueryThreads + kGroupThreads), sizeof(WideShared<Head>),
              WideShared<Head>::kSharesKv ? kPairBlocks : 1U},
             wide);
    }
  });
}

}  // namespace outrider
