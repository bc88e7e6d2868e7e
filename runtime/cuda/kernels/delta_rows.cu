// What the gated delta rule does to each row by itself, before and after its scan.
#include <bit>

#include "kernel_parts/row_steps.cuh"
#include "kernel_parts/tensor_core.cuh"
#include "runtime/cuda/kernels/delta_rule.h"

namespace outrider {
namespace {

constexpr int kRecordWarps = 8;
constexpr int kRecordThreads = kRecordWarps * kWarpSize;
constexpr int kLaneChannels = kDeltaHead / kWarpSize;
constexpr int kMostTaps = kWindowRows + 1;
// Of the two tensor-core steps that one 16-byte load feeds.
constexpr int kGateInputs = 32;

// How a pass's rows are shared out, which changes no result.
template <int kWarpRowsT, int kRowTilesT, int kOutputTilesT, int kLoadsT>
struct RecordTiling {
  // That one warp convolves.
  static constexpr int kWarpRows = kWarpRowsT;
  // A block's part of the gates' product, in tiles of 16 x 8.
  static constexpr int kRowTiles = kRowTilesT;
  static constexpr int kOutputTiles = kOutputTilesT;
  static constexpr int kRows = 16 * kRowTiles;
  static constexpr int kOutputs = 8 * kOutputTiles;
  // In flight for each of those tiles.
  static constexpr int kLoads = kLoadsT;
};
using FewRecords = RecordTiling<1, 1, 1, 7>;
using ManyRecords = RecordTiling<8, 2, 4, 2>;
constexpr int kMostFewRecords = 128;

__device__ void PrefetchToL2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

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

// in_proj_a and in_proj_b, which are too narrow to be worth a launch. Warp w sums every eighth run
// of 32 inputs, and the warps' sums are added in order.
template <typename T, typename Tiling>
__device__ void MakeGates(const DeltaRuleArgs& args, int block) {
  constexpr int kStride = kRecordWarps * kGateInputs;
  __shared__ float warp_sums[kRecordWarps][Tiling::kRows * Tiling::kOutputs];
  const Matrix& in = args.hidden;
  const Matrix& weights = args.gate_weights;
  const int across = CeilDiv(weights.rows, Tiling::kOutputs);
  const int first_row = block / across * Tiling::kRows;
  const int first_output = block % across * Tiling::kOutputs;
  const int warp = threadIdx.x / kWarpSize;
  const int line = threadIdx.x % kWarpSize / 4;
  const int quarter = threadIdx.x % 4;
  if (Tiling::kWarpRows == 1 && first_output + warp < weights.rows) {
    for (int column = threadIdx.x % kWarpSize * 64; column < in.columns; column += kWarpSize * 64)
      PrefetchToL2(weights.Row<T>(first_output + warp) + column);
  }
  AwaitProduct(args);

  // Both operands have their inputs in the same order, which need not be the instruction's.
  const auto load = [&](const Matrix& matrix, int row, int column) {
    if (row >= matrix.rows || column >= in.columns) return uint4{};
    return *reinterpret_cast<const uint4*>(matrix.Row<T>(row) + column);
  };
  float sums[Tiling::kRowTiles][Tiling::kOutputTiles][4] = {};
  for (int first = warp * kGateInputs; first < in.columns; first += Tiling::kLoads * kStride) {
    uint4 rows[Tiling::kLoads][2 * Tiling::kRowTiles];
    uint4 outputs[Tiling::kLoads][Tiling::kOutputTiles];
#pragma unroll
    for (int i = 0; i < Tiling::kLoads; ++i) {
      const int column = first + i * kStride + quarter * kLoadElements;
#pragma unroll
      for (int r = 0; r < 2 * Tiling::kRowTiles; ++r)
        rows[i][r] = load(in, first_row + 8 * r + line, column);
#pragma unroll
      for (int o = 0; o < Tiling::kOutputTiles; ++o)
        outputs[i][o] = load(weights, first_output + 8 * o + line, column);
    }
#pragma unroll
    for (int i = 0; i < Tiling::kLoads; ++i) {
      if (first + i * kStride >= in.columns) break;
#pragma unroll
      for (int r = 0; r < Tiling::kRowTiles; ++r) {
        const uint4 top = rows[i][2 * r];
        const uint4 bottom = rows[i][2 * r + 1];
#pragma unroll
        for (int o = 0; o < Tiling::kOutputTiles; ++o) {
          Mma<T>(sums[r][o], {top.x, bottom.x, top.y, bottom.y}, outputs[i][o].x, outputs[i][o].y);
          Mma<T>(sums[r][o], {top.z, bottom.z, top.w, bottom.w}, outputs[i][o].z, outputs[i][o].w);
        }
      }
    }
  }
#pragma unroll
  for (int r = 0; r < Tiling::kRowTiles; ++r) {
#pragma unroll
    for (int o = 0; o < Tiling::kOutputTiles; ++o) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int row = 16 * r + i / 2 * 8 + line;
        warp_sums[warp][row * Tiling::kOutputs + 8 * o + 2 * quarter + i % 2] = sums[r][o][i];
      }
    }
  }
  __syncthreads();

