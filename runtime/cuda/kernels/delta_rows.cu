// What the gated delta rule does to each row by itself, before and after its scan, and the tails
// of states.
#include <bit>

#include "kernel_parts/row_steps.cuh"
#include "kernel_parts/tensor_core.cuh"
#include "runtime/cuda/kernels/delta_rule.h"
#include "runtime/cuda/kernels/narrow_product.cuh"

namespace outrider {
namespace {

constexpr int kLaneChannels = kDeltaHead / kWarpSize;
constexpr int kMostTaps = kWindowRows + 1;

// How a pass's rows are shared out, which changes no result. One warp convolves kWarpRows.
struct FewRecords : NarrowTiling<1, 1, 7> {
  static constexpr int kWarpRows = 1;
};
struct ManyRecords : ManyNarrowRows {
  static constexpr int kWarpRows = 8;
};

// The scan's blocks would pile up on the multiprocessors that come free first. So it starts early
// only once the product is done, and only if this kernel leaves them all room.
__device__ void AwaitProduct(const DeltaRuleArgs& args) {
  AwaitEarlierKernelsAndHoldLater();
  if (args.out.rows <= kFewDeltaRows) LetLaterKernelsStart();
}

// Calls write(record) for the row's record and for its entry in the log, if it has one.
template <typename Write>
__device__ void ToRecordAndLog(const DeltaRuleArgs& args, int row, int logged, const Write& write) {
  write(args.scan.records.At<std::byte>(row));
  if (logged != kNowhere) write(args.log.At<std::byte>(logged));
}

// in_proj_a and in_proj_b, which are too narrow to be worth a launch.
template <typename T, typename Tiling>
__device__ void MakeGates(const DeltaRuleArgs& args, int block) {
  const DeltaShape& shape = args.scan.shape;
  const auto record_gate = [&](int row, int output, float sum) {
    const bool is_decay = output < shape.value_heads;
    const int head = is_decay ? output : output - shape.value_heads;
    const float gate =
        is_decay ? DecayOf(sum + args.decay_biases[head], args.decay_logs[head]) : RateOf(sum);
    ToRecordAndLog(args, row, args.rows[row].logged, [&](std::byte* record) {
      DeltaGates& gates = reinterpret_cast<DeltaGates*>(record + shape.GatesAt())[head];
      (is_decay ? gates.decay : gates.rate) = gate;
    });
  };
  const auto await = [&] {
    if (const int head = threadIdx.x; head < shape.value_heads) {
      PrefetchToL2(args.decay_biases + head);
      PrefetchToL2(args.decay_logs + head);
    }
    AwaitProduct(args);
  };
  MultiplyNarrow<T, Tiling>(args.hidden, args.gate_weights, block, await, record_gate);
}

using LaneFloats = Pack<float, kLaneChannels>;

// A lane's part of a head, or of 128 values.
template <typename T>
class LaneChannels {
 public:
  using Raw = Pack<T, kLaneChannels>;

  // A lane that has none gives zeros.
  __device__ LaneChannels(const DeltaRuleArgs& args, int first, bool exists)
      : first_(exists ? first : 0), exists_(exists) {
    const int taps = args.scan.shape.taps;
#pragma unroll
    for (int i = 0; i < kLaneChannels; ++i) {
      const float* own = args.convolution + ptrdiff_t{first_ + i} * taps;
      const auto all = taps == kMostTaps ? LoadFloats<kMostTaps>(own) : Pack<float, kMostTaps>{};
#pragma unroll
      for (int age = 0; age < kMostTaps; ++age) {
        const float weight = taps == kMostTaps ? all.values[kMostTaps - 1 - age]
                             : age < taps      ? own[taps - 1 - age]
                                               : 0;
        weights_[age][i] = exists ? weight : 0;
      }
    }
  }

  __device__ int First() const { return first_; }
  __device__ bool Exists() const { return exists_; }

  // Null stands for a row of zeros.
  __device__ uint2 Load(const T* row) const {
    return exists_ && row != nullptr ? *reinterpret_cast<const uint2*>(row + first_) : uint2{};
  }

  // Moves the window on by a row.
  __device__ void Push(uint2 newest) {
#pragma unroll
    for (int age = kWindowRows; age > 0; --age) window_[age] = window_[age - 1];
    window_[0] = newest;
  }

