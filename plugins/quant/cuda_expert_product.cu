// Quantized experts on any card.
#include "cuda_decode.cuh"
#include "cuda_kernels.h"
#include "kernel_parts/portable_expert_gemm.cuh"

namespace outrider::quant {

template <typename T, Coding kCoding>
struct PortableCodedWeights {
  using Element = T;
  static constexpr bool kPermutes = false;
  struct Unit {
    uint4 chunks[kUnitInputs / ChunkInputs(kCoding)];
    LaneScales<kCoding> scales[kUnitInputs / kLeastGroup];
  };

  __device__ Unit Load(int expert, int strip, int unit) const {
    strip += expert * weights.layout.MatrixStrips();
    const int first = unit * kUnitInputs;
    Unit loaded;
#pragma unroll
    for (int i = 0; i < kUnitInputs / ChunkInputs(kCoding); ++i) {
      const std::byte* chunk = weights.Chunk(strip, first + i * ChunkInputs(kCoding));
      loaded.chunks[i] = __ldcs(reinterpret_cast<const uint4*>(chunk) + threadIdx.x % kWarpSize);
    }
#pragma unroll
    for (int i = 0; i < kUnitInputs / kLeastGroup; ++i)
      loaded.scales[i] = LoadScales<kCoding>(weights.Span(strip, first + i * kLeastGroup));
    return loaded;
  }

  __device__ static void Decode(const Unit& unit, int part, uint32_t (&operands)[2][4]) {
    const int input = part * kOperandPairInputs;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      DecodeStep<T, kCoding>(unit.chunks[input / ChunkInputs(kCoding)],
                             input % ChunkInputs(kCoding) / 16 + half,
                             unit.scales[input / kLeastGroup], operands[half]);
    }
  }

  CudaWeights weights;
};

void LaunchExpertProduct(const CudaQueue& queue, const CudaWeights& weights,
                         const ExpertRouting& routing, const Matrix& in, const Matrix& out) {
  WithTypeAndCoding(in.type, weights.layout.coding, [&]<typename T, typename Code>(T, Code) {
    LaunchPortableExpertGemm(queue, PortableCodedWeights<T, Code::value>{weights}, routing, in,
                             out);
  });
}

}  // namespace outrider::quant
