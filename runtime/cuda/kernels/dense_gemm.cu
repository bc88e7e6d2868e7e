#include "kernel_parts/warpgroup_gemm.cuh"
#include "runtime/cuda/kernels/dense_gemm.h"

namespace outrider {

constexpr int kMostDenseRows = 64;

template <typename T, size_t kIndex>
struct DenseFormat {
  struct Args {};
  static constexpr GemmKernel kKernel = kDenseKernels[kIndex];
  static constexpr int kRows = kKernel.tile_rows;
  static constexpr GemmLayout kLayout = {kUnitPanels, kUnitPanels, 1};

  __device__ static void Sum(const Args& /*args*/, const GemmPlan& /*plan*/,
                             const GemmTile& /*tile*/, GemmRing& ring, GroupSums<kRows>& sums) {
    ring.AddLines<T, kUnitPanels, kRows>(sums);
  }
};

bool DenseGemmTakes(const CudaQueue& queue, const Matrix& weights, int rows) {
  return queue.is_hopper && weights.columns % kPanelColumns == 0 && rows <= kMostDenseRows;
}

void LaunchDenseGemm(const CudaQueue& queue, const GemmPlan& plan, const Matrix& weights,
                     const Matrix& in, const Matrix& out) {
  const int panels = plan.units * kUnitPanels;
  const GemmOperands operands = {DescribePanels(in, plan.lines, panels),
                                 DescribePanels(weights, plan.tile_outputs, panels)};
  WithElementType(weights.type, [&]<typename T>(T) {
    WithKernel<kDenseKernels>(plan, [&]<typename Index>(Index) {
      LaunchWarpgroupGemm<DenseFormat<T, Index::value>>(queue, {operands, {}, out, plan});
    });
  });
}

}  // namespace outrider
