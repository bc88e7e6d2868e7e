#include "kernel_parts/warpgroup_gemm.cuh"
#include "runtime/cuda/kernels/dense_gemm.h"

namespace outrider {
namespace {

constexpr int kLeastDenseRows = 32;
constexpr int kMostDenseRows = 64;
constexpr int kGroupPanelBytes = kGemmGroupOutputs * kLineBytes;

struct DenseArgs {
  CUtensorMap in;
  CUtensorMap weights;
};

template <typename T, int kTileLines>
struct DenseFormat : PanelInput {
  using Args = DenseArgs;
  static constexpr int kRows = kTileLines;

  __device__ static int WeightBytes(const Args& /*args*/, const GemmPlan& plan,
                                    const GemmTile& /*tile*/) {
    return kPanels * plan.groups * kGroupPanelBytes;
  }

  __device__ static void FetchWeights(const Args& args, const GemmPlan& /*plan*/,
                                      const GemmTile& tile, int step, const GemmRing& ring,
                                      uint64_t eviction) {
    CopyBox(ring.Weights(), args.weights, tile.first_output, step * kPanels, ring.Filled(),
            eviction);
  }

  __device__ static void Sum(const Args& /*args*/, const GemmPlan& plan, const GemmTile& /*tile*/,
                             int group, GemmRing& ring, GroupSums<kRows>& sums) {
    SumInOneChain<kRows>(plan, ring, sums, [&] {
      const auto weights = GroupOperand::At(ring.Weights()).After(group * kGroupPanelBytes);
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
#pragma unroll
        for (int k = 0; k < kLineBytes; k += kDepthBytes) {
          GroupMma<T>(sums, weights.After(panel * plan.groups * kGroupPanelBytes + k),
                      Panel(plan, ring, panel).After(k));
        }
      }
    });
  }
};

}  // namespace

bool DenseGemmTakes(const CudaQueue& queue, const Matrix& weights, int rows) {
  // Fewer multiprocessors cannot take in all that device memory delivers.
  return rows <= kMostDenseRows && weights.rows >= 0.45 * queue.multiprocessors * kGemmGroupOutputs;
}

void LaunchDenseGemm(const CudaQueue& queue, const Matrix& weights, const Matrix& in,
                     const Matrix& out) {
  const GemmPlan plan = GemmPlan::Choose({.outputs = weights.rows,
                                          .steps = CeilDiv(weights.columns, kGemmStepInputs),
                                          .weight_bytes = PanelInput::kPanels * kGroupPanelBytes,
                                          .least_tile_rows = kLeastDenseRows,
                                          .most_tile_rows = kMostDenseRows},
                                         in.rows, queue.multiprocessors);
  const DenseArgs args = {
      PanelInput::Describe(plan, in),
      DescribePanels(weights, plan.groups * kGemmGroupOutputs, PanelInput::kPanels)};
  WithElementType(weights.type, [&]<typename T>(T) {
    WithTileRows<kLeastDenseRows, kMostDenseRows>(plan, [&]<typename Rows>(Rows) {
      LaunchWarpgroupGemm<DenseFormat<T, Rows::value>>(queue, {args, out, plan});
    });
  });
}

}  // namespace outrider
