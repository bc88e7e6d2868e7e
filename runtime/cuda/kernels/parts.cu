#include "kernel_parts/launch.cuh"
#include "runtime/cuda/kernels/parts.h"

namespace outrider {
namespace {

constexpr int kThreads = 256;
constexpr int kLoadBytes = 16;

template <typename T>
__global__ void AddPartsKernel(Parts parts, T* sum) {
  constexpr int kLanes = kLoadBytes / sizeof(T);
  using Values = Pack<T, kLanes>;
  AwaitEarlierKernels();
  const int64_t first = (int64_t{blockIdx.x} * kThreads + threadIdx.x) * kLanes;
  if (first >= parts.elements) return;
  float sums[kLanes] = {};
  for (int part = 0; part < parts.count; ++part) {
    const auto values =
        Values::Load(static_cast<const T*>(parts.data) + part * parts.elements + first);
#pragma unroll
    for (int i = 0; i < kLanes; ++i) sums[i] += values.Get(i);
  }
  Values rounded;
#pragma unroll
  for (int i = 0; i < kLanes; ++i) rounded.Set(i, sums[i]);
  rounded.Store(sum + first);
}

template <typename Bits>
__global__ void JoinPartsKernel(Matrix first_part, Matrix out) {
  constexpr int kLanes = kLoadBytes / sizeof(Bits);
  AwaitEarlierKernels();
  const int column = (blockIdx.y * kThreads + threadIdx.x) * kLanes;
  if (column >= out.columns) return;
  const int part = column / first_part.columns;
  const Bits* from =
      first_part.Row<Bits>(part * first_part.rows + blockIdx.x) + column % first_part.columns;
  Bits* to = out.Row<Bits>(blockIdx.x) + column;
  if (column + kLanes <= out.columns) return Pack<Bits, kLanes>::Load(from).Store(to);
  for (int i = 0; column + i < out.columns; ++i) to[i] = from[i];
}

}  // namespace

void LaunchAddParts(const CudaQueue& queue, const Parts& parts, void* sum) {
  WithElementType(parts.type, [&]<typename T>(T) {
    const auto blocks = CeilDiv<int64_t>(parts.elements * sizeof(T), kThreads * kLoadBytes);
    Launch(queue, "AddParts", AddPartsKernel<T>, {dim3(blocks), kThreads}, parts,
           static_cast<T*>(sum));
  });
}

void LaunchJoinParts(const CudaQueue& queue, const Matrix& first_part, const Matrix& out) {
  const auto blocks = CeilDiv<size_t>(out.columns * SizeOf(out.type), kThreads * kLoadBytes);
  Launch(queue, "JoinParts",
         out.type == DType::kFloat32 ? JoinPartsKernel<uint32_t> : JoinPartsKernel<uint16_t>,
         {dim3(out.rows, blocks), kThreads}, first_part, out);
}

}  // namespace outrider
