// The shared memory of the warpgroup attention kernel, and the warps that fill it.
#pragma once

#include <array>

#include "kernel_parts/bulk_copy.cuh"
#include "kernel_parts/stage_ring.cuh"
#include "kernel_parts/warpgroup.cuh"
#include "runtime/cuda/kernels/query_sums.cuh"

namespace outrider {

// Two blocks share a piece of work, and read 16-bit KV once for both, which spares L2.
inline constexpr int kBlockQueries = kWideQueryTile / kPairBlocks;
inline constexpr int kQueryGroups = kBlockQueries / kGroupRows;
inline constexpr int kQueryThreads = kQueryGroups * kGroupThreads;

struct WideArgs {
  // The layer's keys and values as rows. Not for FP8.
  CUtensorMap lines;
  AttendArgs attend;
};

// A ring of tiles, each as panels of swizzled lines.
template <int kTileLines, int kTileColumns, int kTileStages>
struct alignas(1024) PanelRing {
  static constexpr int kStages = kTileStages;
  static constexpr int kPanels = kTileColumns / kPanelColumns;
  static constexpr int kPanelBytes = kTileLines * kLineBytes;

  // Of the `tile`th to pass through it.
  __device__ static Turn TurnOf(unsigned tile) {
    return {static_cast<int>(tile % kStages), static_cast<int>(tile / kStages)};
  }
  // The `piece`th 16 bytes of a line.
  __device__ uint4& At(int stage, int line, int piece) {
    return *reinterpret_cast<uint4*>(tiles[stage][piece / 8] + SwizzledAt(line, piece % 8));
  }

  std::byte tiles[kStages][kPanels][kPanelBytes];
};

template <typename Head>
struct WideShared {
  // Of the values. Several blocks share a wider head, and each computes all of its scores. FP8's
  // codes leave no room for a whole one of 256.
  static constexpr int kColumns =
      std::min(Head::kDim, kWarpColumns*(Head::kIsFp8 ? 1 : WideParts(Head::kDim)));
  static constexpr int kParts = Head::kDim / kColumns;
  static constexpr int kFetchingWarps = std::min(Head::kKeyTile / kPageTokens, kGroupWarps);
  static constexpr int kWarpKeys = Head::kKeyTile / kFetchingWarps;
  static constexpr bool kSharesKv = !Head::kIsFp8;
  // Of the blocks of folded sums, those in shared memory, and those in the workspace.
  static constexpr int kSpilledBlocks = kColumns > kWarpColumns ? 7 : Head::kDim == 128 ? 4 : 0;
  static constexpr int kStoredBlocks = kColumns > kWarpColumns ? 24 : 0;

  // Each lane's pieces of a tile in FP8.
  template <int kWidth>
  using Codes = uint4[Head::kIsFp8 ? kWarpKeys * kWidth / 16 / kWarpSize : 1][kGroupThreads];
  using Keys =
      PanelRing<Head::kKeyTile, Head::kDim, (Head::kIsFp8 || Head::kDim > kWarpColumns ? 2 : 3)>;
  using Values = PanelRing<Head::kKeyTile, kColumns, 2>;

  PanelRing<kBlockQueries, Head::kDim, 1> queries;
  Keys keys;
  Values values;
  Codes<Head::kDim> key_codes;
  Codes<kColumns> value_codes;
  float4 spilled[std::max(kSpilledBlocks, 1)][kQueryThreads];
  StageBarriers<1> query_barriers;
  StageBarriers<Keys::kStages> key_barriers;
  StageBarriers<Values::kStages> value_barriers;
};

// What a block does at a time.
struct WideTask {
  // The block's `index`th.
  __device__ Query QueryAt(const AttendArgs& args, int index) const {
    return Query::Of(args, work, kv_head, blockIdx.x % kPairBlocks * kBlockQueries + index);
  }

