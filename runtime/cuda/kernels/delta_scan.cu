// Takes recurrent states through their tracks. A block keeps in its registers the same tile of up
// to four value heads that share a key head. Eight lanes hold a column, which fixes its arithmetic.
#include <algorithm>
#include <bit>

#include "kernel_parts/row_steps.cuh"
#include "kernel_parts/tensor_core.cuh"
#include "runtime/cuda/kernels/delta_rule.h"

namespace outrider {
namespace {

constexpr int kColumnLanes = 8;
constexpr int kWarpTileColumns = kWarpSize / kColumnLanes;
constexpr int kScanThreads = kTileColumns * kColumnLanes;
constexpr int kScanWarps = kScanThreads / kWarpSize;
constexpr int kLaneKeys = kDeltaHead / kColumnLanes;
constexpr int kLaneLoads = kLaneKeys / 4;
constexpr int kMostBlockHeads = 4;

// A block's part of a record, in shared memory.
template <typename T, int kHeads>
struct alignas(16) StagedRow {
  float4 key[kDeltaHead / 4];
  DeltaGates gates[kHeads];
  T values[kHeads][kTileColumns];
  float4 query[kDeltaHead / 4];
};

// Neighbouring lanes have the same keys, which halves the cost of reading them.
__device__ int ColumnPart() { return threadIdx.x % kWarpSize / kWarpTileColumns; }
__device__ int TileColumn() {
  return threadIdx.x / kWarpSize * kWarpTileColumns + threadIdx.x % kWarpTileColumns;
}

template <int kHeads>
__device__ void SumOverColumn(float (&sums)[kHeads]) {
#pragma unroll
  for (int distance = kWarpTileColumns; distance < kWarpSize; distance *= 2) {
#pragma unroll
    for (float& sum : sums) sum += __shfl_xor_sync(kAllLanes, sum, distance);
  }
}

// With no branch, which would keep the compiler from mixing the work around it.
template <typename T>
__device__ void StoreIf(bool wanted, T* to, T value) {
  asm volatile("{ .reg .pred p; setp.ne.u32 p, %0, 0; @p st.global.b16 [%1], %2; }"
               :
               : "r"(uint32_t{wanted}), "l"(to), "h"(std::bit_cast<uint16_t>(value)));
}

__device__ void StoreStreaming(float4* to, const float4& value) {
  asm volatile("st.global.cs.v4.f32 [%0], {%1, %2, %3, %4};"
               :
               : "l"(to), "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w)
               : "memory");
}

struct LaneKeys {
  __device__ explicit LaneKeys(const float4* head) {
#pragma unroll
    for (int i = 0; i < kLaneLoads; ++i) Unpack(head[i * kColumnLanes + ColumnPart()], i);
  }
  LaneKeys() = default;

  __device__ void Unpack(const float4& four, size_t load) {
    at[4 * load] = four.x;
    at[4 * load + 1] = four.y;
    at[4 * load + 2] = four.z;
    at[4 * load + 3] = four.w;
  }
  __device__ float4 Packed(size_t load) const {
    return {at[4 * load], at[4 * load + 1], at[4 * load + 2], at[4 * load + 3]};
  }

  float at[kLaneKeys];
};

// A thread's part of the block's tiles.
template <typename T, int kHeads, bool kHasResults>
class HeldTiles {
 public:
  using Staged = StagedRow<T, kHeads>;

  __device__ HeldTiles(const DeltaScanArgs& args, const Matrix& out, int first_head, int tile)
      : states_(args.states.From(sizeof(float) * kTileFloats *
                                     (first_head * args.shape.HeadTiles() + tile) +
                                 threadIdx.x * sizeof(float4))),
        head_bytes_(args.shape.HeadTiles() * kTileFloats * 4),
        out_stride_(static_cast<uint32_t>(out.stride)) {
    const int column = tile * kTileColumns + TileColumn();
    writes_ = ColumnPart() < kHeads && column < args.shape.value_dim;
    out_ = out.Row<T>(0) + (first_head + ColumnPart()) * args.shape.value_dim + column;
  }

  // A state is read once in a pass, so it should not push the rest out of L2.
  __device__ void Load(int state) {
    ForEachLoad(state, [&](LaneKeys& column, int load, const float4* place) {
      column.Unpack(state == kNowhere ? float4{} : __ldcs(place), load);
    });
  }
  __device__ void Store(int state) {
    ForEachLoad(state, [](const LaneKeys& column, int load, float4* place) {
      StoreStreaming(place, column.Packed(load));
    });
  }