  const DeltaShape& shape = args.scan.shape;
  for (int i = threadIdx.x; i < Tiling::kRows * Tiling::kOutputs; i += kRecordThreads) {
    const int row = first_row + i / Tiling::kOutputs;
    const int output = first_output + i % Tiling::kOutputs;
    if (row >= in.rows || output >= weights.rows) continue;
    const bool is_decay = output < shape.value_heads;
    const int head = is_decay ? output : output - shape.value_heads;
    const int logged = args.rows[row].logged;
    float sum = 0;
#pragma unroll
    for (const auto& of_warp : warp_sums) sum += of_warp[i];
    const float gate =
        is_decay ? DecayOf(sum + args.decay_biases[head], args.decay_logs[head]) : RateOf(sum);
    ToRecordAndLog(args, row, logged, [&](std::byte* record) {
      DeltaGates& gates = reinterpret_cast<DeltaGates*>(record + shape.GatesAt())[head];
      (is_decay ? gates.decay : gates.rate) = gate;
    });
  }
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
    for (int age = 0; age < kMostTaps; ++age) {
#pragma unroll
      for (int i = 0; i < kLaneChannels; ++i) {
        weights_[age][i] =
            exists && age < taps ? args.convolution[(first + i) * taps + taps - 1 - age] : 0;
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
  const float overlap = WarpDot(query, key);
  const float key_scale = NormScale(WarpDot(key, key), 1, kUnitEpsilon);
  const float query_scale =
      NormScale(WarpDot(query, query), 1, kUnitEpsilon) * rsqrtf(shape.key_dim);
#pragma unroll
  for (int i = 0; i < kLaneChannels; ++i) {
    key.values[i] *= key_scale;
    query.values[i] *= query_scale;
  }
  const int at = head * kDeltaHead + lane * kLaneChannels;
  ToRecordAndLog(args, row, logged,
                 [&](std::byte* record) { key.Store(reinterpret_cast<float*>(record) + at); });
  query.Store(args.scan.records.At<float>(row, shape.TailAt()) + at);
  const int sharing = shape.Sharing();
  auto* gates = args.scan.records.At<DeltaGates>(row, shape.GatesAt()) + ptrdiff_t{head} * sharing;
#pragma unroll 1
  for (int i = lane; i < sharing; i += kWarpSize)
    gates[i].overlap = overlap * key_scale * query_scale;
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
        *args.log.At<uint2>(plan.logged, shape.TailAt() + first * sizeof(T)) =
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
__global__ void __launch_bounds__(kRecordThreads, 2)
    DeltaRecordsKernel(const __grid_constant__ DeltaRuleArgs args, int gate_blocks) {
  const int block = blockIdx.x;
  if (block < gate_blocks) return MakeGates<T, Tiling>(args, block);
  ConvolveRows<T, Tiling::kWarpRows>(
      args, (block - gate_blocks) * kRecordWarps + threadIdx.x / kWarpSize);
}

constexpr int kHeadLanes = kDeltaHead / kLoadElements;
constexpr int kGatedHeads = 16;

template <typename T>
__global__ void __launch_bounds__(kGatedHeads* kHeadLanes)
    DeltaGateKernel(const __grid_constant__ DeltaRuleArgs args) {
  LetLaterKernelsStart();
  const DeltaShape& shape = args.scan.shape;
  const int head = blockIdx.y * kGatedHeads + threadIdx.x / kHeadLanes;
  const int within = threadIdx.x % kHeadLanes * kLoadElements;
  const int column = head * shape.value_dim + within;
  const bool exists = head < shape.value_heads && within < shape.value_dim;
  using Weights = Pack<float, kLoadElements>;
  const Weights weights = exists ? Weights::Load(args.norm + within) : Weights{};
  AwaitEarlierKernels();

  T* out = args.out.Row<T>(blockIdx.x) + column;
  RowPiece<T> piece = exists ? RowPiece<T>::Load(out) : RowPiece<T>{};
  const auto z = exists ? RowPiece<T>::Load(args.z.Row<T>(blockIdx.x) + column) : RowPiece<T>{};
  float squares = 0;
#pragma unroll
  for (int i = 0; i < kLoadElements; ++i) squares = fmaf(piece.Get(i), piece.Get(i), squares);
#pragma unroll
  for (int distance = kHeadLanes / 2; distance > 0; distance /= 2)
    squares += __shfl_xor_sync(kAllLanes, squares, distance);
  const float scale = NormScale(squares, shape.value_dim, args.norm_epsilon);
#pragma unroll
  for (int i = 0; i < kLoadElements; ++i) piece.Set(i, piece.Get(i) * scale * weights.values[i]);
  if (exists) Gated<nn::Activation::kSilu>(z, piece).Store(out);
}

}  // namespace

void LaunchDeltaRecords(const CudaQueue& queue, const DeltaRuleArgs& args) {
  const int rows = args.out.rows;
  const auto launch = [&]<typename Tiling>(Tiling) {
    const int gate_blocks =
        CeilDiv(rows, Tiling::kRows) * CeilDiv(args.gate_weights.rows, Tiling::kOutputs);
    const int warps = CeilDiv(rows, Tiling::kWarpRows) * ConvolvedParts(args.scan.shape);
    WithElementType(args.out.type, [&]<typename T>(T) {
      Launch(queue, "preparing the delta rule's rows", DeltaRecordsKernel<T, Tiling>,
             {dim3(gate_blocks + CeilDiv(warps, kRecordWarps)), kRecordThreads}, args, gate_blocks);
    });
  };
  if (rows <= kMostFewRecords) return launch(FewRecords());
  launch(ManyRecords());
}

void LaunchDeltaGate(const CudaQueue& queue, const DeltaRuleArgs& args) {
  const dim3 blocks(args.out.rows, CeilDiv(args.scan.shape.value_heads, kGatedHeads));
  WithElementType(args.out.type, [&]<typename T>(T) {
    Launch(queue, "gating the delta rule's results", DeltaGateKernel<T>,
           {blocks, kGatedHeads * kHeadLanes}, args);
  });
}

}  // namespace outrider
