// The warpgroup GEMM in FP8.
#include "cuda_decode.cuh"
#include "cuda_gemm_weights.cuh"
#include "cuda_kernels.h"

namespace outrider::quant {

struct Fp8Args {
  const float* row_scales;
  CudaWeights weights;
};

// With kGrouped, each unit has scales of its own, and its sums are scaled and added in float32.
template <bool kGrouped, size_t kIndex>
struct Fp8Format : StripLines {
  using Args = Fp8Args;
  static constexpr GemmKernel kKernel = kGrouped ? kGroupedFp8Kernels[kIndex] : kFp8Kernels[kIndex];
  static constexpr int kRows = kKernel.tile_rows;
  static constexpr GemmLayout kLayout = {.fetches_scales = kGrouped};

  __device__ static void Sum(const Args& args, const GemmPlan& plan, const GemmTile& tile,
                             GemmRing& ring, GroupSums<kRows>& sums) {
    // Asked for early, since waiting for them would show. A warp's lanes share them out.
    float2 row_scales[CeilDiv(kRows, 2 * kWarpSize)];
    const auto* pairs = reinterpret_cast<const float2*>(args.row_scales + tile.first_row);
#pragma unroll
    for (size_t i = 0; i < std::size(row_scales); ++i)
      row_scales[i] = pairs[i * kWarpSize + threadIdx.x % kWarpSize];
    float2 scales = {1, 1};
    if constexpr (kGrouped) {
      SumGroups(plan, ring, sums);
    } else {
      const int strip = tile.first_output / kStripOutputs + Strip(ring);
      scales = OwnScales(args.weights.Span(min(strip, args.weights.layout.Strips() - 1), 0));
      ring.AddLines<Fp8, 1, kRows>(sums);
    }
#pragma unroll
    for (int i = 0; i < kRows / 4; ++i) {
      const int n = i / 2;
      const float2 held = row_scales[n / 8];
      const float row_scale =
          __shfl_sync(kAllLanes, i % 2 == 0 ? held.x : held.y, n % 8 * 4 + threadIdx.x % 4);
      sums[n][i % 2] = sums[n][i % 2] * scales.x * row_scale;
      sums[n][i % 2 + 2] = sums[n][i % 2 + 2] * scales.y * row_scale;
    }
  }

  __device__ static float2 OwnScales(const std::byte* span) {
    const uint2 bits = LoadScales<Coding::kFp8>(span);
    return {__uint_as_float(bits.x), __uint_as_float(bits.y)};
  }

  __device__ static void SumGroups(const GemmPlan& plan, GemmRing& ring, GroupSums<kRows>& sums) {
    const int own_span = Strip(ring) * SpanBytes(Coding::kFp8);
    GroupSums<kRows> part = {};
    ring.AddSegment<kRows>(sums, [&](int unit) {
      Pin(part);
      BeginGroupMmas();
#pragma unroll
      for (int k = 0; k < kLineBytes; k += kDepthBytes)
        GroupMma<Fp8>(part, ring.Weights(unit).After(k), ring.Input(unit).After(k), k > 0);
      EndGroupMmas();
      const float2 scales = OwnScales(Scales(plan, ring, unit) + own_span);
      AwaitGroupMmas();
      Pin(part);
#pragma unroll
      for (int i = 0; i < kRows / 2; ++i) {
        float& sum = sums[i / 4][i % 4];
        sum = fmaf(part[i / 4][i % 4], i % 4 < 2 ? scales.x : scales.y, sum);
      }
      Pin(sums);
    });
  }
};

void LaunchFp8Gemm(const CudaQueue& queue, const GemmPlan& plan, const CudaWeights& weights,
                   const Fp8Input& in, const Matrix& out) {
  const Matrix as_pairs = {in.codes, DType::kFloat16, in.rows, in.row_bytes / 2, in.row_bytes / 2};
  const GemmOperands operands =
      StripLines::Describe(plan, weights, DescribePanels(as_pairs, plan.lines, plan.units));
  const auto launch = [&]<bool kGrouped, typename Index>(Index) {
    LaunchWarpgroupGemm<Fp8Format<kGrouped, Index::value>>(
        queue, {operands, {in.scales, weights}, out, plan});
  };
  if (weights.layout.HasGroups()) {
    WithKernel<kGroupedFp8Kernels>(plan,
                                   [&](auto index) { launch.template operator()<true>(index); });
  } else {
    WithKernel<kFp8Kernels>(plan, [&](auto index) { launch.template operator()<false>(index); });
  }
}

}  // namespace outrider::quant