  __device__ uint2 Newest() const { return window_[0]; }

  // silu(convolution).
  __device__ LaneFloats Activated() const {
    LaneFloats result;
#pragma unroll
    for (int i = 0; i < kLaneChannels; ++i) {
      float sum = 0;
#pragma unroll
      for (int age = kMostTaps - 1; age >= 0; --age)
        sum = fmaf(weights_[age][i], std::bit_cast<Raw>(window_[age]).Get(i), sum);
      result.values[i] = __fdividef(sum, 1 + __expf(-sum));
    }
    return result;
  }

 private:
  int first_;
  bool exists_;
  float weights_[kMostTaps][kLaneChannels];
  uint2 window_[kMostTaps] = {};
};

__device__ float WarpDot(const LaneFloats& first, const LaneFloats& second) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < kLaneChannels; ++i) sum = fmaf(first.values[i], second.values[i], sum);
  return WarpSum(sum);
}

__device__ void RecordHead(const DeltaRuleArgs& args, int row, int logged, int head,
                           LaneFloats query, LaneFloats key) {
  const DeltaShape& shape = args.scan.shape;
  const int lane = threadIdx.x % kWarpSize;
  const float key_scale = NormScale(WarpDot(key, key), 1, kUnitEpsilon);
  const float query_scale =
      NormScale(WarpDot(query, query), 1, kUnitEpsilon) * rsqrtf(shape.key_dim);
#pragma unroll
  for (int i = 0; i < kLaneChannels; ++i) {
    key.values[i] = RoundToTf32(key.values[i] * key_scale);
    query.values[i] = RoundToTf32(query.values[i] * query_scale);
  }
  const int at = head * kDeltaHead + lane * kLaneChannels;
  ToRecordAndLog(args, row, logged,
                 [&](std::byte* record) { key.Store(reinterpret_cast<float*>(record) + at); });
  query.Store(args.scan.records.At<float>(row, shape.QueriesAt()) + at);
}

// A warp convolves one key head's query and key, or 256 of the values.
constexpr int ConvolvedParts(const DeltaShape& shape) {
  return shape.key_heads + CeilDiv(shape.ValueWidth(), 2 * kDeltaHead);
}

template <typename T, int kWarpRows>
__device__ void ConvolveRows(const DeltaRuleArgs& args, int warp) {
  const DeltaShape& shape = args.scan.shape;
  const int part = warp % ConvolvedParts(shape);
  const int first_row = warp / ConvolvedParts(shape) * kWarpRows;
  const int end_row = min(first_row + kWarpRows, args.out.rows);
  if (first_row >= end_row) return;
  const int lane = threadIdx.x % kWarpSize;
  const int within = lane * kLaneChannels;
  const bool is_head = part < shape.key_heads;
  const auto channels_of = [&](int half) {
    const int value = ((part - shape.key_heads) * 2 + half) * kDeltaHead + within;
    return LaneChannels<T>(args,
                           is_head ? half * shape.KeyWidth() + part * shape.key_dim + within
                                   : 2 * shape.KeyWidth() + value,
                           is_head ? within < shape.key_dim : value < shape.ValueWidth());
  };
  LaneChannels<T> halves[] = {channels_of(0), channels_of(1)};
  DeltaRow next = args.rows[first_row];
#pragma unroll
  for (const int row : next.before.rows) {
    const T* stored = row < 0 ? args.scan.ChannelsOf<T>(row, next.source) : nullptr;
#pragma unroll
    for (const LaneChannels<T>& half : halves) {
      if (stored != nullptr) PrefetchToL2(stored + half.First());
    }
  }
  AwaitProduct(args);
  uint2 newest[2];
  const auto load_newest = [&](int row) {
#pragma unroll
    for (int half = 0; half < 2; ++half)
      newest[half] = halves[half].Load(args.scan.channels.At<T>(row));
  };
  load_newest(first_row);
  if constexpr (kWarpRows > 1) {
    const T* later = args.scan.channels.At<T>(min(first_row + lane % kWarpRows, end_row - 1));
#pragma unroll
    for (const LaneChannels<T>& half : halves) PrefetchToL2(later + half.First());
  }

#pragma unroll 1
  for (int row = first_row; row < end_row; ++row) {
    const DeltaRow plan = next;
    if (row == first_row || plan.before.rows[0] != row - 1) {
#pragma unroll
      for (int age = kWindowRows - 1; age >= 0; --age) {
        const T* older = args.scan.ChannelsOf<T>(plan.before.rows[age], plan.source);
#pragma unroll
        for (LaneChannels<T>& half : halves) half.Push(half.Load(older));
      }
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) halves[half].Push(newest[half]);
    if (kWarpRows > 1 && row + 1 < end_row) {
      next = args.rows[row + 1];
      load_newest(row + 1);
    }
    const LaneFloats activated[] = {halves[0].Activated(), halves[1].Activated()};
    if (is_head) RecordHead(args, row, plan.logged, part, activated[0], activated[1]);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (!halves[half].Exists()) continue;
      const int first = halves[half].First();
      if (plan.logged != kNowhere)
        *args.log.At<uint2>(plan.logged, shape.QueriesAt() + first * sizeof(T)) =
            halves[half].Newest();
      if (is_head) continue;
      Pack<T, kLaneChannels> values;
#pragma unroll
      for (int i = 0; i < kLaneChannels; ++i) values.Set(i, activated[half].values[i]);
      ToRecordAndLog(args, row, plan.logged, [&](std::byte* record) {
        values.Store(reinterpret_cast<T*>(record + shape.ValuesAt()) + first -
                     2 * shape.KeyWidth());
      });
    }
  }
}

