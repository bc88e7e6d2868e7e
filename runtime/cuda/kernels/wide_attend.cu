// Attention for long runs of plain text on Hopper. In each block one warpgroup fetches KV, and two
// take 64 queries each. Each of those weighs a tile's scores while the tensor cores add the last
// tile's values, as in FlashAttention-3.
#include "kernel_parts/bulk_copy.cuh"
#include "kernel_parts/stage_ring.cuh"
#include "kernel_parts/warpgroup.cuh"
#include "runtime/cuda/kernels/attention.h"
#include "runtime/cuda/kernels/query_sums.cuh"

namespace outrider {
namespace {

constexpr int kQueryGroups = kWideQueryTile / kGroupRows;
constexpr int kWideStages = 5;
constexpr int kCodeStages = 3;
constexpr int kKvPanelBytes = kKeyTile * kLineBytes;
static_assert(kKeyTile == kGroupWarps * kPageTokens, "Each fetching warp takes a page of a tile.");

template <typename Head>
struct WideShared {
  static constexpr int kPanels = Head::kDim / kPanelColumns;
  // The pieces of 16 bytes that each lane has of an FP8 page.
  static constexpr int kPieces = Head::kIsFp8 ? 2 * kPageTokens * Head::kDim / 16 / kWarpSize : 1;

  // Keys and then values.
  alignas(1024) std::byte tiles[kWideStages][2][kPanels][kKvPanelBytes];
  uint4 codes[kCodeStages][kPieces][kGroupThreads];
  StageBarriers<kWideStages> barriers;
};

struct WideArgs {
  // The layer's keys and values as rows. Not for FP8.
  CUtensorMap lines;
  AttendArgs attend;
};

// Calls action(work, kv_head, first_key) for the block's share.
template <typename Action>
__device__ void ForEachWideWork(const AttendArgs& args, const Action& action) {
  const AttentionWork counts = args.work[-1];
  DealWork(args.work + counts.query_count, counts.first_query, args.kv.kv_heads,
           [&](const AttentionWork& work, int kv_head) {
             action(work, kv_head, FirstTile(work, args.window));
           });
}

// The row of the layer at which the warp's page of a tile begins. Past the last page it is that one
// again, whose values are finite like all that are stored.
[[maybe_unused]] __device__ int FirstLine(const AttendArgs& args, const AttentionWork& work,
                                          int kv_head, int key, int warp) {
  const int page = min(key / kPageTokens + warp, (work.key_end - 1) / kPageTokens);
  return (args.pages[work.first_page + page] * args.kv.kv_heads + kv_head) * 2 * kPageTokens;
}

// For one thread of each fetching warp.
template <typename Head>
__device__ void CopyPages(const WideArgs& args, WideShared<Head>& shared, int warp) {
  constexpr int kPanels = WideShared<Head>::kPanels;
  Turn turn;
  ForEachWideWork(args.attend, [&](const AttentionWork& work, int kv_head, int key) {
#pragma unroll 1
    for (; key < work.key_end; key += kKeyTile, turn.Advance(kWideStages)) {
      const int line = FirstLine(args.attend, work, kv_head, key, warp);
      shared.barriers.AwaitRoom(turn);
      SharedBarrier& filled = shared.barriers.Filled(turn);
      filled.ArriveExpecting(2 * kPanels * kPageTokens * kLineBytes);
#pragma unroll
      for (int i = 0; i < 2 * kPanels; ++i) {
        CopyBox(
            &shared.tiles[turn.stage][i / kPanels][i % kPanels][warp * kPageTokens * kLineBytes],
            args.lines, line + i / kPanels * kPageTokens, i % kPanels, filled, NormalEviction());
      }
    }
  });
}

// For each fetching warp. A lane widens the codes that it has copied itself.
template <typename Head>
__device__ void WidenPages(const AttendArgs& args, WideShared<Head>& shared, int warp) {
  constexpr int kPieces = WideShared<Head>::kPieces;
  constexpr int kLinePieces = Head::kDim / 16;
  const int lane = threadIdx.x % kWarpSize;
  const int thread = threadIdx.x % kGroupThreads;
  Turn turn;
  const auto widen = [&](int code_stage) {
    shared.barriers.AwaitRoom(turn);
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      const uint4 codes = shared.codes[code_stage][i][thread];
      const bool is_value = i >= kPieces / 2;
      const auto four = is_value ? WidenValues : WidenKeys;
      const uint2 wide[] = {four(codes.x), four(codes.y), four(codes.z), four(codes.w)};
      const int line = warp * kPageTokens + (i % (kPieces / 2) * kWarpSize + lane) / kLinePieces;
      const int piece = lane % kLinePieces * 2;
      std::byte* panel = shared.tiles[turn.stage][is_value][piece / 8];
      *reinterpret_cast<uint4*>(panel + SwizzledAt(line, piece % 8)) = {wide[0].x, wide[1].x,
                                                                        wide[2].x, wide[3].x};
      *reinterpret_cast<uint4*>(panel + SwizzledAt(line, piece % 8 + 1)) = {wide[0].y, wide[1].y,
                                                                            wide[2].y, wide[3].y};
    }
    FenceBeforeCopies();
    __syncwarp();
    if (lane == 0) shared.barriers.Filled(turn).Arrive();
    turn.Advance(kWideStages);
  };
  ForEachWideWork(args, [&](const AttentionWork& work, int kv_head, int first_key) {
    constexpr int kAhead = (kCodeStages - 1) * kKeyTile;
    Turn copy;
#pragma unroll 1
    for (int key = first_key; key < work.key_end + kAhead; key += kKeyTile) {
      if (key < work.key_end) {
        const uint4* page = static_cast<const uint4*>(args.kv.data) +
                            int64_t{FirstLine(args, work, kv_head, key, warp)} * kLinePieces;
#pragma unroll
        for (int i = 0; i < kPieces; ++i) {
          CopyAsync(&shared.codes[copy.stage][i][thread], page + (i * kWarpSize + lane), true);
        }
      }
      CommitCopies();
      copy.Advance(kCodeStages);
      if (key < first_key + kAhead) continue;
      AwaitCopies<kCodeStages - 1>();
      widen(copy.stage);
    }
  });
}

// A warpgroup's queries of one piece of work.
template <typename Head>
class GroupAttention {
  using T = typename Head::Activation;
  using Operand = typename Head::Operand;

