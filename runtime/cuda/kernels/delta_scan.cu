// Takes recurrent states through their tracks. A warp keeps one tile in its registers, and a team
// the same tile of up to four value heads that share a key head. The tensor cores multiply a tile
// by a key and a query at once, in TF32. The state itself is updated in float32.
#include <algorithm>

#include "kernel_parts/row_steps.cuh"
#include "kernel_parts/tensor_core.cuh"
#include "runtime/cuda/kernels/delta_rule.h"

namespace outrider {
namespace {

constexpr int kMostTeamHeads = 4;
// The four lanes of a quad share two neighbouring columns, and each has every fourth float4 of
// keys.
constexpr int kQuadLanes = 4;
constexpr int kLaneLoads = kDeltaHead / 4 / kQuadLanes;
// Of tensor-core steps, which would otherwise wait for each other.
constexpr int kChains = 4;

// A team's part of a record, in shared memory. The key and the query lie in different banks, as do
// neighbouring rows.
template <typename T>
struct alignas(32) StagedRow {
  float4 key[kDeltaHead / 4];
  DeltaGates gates[kMostTeamHeads];
  Pack<T, 2> values[kMostTeamHeads][kTileColumns / 2];
  float4 query[kDeltaHead / 4];
  DeltaStep step;
};

// Rows are copied into one stage while a team steps through the other.
template <typename T, int kStageRows>
struct TeamStages {
  StagedRow<T> rows[2][kStageRows];
  // For each thread, the step whose row it fetches next. A register would be spilled, and so
  // awaited.
  DeltaStep next_steps[kMostTeamHeads * kWarpSize];
};

// A block is (lanes, a team's heads, teams).
__device__ int OwnHead() { return threadIdx.y; }
__device__ int ThreadOfTeam() { return threadIdx.y * kWarpSize + threadIdx.x; }
__device__ int OwnQuad() { return threadIdx.x / kQuadLanes; }

// With no branch, which would keep the compiler from mixing the work around it.
__device__ void StoreIf(bool wanted, void* to, uint32_t bits) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.b32 [%1], %2; }"
               :
               : "r"(uint32_t{wanted}), "l"(to), "r"(bits));
}

__device__ void StoreStreaming(float4* to, const float4& value) {
  asm volatile("st.global.cs.v4.f32 [%0], {%1, %2, %3, %4};"
               :
               : "l"(to), "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w)
               : "memory");
}

// A thread's part of its warp's tile. A step is Multiply, Finish and Advance:
//   change = rate × (value − decay × Sᵀkey); S = decay × S + key × changeᵀ.
// Its result, Sᵀquery, is had from the old S.
template <typename T, bool kHasResults>
class HeldTile {
 public:
  using Staged = StagedRow<T>;
  // Each is Sᵀkey and Sᵀquery of the first column, and then of the second.
  struct Products {
    float chains[kChains][4] = {};
  };
  struct Change {
    float decay;
    float2 columns;
  };

  __device__ HeldTile(const DeltaScanArgs& args, const Matrix& out, int head, int tile)
      : states_(
            args.states.From(sizeof(float) * kTileFloats * (head * args.shape.HeadTiles() + tile) +
                             threadIdx.x * sizeof(float4))),
        out_stride_(static_cast<uint32_t>(out.stride)) {
    const int column = tile * kTileColumns + 2 * OwnQuad();
    writes_ = threadIdx.x % kQuadLanes == 0 && column < args.shape.value_dim;
    out_ = out.Row<T>(0) + head * args.shape.value_dim + column;
  }

  // A state is read once in a pass, so it should not push the rest out of L2.
  __device__ void Load(int state) {
#pragma unroll
    for (int i = 0; i < 2 * kLaneLoads; ++i)
      held_[i] = state == kNowhere ? float4{} : __ldcs(Place(state, i));
  }
  __device__ void Store(int state) const {
#pragma unroll
    for (int i = 0; i < 2 * kLaneLoads; ++i) StoreStreaming(Place(state, i), held_[i]);
  }

  __device__ Products Multiply(const Staged& row) const {
    Products products;
#pragma unroll
    for (int load = 0; load < kLaneLoads; ++load) MultiplyPart(row, load, products);
    return products;
  }