// The first blocks make the gates, and the others convolve.
template <typename T, typename Tiling>
__global__ void __launch_bounds__(kNarrowThreads, 2)
    DeltaRecordsKernel(const __grid_constant__ DeltaRuleArgs args, int gate_blocks) {
  const int block = blockIdx.x;
  if (block < gate_blocks) return MakeGates<T, Tiling>(args, block);
  ConvolveRows<T, Tiling::kWarpRows>(
      args, (block - gate_blocks) * kNarrowWarps + threadIdx.x / kWarpSize);
}

constexpr int kHeadLanes = kDeltaHead / kLoadElements;
constexpr int kGatedHeads = 16;
constexpr int kLastThreads = kGatedHeads * kHeadLanes;

// For each track. A thread takes the same 16 bytes of every row of a window, or of every record.
constexpr int TailBlocks(const DeltaShape& shape) {
  return CeilDiv<int>(shape.ChannelBytes() + shape.QueriesAt(), sizeof(uint4) * kLastThreads);
}

// Copies one piece of each row that is `wanted`, and loads all before it stores any. Null gives
// zeros.
template <int kRows, typename From, typename Wanted>
__device__ void CopyPieces(const From& from, const Wanted& wanted, int offset, int stride,
                           std::byte* to) {
  uint4 pieces[kRows] = {};
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    if (const std::byte* row = from(i)) pieces[i] = *reinterpret_cast<const uint4*>(row + offset);
  }
#pragma unroll
  for (int i = 0; i < kRows; ++i) {
    if (wanted(i)) *reinterpret_cast<uint4*>(to + offset + ptrdiff_t{i} * stride) = pieces[i];
  }
}

__device__ void StoreTails(const DeltaScanArgs& args, int block) {
  const DeltaShape& shape = args.shape;
  const DeltaTrack track = args.tracks[block / TailBlocks(shape)];
  const int in_window = (block % TailBlocks(shape) * kLastThreads + threadIdx.x) * sizeof(uint4);
  const int in_record = in_window - shape.ChannelBytes();
#pragma unroll 1
  for (int index = 0; index < track.store_count; ++index) {
    const DeltaStore store = args.stores[track.first_store + index];
    std::byte* state = args.states.At<std::byte>(store.state);
    AwaitEarlierKernels();
    if (in_record < 0) {
      CopyPieces<kWindowRows>(
          [&](int age) { return args.ChannelsOf<std::byte>(store.window.rows[age], track.source); },
          [](int /*age*/) { return true; }, in_window, shape.ChannelBytes(),
          state + shape.WindowAt());
    } else if (in_record < shape.QueriesAt()) {
      CopyPieces<kMostOpenRows>(
          [&](int place) { return args.RecordOf(store.open_rows[place], place, track.source); },
          [&](int place) { return store.open_rows[place] != kNoRow; }, in_record, shape.QueriesAt(),
          state + shape.OpenRowAt(0));
    }
  }
}

