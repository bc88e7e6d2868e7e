// Hopper's tensor copy engine.
#pragma once

#include <cuda.h>
#include <cudaTypedefs.h>

#include <cstdint>
#include <string>

#include "kernel_parts/shared_barrier.cuh"
#include "outrider/cuda_check.h"
#include "outrider/matrix.h"

namespace outrider {

// 128 bytes, within which a copied box is swizzled against bank conflicts: the 16 bytes at place i
// of shared memory's line n land at place i ^ n % 8.
inline constexpr int kPanelColumns = 64;

// One of the two outer dimensions of a tensor.
struct BoxAxis {
  int size;
  size_t stride_bytes;
  // Of a box.
  unsigned count;
};

// A tensor of lines as [z][y], for CopyBox. What it lacks reads as zeros. A line has a multiple of
// 16 bytes, up to 2,048, and 128 if it is swizzled. Throws DeviceError.
inline CUtensorMap DescribeLines(const void* data, unsigned line_bytes, BoxAxis y, BoxAxis z,
                                 bool swizzled = false) {
  static void* const encode = [] {
    void* entry = nullptr;
#if CUDART_VERSION >= 12050
    CheckCuda(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &entry, 12000, 0),
              "finding the copy engine");
#else
    CheckCuda(cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &entry, 0),
              "finding the copy engine");
#endif
    return entry;
  }();
  const cuuint32_t words = line_bytes / sizeof(uint64_t);
  const cuuint64_t sizes[] = {words, static_cast<cuuint64_t>(y.size),
                              static_cast<cuuint64_t>(z.size)};
  const cuuint64_t strides[] = {y.stride_bytes, z.stride_bytes};
  const cuuint32_t box[] = {words, y.count, z.count};
  const cuuint32_t steps[] = {1, 1, 1};
  CUtensorMap map;
  const CUresult result = reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(encode)(
      &map, CU_TENSOR_MAP_DATA_TYPE_UINT64, 3, const_cast<void*>(data), sizes, strides, box, steps,
      CU_TENSOR_MAP_INTERLEAVE_NONE,
      swizzled ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE,
      CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (result != CUDA_SUCCESS) {
    throw DeviceError("CUDA failed in describing a matrix: error " + std::to_string(result));
  }
  return map;
}

// A 16-bit matrix of whole panels as [panel][row].
inline CUtensorMap DescribePanels(const Matrix& matrix, unsigned box_rows, unsigned box_panels) {
  constexpr unsigned kPanelBytes = kPanelColumns * sizeof(uint16_t);
  return DescribeLines(matrix.data, kPanelBytes,
                       {matrix.rows, matrix.stride * sizeof(uint16_t), box_rows},
                       {matrix.columns / kPanelColumns, kPanelBytes, box_panels}, true);
}

// Ordinary reads of shared memory are not otherwise ordered before a copy that overwrites it.
__device__ inline void FenceBeforeCopies() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// True in one lane of a whole warp. A copy started under it needs no loop over the lanes.
__device__ inline bool IsElected() {
  uint32_t elected = 0;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.u32 %0, 1, 0, p; }"
               : "=r"(elected));
  return elected != 0;
}

// So that the first CopyBox of `tensor` does not wait to read it.
__device__ inline void PrefetchDescription(const CUtensorMap& tensor) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&tensor));
}

// Calls the box at (0, y, z) of a three-dimensional tensor to L2.
__device__ inline void PrefetchBox(const CUtensorMap& tensor, int y, int z, uint64_t eviction) {
  asm volatile(
      "cp.async.bulk.prefetch.tensor.3d.L2.global.L2::cache_hint [%0, {%1, %2, %3}], %4;" ::"l"(
          &tensor),
      "r"(0), "r"(y), "r"(z), "l"(eviction));
}

// Starts the copy of that box.
__device__ inline void CopyBox(void* to, const CUtensorMap& tensor, int y, int z,
                               SharedBarrier& barrier, uint64_t eviction) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
      " [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(SharedAddress(to)),
      "l"(&tensor), "r"(0), "r"(y), "r"(z), "r"(barrier.Address()), "l"(eviction)
      : "memory");
}

}  // namespace outrider
