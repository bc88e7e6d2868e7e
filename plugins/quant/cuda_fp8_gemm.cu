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

  template <typename Tile>
  __device__ static void Sum(const Args& args, const GemmPlan& plan, const Tile& tile,
                             GemmRing& ring, GroupSums<kRows>& sums) {
    // Asked for early, since waiting for them would show. A warp's lanes share them out.
    float row_scales[CeilDiv(kRows, kWarpSize)];
#pragma unroll
    for (int i = 0; i < CeilDiv(kRows, kWarpSize); ++i)
      row_scales[i] = args.row_scales[tile.InputRow(i)];
    float2 scales = {1, 1};
    if constexpr (kGrouped) {
      SumGroups<std::clamp(128 / kRows, 1, 4)>(plan, ring, sums);
    } else {
      const int strip = tile.first_output / kStripOutputs + Strip(ring);
      scales = OwnScales(args.weights.Span(min(strip, args.weights.layout.Strips() - 1), 0));
      ring.AddLines<Fp8, 1, kRows>(sums);
    }
#pragma unroll
    for (int i = 0; i < kRows / 4; ++i) {
      const int n = i / 2;
      const float row_scale =
          __shfl_sync(kAllLanes, row_scales[n / 4], n % 4 * 8 + threadIdx.x % 4 * 2 + i % 2);
      sums[n][i % 2] = sums[n][i % 2] * scales.x * row_scale;
      sums[n][i % 2 + 2] = sums[n][i % 2 + 2] * scales.y * row_scale;
    }
  }

  __device__ static float2 OwnScales(const std::byte* span) {
    const uint2 bits = LoadScales<Coding::kFp8>(span);
    return {__uint_as_float(bits.x), __uint_as_float(bits.y)};
  }

  // Few rows wait more for each batch of products than it takes, so a batch has up to kUnits.
  template <int kUnits>
  __device__ static void SumGroups(const GemmPlan& plan, GemmRing& ring, GroupSums<kRows>& sums) {
    if constexpr (kUnits > 1) {
      if (plan.units < kUnits) return SumGroups<kUnits / 2>(plan, ring, sums);
    }
    // The registers hold a unit's own sums for no more rows.
    constexpr int kPartRows = std::min(kRows, 128);
    const int own_span = Strip(ring) * SpanBytes(Coding::kFp8);
    GroupSums<kPartRows> parts[kUnits] = {};
    const auto pin_parts = [&] {
#pragma unroll
      for (auto& part : parts) Pin(part);
    };
    ring.AddFinishedUnits(kUnits, [&](int first_unit) {
      float2 scales[kUnits];
#pragma unroll
      for (int first_row = 0; first_row < kRows; first_row += kPartRows) {
        pin_parts();
        BeginGroupMmas();
#pragma unroll
        for (int i = 0; i < kUnits * kLineBytes / kDepthBytes; ++i) {
          const int unit = first_unit + i % kUnits;
          const int k = i / kUnits * kDepthBytes;
          GroupMma<Fp8>(parts[i % kUnits], ring.Weights(unit).After(k),
                        ring.Input(unit).After(first_row * kLineBytes + k), k > 0);
        }
        EndGroupMmas();
#pragma unroll
        for (int unit = 0; first_row == 0 && unit < kUnits; ++unit)
          scales[unit] = OwnScales(Scales(plan, ring, first_unit + unit) + own_span);
        AwaitGroupMmas();
        pin_parts();
#pragma unroll
        for (int unit = 0; unit < kUnits; ++unit) {
#pragma unroll
          for (int i = 0; i < kPartRows / 2; ++i) {
            float& sum = sums[first_row / 8 + i / 4][i % 4];
            sum = fmaf(parts[unit][i / 4][i % 4], i % 4 < 2 ? scales[unit].x : scales[unit].y, sum);
          }
        }
        Pin(sums);
      }
    });
  }
};

void LaunchFp8Gemm(const CudaQueue& queue, const GemmPlan& plan, const CudaWeights& weights,
                   const ExpertRouting& routing, const Fp8Input& in, const Matrix& out) {
  const Matrix as_pairs = {in.codes, DType::kFloat16, in.rows, in.row_bytes / 2, in.row_bytes / 2};
  const auto launch = [&]<bool kGrouped, typename Index>(Index) {
    StripLines::Launch<Fp8Format<kGrouped, Index::value>>(queue, plan, weights, routing,
                                                          {in.scales, weights}, as_pairs, out);
  };
  if (weights.layout.HasGroups()) {
    WithKernel<kGroupedFp8Kernels>(plan,
                                   [&](auto index) { launch.template operator()<true>(index); });
  } else {
    WithKernel<kFp8Kernels>(plan, [&](auto index) { launch.template operator()<false>(index); });
  }
}

}  // namespace outrider::quant
