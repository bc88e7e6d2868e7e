// The arithmetic of the steps that make a product's input, for the kernels that store their result
// and those that quantize it at once. Matrices are 16-bit, with a multiple of 8 columns.
#pragma once

#include "kernel_parts/gelu.h"
#include "kernel_parts/launch.cuh"
#include "kernel_parts/norm_scale.cuh"
#include "outrider/linear.h"

namespace outrider {

// Elements in a 16-byte load.
inline constexpr int kLoadElements = 8;
inline constexpr int kMostRowThreads = 1024;
inline constexpr int kNormLoads = kWidestNorm / kLoadElements / kMostRowThreads;

template <typename T>
using RowPiece = Pack<T, kLoadElements>;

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

// For the whole block, whose index is the row. Awaits earlier kernels, and leaves the thread's
// pieces of the result in `pieces` as well as in `args.out`.
template <typename T>
__device__ void NormalizeRow(const RmsNormArgs& args, RowPiece<T> (&pieces)[kNormLoads]) {
  __shared__ float warp_sums[kWarpSize];
  const int row = blockIdx.x;
  const int columns = args.in.columns;
  // The weights are never written by a kernel.
  float weights[kNormLoads][kLoadElements];
  ForEachPiece<kNormLoads>(columns, [&](int load, int column) {
#pragma unroll
    for (int i = 0; i < kLoadElements; ++i) weights[load][i] = args.weight[column + i];
  });
  AwaitEarlierKernels();

  float squares = 0;
  ForEachPiece<kNormLoads>(columns, [&](int load, int column) {
    RowPiece<T>& piece = pieces[load] = RowPiece<T>::Load(args.in.Row<T>(row) + column);
    if (args.addend.data != nullptr) {
      const auto addend = RowPiece<T>::Load(args.addend.Row<T>(row) + column);
#pragma unroll
      for (int i = 0; i < kLoadElements; ++i) piece.Set(i, piece.Get(i) + addend.Get(i));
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

  ForEachPiece<kNormLoads>(columns, [&](int load, int column) {
    RowPiece<T>& piece = pieces[load];
#pragma unroll
    for (int i = 0; i < kLoadElements; ++i) piece.Set(i, piece.Get(i) * scale * weights[load][i]);
    piece.Store(args.out.Row<T>(row) + column);
  });
}

// Each activation is x · sigmoid(an odd polynomial of x).
template <nn::Activation kActivation, typename T>
__device__ RowPiece<T> Gated(const RowPiece<T>& gate, RowPiece<T> up) {
#pragma unroll
  for (int i = 0; i < kLoadElements; ++i) {
    const float x = gate.Get(i);
    const float argument =
        kActivation == nn::Activation::kSilu ? x : x * fmaf(x * x, kGeluCubic, kGeluLinear);
    up.Set(i, __fdividef(x, 1 + __expf(-argument)) * up.Get(i));
  }
  return up;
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