  __device__ Change Finish(const Staged& row, const Products& products) const {
    const auto sum = [&](int i) {
      const auto& chains = products.chains;
      return (chains[0][i] + chains[1][i]) + (chains[2][i] + chains[3][i]);
    };
    const DeltaGates gates = row.gates[OwnHead()];
    const Pack<T, 2> values = row.values[OwnHead()][OwnQuad()];
    const float2 change = {gates.rate * fmaf(-gates.decay, sum(0), values.Get(0)),
                           gates.rate * fmaf(-gates.decay, sum(2), values.Get(1))};
    if constexpr (kHasResults) {
      StoreIf(writes_, out_ + uint64_t{row.step & kStepRow} * out_stride_,
              PackPair<T>(fmaf(gates.overlap, change.x, gates.decay * sum(1)),
                          fmaf(gates.overlap, change.y, gates.decay * sum(3))));
    }
    return {gates.decay, change};
  }

  __device__ void Advance(const Staged& row, const Change& change) {
#pragma unroll
    for (int load = 0; load < kLaneLoads; ++load) AdvancePart(row, load, change);
  }

  // Advance and the next row's Multiply, which then fill each other's waits.
  __device__ Products AdvanceAndMultiply(const Staged& row, const Change& change,
                                         const Staged& next) {
    Products products;
#pragma unroll
    for (int load = 0; load < kLaneLoads; ++load) {
      AdvancePart(row, load, change);
      MultiplyPart(next, load, products);
    }
    return products;
  }

 private:
  __device__ float4* Place(int state, int index) const {
    return states_.At<float4>(state) + ptrdiff_t{index} * kWarpSize;
  }
  __device__ static int KeysOf(int load) { return load * kQuadLanes + threadIdx.x % kQuadLanes; }

  // Every other column of the operand is the key, so each lane gets both of its products.
  __device__ void MultiplyPart(const Staged& row, int load, Products& products) const {
    const float4 by = (kHasResults && OwnQuad() % 2 == 1 ? row.query : row.key)[KeysOf(load)];
    const int first = 2 * load;
    MmaTf32(products.chains[first % kChains], held_[first], by.x, by.y);
    MmaTf32(products.chains[(first + 1) % kChains], held_[first + 1], by.z, by.w);
  }

  __device__ void AdvancePart(const Staged& row, int load, const Change& change) {
    const auto advance = [&](float4& held, float first_key, float second_key) {
      held = {fmaf(first_key, change.columns.x, change.decay * held.x),
              fmaf(first_key, change.columns.y, change.decay * held.y),
              fmaf(second_key, change.columns.x, change.decay * held.z),
              fmaf(second_key, change.columns.y, change.decay * held.w)};
    };
    const float4 key = row.key[KeysOf(load)];
    const int first = 2 * load;
    advance(held_[first], key.x, key.y);
    advance(held_[first + 1], key.z, key.w);
  }

  ByteRows states_;
  uint32_t out_stride_;
  bool writes_;
  T* out_;
  // Each has two keys of both columns.
  float4 held_[2 * kLaneLoads];
};

// Starts to copy the team's part of a record. In each warp, kLanes neighbours share that work.
template <typename T, int kHeads, bool kHasResults, int kLanes>
__device__ void FetchRow(const DeltaScanArgs& args, int head, int tile, StagedRow<T>& to,
                         uint32_t row) {
  const DeltaShape& shape = args.shape;
  const int lane = threadIdx.x % kLanes;
  const int first = OwnHead() * kLanes + lane;
  const int key_at = head / shape.Sharing() * (kDeltaHead / 4);
  const size_t key_to_query = shape.TailAt() / sizeof(float4);
  const float4* key = args.records.At<float4>(row) + key_at;
  const float4* query = key + key_to_query;
#pragma unroll
  for (int later = 0; later < kDeltaHead / 4; later += kHeads * kLanes) {
    if (first + later >= kDeltaHead / 4) break;
    CopyAsync(to.key + first + later, key + first + later, true);
    if (kHasResults) CopyAsync(to.query + first + later, query + first + later, true);
  }
  if (lane == 0)
    CopyAsync(to.gates + OwnHead(), args.records.At<DeltaGates>(row, shape.GatesAt()) + head, true);
  // A tile that ends past its head has columns that nothing reads.
  const int within = lane * kLoadElements;
  if (within >= kTileColumns) return;
  const int column = head * shape.value_dim + tile * kTileColumns + within;
  CopyAsync(to.values[OwnHead()] + within / 2, args.records.At<T>(row, shape.ValuesAt()) + column,
            true);
}

