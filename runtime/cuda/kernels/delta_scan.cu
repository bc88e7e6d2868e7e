// Takes recurrent states through their tracks. A warp keeps one tile in its registers, and a team
// the same tile of up to four value heads that share a key head. Two more warps work ahead of
// those: one fetches records, and one solves for each chunk's terms.
#include <algorithm>
#include <bit>
#include <tuple>

#include "kernel_parts/row_steps.cuh"
#include "kernel_parts/shared_bytes.h"
#include "kernel_parts/stage_ring.cuh"
#include "runtime/cuda/kernels/delta_rule.h"
#include "runtime/cuda/kernels/delta_tile.cuh"

namespace outrider {
namespace {

constexpr int kMostTeamHeads = kWarpSize / kChunkRows;
constexpr int kHelpingWarps = 2;
constexpr int kMostScanStages = 6;
constexpr int kMostScanWarps = 12;

struct ScanLaunch {
  DeltaScanArgs first_layer;
  // Empty in a replay.
  Matrix out;
  int layers;
  // A set of teams takes a track through a layer.
  int set_teams;
  int sets;
  // Whether a set fills one block before the next. Otherwise it has a team in each.
  bool packs;
  int stages;
};

// The teams' rings of chunks follow these.
struct TeamShared {
  ChunkOverlaps overlaps;
  StageBarriers<kMostScanStages> barriers;
  SharedBarrier solved[kMostScanStages];
};

// A warp's place in its team's ring.
template <typename Chunk>
struct ChunkRing {
  __device__ Chunk& Present() const { return chunks[turn.stage]; }
  __device__ SharedBarrier& Solved() const { return shared.solved[turn.stage]; }
  __device__ void Advance() { turn.Advance(stages); }

  TeamShared& shared;
  Chunk* chunks;
  int stages;
  Turn turn = {};
};

// Calls visit(layer, track) for each of the set's that has chunks.
template <typename Visit>
__device__ void ForEachTrack(const ScanLaunch& launch, int set, const Visit& visit) {
  const DeltaScanArgs& args = launch.first_layer;
#pragma unroll 1
  for (int index = set; index < args.track_count * launch.layers; index += launch.sets) {
    const int number = launch.layers == 1 ? index : index / launch.layers;
    const DeltaTrack track = args.tracks[number];
    if (track.chunk_count == 0) return;
    visit(args.OfLayer(index - number * launch.layers), track);
  }
}

// The warp that fetches. Each quad takes a row, and what is missing becomes zeros.
template <typename T, int kHeads>
class ChunkFeed {
  using Chunk = StagedChunk<T, kHeads>;

 public:
  __device__ ChunkFeed(const ScanLaunch& launch, int first_head, int tile,
                       const ChunkRing<Chunk>& ring)
      : has_results_(launch.out.data != nullptr), ring_(ring) {
    const DeltaShape& shape = launch.first_layer.shape;
    const int head = first_head + min(Lane(), kHeads - 1);
    const int within = tile * kTileColumns;
    key_at_ = first_head / shape.Sharing() * kKeyBytes;
    gates_at_ = shape.GatesAt() + head * sizeof(DeltaGates);
    values_at_ = shape.ValuesAt() + (head * shape.value_dim + within) * sizeof(T);
    has_whole_tile_ = within + kTileColumns <= shape.value_dim;
  }