 public:
  __device__ GroupAttention(const AttendArgs& args, const AttentionWork& work, int kv_head,
                            WideShared<Head>& shared)
      : args_(args), work_(work), kv_head_(kv_head), shared_(shared) {
#pragma unroll
    for (int q = 0; q < 2; ++q) {
      const Query query = Own(q);
      key_counts_[q] = query.key_count;
      query.Load<T, Operand>(args.queries, q, queries_);
    }
  }

  __device__ __forceinline__ void Run(int key, Turn& turn) {
    shared_.barriers.AwaitFilled(turn);
    StartScores(turn.stage);
    AwaitGroupMmas();
    Pin(scores_);
    Mask(key);
    Raise();
    Weigh();
    PackWeights<Operand>(scores_, weights_);
    bool restarted = false;
#pragma unroll 1
    for (key += kKeyTile; key < work_.key_end; key += kKeyTile) {
      const int last_stage = turn.stage;
      turn.Advance(kWideStages);
      shared_.barriers.AwaitFilled(turn);
      Rescale(restarted);
      StartScores(turn.stage);
      StartValues(last_stage);
      AwaitGroupMmas<1>();
      Pin(scores_);
      restarted = key % kKeySegment == 0;
      if (restarted) {
        ended_[0] = segment_.TakeTotals(0);
        ended_[1] = segment_.TakeTotals(1);
      }
      // Each branch has its own Raise, which the comments keep the compiler from merging.
      if (key + kKeyTile > work_.least_key_count || key < FirstKey(work_.key_end, args_.window)) {
        Mask(key);
        Raise();
        asm volatile("// masked");
      } else {
        Raise();
        asm volatile("// plain");
      }
      Weigh();
      AwaitValues(last_stage);
      PackWeights<Operand>(scores_, weights_);
    }
    Rescale(restarted);
    StartValues(turn.stage);
    AwaitValues(turn.stage);
    turn.Advance(kWideStages);
    Finish();
  }

 private:
  static constexpr int kSteps = Head::kDim / 16;

  // Looked up again where needed, since registers are scarce.
  __device__ Query Own(int q) const {
    return Query::Of(args_, work_, kv_head_,
                     threadIdx.x / kWarpSize * 16 + q * 8 + threadIdx.x % kWarpSize / 4);
  }

  __device__ __forceinline__ void StartScores(int stage) {
    constexpr int kLineSteps = kLineBytes / kDepthBytes;
    const auto keys = GroupOperand::At(shared_.tiles[stage][0]);
    BeginGroupMmas();
#pragma unroll
    for (int k = 0; k < kSteps; ++k) {
      GroupMma<Operand>(scores_, queries_[k],
                        keys.After(k / kLineSteps * kKvPanelBytes + k % kLineSteps * kDepthBytes),
                        k > 0);
    }
    EndGroupMmas();
  }

  __device__ __forceinline__ void Mask(int key) {
#pragma unroll
    for (int q = 0; q < 2; ++q)
      MaskScores(q, FirstKey(key_counts_[q], args_.window) - key, key_counts_[q] - key, scores_);
  }

