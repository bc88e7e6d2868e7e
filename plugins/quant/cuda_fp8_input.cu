// Quantizes the input of a product in FP8, alone or with the step that makes it. A block takes a
// row, which has its own scale and so stays independent of the others.
#include "cuda_kernels.h"
#include "kernel_parts/row_steps.cuh"
#include "kernel_parts/warpgroup.cuh"

namespace outrider::quant {
namespace {

constexpr int kPlainRowThreads = 512;

// `for_each_piece` calls its argument with each of the thread's pieces and its column. A row with a
// NaN or an infinity gets a scale that makes all its outputs NaN.
template <typename T, typename ForEach>
__device__ void QuantizeRow([[maybe_unused]] const Fp8Input& to, [[maybe_unused]] int columns,
                            [[maybe_unused]] const ForEach& for_each_piece) {
#ifdef OUTRIDER_HAS_WARPGROUPS
  __shared__ uint32_t of_warps[kWarpSize];
  const int lane = threadIdx.x % kWarpSize;
  // As bits, among which a NaN is the largest. The least keeps the scale's inverse finite.
  uint32_t largest = __float_as_uint(0x1p-100F);
  for_each_piece([&](const RowPiece<T>& piece, int /*column*/) {
#pragma unroll
    for (int i = 0; i < kLoadElements; ++i)
      largest = max(largest, __float_as_uint(piece.Get(i)) & 0x7FFFFFFF);
  });
  largest = __reduce_max_sync(kAllLanes, largest);
  if (lane == 0) of_warps[threadIdx.x / kWarpSize] = largest;
  __syncthreads();
  largest = __reduce_max_sync(kAllLanes, lane < blockDim.x / kWarpSize ? of_warps[lane] : 0);
  const float scale = __uint_as_float(largest) / kLargestE4m3;
  const float inverse = 1 / scale;
  if (threadIdx.x == 0) to.scales[blockIdx.x] = scale;

  using Codes = Pack<uint16_t, kLoadElements / 2>;
  auto* row = reinterpret_cast<uint16_t*>(to.codes + size_t{blockIdx.x} * to.row_bytes);
  for_each_piece([&](const RowPiece<T>& piece, int column) {
    Codes codes;
#pragma unroll
    for (int i = 0; i < kLoadElements / 2; ++i) {
      asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;"
          : "=h"(codes.values[i])
          : "f"(piece.Get(2 * i + 1) * inverse), "f"(piece.Get(2 * i) * inverse));
    }
    codes.Store(row + column / 2);
  });
  const int padding = columns + static_cast<int>(threadIdx.x) * kLoadElements;
  if (padding < to.row_bytes) Codes{}.Store(row + padding / 2);
#endif
}

template <typename T, int kLoads>
__device__ void QuantizeHeldRow(const Fp8Input& to, int columns,
                                const RowPiece<T> (&pieces)[kLoads]) {
  QuantizeRow<T>(to, columns, [&](const auto& visit) {
    ForEachPiece<kLoads>(columns, [&](int load, int column) { visit(pieces[load], column); });
  });
}

template <typename T>
__global__ void __launch_bounds__(kPlainRowThreads) QuantizeKernel(Matrix in, Fp8Input to) {
  LetLaterKernelsStart();
  AwaitEarlierKernels();
  QuantizeRow<T>(to, in.columns, [&](const auto& visit) {
#pragma unroll 4
    for (int column = threadIdx.x * kLoadElements; column < in.columns;
         column += kPlainRowThreads * kLoadElements) {
      visit(RowPiece<T>::Load(in.Row<T>(blockIdx.x) + column), column);
    }
  });
}

template <typename T, typename Kind>
__global__ void __launch_bounds__(Kind::kThreads, Kind::kBlocks)
    QuantizeNormKernel(RmsNormArgs norm, Fp8Input to) {
  LetLaterKernelsStart();
  RowPiece<T> pieces[Kind::kLoads];
  NormalizeRow<Kind>(norm, pieces);
  QuantizeHeldRow(to, norm.in.columns, pieces);
}

// kBlocks of it fit a multiprocessor.
template <int kBlocksT, int kLoadsT>
struct GateKind {
  static constexpr int kBlocks = kBlocksT;
  static constexpr int kThreads = kMostRowThreads / kBlocks;
  static constexpr int kLoads = kLoadsT;
  static constexpr int kWidest = kThreads * kLoads * kLoadElements;
};
using LoneGate = GateKind<1, 4>;
// With many rows, smaller blocks hide each other's waits.
using PairedGate = GateKind<2, 6>;
static_assert(LoneGate::kWidest == kWidestQuantizedGate);

template <typename T, nn::Activation kActivation, typename Kind>
__global__ void __launch_bounds__(Kind::kThreads, Kind::kBlocks)
    QuantizeGateKernel(Matrix gate_up, Fp8Input to) {
  constexpr int kLoadsAtOnce = Kind::kLoads / Kind::kBlocks;
  LetLaterKernelsStart();
  const int columns = gate_up.columns / 2;
  const T* row = gate_up.Row<T>(blockIdx.x);
  RowPiece<T> pieces[Kind::kLoads];
  AwaitEarlierKernels();
#pragma unroll
  for (int first = 0; first < Kind::kLoads; first += kLoadsAtOnce) {
    const int before = first * blockDim.x * kLoadElements;
    RowPiece<T> gates[kLoadsAtOnce];
    ForEachPiece<kLoadsAtOnce>(columns - before, [&](int load, int column) {
      gates[load] = RowPiece<T>::Load(row + before + column);
      pieces[first + load] = RowPiece<T>::Load(row + columns + before + column);
    });
    ForEachPiece<kLoadsAtOnce>(columns - before, [&](int load, int /*column*/) {
      pieces[first + load] = Gated<kActivation>(gates[load], pieces[first + load]);
    });
  }
  QuantizeHeldRow(to, columns, pieces);
}

}  // namespace

void LaunchQuantize(const CudaQueue& queue, const Matrix& in, const Fp8Input& to) {
  WithElementType(in.type, [&]<typename T>(T) {
    Launch(queue, "quantizing an input", QuantizeKernel<T>, {dim3(in.rows), kPlainRowThreads}, in,
           to);
  });
}

void LaunchQuantize(const CudaQueue& queue, const RmsNormArgs& norm, const Fp8Input& to) {
  WithNormKind(norm, [&]<typename T, typename Kind>(T, Kind) {
    Launch(queue, "quantizing a norm", QuantizeNormKernel<T, Kind>,
           {dim3(norm.in.rows), RowThreads(norm.in.columns)}, norm, to);
  });
}

void LaunchQuantize(const CudaQueue& queue, nn::Activation activation, const Matrix& gate_up,
                    const Fp8Input& to) {
  const int columns = gate_up.columns / 2;
  const auto launch = [&]<typename Kind>(Kind, unsigned threads) {
    WithTypeAndActivation(gate_up.type, activation, [&]<typename T, typename Curve>(T, Curve) {
      Launch(queue, "quantizing a gate", QuantizeGateKernel<T, Curve::value, Kind>,
             {dim3(gate_up.rows), threads}, gate_up, to);
    });
  };
  if (gate_up.rows <= queue.multiprocessors || columns > PairedGate::kWidest)
    return launch(LoneGate(), RowThreads(columns));
  launch(PairedGate(), RowThreads(CeilDiv(columns, PairedGate::kLoads)));
}

}  // namespace outrider::quant