  __device__ void Run(const DeltaScanArgs& args, const DeltaTrack& track) {
    const int place = threadIdx.x / kRowLanes;
    const DeltaChunk* chunks = args.chunks + track.first_chunk;
    const auto read = [&](int index) {
      return std::tuple(chunks[index].rows[place], chunks[index].restarts, chunks[index].folds);
    };
    auto next = read(0);
#pragma unroll 1
    for (int index = 0; index < track.chunk_count; ++index, ring_.Advance()) {
      const auto [row, restarts, folds] = next;
      next = read(min(index + 1, track.chunk_count - 1));
      const std::byte* record = args.RecordOf(row, place, track.source);
      if (row < 0 && record != nullptr) Prefetch(record);
      AwaitEarlierKernels();
      ring_.shared.barriers.AwaitRoom(ring_.turn);
      Chunk& to = ring_.Present();
      const bool has_result = row >= 0 && has_results_;
      const std::byte* from = record != nullptr ? record : args.records.data;
      CopyVectors(from, __ballot_sync(kAllLanes, record != nullptr),
                  __ballot_sync(kAllLanes, has_result), args.shape.QueriesAt(), to);
      if (Lane() < kHeads) CopyHead(from, record != nullptr, to.rows[place]);
      if (Lane() == 0) to.plan.rows[place] = has_result ? row : kNoRow;
      if (threadIdx.x == 0) {
        to.plan.restarts = restarts;
        to.plan.folds = folds;
      }
      SharedBarrier& filled = ring_.shared.barriers.Filled(ring_.turn);
      filled.ArriveAfterCopies();
      filled.Arrive();
    }
  }

 private:
  static constexpr int kRowLanes = kWarpSize / kChunkRows;
  static constexpr int kKeyBytes = kDeltaHead * sizeof(float);

  __device__ static int Lane() { return threadIdx.x % kRowLanes; }

  __device__ void Prefetch(const std::byte* record) const {
    PrefetchToL2(record + key_at_ + ptrdiff_t{Lane()} * (kKeyBytes / kRowLanes));
    PrefetchToL2(record + gates_at_);
    PrefetchToL2(record + values_at_);
  }

  // All lanes take each key and query together, so that L2 is asked for whole lines. The masks have
  // the lanes whose row has a record, and a query.
  __device__ void CopyVectors(const std::byte* record, unsigned has_key, unsigned has_query,
                              int queries_at, Chunk& to) const {
    static_assert(kKeyBytes == kWarpSize * sizeof(uint4));
    const int within = threadIdx.x * sizeof(uint4);
#pragma unroll
    for (int row = 0; row < kChunkRows; ++row) {
      const int lane = row * kRowLanes;
      const auto* from = std::bit_cast<const std::byte*>(
          __shfl_sync(kAllLanes, std::bit_cast<uintptr_t>(record + key_at_), lane));
      auto* key = reinterpret_cast<std::byte*>(to.rows[row].vectors) + within;
      CopyAsync(key, from + within, (has_key >> lane & 1) != 0);
      CopyAsync(key + kKeyBytes, from + within + queries_at, (has_query >> lane & 1) != 0);
    }
  }

  __device__ void CopyHead(const std::byte* record, bool exists, typename Chunk::Row& to) const {
    const std::byte* values = record + values_at_;
    CopyAsync(to.gates + Lane(), record + gates_at_, exists);
    CopyAsync(to.values[Lane()], values, exists);
    CopyAsync(to.values[Lane()] + kLoadElements / kLaneColumns,
              has_whole_tile_ ? values + sizeof(uint4) : values, exists);
  }

  bool has_results_;
  ChunkRing<Chunk> ring_;
  // In a record, of the team's key and of the lane's head.
  int key_at_;
  int gates_at_;
  int values_at_;
  bool has_whole_tile_;
};

// The warp that solves. A lane has one head and one row's rest, and those left over repeat others.
template <typename T, int kHeads>
__device__ void SolveTrack(const DeltaTrack& track, ChunkRing<StagedChunk<T, kHeads>>& ring) {
  const int lane = threadIdx.x;
#pragma unroll 1
  for (int index = 0; index < track.chunk_count; ++index, ring.Advance()) {
    ring.shared.barriers.AwaitFilled(ring.turn);
    FindOverlaps(ring.Present(), lane, ring.shared.overlaps);
    __syncwarp();
    SolveTerms(ring.shared.overlaps, min(lane / kChunkRows, kHeads - 1), lane % kChunkRows,
               ring.Present());
    __syncwarp();
    if (lane == 0) ring.Solved().Arrive();
  }
}

// A warp that holds a tile.
template <typename T, int kHeads>
class TileScan {
  using Chunk = StagedChunk<T, kHeads>;