  AttentionWork work;
  int kv_head;
  int first_column;
  // How many tasks the block had before, and how many tiles of keys those had.
  int round;
  int first_tile;
};

// Calls action(task) for the block's share. The grid is fixed, for graphs. Pairs deal the list out
// back and forth, which evens their loads.
template <typename Head, typename Action>
__device__ __forceinline__ void ForEachWideTask(const AttendArgs& args, const Action& action) {
  using Shared = WideShared<Head>;
  const int per_work = args.kv.kv_heads * Shared::kParts;
  const int count = args.work[-1].query_count * per_work;
  const int pairs = gridDim.x / kPairBlocks;
  const int pair = blockIdx.x / kPairBlocks;
#pragma unroll 1
  for (int round = 0, tiles = 0;; ++round) {
    const int index = round * pairs + (round % 2 == 0 ? pair : pairs - 1 - pair);
    if (index >= count) return;
    const AttentionWork work = args.work[args.work[-1].first_query + index / per_work];
    action(WideTask{work, index % per_work / Shared::kParts,
                    index % Shared::kParts * Shared::kColumns, round, tiles});
    // The shuffle shows the compiler that a warp agrees, which spares it scarce registers.
    tiles =
        __shfl_sync(kAllLanes, tiles + CeilDiv(work.key_end - work.key_begin, Head::kKeyTile), 0);
  }
}

// One fetching warp's part in a task.
template <typename Head>
class WideFeed {
  using Shared = WideShared<Head>;
  static constexpr int kWarpPages = Shared::kWarpKeys / kPageTokens;

 public:
  __device__ WideFeed(const WideArgs& args, const WideTask& task, Shared& shared, int warp)
      : args_(args), task_(task), shared_(shared), warp_(warp) {}

  // The queries come after the first tile, since their place is the last to come free.
  __device__ __forceinline__ void Run() {
    const AttentionWork& work = task_.work;
    Lines lines = Locate(work.key_begin);
    Lines next = lines;
    if constexpr (Head::kIsFp8) {
      CopyCodes<Head::kDim>(shared_.key_codes, lines, 0, 0);
      CopyCodes<Shared::kColumns>(shared_.value_codes, lines, kPageTokens, task_.first_column);
    } else {
      CopyPages(shared_.keys, shared_.key_barriers, task_.first_tile, lines, 0, 0);
    }
#pragma unroll 1
    for (int key = work.key_begin, tile = task_.first_tile; key < work.key_end;
         key += Head::kKeyTile, ++tile, lines = next) {
      next = Locate(key + Head::kKeyTile);
      if constexpr (Head::kIsFp8) {
        Widen<WidenKeys>(shared_.key_codes, shared_.keys, shared_.key_barriers, tile);
        CopyCodes<Head::kDim>(shared_.key_codes, next, 0, 0);
        Widen<WidenValues>(shared_.value_codes, shared_.values, shared_.value_barriers, tile);
        CopyCodes<Shared::kColumns>(shared_.value_codes, next, kPageTokens, task_.first_column);
      } else {
        // The next keys are needed about when these values are, and have room sooner.
        if (key + Head::kKeyTile < work.key_end)
          CopyPages(shared_.keys, shared_.key_barriers, tile + 1, next, 0, 0);
        CopyPages(shared_.values, shared_.value_barriers, tile, lines, kPageTokens,
                  task_.first_column);
      }
      if (key == work.key_begin) CopyQueries();
    }
    if constexpr (Head::kIsFp8) AwaitCopies<0>();
  }

 private:
  // The rows of the layer at which the warp's pages of a tile begin.
  using Lines = std::array<int, kWarpPages>;

  __device__ static int Lane() { return threadIdx.x % kWarpSize; }

  // Past the last page it finds that one again, whose values are finite like all that are stored.
  __device__ __forceinline__ Lines Locate(int key) const {
    const AttendArgs& args = args_.attend;
    Lines lines;
#pragma unroll
    for (int i = 0; i < kWarpPages; ++i) {
      const int page =
          min(key / kPageTokens + warp_ * kWarpPages + i, (task_.work.key_end - 1) / kPageTokens);
      lines[i] = args.kv.FirstLine(args.kv.place.Find(args.pages[task_.work.first_page + page]),
                                   task_.kv_head);
    }
    return lines;
  }

  // After the warp's ordinary stores.
  __device__ static void Publish(SharedBarrier& filled) {
    FenceBeforeCopies();
    __syncwarp();
    if (Lane() == 0) filled.Arrive();
  }

