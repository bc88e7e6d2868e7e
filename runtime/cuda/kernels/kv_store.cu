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

  __device__ void Normalize(float epsilon) {
    float squares = 0;
    ForEach([&](float& value, int) { squares = fmaf(value, value, squares); });
    const float scale = NormScale(WarpSum(squares), kHeadDim, epsilon);
    ForEach([&](float& value, int) { value *= scale; });
  }

  __device__ void Weigh(const HeadSlice& weights) {
#pragma unroll
    for (int i = 0; i < 2 * kPairs; ++i) values[i % 2][i / 2] *= weights.values[i % 2][i / 2];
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
  const int kv_heads = adjustment.source == KvSource::kNone ? 0 : args.kv.kv_heads;
  const int to_value = is_query                               ? to_gate
                       : adjustment.source == KvSource::kKeys ? 0
                                                              : kv_heads * kHeadDim;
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
  const int64_t line = args.kv.KeyLine(row.pool_index, head - args.heads);
  const float* norm = is_query ? adjustment.query_norm : adjustment.key_norm;
  Slice weights = {args.pairs};
  if (norm != nullptr) weights.ForEach([&](float& weight, int element) { weight = norm[element]; });
  AwaitEarlierKernels();
  if (row.key_count == 0 || head >= args.heads + kv_heads) return;

  T* place = args.qkv.Row<T>(blockIdx.x) + column;
  slice.Load(place);
  value.Load(place + to_value);
  if (adjustment.bias != nullptr) {
    const float* bias = adjustment.bias + column;
    slice.Add(bias);
    value.Add(bias + to_value);
  }
  if (norm != nullptr) {
    slice.Normalize(adjustment.norm_epsilon);
    slice.Weigh(weights);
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
  if (adjustment.norms_values) value.Normalize(adjustment.norm_epsilon);

  // A row that masks an entry still multiplies its value by zero, so that must be finite. A NaN in
  // the key shows the overflow to just the rows that see it. FP8 saturates instead of overflowing.
  const DType range = Head::kIsFp8 ? DType::kFloat32 : args.qkv.type;
  if (!slice.IsFinite(range) || !value.IsFinite(range)) {
    slice.values[0][0] = NAN;
    value = {args.pairs};
  }
  auto* to = reinterpret_cast<typename Head::Stored*>(args.kv.place.data) + line * kHeadDim;
  if constexpr (Head::kIsFp8) {
    slice.template StoreFp8<Fp8KeyPlace>(to, args.scales.key);
    value.template StoreFp8<Fp8ValuePlace>(to + args.kv.ValueOffset(), args.scales.value);
  } else {
    slice.Store(to);
    value.Store(to + args.kv.ValueOffset());
  }
}

// Each thread takes the same 16 bytes of every move, in order, so one move may feed the next.
__global__ void MoveKvKernel(KvLayer kv, const KvPlace* places, const KvMove* moves, int count) {
  kv.place = places[blockIdx.x];
  AwaitEarlierKernels();
  const int line_pieces = static_cast<int>(blockDim.x) / 2;
  const unsigned piece =
      threadIdx.x / line_pieces * kPageTokens * line_pieces + threadIdx.x % line_pieces;
  uint4* layer = reinterpret_cast<uint4*>(kv.place.data) + piece;
  for (int i = 0; i < count; ++i) {
    layer[kv.KeyLine(moves[i].to, blockIdx.y) * line_pieces] =
        layer[kv.KeyLine(moves[i].from, blockIdx.y) * line_pieces];
  }
}

constexpr int kClearingThreads = 512;

// For all blocks with the same blockIdx.x.
__device__ void ClearBytes(std::byte* memory, size_t bytes) {
  AwaitEarlierKernels();
  for (size_t i = blockIdx.y * kClearingThreads + threadIdx.x; i < bytes / sizeof(uint4);
       i += size_t{gridDim.y} * kClearingThreads)
    reinterpret_cast<uint4*>(memory)[i] = {};
}

__global__ void ClearLayersKernel(const KvPlace* places, PageId page, size_t stride, size_t bytes) {
  const KvPlace place = places[blockIdx.x];
  ClearBytes(place.data + place.Find(page) * stride, bytes);
}

__global__ void ClearPagesKernel(std::byte* pool, size_t page_bytes, const PageId* pages) {
  ClearBytes(pool + pages[blockIdx.x] * page_bytes, page_bytes);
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

void LaunchMoveKv(const CudaQueue& queue, const KvLayer& kv, const KvPlace* places, int layers,
                  const KvMove* moves, int count) {
  const Grid grid = {dim3(layers, kv.kv_heads), dim3(2 * kv.LineBytes() / 16)};
  Launch(queue, "moving KV", MoveKvKernel, grid, kv, places, moves, count);
}

void LaunchClearPage(const CudaQueue& queue, const KvLayer& kv, const KvPlace* places, int layers,
                     PageId page) {
  Launch(queue, "clearing a page", ClearLayersKernel, {dim3(layers), kClearingThreads}, places,
         page, kv.page_lines * kv.LineBytes(), kv.PageBytes());
}

void LaunchClearPages(const CudaQueue& queue, std::byte* pool, size_t page_bytes,
                      const PageId* pages, int count) {
  constexpr size_t kBlockBytes = 64 << 10;
  Launch(queue, "clearing pages", ClearPagesKernel,
         {dim3(count, CeilDiv(page_bytes, kBlockBytes)), kClearingThreads}, pool, page_bytes,
         pages);
}

}  // namespace outrider
