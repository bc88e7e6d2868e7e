// The arithmetic of the steps that make a product's input, for the kernels that store their result
// and those that quantize it at once. Matrices are 16-bit, with a multiple of 8 columns.
#pragma once

#include "kernel_parts/gelu.h"
#include "kernel_parts/launch.cuh"
#include "kernel_parts/norm_scale.cuh"
#include "kernel_parts/tensor_core.cuh"
#include "outrider/linear.h"

namespace outrider {

// Elements in a 16-byte load.
inline constexpr int kLoadElements = 8;
inline constexpr int kMostRowThreads = 1024;

#if __CUDA_ARCH__ == 890 || __CUDA_ARCH__ >= 1200
inline constexpr int kMultiprocessorThreads = 1536;
#else
inline constexpr int kMultiprocessorThreads = 2048;
#endif

// What a norm's kernel is compiled for. Its registers must let a multiprocessor hold several rows,
// since each is little but waits.
template <bool kSumsT, int kWidest, int kBlocksT>
struct NormKind {
  static constexpr bool kSums = kSumsT;
  static constexpr int kThreads = std::min(kWidest / kLoadElements, kMostRowThreads);
  static constexpr int kLoads = kWidest / kLoadElements / kThreads;
  static constexpr int kBlocks = std::min(kBlocksT, kMultiprocessorThreads / kThreads);
};

// As a Pack, whose elements would each take a whole register while a row is held.
template <typename T>
struct alignas(16) RowPiece {
  __device__ static RowPiece Load(const T* from) {
    return *reinterpret_cast<const RowPiece*>(from);
  }
  __device__ void Store(T* to) const { *reinterpret_cast<RowPiece*>(to) = *this; }
  __device__ float Get(int i) const {
    const uint32_t pair = pairs[i / 2];
    if constexpr (std::is_same_v<T, __half>)
      return __half2float(__ushort_as_half(pair >> (i % 2 * 16)));
    return __uint_as_float(i % 2 == 0 ? pair << 16 : pair & 0xFFFF0000);
  }
  // `element` takes a place, and gives a float.
  template <typename Element>
  __device__ static RowPiece Of(const Element& element) {
    RowPiece piece;
#pragma unroll
    for (int i = 0; i < kLoadElements; i += 2)
      piece.pairs[i / 2] = PackPair<T>(element(i), element(i + 1));
    return piece;
  }