  // change = rate × (value − decay × Sᵀkey); S = decay × S + key × changeᵀ. The result, Sᵀquery, is
  // had from the old S, so that its sums can fill the wait for the first ones.
  __device__ void Step(const Staged& staged, const LaneKeys& key, uint32_t row, bool advances) {
    float changes[kHeads];
    float results[kHeads];
    DeltaGates gates[kHeads];
    Multiply(key, changes);
    SumOverColumn(changes);
    if constexpr (kHasResults) {
      Multiply(LaneKeys(staged.query), results);
      SumOverColumn(results);
    }
    float result = 0;
#pragma unroll
    for (int head = 0; head < kHeads; ++head) {
      const DeltaGates& own = gates[head] = staged.gates[head];
      const auto value = static_cast<float>(staged.values[head][TileColumn()]);
      changes[head] = own.rate * fmaf(-own.decay, changes[head], value);
      if (kHasResults && (head == 0 || head == ColumnPart()))
        result = fmaf(own.overlap, changes[head], own.decay * results[head]);
    }
    if (kHasResults) StoreIf(writes_, out_ + uint64_t{row} * out_stride_, static_cast<T>(result));
    if (!advances) return;
#pragma unroll
    for (int head = 0; head < kHeads; ++head) {
#pragma unroll
      for (int i = 0; i < kLaneKeys; ++i) {
        float& held = columns_[head].at[i];
        held = fmaf(key.at[i], changes[head], gates[head].decay * held);
      }
    }
  }

 private:
  template <typename Visit>
  __device__ void ForEachLoad(int state, const Visit& visit) {
#pragma unroll
    for (int head = 0; head < kHeads; ++head) {
#pragma unroll
      for (int load = 0; load < kLaneLoads; ++load) {
        visit(columns_[head], load,
              states_.At<float4>(state, head * head_bytes_) + ptrdiff_t{load} * kScanThreads);
      }
    }
  }

  __device__ void Multiply(const LaneKeys& by, float (&sums)[kHeads]) const {
#pragma unroll
    for (int i = 0; i < kLaneKeys; ++i) {
#pragma unroll
      for (int head = 0; head < kHeads; ++head) {
        const float held = columns_[head].at[i];
        sums[head] = i == 0 ? held * by.at[0] : fmaf(held, by.at[i], sums[head]);
      }
    }
  }

  ByteRows states_;
  int head_bytes_;
  uint32_t out_stride_;
  bool writes_;
  T* out_;
  LaneKeys columns_[kHeads];
};

// Copies the block's part of records to shared memory, a warp for each, with no branch.
template <typename T, int kHeads, bool kHasResults>
class RowFetcher {
 public:
  __device__ RowFetcher(const DeltaScanArgs& args, int first_head, int tile)
      : stride_(static_cast<uint32_t>(args.records.stride)) {
    const DeltaShape& shape = args.shape;
    const int key_at = (first_head / shape.Sharing() * kWarpSize + Lane()) * sizeof(float4);
    key_ = args.records.data + key_at;
    query_ = key_ + shape.TailAt();
    // A tile that ends past its head has columns that nothing reads.
    const int piece = Lane() - kHeads;
    const int column = (first_head + piece / kValuePieces) * shape.value_dim + tile * kTileColumns +
                       piece % kValuePieces * kLoadElements;
    rest_ = args.records.data + (piece < 0 ? shape.GatesAt() + (first_head + Lane()) * 16
                                           : shape.ValuesAt() + column * int{sizeof(T)});
  }

  __device__ void Fetch(uint32_t row, bool exists, StagedRow<T, kHeads>& to) const {
    const uint64_t offset = uint64_t{row} * stride_;
    CopyAsync(to.key + Lane(), key_ + offset, exists);
    if (kHasResults) CopyAsync(to.query + Lane(), query_ + offset, exists);
    // The values follow the gates.
    if (Lane() < kHeads * (1 + kValuePieces))
      CopyAsync(reinterpret_cast<uint4*>(to.gates) + Lane(), rest_ + offset, exists);
  }

 private:
  static constexpr int kValuePieces = kTileColumns / kLoadElements;

  __device__ static int Lane() { return threadIdx.x % kWarpSize; }