__device__ void FetchStep(DeltaStep& to, const DeltaStep& from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(SharedAddress(&to)), "l"(&from)
               : "memory");
}

// The teams of a track's tiles share its window's pieces of 16 bytes out.
__device__ void StoreWindows(const DeltaScanArgs& args, const DeltaTrack& track) {
  const int threads = blockDim.y * kWarpSize;
  const int row_pieces = args.shape.Channels() / kLoadElements;
#pragma unroll 1
  for (int piece = blockIdx.x * threads + ThreadOfTeam(); piece < row_pieces;
       piece += gridDim.x * threads) {
#pragma unroll 1
    for (int index = 0; index < track.store_count; ++index) {
      const DeltaStore store = args.stores[track.first_store + index];
      uint4 pieces[kWindowRows] = {};
#pragma unroll
      for (int age = 0; age < kWindowRows; ++age) {
        const auto* from = args.ChannelsOf<uint4>(store.window.rows[age], track.source);
        if (from != nullptr) pieces[age] = from[piece];
      }
      auto* to = args.states.At<uint4>(store.state, args.shape.WindowAt()) + piece;
#pragma unroll
      for (int age = 0; age < kWindowRows; ++age) to[ptrdiff_t{age} * row_pieces] = pieces[age];
    }
  }
}

template <int kHeads>
__device__ void SyncTeam() {
  asm volatile("bar.sync %0, %1;" ::"r"(threadIdx.z), "n"(kHeads * kWarpSize) : "memory");
}

template <typename T, int kHeads, bool kHasResults, int kStageRows>
__device__ void ScanTiles(const DeltaScanArgs& args, const DeltaTrack& track, const Matrix& out) {
  constexpr int kRowLanes = kWarpSize / kStageRows;
  extern __shared__ __align__(32) uint4 scan_memory[];
  auto& stages = reinterpret_cast<TeamStages<T, kStageRows>*>(scan_memory)[threadIdx.z];
  const int head = blockIdx.x / args.shape.HeadTiles() * kHeads + OwnHead();
  const int tile = blockIdx.x % args.shape.HeadTiles();
  const int own_row = threadIdx.x / kRowLanes;
  const DeltaStep* steps = args.steps + track.first_step + own_row;
  DeltaStep& next_step = stages.next_steps[ThreadOfTeam()];
  const auto fetch = [&](int first, DeltaStep step) {
    StagedRow<T>& row = stages.rows[first / kStageRows % 2][own_row];
    const int later = track.step_count - first - own_row;
    row.step = later > 0 ? step : kPeeks;
    if (later > 0)
      FetchRow<T, kHeads, kHasResults, kRowLanes>(args, head, tile, row, step & kStepRow);
    if (later > kStageRows) FetchStep(next_step, steps[first + kStageRows]);
    CommitCopies();
  };

  // The lists' upload lies between this and whatever wrote the state.
  HeldTile<T, kHasResults> held(args, out, head, tile);
  held.Load(track.source);
  const DeltaStep first_step = own_row < track.step_count ? *steps : 0;
  int store = 0;
  const auto next_due = [&] {
    const DeltaStore* due = args.stores + track.first_store + store;
    return store < track.store_count ? int2{due->step, due->state} : int2{-1, 0};
  };
  int2 due = next_due();
  AwaitEarlierKernels();
  fetch(0, first_step);
  StoreWindows(args, track);

  for (int first = 0; first < track.step_count; first += kStageRows) {
    AwaitCopies<0>();
    SyncTeam<kHeads>();
    if (first + kStageRows < track.step_count) fetch(first + kStageRows, next_step);
    const auto* stage = stages.rows[first / kStageRows % 2];
    if (kStageRows >= 8 && __all_sync(kAllLanes, stage[own_row].step <= kStepRow)) {
      auto change = held.Finish(stage[0], held.Multiply(stage[0]));
#pragma unroll 3
      for (int i = 1; i < kStageRows; ++i)
        change = held.Finish(stage[i], held.AdvanceAndMultiply(stage[i - 1], change, stage[i]));
      held.Advance(stage[kStageRows - 1], change);
      continue;
    }
#pragma unroll 1
    for (int i = 0; i < min(kStageRows, track.step_count - first); ++i) {
      const DeltaStep step = stage[i].step;
      if ((step & kRestarts) != 0) held.Load(track.base);
      const auto change = held.Finish(stage[i], held.Multiply(stage[i]));
      if ((step & kPeeks) == 0) held.Advance(stage[i], change);
      for (; due.x == first + i; due = next_due()) {
        held.Store(due.y);
        ++store;
      }
    }
  }
}

