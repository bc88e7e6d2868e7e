#include <algorithm>

#include "kernel_parts/float_formats.h"
#include "kernel_parts/launch.cuh"
#include "kernel_parts/row_steps.cuh"
#include "runtime/cuda/kernels/rowwise.h"
#include "runtime/element_math.h"

namespace outrider {
namespace {

constexpr int kThreads = 256;
constexpr int kScanLoads = 4;

template <typename T, typename Kind>
__global__ void __launch_bounds__(Kind::kThreads, Kind::kBlocks) RmsNormKernel(RmsNormArgs args) {
  LetLaterKernelsStart();
  RowPiece<T> pieces[Kind::kLoads];
  NormalizeRow<Kind>(args, pieces);
}

// A thread for each 16 bytes of a matrix.
Grid GridOver(const Matrix& matrix) {
  return {dim3(matrix.rows, CeilDiv(matrix.columns, kLoadElements * kThreads)),
          std::min<unsigned>(kThreads, RowThreads(matrix.columns))};
}
__device__ int OwnColumn() { return (blockIdx.y * kThreads + threadIdx.x) * kLoadElements; }

template <typename T, nn::Activation kActivation>
__global__ void GateKernel(Matrix gate_up, Matrix out) {
  LetLaterKernelsStart();
  AwaitEarlierKernels();
  const int column = OwnColumn();
  if (column >= out.columns) return;
  const T* gate = gate_up.Row<T>(blockIdx.x) + column;
  Gated<kActivation>(RowPiece<T>::Load(gate), RowPiece<T>::Load(gate + out.columns))
      .Store(out.Row<T>(blockIdx.x) + column);
}

template <typename T>
__global__ void SumExpertsKernel(const __grid_constant__ ExpertSum sum, Matrix out) {
  LetLaterKernelsStart();
  AwaitEarlierKernels();
  const int column = OwnColumn();
  if (column < out.columns) SumOfExperts<T>(sum, column).Store(out.Row<T>(blockIdx.x) + column);
}

// A thread for each 16 bytes, of which a row's last may be cut short.
template <typename T>
__global__ void ScaleAddKernel(Matrix in, float factor, Matrix addend, Matrix out) {
  constexpr int kCount = 16 / sizeof(T);
  using Values = Pack<T, kCount>;
  LetLaterKernelsStart();
  AwaitEarlierKernels();
  const int column = (blockIdx.y * kThreads + threadIdx.x) * kCount;
  if (column >= out.columns) return;
  Values values = Values::Load(in.Row<T>(blockIdx.x) + column);
  const Values added =
      addend.data != nullptr ? Values::Load(addend.Row<T>(blockIdx.x) + column) : Values{};
#pragma unroll
  for (int i = 0; i < kCount; ++i) values.Set(i, fmaf(values.Get(i), factor, added.Get(i)));
  T* to = out.Row<T>(blockIdx.x) + column;
  if (column + kCount <= out.columns) return values.Store(to);
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (column + i < out.columns) to[i] = values.values[i];
  }
}

template <typename T>
__global__ void AddBiasKernel(Matrix matrix, ExpertBias bias) {
  LetLaterKernelsStart();
  AwaitEarlierKernels();
  const int column = OwnColumn();
  const float* own =
      bias.pair_experts != nullptr ? bias.Of(blockIdx.x, matrix.columns) : bias.biases;
  if (column >= matrix.columns || own == nullptr) return;
  T* place = matrix.Row<T>(blockIdx.x) + column;
  const auto piece = RowPiece<T>::Load(place);
  const auto added = LoadFloats<kLoadElements>(own + column);
  RowPiece<T>::Of([&](int i) { return piece.Get(i) + added.values[i]; }).Store(place);
}

template <typename T>
__global__ void ClampedSwigluKernel(Matrix gate_up, ExpertBias bias, Matrix out) {
  LetLaterKernelsStart();
  AwaitEarlierKernels();
  const int column = OwnColumn();
  if (column >= out.columns) return;
  const T* from = gate_up.Row<T>(blockIdx.x) + 2 * column;
  const RowPiece<T> pieces[] = {RowPiece<T>::Load(from), RowPiece<T>::Load(from + kLoadElements)};
  Pack<float, kLoadElements> added[2] = {};
  if (const float* own = bias.Of(blockIdx.x, gate_up.columns)) {
    const int first = 2 * column;
    added[0] = LoadFloats<kLoadElements>(own + first);
    added[1] = LoadFloats<kLoadElements>(own + first + kLoadElements);
  }
  const auto at = [&](int i) {
    return pieces[i / kLoadElements].Get(i % kLoadElements) +
           added[i / kLoadElements].values[i % kLoadElements];
  };
  RowPiece<T>::Of([&](int i) {
    return ClampedSwigluOf(at(2 * i), at(2 * i + 1));
  }).Store(out.Row<T>(blockIdx.x) + column);
}

// A thread for each element.
template <typename T, typename Elements>
__global__ void FillKernel(Matrix out, const __grid_constant__ Elements element) {
  LetLaterKernelsStart();
  AwaitEarlierKernels();
  const int column = blockIdx.y * kThreads + threadIdx.x;
  if (column >= out.columns) return;
  out.Row<T>(blockIdx.x)[column] = static_cast<T>(element(blockIdx.x, column));
}

template <template <typename> typename Elements, typename... Fields>
void LaunchFill(const CudaQueue& queue, const char* what, const Matrix& out,
                const Fields&... fields) {
  WithElementType(out.type, [&]<typename T>(T) {
    Launch(queue, what, FillKernel<T, Elements<T>>,
           {dim3(out.rows, CeilDiv(out.columns, kThreads)), kThreads}, out, Elements<T>{fields...});
  });
}

__global__ void CopyRowsKernel(Matrix in, const int32_t* rows, Matrix out) {
  using Values = Pack<uint16_t, kLoadElements>;
  AwaitEarlierKernels();
  const int column = OwnColumn();
  if (column >= out.columns) return;
  const int row = rows != nullptr ? rows[blockIdx.x] : static_cast<int>(blockIdx.x);
  const bool exists = row >= 0 && row < in.rows;
  const Values values = exists ? Values::Load(in.Row<uint16_t>(row) + column) : Values{};
  values.Store(out.Row<uint16_t>(blockIdx.x) + column);
}

// A thread has kScanLoads loads of 16 bytes in flight, so that many rows are read at full speed.
template <typename Bits>
__global__ void __launch_bounds__(kThreads) ZeroNonFiniteKernel(Matrix matrix, uint8_t* found) {
  constexpr int kCount = 16 / sizeof(Bits);
  using Values = Pack<Bits, kCount>;
  const auto first_of = [](int load) -> int {
    return ((blockIdx.y * kScanLoads + load) * kThreads + threadIdx.x) * kCount;
  };
  Bits* row = matrix.Row<Bits>(blockIdx.x);
  const uint32_t exponent = ExponentBits(matrix.type);
  AwaitEarlierKernels();

  Values own[kScanLoads];
#pragma unroll
  for (int load = 0; load < kScanLoads; ++load) {
    own[load] = Values::Load(row + (first_of(load) < matrix.columns ? first_of(load) : 0));
  }
  bool suspect = false;
#pragma unroll
  for (const Values& values : own) {
#pragma unroll
    for (const Bits bits : values.values) suspect |= (bits & exponent) == exponent;
  }
  if (!suspect) return;

#pragma unroll 1
  for (int i = 0; i < kScanLoads * kCount; ++i) {
    const int column = first_of(i / kCount) + i % kCount;
    if (column >= matrix.columns || (row[column] & exponent) != exponent) continue;
    row[column] = 0;
    found[blockIdx.x] = 1;
  }
}

__global__ void ScatterKernel(int32_t* to, const IndexedValue* values, int count) {
  AwaitEarlierKernels();
  const int i = blockIdx.x * kThreads + threadIdx.x;
  if (i < count) to[values[i].index] = values[i].value;
}

}  // namespace