  uint32_t stride_;
  const std::byte* key_;
  const std::byte* query_;
  const std::byte* rest_;
};

// Copies a stage of rows into shared memory while it steps through the one before.
template <typename T, int kHeads, bool kHasResults, int kStageRows>
__device__ void ScanTiles(const DeltaScanArgs& args, const DeltaTrack& track, const Matrix& out) {
  __shared__ StagedRow<T, kHeads> stages[2][kStageRows];
  const int first_head = blockIdx.x / args.shape.HeadTiles() * kHeads;
  const int tile = blockIdx.x % args.shape.HeadTiles();
  // Lane i has a stage's step i.
  const auto steps_from = [&](int first) {
    const int index = first + threadIdx.x % kStageRows;
    return index < track.step_count ? args.steps[track.first_step + index] : kPeeks;
  };
  const RowFetcher<T, kHeads, kHasResults> fetcher(args, first_head, tile);
  const auto fetch = [&](int first, DeltaStep steps) {
#pragma unroll
    for (int round = 0; round < kStageRows; round += kScanWarps) {
      const int i = round + threadIdx.x / kWarpSize;
      fetcher.Fetch(__shfl_sync(kAllLanes, steps, i) & kStepRow, first + i < track.step_count,
                    stages[first / kStageRows % 2][i]);
    }
    CommitCopies();
  };

  // The lists' upload lies between this and whatever wrote the state.
  DeltaStep steps = steps_from(0);
  DeltaStep next_steps = steps_from(kStageRows);
  const DeltaStore* store = args.stores + track.first_store;
  const DeltaStore* const stores_end = store + track.store_count;
  int2 due = store < stores_end ? int2{store->step, store->state} : int2{-1, 0};
  HeldTiles<T, kHeads, kHasResults> held(args, out, first_head, tile);
  held.Load(track.source);
  AwaitEarlierKernels();
  fetch(0, steps);

  for (int first = 0; first < track.step_count; first += kStageRows) {
    const DeltaStep later_steps = steps_from(first + 2 * kStageRows);
    AwaitCopies<0>();
    __syncthreads();
    if (first + kStageRows < track.step_count) fetch(first + kStageRows, next_steps);
    const auto* stage = stages[first / kStageRows % 2];
    if (kStageRows >= 8 && __all_sync(kAllLanes, steps <= kStepRow)) {
      // With no branch, a step's loads overlap the step before.
      LaneKeys key(stage[0].key);
#pragma unroll 2
      for (int i = 0; i < kStageRows; ++i) {
        const LaneKeys next_key(stage[(i + 1) % kStageRows].key);
        held.Step(stage[i], key, __shfl_sync(kAllLanes, steps, i), true);
        key = next_key;
      }
    } else {
#pragma unroll 1
      for (int i = 0; i < min(kStageRows, track.step_count - first); ++i) {
        const DeltaStep step = __shfl_sync(kAllLanes, steps, i);
        if ((step & kRestarts) != 0) held.Load(track.base);
        held.Step(stage[i], LaneKeys(stage[i].key), step & kStepRow, (step & kPeeks) == 0);
        while (due.x == first + i) {
          held.Store(due.y);
          due = ++store < stores_end ? int2{store->step, store->state} : int2{-1, 0};
        }
      }
    }
    steps = next_steps;
    next_steps = later_steps;
  }
}

// A thread for each 16 bytes of a row.
__device__ void StoreWindows(const DeltaScanArgs& args, const DeltaTrack& track, int block) {
  const int piece = block * kScanThreads + threadIdx.x;
  const int row_pieces = args.shape.Channels() / kLoadElements;
  if (piece >= row_pieces) return;
#pragma unroll 1
  for (int index = 0; index < track.store_count; ++index) {
    const DeltaStore store = args.stores[track.first_store + index];
    AwaitEarlierKernels();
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

// The grid is (tiles and then parts of the window, tracks, layers).
template <typename T, int kHeads, bool kHasResults, int kStageRows>
__global__ void __launch_bounds__(kScanThreads, 3)
    DeltaScanKernel(const __grid_constant__ DeltaScanArgs first_layer, Matrix out, int tiles) {
  LetLaterKernelsStart();
  const DeltaScanArgs args = kHasResults ? first_layer : first_layer.OfLayer(blockIdx.z);
  const int block = blockIdx.x;
#pragma unroll 1
  for (int index = blockIdx.y; index < args.track_count; index += gridDim.y) {
    const DeltaTrack track = args.tracks[index];
    if (track.step_count == 0) return;
    if (block >= tiles) {
      StoreWindows(args, track, block - tiles);
    } else {
      ScanTiles<T, kHeads, kHasResults, kStageRows>(args, track, out);
      __syncthreads();
    }
  }
}

// A graph must allow for a track for each row, and even a block that finds none takes time.
int TracksAtOnce(int tracks) { return std::max(std::min(tracks, 8), CeilDiv(tracks, 4)); }

template <bool kHasResults, int kStageRows, int kHeads = kMostBlockHeads>
void LaunchScanKernel(const CudaQueue& queue, const DeltaScanArgs& args, const Matrix& out,
                      int layers) {
  const DeltaShape& shape = args.shape;
  if constexpr (kHeads > 1) {
    if (shape.Sharing() % kHeads != 0)
      return LaunchScanKernel<kHasResults, kStageRows, kHeads - 1>(queue, args, out, layers);
  }
  const int tiles = shape.value_heads / kHeads * shape.HeadTiles();
  const dim3 blocks(tiles + CeilDiv(shape.Channels(), kScanThreads * kLoadElements),
                    TracksAtOnce(args.track_count), layers);
  WithElementType(shape.type, [&]<typename T>(T) {
    Launch(queue, "the delta rule", DeltaScanKernel<T, kHeads, kHasResults, kStageRows>,
           {blocks, kScanThreads}, args, out, tiles);
  });
}

// Short stages leave shared memory to the next product, which then starts on its weights.
constexpr int kShortStage = 4;
constexpr int kLongStage = 16;

}  // namespace

void LaunchDeltaScan(const CudaQueue& queue, const DeltaScanArgs& args, const Matrix& out) {
  if (out.rows <= kFewDeltaRows) return LaunchScanKernel<true, kShortStage>(queue, args, out, 1);
  LaunchScanKernel<true, kLongStage>(queue, args, out, 1);
}

void LaunchDeltaReplay(const CudaQueue& queue, const DeltaScanArgs& args, int layers) {
  LaunchScanKernel<false, kShortStage>(queue, args, {}, layers);
}

}  // namespace outrider
