#include "kernel_parts/float_formats.h"
#include "kernel_parts/norm_scale.cuh"
#include "runtime/cuda/kernels/attention.h"
#include "runtime/cuda/kernels/kv_element.cuh"

namespace outrider {
namespace {

constexpr int kStoreWarps = 8;

// A warp holds one head. Each lane has kPairs elements in a row, and their partners. The first
// lanes have the pairs that turn, and the others share the rest.
template <typename T, int kHeadDim, bool kAllTurn>
struct HeadSlice {
  static constexpr int kPairs = LanePairs(kHeadDim);
  static_assert(2 * kPairs * kWarpSize == kHeadDim);
  int turning_pairs;
  float values[2][kPairs];

  __device__ static int FirstPair() { return threadIdx.x % kWarpSize * kPairs; }
  __device__ bool Turns() const { return kAllTurn || FirstPair() < turning_pairs; }

  __device__ int Element(int half, int pair) const {
    const int first = Turns() ? 0 : turning_pairs;
    const int second = !kAllTurn && Turns() ? turning_pairs : kHeadDim / 2;
    return (half == 0 ? first : second) + FirstPair() + pair;
  }

  template <typename Visit>
  __device__ void ForEach(const Visit& visit) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int pair = 0; pair < kPairs; ++pair) visit(values[half][pair], Element(half, pair));
    }
  }

  __device__ void Load(const T* head) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto pack = Pack<T, kPairs>::Load(head + Element(half, 0));
#pragma unroll
      for (int pair = 0; pair < kPairs; ++pair) values[half][pair] = pack.Get(pair);
    }
  }

  __device__ void Store(T* head) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      Pack<T, kPairs> pack;
#pragma unroll
      for (int pair = 0; pair < kPairs; ++pair) pack.Set(pair, values[half][pair]);
      pack.Store(head + Element(half, 0));
    }
  }

  __device__ void Normalize(const float* weight, float epsilon) {
    float squares = 0;
    ForEach([&](float& value, int) { squares = fmaf(value, value, squares); });
    const float scale = NormScale(WarpSum(squares), kHeadDim, epsilon);
    ForEach([&](float& value, int element) { value = value * scale * weight[element]; });
  }

  __device__ void Add(const float* bias) {
    ForEach([&](float& value, int element) { value += bias[element]; });
  }

  template <int (*kPlace)(int)>
  __device__ void StoreFp8(uint8_t* head, float scale) {
    ForEach([&](float& value, int element) { head[kPlace(element)] = ToE4m3(value / scale); });
  }

  // Of the lane's elements, once they are rounded to `type`.
  __device__ bool IsFinite(DType type) {
    bool finite = true;
    ForEach([&](float& value, int) { finite &= IsFiniteAs(type, value); });
    return finite;
  }
};

