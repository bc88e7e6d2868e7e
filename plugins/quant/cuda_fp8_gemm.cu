// The warpgroup GEMM in FP8.
#include "cuda_gemm_weights.cuh"
#include "cuda_kernels.h"

namespace outrider::quant {

struct Fp8Args {
  const float* row_scales;
  CudaWeights weights;
  int span_bytes = weights.layout.UnitScaleBytes();
  // For the place of a lane's pair of scales in a span.
  int pair_mask = weights.layout.has_short_spans ? 0 : ~0;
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
      SumGroups<std::clamp(128 / kRows, 1, 4)>(
          plan, Strip(ring) * args.span_bytes + (OwnPair() & args.pair_mask), ring, sums);
    } else {
      const int strip = tile.first_output / kStripOutputs + Strip(ring);
      const std::byte* span = args.weights.Span(min(strip, args.weights.layout.Strips() - 1), 0);
      scales = *reinterpret_cast<const float2*>(span + OwnPair());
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

  __device__ static int OwnPair() { return threadIdx.x % kWarpSize / 4 * sizeof(float2); }

  // Few rows wait more for each batch of products than it takes, so a batch has up to kUnits.
  template <int kUnits>
  __device__ static void SumGroups(const GemmPlan& plan, int own_scales, GemmRing& ring,
                                   GroupSums<kRows>& sums) {
    if constexpr (kUnits > 1) {
      if (plan.units < kUnits) return SumGroups<kUnits / 2>(plan, own_scales, ring, sums);
    }
    // The registers hold a unit's own sums for no more rows.
    constexpr int kPartRows = std::min(kRows, 128);
    GroupSums<kPartRows> parts[kUnits] = {};
    const auto pin_parts = [&] {
#pragma unroll
      for (auto& part : parts) Pin(part);
    };
    // Reading the weights again for each part would take more than shared memory gives.
    constexpr bool kHoldsWeights = kPartRows < kRows;
    [[maybe_unused]] uint32_t weights[kLineBytes / kDepthBytes][4];
    GemmRing::Walk walk(ring);
    if constexpr (kHoldsWeights) ring.LoadWeights(0, weights);
    GroupOperand first_weights = ring.Weights(0);
    GroupOperand first_input = ring.Input(0);
    const int unit_weights = plan.tile_outputs * kLineBytes;
    const int unit_input = plan.lines * kLineBytes;
#pragma unroll 1
    do {
      float2 scales[kUnits];
#pragma unroll
      for (int first_row = 0; first_row < kRows; first_row += kPartRows) {
        pin_parts();
        BeginGroupMmas();
#pragma unroll
        for (int i = 0; i < kUnits * kLineBytes / kDepthBytes; ++i) {
          const int unit = i % kUnits;
          const int k = i / kUnits * kDepthBytes;
          const GroupOperand in =
              first_input.After(unit * unit_input).After(first_row * kLineBytes + k);
          if constexpr (kHoldsWeights) {
            GroupMma<Fp8>(parts[0], weights[i], in, k > 0);
          } else {
            GroupMma<Fp8>(parts[unit], first_weights.After(unit * unit_weights).After(k), in,
                          k > 0);
          }
        }
        EndGroupMmas();
#pragma unroll
        for (int unit = 0; first_row == 0 && unit < kUnits; ++unit)
          scales[unit] =
              *reinterpret_cast<const float2*>(Scales(plan, ring, walk.Unit() + unit) + own_scales);
        const bool is_last = first_row + kPartRows == kRows;
        if (is_last) {
          walk.Advance(kUnits);
          first_weights = ring.Weights(walk.Unit());
          first_input = ring.Input(walk.Unit());
        }
        AwaitGroupMmas();
        pin_parts();
        if (is_last) walk.Leave();
        // After the last unit they are of no use, but harmless.
        if (is_last && kHoldsWeights) ring.LoadWeights(walk.Unit(), weights);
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
    } while (walk.HasMore());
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