 public:
  // `member` is its place in the team.
  __device__ TileScan(const ScanLaunch& launch, int member, int head, int tile,
                      const ChunkRing<Chunk>& ring)
      : member_(member), ring_(ring), out_stride_(launch.out.stride), held_(threadIdx.x) {
    const DeltaShape& shape = launch.first_layer.shape;
    const int within = tile * kTileColumns + held_.Quarter() * kLaneColumns;
    tile_at_ = (head * shape.HeadTiles() + tile) * kTileFloats * int{sizeof(float)} +
               static_cast<int>(threadIdx.x * sizeof(float4));
    out_ =
        within < shape.value_dim ? launch.out.Row<T>(0) + head * shape.value_dim + within : nullptr;
  }

  __device__ void Run(const DeltaScanArgs& args, const DeltaTrack& track) {
    const auto tile_of = [&](int state) {
      return state == kNowhere ? nullptr : args.states.At<float4>(state, tile_at_);
    };
    // The lists' upload lies between this and whatever wrote the state.
    held_.Load(tile_of(track.source));
    int store = track.first_store;
    const int end = store + track.store_count;
    const auto next_due = [&] { return store < end ? args.stores[store].chunk : kNowhere; };
    int due = next_due();
    AwaitEarlierKernels();
#pragma unroll 1
    for (int index = 0;; ++index, ring_.Advance()) {
      for (; due == index; due = next_due()) held_.Store(tile_of(args.stores[store++].state));
      if (index == track.chunk_count) return;
      ring_.Solved().AwaitPhase(ring_.turn.lap & 1);
      const Chunk& chunk = ring_.Present();
      const bool folds = chunk.plan.folds;
      if (chunk.plan.restarts) held_.Load(tile_of(track.base));
      if (folds) {
        Step<true>(chunk);
      } else {
        Step<false>(chunk);
      }
      __syncwarp();
      ring_.shared.barriers.Release(ring_.turn.stage);
    }
  }

 private:
  template <bool kFolds>
  __device__ __forceinline__ void Step(const Chunk& chunk) {
    float results[kLaneColumns];
    held_.Step<kFolds>(chunk, member_, results);
    const int row = chunk.plan.rows[held_.Quad()];
    StoreIf(row >= 0 && out_ != nullptr, out_ + uint64_t{out_stride_} * static_cast<uint32_t>(row),
            {PackPair<T>(results[0], results[1]), PackPair<T>(results[2], results[3])});
  }

  // With no branch, which would keep the compiler from mixing the work around it.
  __device__ static void StoreIf(bool wanted, void* to, uint2 bits) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.v2.b32 [%1], {%2, %3}; }"
                 :
                 : "r"(uint32_t{wanted}), "l"(to), "r"(bits.x), "r"(bits.y));
  }

  int member_;
  ChunkRing<Chunk> ring_;
  uint32_t out_stride_;
  HeldTile held_;
  int tile_at_;
  // The lane's columns of row 0, or null if the head ends before them.
  T* out_;
};