// The grid is (blocks of all tracks, layers). Each track has a store.
__global__ void __launch_bounds__(kLastThreads)
    DeltaTailsKernel(const __grid_constant__ DeltaScanArgs first_layer) {
  StoreTails(first_layer.OfLayer(blockIdx.y), blockIdx.x);
}

// The first blocks store tails, and the others gate.
template <typename T>
__global__ void __launch_bounds__(kLastThreads, 5)
    DeltaGateKernel(const __grid_constant__ DeltaRuleArgs args, int tail_blocks) {
  LetLaterKernelsStart();
  const int block = static_cast<int>(blockIdx.x) - tail_blocks;
  if (block < 0) return StoreTails(args.scan, blockIdx.x);
  const DeltaShape& shape = args.scan.shape;
  const int row_blocks = CeilDiv(shape.value_heads, kGatedHeads);
  const int row = block / row_blocks;
  const int head = block % row_blocks * kGatedHeads + threadIdx.x / kHeadLanes;
  const int within = threadIdx.x % kHeadLanes * kLoadElements;
  const int column = head * shape.value_dim + within;
  const bool exists = head < shape.value_heads && within < shape.value_dim;
  using Weights = Pack<float, kLoadElements>;
  const Weights weights = exists ? Weights::Load(args.norm + within) : Weights{};
  AwaitEarlierKernels();

  T* out = args.out.Row<T>(row) + column;
  RowPiece<T> piece = exists ? RowPiece<T>::Load(out) : RowPiece<T>{};
  const auto z = exists ? RowPiece<T>::Load(args.z.Row<T>(row) + column) : RowPiece<T>{};
  float squares = 0;
#pragma unroll
  for (int i = 0; i < kLoadElements; ++i) squares = fmaf(piece.Get(i), piece.Get(i), squares);
#pragma unroll
  for (int distance = kHeadLanes / 2; distance > 0; distance /= 2)
    squares += __shfl_xor_sync(kAllLanes, squares, distance);
  const float scale = NormScale(squares, shape.value_dim, args.norm_epsilon);
  piece = RowPiece<T>::Of([&](int i) { return piece.Get(i) * scale * weights.values[i]; });
  if (exists) Gated<nn::Activation::kSilu>(z, piece).Store(out);
}

}  // namespace

void LaunchDeltaRecords(const CudaQueue& queue, const DeltaRuleArgs& args) {
  const int rows = args.out.rows;
  const auto launch = [&]<typename Tiling>(Tiling) {
    const int gate_blocks = Tiling::Blocks(rows, args.gate_weights.rows);
    const int warps = CeilDiv(rows, Tiling::kWarpRows) * ConvolvedParts(args.scan.shape);
    WithElementType(args.out.type, [&]<typename T>(T) {
      Launch(queue, "preparing the delta rule's rows", DeltaRecordsKernel<T, Tiling>,
             {dim3(gate_blocks + CeilDiv(warps, kNarrowWarps)), kNarrowThreads}, args, gate_blocks);
    });
  };
  if (rows <= kMostFewNarrowRows) return launch(FewRecords());
  launch(ManyRecords());
}

void LaunchDeltaGate(const CudaQueue& queue, const DeltaRuleArgs& args) {
  const int tail_blocks = args.scan.track_count * TailBlocks(args.scan.shape);
  const int gate_blocks = args.out.rows * CeilDiv(args.scan.shape.value_heads, kGatedHeads);
  WithElementType(args.out.type, [&]<typename T>(T) {
    Launch(queue, "gating the delta rule's results", DeltaGateKernel<T>,
           {dim3(tail_blocks + gate_blocks), kLastThreads}, args, tail_blocks);
  });
}

void LaunchDeltaTails(const CudaQueue& queue, const DeltaScanArgs& args, int layers) {
  Launch(queue, "storing states' tails", DeltaTailsKernel,
         {dim3(args.track_count * TailBlocks(args.shape), layers), kLastThreads}, args);
}

}  // namespace outrider