// Short stages leave shared memory to the next product, which then starts on its weights.
constexpr int kShortStage = 4;
constexpr int kLongStage = 16;
constexpr int kMostScanWarps = 12;

// The grid is (tiles, sets of teams, layers).
template <typename T, int kHeads, bool kHasResults, int kStageRows>
__global__ void __launch_bounds__(kMostScanWarps* kWarpSize, 1)
    DeltaScanKernel(const __grid_constant__ DeltaScanArgs first_layer, Matrix out) {
  LetLaterKernelsStart();
  const DeltaScanArgs args = kHasResults ? first_layer : first_layer.OfLayer(blockIdx.z);
#pragma unroll 1
  for (int index = threadIdx.z * gridDim.y + blockIdx.y; index < args.track_count;
       index += gridDim.y * blockDim.z) {
    const DeltaTrack track = args.tracks[index];
    if (track.step_count == 0) break;
    ScanTiles<T, kHeads, kHasResults, kStageRows>(args, track, out);
    SyncTeam<kHeads>();
  }
  if (blockIdx.x + blockIdx.y == 0) AwaitEarlierKernels();
}

// In a large pass, a block fills a multiprocessor with teams. The tiles of a lone prompt then have
// one each, where small blocks would crowd onto a few.
template <bool kHasResults, int kStageRows, int kHeads = kMostTeamHeads>
void LaunchScanKernel(const CudaQueue& queue, const DeltaScanArgs& args, const Matrix& out,
                      int layers) {
  const DeltaShape& shape = args.shape;
  if constexpr (kHeads > 1) {
    if (shape.Sharing() % kHeads != 0)
      return LaunchScanKernel<kHasResults, kStageRows, kHeads - 1>(queue, args, out, layers);
  }
  const int tiles = shape.value_heads / kHeads * shape.HeadTiles();
  // As many as shared memory allows.
  const int most_teams = std::min(kMostScanWarps / kHeads, queue.is_hopper ? 5 : 2);
  const int teams = kStageRows == kShortStage ? 1 : most_teams;
  // A graph must allow for a track for each row, and even a block that finds none takes time.
  const int sets = kStageRows == kShortStage ? std::min(args.track_count, 8)
                                             : std::max(queue.multiprocessors / tiles, 1);
  WithElementType(shape.type, [&]<typename T>(T) {
    const auto kernel = DeltaScanKernel<T, kHeads, kHasResults, kStageRows>;
    const size_t bytes = teams * sizeof(TeamStages<T, kStageRows>);
    CheckCuda(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes),
              "setting up the delta rule");
    Launch(queue, "the delta rule", kernel,
           {dim3(tiles, sets, layers), dim3(kWarpSize, kHeads, teams), bytes}, args, out);
  });
}

}  // namespace

void LaunchDeltaScan(const CudaQueue& queue, const DeltaScanArgs& args, const Matrix& out) {
  if (out.rows <= kFewDeltaRows) return LaunchScanKernel<true, kShortStage>(queue, args, out, 1);
  LaunchScanKernel<true, kLongStage>(queue, args, out, 1);
}

void LaunchDeltaReplay(const CudaQueue& queue, const DeltaScanArgs& args, int layers) {
  LaunchScanKernel<false, kShortStage>(queue, args, {}, layers);
}

}  // namespace outrider