// A block is (lanes, a team's warps, teams).
template <typename T, int kHeads>
__global__ void __launch_bounds__(kMostScanWarps* kWarpSize, 1)
    DeltaScanKernel(const __grid_constant__ ScanLaunch launch) {
  extern __shared__ uint4 scan_memory[];
  LetLaterKernelsStart();
  // The shuffles show the compiler that a warp agrees.
  const int own_team = __shfl_sync(kAllLanes, threadIdx.z, 0);
  // The helpers are first and last. It turns from team to team, among the schedulers.
  constexpr int kMembers = kHeads + kHelpingWarps;
  const int member =
      __shfl_sync(kAllLanes, (threadIdx.y + threadIdx.z + kMembers - 1) % kMembers, 0);
  using Chunk = StagedChunk<T, kHeads>;
  // This shuffle keeps it from asking for the address again at every chunk.
  auto* teams = static_cast<TeamShared*>(
      __cvta_shared_to_generic(__shfl_sync(kAllLanes, SharedAddress(scan_memory), 0)));
  ChunkRing<Chunk> ring = {teams[own_team],
                           reinterpret_cast<Chunk*>(teams + blockDim.z) + own_team * launch.stages,
                           launch.stages};
  if (threadIdx.y == 0 && threadIdx.x < kMostScanStages) ring.shared.solved[threadIdx.x].Init(1);
  ring.shared.barriers.Init(2 * kWarpSize, kHeads);
  const int team =
      launch.packs ? blockIdx.x * blockDim.z + own_team : own_team * gridDim.x + blockIdx.x;
  const int set = team / launch.set_teams;
  if (set >= launch.sets) return;
  const int head_tiles = launch.first_layer.shape.HeadTiles();
  const int first_head = team % launch.set_teams / head_tiles * kHeads;
  const int tile = team % head_tiles;
  if (member == kHeads) {
    ChunkFeed<T, kHeads> feed(launch, first_head, tile, ring);
    ForEachTrack(launch, set,
                 [&](const auto& layer, const auto& track) { feed.Run(layer, track); });
    // No copy may outlast its thread.
    CommitCopies();
    AwaitCopies<0>();
  } else if (member > kHeads) {
    ForEachTrack(launch, set,
                 [&](const auto& /*layer*/, const auto& track) { SolveTrack(track, ring); });
  } else {
    TileScan<T, kHeads> scan(launch, member, first_head + member, tile, ring);
    ForEachTrack(launch, set,
                 [&](const auto& layer, const auto& track) { scan.Run(layer, track); });
  }
  if (blockIdx.x == 0) AwaitEarlierKernels();
}

// A block fills a multiprocessor with teams. Those of a lone prompt have one each. Those of a few
// rows are packed instead, which lets the next product start on its weights elsewhere.
template <int kHeads = kMostTeamHeads>
void LaunchScanKernel(const CudaQueue& queue, const DeltaScanArgs& args, const Matrix& out,
                      int layers) {
  const DeltaShape& shape = args.shape;
  if constexpr (kHeads > 1) {
    if (shape.Sharing() % kHeads != 0)
      return LaunchScanKernel<kHeads - 1>(queue, args, out, layers);
  }
  constexpr int kMembers = kHeads + kHelpingWarps;
  // Older cards have less shared memory.
  const int teams = queue.is_hopper ? kMostScanWarps / kMembers : 2;
  const size_t room = (queue.is_hopper ? kHopperSharedBytes : kLeastSharedBytes) / teams;
  const int set_teams = shape.value_heads / kHeads * shape.HeadTiles();
  const int sets =
      std::min(args.track_count * layers, teams * std::max(queue.multiprocessors / set_teams, 1));
  const bool packs = out.rows <= kFewDeltaRows;
  const int blocks = packs ? CeilDiv(sets * set_teams, teams) : CeilDiv(sets, teams) * set_teams;
  WithElementType(shape.type, [&]<typename T>(T) {
    const auto kernel = DeltaScanKernel<T, kHeads>;
    constexpr size_t kChunkBytes = sizeof(StagedChunk<T, kHeads>);
    const int stages = std::min<int>(kMostScanStages, (room - sizeof(TeamShared)) / kChunkBytes);
    const size_t bytes = teams * (sizeof(TeamShared) + stages * kChunkBytes);
    CheckCuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
              "setting up the delta rule");
    Launch(queue, "the delta rule", kernel, {dim3(blocks), dim3(kWarpSize, kMembers, teams), bytes},
           ScanLaunch{args, out, layers, set_teams, sets, packs, stages});
  });
}

}  // namespace

void LaunchDeltaScan(const CudaQueue& queue, const DeltaScanArgs& args, const Matrix& out,
                     int layers) {
  LaunchScanKernel(queue, args, out, layers);
}

}  // namespace outrider