  __device__ __forceinline__ void Raise() {
#pragma unroll
    for (int q = 0; q < 2; ++q) decay_[q] = segment_.Raise(q, scores_, args_.log2_scale);
  }

  __device__ __forceinline__ void Weigh() {
#pragma unroll
    for (int i = 0; i < kKeyTile / 4; ++i) segment_.Weigh(i % 2, scores_[i / 2]);
    Pin(scores_);
  }

  // Brings the values' sums to the maximum of the last tile weighed.
  __device__ __forceinline__ void Rescale(bool restarted) {
    if (restarted) {
      folded_.FoldAll(0, ended_[0], segment_);
      folded_.FoldAll(1, ended_[1], segment_);
    } else {
#pragma unroll
      for (int i = 0; i < Head::kDim / 4; ++i) segment_.Decay(i % 2, i / 2, decay_[i % 2]);
    }
    Pin(weights_);
    Pin(segment_.values);
  }

  __device__ __forceinline__ void StartValues(int stage) {
    const auto values = GroupOperand::At(shared_.tiles[stage][1], kKvPanelBytes);
    BeginGroupMmas();
#pragma unroll
    for (int k = 0; k < kKeyTile / 16; ++k)
      GroupMma<Operand, 1>(segment_.values, weights_[k], values.After(k * 16 * kLineBytes));
    EndGroupMmas();
  }

  __device__ __forceinline__ void AwaitValues(int stage) {
    AwaitGroupMmas();
    Pin(segment_.values);
    shared_.barriers.Release(stage);
  }

  __device__ __forceinline__ void Finish() {
#pragma unroll
    for (int q = 0; q < 2; ++q) folded_.FoldAll(q, segment_.TakeTotals(q), segment_);
#pragma unroll
    for (int q = 0; q < 2; ++q) {
      const Query query = Own(q);
      if (query.key_count == 0) continue;
      folded_.Write(q, args_.value_scale,
                    args_.out.Row<T>(query.row) + int64_t{query.head} * Head::kDim);
    }
  }

  const AttendArgs& args_;
  const AttentionWork& work_;
  int kv_head_;
  WideShared<Head>& shared_;
  int key_counts_[2];
  uint32_t queries_[kSteps][4];
  TileScores scores_;
  TileWeights weights_;
  // For Rescale: the last tile's factors, or the totals of the segment before it.
  float decay_[2];
  float2 ended_[2] = {};
  QuerySums<Head::kDim> segment_;
  QuerySums<Head::kDim> folded_;
};

template <typename Head>
__global__ void __launch_bounds__((kQueryGroups + 1) * kGroupThreads, 1)
    WideAttendKernel([[maybe_unused]] const __grid_constant__ WideArgs args) {
#ifdef OUTRIDER_HAS_WARPGROUPS
  extern __shared__ __align__(1024) uint4 wide_memory[];
  auto& shared = *reinterpret_cast<WideShared<Head>*>(wide_memory);
  shared.barriers.Init(kGroupWarps, kQueryGroups * kGroupWarps);
  AwaitEarlierKernels();
  const int group = GroupIndex();
  if (group == kQueryGroups) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 24;");
    const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize % kGroupWarps, 0);
    if constexpr (Head::kIsFp8) {
      WidenPages(args.attend, shared, warp);
    } else if (IsElected()) {
      CopyPages(args, shared, warp);
    }
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 240;");
    Turn turn;
    ForEachWideWork(args.attend, [&](const AttentionWork& work, int kv_head, int key) {
      GroupAttention<Head>(args.attend, work, kv_head, shared).Run(key, turn);
    });
  }
#else
  AwaitEarlierKernels();
#endif
}

}  // namespace

void LaunchWideAttend(const CudaQueue& queue, const AttendArgs& args) {
  const KvLayer& kv = args.kv;
  WideArgs wide = {.attend = args};
  if (!kv.is_fp8) {
    wide.lines = DescribePanels({kv.data, args.out.type, kv.lines, kv.head_dim, kv.head_dim},
                                kPageTokens, 1);
  }
  WithHeadType(args.out.type, kv, [&]<typename Head>(Head) {
    if constexpr (Head::kDim <= kWidestWideHead) {
      const auto kernel = WideAttendKernel<Head>;
      const Grid grid = {dim3(queue.multiprocessors), dim3((kQueryGroups + 1) * kGroupThreads),
                         sizeof(WideShared<Head>)};
      CheckCuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                     grid.shared_bytes),
                "setting up attention");
      Launch(queue, "attention for prompts", kernel, grid, wide);
    }
  });
}

}  // namespace outrider