// A warp takes a query, or a key with its value.
template <typename Head, bool kAllTurn>
__global__ void __launch_bounds__(kStoreWarps* kWarpSize) StoreKernel(StoreArgs args) {
  using T = typename Head::Activation;
  constexpr int kHeadDim = Head::kDim;
  using Slice = HeadSlice<T, kHeadDim, kAllTurn>;
  const int head = blockIdx.y * kStoreWarps + threadIdx.x / kWarpSize;
  const bool is_query = head < args.heads;
  const QkvAdjustment& adjustment = args.adjustment;
  const int column = head * kHeadDim + min(head, args.heads) * (args.query_stride - kHeadDim);
  // A gate with a bias stands in for a value. Any other query is read twice, since a branch between
  // the loads would make one wait for the other.
  const int to_gate = adjustment.bias != nullptr ? args.query_stride - kHeadDim : 0;
  const int to_value = is_query ? to_gate : args.kv.kv_heads * kHeadDim;
  Slice slice = {args.pairs};
  Slice value = {args.pairs};

  LetLaterKernelsStart();
  // The rows were uploaded before any kernel of this pass began, so the angles need not wait.
  const AttentionRow row = args.rows[blockIdx.x];
  float sines[Slice::kPairs];
  float cosines[Slice::kPairs];
#pragma unroll
  for (int pair = 0; pair < Slice::kPairs; ++pair) {
    const float frequency = slice.Turns() ? args.frequencies[Slice::FirstPair() + pair] : 0;
    sincosf(row.position * frequency, &sines[pair], &cosines[pair]);
  }
  AwaitEarlierKernels();
  if (row.key_count == 0 || head >= args.heads + args.kv.kv_heads) return;

  T* place = args.qkv.Row<T>(blockIdx.x) + column;
  slice.Load(place);
  value.Load(place + to_value);
  if (adjustment.bias != nullptr) {
    const float* bias = adjustment.bias + column;
    slice.Add(bias);
    value.Add(bias + to_value);
  }
  if (adjustment.query_norm != nullptr) {
    slice.Normalize(is_query ? adjustment.query_norm : adjustment.key_norm,
                    adjustment.norm_epsilon);
  }
  if (slice.Turns()) {
#pragma unroll
    for (int pair = 0; pair < Slice::kPairs; ++pair) {
      const float x = slice.values[0][pair] * args.rope_scale;
      const float y = slice.values[1][pair] * args.rope_scale;
      slice.values[0][pair] = fmaf(x, cosines[pair], -y * sines[pair]);
      slice.values[1][pair] = fmaf(y, cosines[pair], x * sines[pair]);
    }
  }
  if (is_query) {
    if (to_gate != 0) value.Store(place + to_gate);
    return slice.Store(place);
  }

  // A row that masks an entry still multiplies its value by zero, so that must be finite. A NaN in
  // the key shows the overflow to just the rows that see it. FP8 saturates instead of overflowing.
  const DType range = Head::kIsFp8 ? DType::kFloat32 : args.qkv.type;
  if (!slice.IsFinite(range) || !value.IsFinite(range)) {
    slice.values[0][0] = NAN;
    value = {args.pairs};
  }
  auto* to = static_cast<typename Head::Stored*>(args.kv.data) +
             args.kv.KeyOffset(row.pool_index, head - args.heads);
  if constexpr (Head::kIsFp8) {
    slice.template StoreFp8<Fp8KeyPlace>(to, args.scales.key);
    value.template StoreFp8<Fp8ValuePlace>(to + args.kv.ValueOffset(), args.scales.value);
  } else {
    slice.Store(to);
    value.Store(to + args.kv.ValueOffset());
  }
}

// Each thread takes the same 16 bytes of every move, in order, so one move may feed the next.
__global__ void MoveKvKernel(KvLayer first, const KvMove* moves, int count) {
  AwaitEarlierKernels();
  const int line_pieces = static_cast<int>(blockDim.x) / 2;
  uint4* layer =
      static_cast<uint4*>(first.data) +
      (int64_t{blockIdx.x} * first.lines + int64_t{threadIdx.x / line_pieces} * kPageTokens) *
          line_pieces +
      threadIdx.x % line_pieces;
  for (int i = 0; i < count; ++i) {
    layer[first.KeyLine(moves[i].to, blockIdx.y) * line_pieces] =
        layer[first.KeyLine(moves[i].from, blockIdx.y) * line_pieces];
  }
}

// A block for each layer.
__global__ void ClearPageKernel(uint4* first, int64_t layer_pieces, int page_pieces) {
  AwaitEarlierKernels();
  uint4* page = first + blockIdx.x * layer_pieces;
  for (int i = threadIdx.x; i < page_pieces; i += blockDim.x) page[i] = {};
}

}  // namespace

void LaunchStore(const CudaQueue& queue, const StoreArgs& args) {
  const int heads = args.heads + args.kv.kv_heads;
  const Grid grid = {dim3(args.qkv.rows, CeilDiv(heads, kStoreWarps)), kStoreWarps * kWarpSize};
  WithHeadType(args.qkv.type, args.kv, [&]<typename Head>(Head) {
    // Places that are known when compiling save registers.
    const auto kernel =
        2 * args.pairs == Head::kDim ? StoreKernel<Head, true> : StoreKernel<Head, false>;
    Launch(queue, "storing KV", kernel, grid, args);
  });
}

void LaunchMoveKv(const CudaQueue& queue, const KvLayer& first, int layers, const KvMove* moves,
                  int count) {
  const Grid grid = {dim3(layers, first.kv_heads), dim3(2 * first.LineBytes() / 16)};
  Launch(queue, "moving KV", MoveKvKernel, grid, first, moves, count);
}

void LaunchClearPage(const CudaQueue& queue, const KvLayer& first, int layers, PageId page) {
  const int page_pieces = static_cast<int>(first.KeyLine(kPageTokens, 0) * first.LineBytes() / 16);
  Launch(queue, "clearing a page", ClearPageKernel, {dim3(layers), dim3(512)},
         static_cast<uint4*>(first.data) + int64_t{page} * page_pieces,
         static_cast<int64_t>(first.Bytes() / 16), page_pieces);
}

}  // namespace outrider
