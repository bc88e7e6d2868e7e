// Takes recurrent states through their tracks. A warp keeps one tile in its registers, and a team
// the same tile of up to four value heads that share a key head. One more warp fetches its records.
#include <algorithm>

#include "kernel_parts/row_steps.cuh"
#include "kernel_parts/stage_ring.cuh"
#include "runtime/cuda/kernels/delta_rule.h"
#include "runtime/cuda/kernels/delta_tile.cuh"

namespace outrider {
namespace {

constexpr int kScanStages = 4;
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
};

template <typename T>
struct TeamShared {
  StagedChunk<T> chunks[kScanStages];
  StageBarriers<kScanStages> barriers;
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
 public:
  __device__ ChunkFeed(const ScanLaunch& launch, int first_head, int tile, TeamShared<T>& shared)
      : has_results_(launch.out.data != nullptr), shared_(shared) {
    const DeltaShape& shape = launch.first_layer.shape;
    const int head = first_head + min(Lane(), kHeads - 1);
    const int within = tile * kTileColumns;
    key_at_ = first_head / shape.Sharing() * kKeyBytes + Lane() * int{sizeof(uint4)};
    gates_at_ = shape.GatesAt() + head * sizeof(DeltaGates);
    values_at_ = shape.ValuesAt() + (head * shape.value_dim + within) * sizeof(T);
    has_whole_tile_ = within + kTileColumns <= shape.value_dim;
  }

  __device__ void Run(const DeltaScanArgs& args, const DeltaTrack& track) {
#pragma unroll 1
    for (int index = 0; index < track.chunk_count; ++index, turn_.Advance(kScanStages)) {
      const DeltaChunk& chunk = args.chunks[track.first_chunk + index];
      const int row = chunk.rows[OwnQuad()];
      const ChunkFlags flags = {chunk.restarts, chunk.folds};
      const std::byte* record = args.RecordOf(row, OwnQuad(), track.source);
      if (row < 0 && record != nullptr) Prefetch(record);
      AwaitEarlierKernels();
      shared_.barriers.AwaitRoom(turn_);
      StagedRow<T>& to = shared_.chunks[turn_.stage][OwnQuad()];
      const bool has_result = row >= 0 && has_results_;
      Copy(record != nullptr ? record : args.records.data, record != nullptr,
           has_result ? args.shape.QueriesAt() : 0, to);
      if (Lane() == 0) {
        to.row = has_result ? row : kNoRow;
        to.flags = flags;
      }
      SharedBarrier& filled = shared_.barriers.Filled(turn_);
      filled.ArriveAfterCopies();
      filled.Arrive();
    }
  }

 private:
  static constexpr int kRowLanes = kWarpSize / kChunkRows;
  static constexpr int kRowStep = kRowLanes * sizeof(uint4);
  static constexpr int kKeyBytes = kDeltaHead * sizeof(float);

  __device__ static int Lane() { return threadIdx.x % kRowLanes; }

  __device__ void Prefetch(const std::byte* record) const {
    const int to_own_line = Lane() * (kKeyBytes / kRowLanes - sizeof(uint4));
    PrefetchToL2(record + key_at_ + to_own_line);
    PrefetchToL2(record + gates_at_);
    PrefetchToL2(record + values_at_);
  }

  // `queries_at` is 0 for none.
  __device__ void Copy(const std::byte* record, bool exists, int queries_at,
                       StagedRow<T>& to) const {
    auto* key = reinterpret_cast<std::byte*>(to.vectors) + Lane() * sizeof(uint4);
#pragma unroll
    for (int byte = 0; byte < kKeyBytes; byte += kRowStep) {
      CopyAsync(key + byte, record + key_at_ + byte, exists);
      CopyAsync(key + kKeyBytes + byte, record + queries_at + key_at_ + byte, queries_at > 0);
    }
    if (Lane() >= kHeads) return;
    const std::byte* values = record + values_at_;
    CopyAsync(to.gates + Lane(), record + gates_at_, exists);
    CopyAsync(to.values[Lane()], values, exists);
    CopyAsync(to.values[Lane()] + kLoadElements / 2,
              has_whole_tile_ ? values + sizeof(uint4) : values, exists);
  }

  bool has_results_;
  TeamShared<T>& shared_;
  // In a record, of the lane's pieces.
  int key_at_;
  int gates_at_;
  int values_at_;
  bool has_whole_tile_;
  Turn turn_;
};

// A warp that computes.
template <typename T>
class TileScan {
 public:
  // `member` is its place in the team.
  __device__ TileScan(const ScanLaunch& launch, int member, int head, int tile,
                      TeamShared<T>& shared)
      : member_(member), shared_(shared), out_stride_(static_cast<int>(launch.out.stride)) {
    const DeltaShape& shape = launch.first_layer.shape;
    const int within = tile * kTileColumns + 2 * OwnQuad();
    tile_at_ = (head * shape.HeadTiles() + tile) * kTileFloats * int{sizeof(float)};
    out_ =
        within < shape.value_dim ? launch.out.Row<T>(0) + head * shape.value_dim + within : nullptr;
  }

