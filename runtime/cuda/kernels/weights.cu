#include <algorithm>

#include "kernel_parts/launch.cuh"
#include "runtime/cuda/kernels/weights.h"

namespace outrider {
namespace {

constexpr int kThreads = 256;

template <typename Visit>
__global__ void ForEachKernel(int64_t count, Visit visit) {
  AwaitEarlierKernelsAndHoldLater();  // A product reads its weights without waiting.
  const int64_t step = int64_t{gridDim.x} * kThreads;
  for (int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x; i < count; i += step) visit(i);
}

template <typename Visit>
void ForEach(const CudaQueue& queue, const char* what, int64_t count, const Visit& visit) {
  const auto blocks = std::min<int64_t>(CeilDiv<int64_t>(count, kThreads), 1 << 16);
  Launch(queue, what, ForEachKernel<Visit>, {dim3(blocks), kThreads}, count, visit);
}

template <typename From, typename To>
struct Convert {
  const From* from;
  To* to;
  __device__ void operator()(int64_t i) const {
    to[i] = static_cast<To>(static_cast<float>(from[i]));
  }
};

template <typename T>
struct FillDummy {
  DummyValues values;
  T* to;
  __device__ void operator()(int64_t i) const { to[i] = static_cast<T>(values.At(i)); }
};

// A row's second half repeats its first: negated in the input, unchanged in the weights.
template <typename T>
struct FillHalves {
  Matrix matrix;
  bool is_input;
  __device__ void operator()(int64_t i) const {
    const int row = i / matrix.columns;
    const int column = i % matrix.columns;
    const int half = matrix.columns / 2;
    const DummyValues values = {is_input ? 0 : row + uint64_t{1}, 0, is_input ? 64.0F : 4.0F};
    const float value = values.At(column % half);
    matrix.Row<T>(row)[column] = static_cast<T>(is_input && column >= half ? -value : value);
  }
};

template <typename Bits>
struct CompareRows {
  Matrix matrix;
  const Bits* expected;
  int32_t* differs;
  __device__ void operator()(int64_t i) const {
    const int column = i % matrix.columns;
    if (matrix.Row<Bits>(i / matrix.columns)[column] != expected[column]) *differs = 1;
  }
};

int64_t Elements(const Matrix& matrix) { return int64_t{matrix.rows} * matrix.columns; }

}  // namespace

void LaunchConvert(const CudaQueue& queue, const void* from, DType from_type, void* to,
                   DType to_type, int64_t count) {
  WithElementType(to_type, [&]<typename To>(To) {
    const auto launch = [&]<typename From>(From) {
      ForEach(queue, "converting weights", count,
              Convert<From, To>{static_cast<const From*>(from), static_cast<To*>(to)});
    };
    if (from_type == DType::kFloat32) {
      launch(float{});
    } else {
      WithElementType(from_type, launch);
    }
  });
}

void LaunchFillDummy(const CudaQueue& queue, const DummyValues& values, void* to, DType type,
                     int64_t count) {
  WithElementType(type, [&]<typename T>(T) {
    ForEach(queue, "making dummy weights", count, FillDummy<T>{values, static_cast<T*>(to)});
  });
}

void LaunchFillCancelling(const CudaQueue& queue, const Matrix& weights, const Matrix& in) {
  WithElementType(weights.type, [&]<typename T>(T) {
    ForEach(queue, "filling a probe", Elements(weights), FillHalves<T>{weights, false});
    ForEach(queue, "filling a probe", Elements(in), FillHalves<T>{in, true});
  });
}

void LaunchCompareRows(const CudaQueue& queue, const Matrix& matrix, const void* expected,
                       int32_t* differs) {
  const auto launch = [&]<typename Bits>(Bits) {
    ForEach(queue, "comparing a probe", Elements(matrix),
            CompareRows<Bits>{matrix, static_cast<const Bits*>(expected), differs});
  };
  if (matrix.type == DType::kFloat32) {
    launch(uint32_t{});
  } else {
    launch(uint16_t{});
  }
}

}  // namespace outrider