bool HasHopperCode() {
  cudaFuncAttributes attributes = {};
  CheckCuda(cudaFuncGetAttributes(&attributes, ScatterKernel), "loading the kernels");
  return attributes.ptxVersion >= 90;
}

void LaunchRmsNorm(const CudaQueue& queue, const RmsNormArgs& args) {
  WithNormKind(args, [&]<typename T, typename Kind>(T, Kind) {
    Launch(queue, "RmsNorm", RmsNormKernel<T, Kind>,
           {dim3(args.in.rows), RowThreads(args.in.columns)}, args);
  });
}

void LaunchGate(const CudaQueue& queue, nn::Activation activation, const Matrix& gate_up,
                const Matrix& out) {
  WithTypeAndActivation(out.type, activation, [&]<typename T, typename Curve>(T, Curve) {
    Launch(queue, "a gate", GateKernel<T, Curve::value>, GridOver(out), gate_up, out);
  });
}

void LaunchSumExperts(const CudaQueue& queue, const ExpertSum& sum, const Matrix& out) {
  WithElementType(out.type, [&]<typename T>(T) {
    Launch(queue, "summing experts", SumExpertsKernel<T>, GridOver(out), sum, out);
  });
}

void LaunchScaleAdd(const CudaQueue& queue, const Matrix& in, float factor, const Matrix& addend,
                    const Matrix& out) {
  const auto stretches = CeilDiv<size_t>(out.columns * SizeOf(out.type), size_t{16} * kThreads);
  const auto launch = [&]<typename T>(T) {
    Launch(queue, "ScaleAdd", ScaleAddKernel<T>, {dim3(out.rows, stretches), kThreads}, in, factor,
           addend, out);
  };
  if (out.type == DType::kFloat32) return launch(float{});
  WithElementType(out.type, launch);
}