  __device__ void Run(const DeltaScanArgs& args, const DeltaTrack& track) {
    const auto tile_of = [&](int state) {
      return state == kNowhere ? nullptr : args.states.At<float4>(state, tile_at_);
    };
    // The lists' upload lies between this and whatever wrote the state.
    HeldTile<T> held;
    held.Load(tile_of(track.source));
    int store = track.first_store;
    const int end = store + track.store_count;
    const auto next_due = [&] { return store < end ? args.stores[store].chunk : kNowhere; };
    int due = next_due();
    AwaitEarlierKernels();
#pragma unroll 1
    for (int index = 0;; ++index, turn_.Advance(kScanStages)) {
      for (; due == index; due = next_due()) held.Store(tile_of(args.stores[store++].state));
      if (index == track.chunk_count) return;
      shared_.barriers.AwaitFilled(turn_);
      const StagedChunk<T>& chunk = shared_.chunks[turn_.stage];
      if (chunk[0].flags.restarts) held.Load(tile_of(track.base));
      LaneSums results;
      held.Compute(chunk, member_, results);
      Write(chunk, results);
      __syncwarp();
      shared_.barriers.Release(turn_.stage);
    }
  }

 private:
  __device__ void Write(const StagedChunk<T>& chunk, const LaneSums& results) const {
#pragma unroll
    for (int own = 0; own < 2; ++own) {
      const int row = chunk[OwnEvenRow() + own].row;
      StoreIf(row >= 0 && out_ != nullptr, out_ + int64_t{row} * out_stride_,
              PackPair<T>(results[own], results[own + 2]));
    }
  }

  // With no branch, which would keep the compiler from mixing the work around it.
  __device__ static void StoreIf(bool wanted, void* to, uint32_t bits) {
    asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.b32 [%1], %2; }"
                 :
                 : "r"(uint32_t{wanted}), "l"(to), "r"(bits));
  }

  int member_;
  TeamShared<T>& shared_;
  int out_stride_;
  int tile_at_;
  // The lane's columns of row 0, or null if the head ends before them.
  T* out_;
  Turn turn_;
};

// A block is (lanes, a team's warps, teams).
template <typename T, int kHeads>
__global__ void __launch_bounds__(kMostScanWarps* kWarpSize, 1)
    DeltaScanKernel(const __grid_constant__ ScanLaunch launch) {
  extern __shared__ uint4 scan_memory[];
  LetLaterKernelsStart();
  // The shuffles show the compiler that a warp agrees.
  const int own_team = __shfl_sync(kAllLanes, threadIdx.z, 0);
  // It turns from team to team, which shares the work out among the schedulers.
  const int member = __shfl_sync(kAllLanes, (threadIdx.y + threadIdx.z) % (kHeads + 1), 0);
  auto& shared = reinterpret_cast<TeamShared<T>*>(scan_memory)[own_team];
  shared.barriers.Init(2 * kWarpSize, kHeads);
  const int team =
      launch.packs ? blockIdx.x * blockDim.z + own_team : own_team * gridDim.x + blockIdx.x;
  const int set = team / launch.set_teams;
  if (set >= launch.sets) return;
  const int head_tiles = launch.first_layer.shape.HeadTiles();
  const int first_head = team % launch.set_teams / head_tiles * kHeads;
  const int tile = team % head_tiles;
  if (member == kHeads) {
    ChunkFeed<T, kHeads> feed(launch, first_head, tile, shared);
    ForEachTrack(launch, set,
                 [&](const auto& layer, const auto& track) { feed.Run(layer, track); });
    // No copy may outlast its thread.
    CommitCopies();
    AwaitCopies<0>();
  } else {
    TileScan<T> scan(launch, member, first_head + member, tile, shared);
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
  // As many as shared memory allows.
  const int teams = std::min(kMostScanWarps / (kHeads + 1), queue.is_hopper ? 5 : 2);
  const int set_teams = shape.value_heads / kHeads * shape.HeadTiles();
  const int sets =
      std::min(args.track_count * layers, teams * std::max(queue.multiprocessors / set_teams, 1));
  const bool packs = out.rows <= kFewDeltaRows;
  const int blocks = packs ? CeilDiv(sets * set_teams, teams) : CeilDiv(sets, teams) * set_teams;
  WithElementType(shape.type, [&]<typename T>(T) {
    const auto kernel = DeltaScanKernel<T, kHeads>;
    const size_t bytes = teams * sizeof(TeamShared<T>);
    CheckCuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
              "setting up the delta rule");
    Launch(queue, "the delta rule", kernel,
           {dim3(blocks), dim3(kWarpSize, kHeads + 1, teams), bytes},
           ScanLaunch{args, out, layers, set_teams, sets, packs});
  });
}

}  // namespace

void LaunchDeltaScan(const CudaQueue& queue, const DeltaScanArgs& args, const Matrix& out,
                     int layers) {
  LaunchScanKernel(queue, args, out, layers);
}

}  // namespace outrider
