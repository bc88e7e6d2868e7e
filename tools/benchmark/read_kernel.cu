#include "outrider/cuda_check.h"
#include "outrider/noise.h"
#include "tools/benchmark/read_kernel.h"

namespace outrider::benchmark {
namespace {

constexpr int kThreads = 512;
constexpr int kLoads = 8;

__global__ void FillKernel(uint64_t* words) {
  const size_t i = size_t{blockIdx.x} * kThreads + threadIdx.x;
  words[i] = RandomBits(0, i);
}

__device__ uint4 LoadOnce(const uint4* from) {
  uint4 word = {};
  asm("ld.global.cs.v4.u32 {%0, %1, %2, %3}, [%4];"
      : "=r"(word.x), "=r"(word.y), "=r"(word.z), "=r"(word.w)
      : "l"(from));
  return word;
}

__global__ void ReadKernel(const uint4* words, uint32_t* sink) {
  words += size_t{blockIdx.x} * kThreads * kLoads + threadIdx.x;
  uint32_t digest = 0;
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    const uint4 word = LoadOnce(words + ptrdiff_t{i} * kThreads);
    digest ^= word.x ^ word.y ^ word.z ^ word.w;
  }
  if (digest == 0) *sink = 1;  // Almost never, but the loads cannot be optimized away.
}

}  // namespace

void FillRandomly(Device& device, void* memory, size_t bytes) {
  FillKernel<<<bytes / sizeof(uint64_t) / kThreads, kThreads, 0, StreamOf(device)>>>(
      static_cast<uint64_t*>(memory));
  CheckCuda(cudaGetLastError(), "filling memory");
}

void ReadAll(Device& device, const void* memory, size_t bytes, uint32_t* sink) {
  ReadKernel<<<bytes / sizeof(uint4) / kLoads / kThreads, kThreads, 0, StreamOf(device)>>>(
      static_cast<const uint4*>(memory), sink);
  CheckCuda(cudaGetLastError(), "reading memory");
}

}  // namespace outrider::benchmark
