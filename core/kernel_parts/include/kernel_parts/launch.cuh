// Launching kernels that overlap with their neighbours, and the element types that they are
// instantiated for. Launch throws DeviceError.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <cstdlib>

#include "kernel_parts/queue.h"
#include "outrider/cuda_check.h"

namespace outrider {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kAllLanes = 0xFFFFFFFF;

// On Hopper the next kernel may start once every block of this one has called this or has ended.
// Small kernels call it first, so that the product after them can already fetch its weights.
__device__ inline void LetLaterKernelsStart() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// A thread must call this before it writes, or reads what an earlier kernel writes. At least one
// thread of every kernel must, so that a kernel never ends before those ahead of it.
__device__ inline void AwaitEarlierKernelsAndHoldLater() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__device__ inline void AwaitEarlierKernels() {
  AwaitEarlierKernelsAndHoldLater();
  LetLaterKernelsStart();
}

struct Grid {
  dim3 blocks;
  dim3 threads;
  size_t shared_bytes = 0;
  // Blocks along x that run together. More than one needs Hopper.
  unsigned cluster = 1;
};

// `kernel` must call AwaitEarlierKernels. An empty grid launches nothing.
template <typename... Parameters, typename... Arguments>
void Launch(const CudaQueue& queue, const char* what, void (*kernel)(Parameters...),
            const Grid& grid, const Arguments&... arguments) {
  if (grid.blocks.x == 0 || grid.blocks.y == 0) return;
  cudaLaunchAttribute attributes[2] = {};
  cudaLaunchConfig_t config = {grid.blocks, grid.threads, grid.shared_bytes, queue.stream,
                               attributes};
  if (queue.is_hopper) {
    cudaLaunchAttribute& overlap = attributes[config.numAttrs++];
    overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    overlap.val.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.cluster > 1) {
    cudaLaunchAttribute& cluster = attributes[config.numAttrs++];
    cluster.id = cudaLaunchAttributeClusterDimension;
    cluster.val.clusterDim = {grid.cluster, 1, 1};
  }
  CheckCuda(cudaLaunchKernelEx(&config, kernel, arguments...), what);
}

// The queue of a CUDA device, for a library of which `kernel` is any one. With
// OUTRIDER_CUDA_PORTABLE set, Hopper runs what older cards do.
template <typename Kernel>
CudaQueue QueueOf(Device& device, Kernel* kernel) {
  int ordinal = 0;
  CheckCuda(cudaGetDevice(&ordinal), "finding the GPU");
  cudaDeviceProp properties = {};
  CheckCuda(cudaGetDeviceProperties(&properties, ordinal), "reading the GPU's properties");
  cudaFuncAttributes attributes = {};
  CheckCuda(cudaFuncGetAttributes(&attributes, kernel), "loading the kernels");
  return {StreamOf(device), properties.multiProcessorCount,
          properties.major == 9 && attributes.ptxVersion >= 90 &&
              std::getenv("OUTRIDER_CUDA_PORTABLE") == nullptr};
}

// Calls `action` with a value of the 16-bit type that `type` names.
template <typename Action>
void WithElementType(DType type, const Action& action) {
  if (type == DType::kFloat16) {
    action(__half{});
  } else {
    action(__nv_bfloat16{});
  }
}

// Elements that move in one load or store.
template <typename T, int kCount>
struct alignas(std::min<size_t>(sizeof(T) * kCount, 16)) Pack {
  T values[kCount];

  __device__ static Pack Load(const T* from) { return *reinterpret_cast<const Pack*>(from); }
  __device__ void Store(T* to) const { *reinterpret_cast<Pack*>(to) = *this; }
  __device__ float Get(int i) const { return static_cast<float>(values[i]); }
  __device__ void Set(int i, float value) { values[i] = static_cast<T>(value); }
};

// Every lane gets the same sum, added in the same order.
__device__ inline float WarpSum(float value) {
#pragma unroll
  for (int distance = kWarpSize / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(kAllLanes, value, distance);
  }
  return value;
}

}  // namespace outrider