  uint32_t pairs[kLoadElements / 2];
};

// Of a block for one row. So the order of a sum over the row depends on the columns alone.
inline unsigned RowThreads(int columns) {
  return std::min(kMostRowThreads, CeilDiv(columns, kLoadElements * kWarpSize) * kWarpSize);
}

// Calls visit(load, column) for each of the thread's pieces of such a row.
template <int kLoads, typename Visit>
__device__ void ForEachPiece(int columns, const Visit& visit) {
#pragma unroll
  for (int load = 0; load < kLoads; ++load) {
    const int column = (load * blockDim.x + threadIdx.x) * kLoadElements;
    if (column >= columns) break;
    visit(load, column);
  }
}

// A vector may begin anywhere, but single loads take four times the cache's time.
template <int kCount>
__device__ Pack<float, kCount> LoadFloats(const float* from) {
  using Floats = Pack<float, kCount>;
  if (reinterpret_cast<uintptr_t>(from) % alignof(Floats) == 0) return Floats::Load(from);
  Floats floats;
#pragma unroll
  for (int i = 0; i < kCount; ++i) floats.values[i] = from[i];
  return floats;
}

// One piece of the sum, for the block's row.
template <typename T>
__device__ RowPiece<T> SumOfExperts(const ExpertSum& sum, int column) {
  constexpr int kLoadsAtOnce = 8;
  const int row = blockIdx.x;
  const float* weights = sum.weights + ptrdiff_t{row} * (sum.choices + 1);
  float sums[kLoadElements] = {};
  const auto add = [&](float weight, const RowPiece<T>& part) {
#pragma unroll
    for (int i = 0; i < kLoadElements; ++i)
      sums[i] = weight != 0 ? fmaf(weight, part.Get(i), sums[i]) : sums[i];
  };
  // No load waits for another.
  const bool has_shared = sum.shared.data != nullptr;
  const float shared_weight = has_shared ? weights[sum.choices] : 0;
  const auto shared =
      has_shared ? RowPiece<T>::Load(sum.shared.Row<T>(row) + column) : RowPiece<T>{};
#pragma unroll 1
  for (int first = 0; first < sum.choices; first += kLoadsAtOnce) {
    RowPiece<T> parts[kLoadsAtOnce];
    float of_parts[kLoadsAtOnce];
#pragma unroll
    for (int i = 0; i < kLoadsAtOnce; ++i) {
      const int choice = min(first + i, sum.choices - 1);
      parts[i] = RowPiece<T>::Load(sum.parts.Row<T>(row * sum.choices + choice) + column);
      of_parts[i] = weights[choice];
    }
#pragma unroll
    for (int i = 0; i < kLoadsAtOnce; ++i) add(first + i < sum.choices ? of_parts[i] : 0, parts[i]);
  }
  add(shared_weight, shared);
  return RowPiece<T>::Of([&](int i) { return sums[i]; });
}

// Calls action(T{}, NormKind{}).
template <typename Action>
void WithNormKind(const RmsNormArgs& args, const Action& action) {
  constexpr int kOneLoad = kMostRowThreads * kLoadElements;
  WithElementType(args.in.type, [&](auto element) {
    if (args.sum.parts.data != nullptr)
      return action(element, NormKind<true, kWidestSummingNorm, 2>());
    if (args.in.columns <= kOneLoad) return action(element, NormKind<false, kOneLoad, 2>());
    action(element, NormKind<false, kWidestNorm, 1>());
  });
}

// For the whole block, whose index is the row. Awaits earlier kernels, and leaves the thread's
// pieces of the result in `pieces` as well as in `args.out`.
template <typename Kind, typename T>
__device__ void NormalizeRow(const RmsNormArgs& args, RowPiece<T> (&pieces)[Kind::kLoads]) {
  constexpr bool kSums = Kind::kSums;
  constexpr int kLoads = Kind::kLoads;
  __shared__ float warp_sums[kWarpSize];
  const int row = blockIdx.x;
  const int columns = args.in.columns;
  // The weights are never written by a kernel.
  Pack<float, kLoadElements> weights[kLoads];
  ForEachPiece<kLoads>(columns, [&](int load, int column) {
    weights[load] = LoadFloats<kLoadElements>(args.weight + column);
  });
  AwaitEarlierKernels();

  float squares = 0;
  ForEachPiece<kLoads>(columns, [&](int load, int column) {
    const bool adds = kSums || args.addend.data != nullptr;
    const auto addend = adds ? RowPiece<T>::Load(args.addend.Row<T>(row) + column) : RowPiece<T>{};
    RowPiece<T>& piece = pieces[load] =
        kSums ? SumOfExperts<T>(args.sum, column) : RowPiece<T>::Load(args.in.Row<T>(row) + column);
    if (adds) {
      piece = RowPiece<T>::Of([&](int i) { return piece.Get(i) + addend.Get(i); });
      piece.Store(args.in.Row<T>(row) + column);
    }
#pragma unroll
    for (int i = 0; i < kLoadElements; ++i) squares = fmaf(piece.Get(i), piece.Get(i), squares);
  });

  const int lane = threadIdx.x % kWarpSize;
  squares = WarpSum(squares);
  if (lane == 0) warp_sums[threadIdx.x / kWarpSize] = squares;
  __syncthreads();
  squares = WarpSum(lane < blockDim.x / kWarpSize ? warp_sums[lane] : 0);
  const float scale = NormScale(squares, columns, args.epsilon);

  ForEachPiece<kLoads>(columns, [&](int load, int column) {
    RowPiece<T>& piece = pieces[load];
    piece = RowPiece<T>::Of([&](int i) { return piece.Get(i) * scale * weights[load].values[i]; });
    piece.Store(args.out.Row<T>(row) + column);
  });
}

// Each activation is x · sigmoid(an odd polynomial of x).
template <nn::Activation kActivation, typename T>
__device__ RowPiece<T> Gated(const RowPiece<T>& gate, const RowPiece<T>& up) {
  return RowPiece<T>::Of([&](int i) {
    const float x = gate.Get(i);
    const float argument =
        kActivation == nn::Activation::kSilu ? x : x * fmaf(x * x, kGeluCubic, kGeluLinear);
    return __fdividef(x, 1 + __expf(-argument)) * up.Get(i);
  });
}

// Calls action(T{}, std::integral_constant<nn::Activation, activation>{}).
template <typename Action>
void WithTypeAndActivation(DType type, nn::Activation activation, const Action& action) {
  using enum nn::Activation;
  WithElementType(type, [&](auto element) {
    if (activation == kSilu)
      return action(element, std::integral_constant<nn::Activation, kSilu>());
    action(element, std::integral_constant<nn::Activation, kGeluTanh>());
  });
}

}  // namespace outrider