void LaunchAddBias(const CudaQueue& queue, const Matrix& matrix, const ExpertBias& bias) {
  WithElementType(matrix.type, [&]<typename T>(T) {
    Launch(queue, "AddBias", AddBiasKernel<T>, GridOver(matrix), matrix, bias);
  });
}

void LaunchClampedSwiglu(const CudaQueue& queue, const Matrix& gate_up, const ExpertBias& bias,
                         const Matrix& out) {
  WithElementType(out.type, [&]<typename T>(T) {
    Launch(queue, "a clamped gate", ClampedSwigluKernel<T>, GridOver(out), gate_up, bias, out);
  });
}

void LaunchCapLogits(const CudaQueue& queue, const Matrix& logits, float cap) {
  Launch(queue, "capping logits", FillKernel<float, CappedLogits>,
         {dim3(logits.rows, CeilDiv(logits.columns, kThreads)), kThreads}, logits,
         CappedLogits{logits, cap});
}

void LaunchSquash(const CudaQueue& queue, nn::Curve curve, const Matrix& in, const Matrix& factor,
                  const Matrix& out) {
  LaunchFill<SquashedElements>(queue, "Squash", out, curve, in, factor);
}

void LaunchConvolve(const CudaQueue& queue, const ConvolutionArgs& args) {
  LaunchFill<ConvolvedElements>(queue, "Convolve", args.out, args);
}

void LaunchCopyRows(const CudaQueue& queue, const Matrix& in, const int32_t* rows,
                    const Matrix& out) {
  Launch(queue, "CopyRows", CopyRowsKernel, GridOver(out), in, rows, out);
}

void LaunchZeroNonFinite(const CudaQueue& queue, const Matrix& matrix, uint8_t* found) {
  const auto kernel = matrix.type == DType::kFloat32 ? ZeroNonFiniteKernel<uint32_t>
                                                     : ZeroNonFiniteKernel<uint16_t>;
  const auto stretches =
      CeilDiv<size_t>(matrix.columns * SizeOf(matrix.type), size_t{16} * kScanLoads * kThreads);
  Launch(queue, "ZeroNonFinite", kernel, {dim3(matrix.rows, stretches), kThreads}, matrix, found);
}

void LaunchScatter(const CudaQueue& queue, int32_t* to, const IndexedValue* values, int count) {
  Launch(queue, "Scatter", ScatterKernel, {dim3(CeilDiv(count, kThreads)), kThreads}, to, values,
         count);
}

}  // namespace outrider