  // Two lanes take each query.
  __device__ __forceinline__ void CopyQueries() {
    const AttendArgs& args = args_.attend;
    const auto for_each_line = [&](const auto& action) {
#pragma unroll 1
      for (int line = warp_ * 16 + Lane() / 2; line < kBlockQueries;
           line += Shared::kFetchingWarps * 16)
        action(line);
    };
    shared_.query_barriers.AwaitRoom({0, task_.round});
    for_each_line([&](int line) {
      const Query query = task_.QueryAt(args, line);
      const auto* from = reinterpret_cast<const uint4*>(query.Elements<Head>(args));
#pragma unroll 1
      for (int piece = Lane() % 2; piece < Head::kDim / 8; piece += 2)
        CopyAsync(&shared_.queries.At(0, line, piece), from + piece, true);
    });
    CommitCopies();
    AwaitCopies<0>();
    if constexpr (Head::kIsFp8) {
      for_each_line([&](int line) {
        const auto operand = [&](uint32_t pair) {
          return QueryOperand<Head>(pair, args.query_scale);
        };
#pragma unroll 1
        for (int piece = Lane() % 2; piece < Head::kDim / 8; piece += 2) {
          uint4& pairs = shared_.queries.At(0, line, piece);
          pairs = {operand(pairs.x), operand(pairs.y), operand(pairs.z), operand(pairs.w)};
        }
      });
    }
    Publish(shared_.query_barriers.Filled({0, task_.round}));
  }

  template <typename Ring, typename Barriers>
  __device__ __forceinline__ void CopyPages(Ring& ring, Barriers& barriers, int tile,
                                            const Lines& lines, int first_line, int first_column) {
    const Turn turn = Ring::TurnOf(tile);
    barriers.AwaitRoom(turn);
    if (IsElected()) {
      SharedBarrier& filled = barriers.Filled(turn);
      filled.ArriveExpecting(Ring::kPanels * Shared::kWarpKeys * kLineBytes);
      // Both blocks have a warp for these pages, and one of them copies for the two.
      if (warp_ % kPairBlocks != blockIdx.x % kPairBlocks) return;
#pragma unroll
      for (int i = 0; i < kWarpPages * Ring::kPanels; ++i) {
        const int page = i / Ring::kPanels;
        const int panel = i % Ring::kPanels;
        CopyBoxToPair(
            &ring.tiles[turn.stage][panel][(warp_ * kWarpPages + page) * kPageTokens * kLineBytes],
            args_.lines, lines[page] + first_line, first_column / kPanelColumns + panel, filled);
      }
    }
  }

  // A lane widens the codes that it has copied itself. A warp takes 8 lines of a panel at a time,
  // which meets no bank conflict.
  template <int kWidth, int kPieces>
  __device__ __forceinline__ void CopyCodes(uint4 (&codes)[kPieces][kGroupThreads],
                                            const Lines& lines, int first_line, int first_column) {
    constexpr int kPanels = kWidth / kPanelColumns;
    constexpr int kLinePieces = Head::kDim / 16;
#pragma unroll
    for (int page = 0; page < kWarpPages; ++page) {
      const uint4* from = reinterpret_cast<const uint4*>(args_.attend.kv.place.data) +
                          int64_t{lines[page] + first_line + Lane() / 4} * kLinePieces +
                          first_column / 16 + Lane() % 4;
#pragma unroll
      for (int i = 0; i < 2 * kPanels; ++i) {
        CopyAsync(&codes[page * 2 * kPanels + i][threadIdx.x % kGroupThreads],
                  from + (i / kPanels * 8 * kLinePieces + i % kPanels * 4), true);
      }
    }
    CommitCopies();
  }

  template <uint2 (*kWidenFour)(uint32_t), int kPieces, typename Ring, typename Barriers>
  __device__ __forceinline__ void Widen(const uint4 (&codes)[kPieces][kGroupThreads], Ring& ring,
                                        Barriers& barriers, int tile) {
    AwaitCopies<1>();
    const Turn turn = Ring::TurnOf(tile);
    barriers.AwaitRoom(turn);
    const int line = warp_ * Shared::kWarpKeys + Lane() / 4;
    uint4* even = &ring.At(turn.stage, line, Lane() % 4 * 2);
    uint4* odd = &ring.At(turn.stage, line, Lane() % 4 * 2 + 1);
#pragma unroll
    for (int i = 0; i < kPieces; ++i) {
      const uint4 own = codes[i][threadIdx.x % kGroupThreads];
      const uint2 wide[] = {kWidenFour(own.x), kWidenFour(own.y), kWidenFour(own.z),
                            kWidenFour(own.w)};
      const int later =
          (i / Ring::kPanels * 8 * kLineBytes + i % Ring::kPanels * Ring::kPanelBytes) / 16;
      even[later] = {wide[0].x, wide[1].x, wide[2].x, wide[3].x};
      odd[later] = {wide[0].y, wide[1].y, wide[2].y, wide[3].y};
    }
    Publish(barriers.Filled(turn));
  }

  const WideArgs& args_;
  const WideTask& task_;
  Shared& shared_;
  int warp_;
};

}  // namespace outrider
