#include "kernel_parts/expert_gemm.cuh"
#include "kernel_parts/gemm_choice.h"
#include "kernel_parts/portable_expert_gemm.cuh"
#include "runtime/cuda/kernels/dense_gemm.h"

namespace outrider {

constexpr int kMostDenseRows = 64;

template <typename T, size_t kIndex>
struct DenseFormat {
  struct Args {};
  static constexpr GemmKernel kKernel = kDenseKernels[kIndex];
  static constexpr int kRows = kKernel.tile_rows;
  static constexpr GemmLayout kLayout = {kUnitPanels, kUnitPanels, 1};

  __device__ static void Sum(const Args& /*args*/, const GemmPlan& /*plan*/, const auto& /*tile*/,
                             GemmRing& ring, GroupSums<kRows>& sums) {
    ring.AddLines<T, kUnitPanels, kRows>(sums);
  }
};

template <typename T>
struct PortableDenseWeights {
  using Element = T;
  static constexpr bool kPermutes = true;
  struct Unit {
    uint4 pieces[kUnitInputs / kOperandPairInputs][2];
  };

  __device__ Unit Load(int expert, int strip, int unit) const {
    const int lane = threadIdx.x % kWarpSize;
    Unit loaded = {};
#pragma unroll
    for (int i = 0; i < 2 * kUnitInputs / kOperandPairInputs; ++i) {
      const int output = strip * kStripOutputs + i % 2 * 8 + lane / 4;
      const int input = unit * kUnitInputs + i / 2 * kOperandPairInputs + lane % 4 * 8;
      if (output >= outputs || input >= weights.columns) continue;
      loaded.pieces[i / 2][i % 2] =
          __ldcs(reinterpret_cast<const uint4*>(weights.Row<T>(expert * outputs + output) + input));
    }
    return loaded;
  }

  __device__ static void Decode(const Unit& unit, int part, uint32_t (&operands)[2][4]) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint4& piece = unit.pieces[part][half];
      operands[0][half] = piece.x;
      operands[0][2 + half] = piece.y;
      operands[1][half] = piece.z;
      operands[1][2 + half] = piece.w;
    }
  }

  Matrix weights;
  // Of one expert.
  int outputs;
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
      using Format = DenseFormat<T, Index::value>;
      if constexpr (Format::kRows <= kMostDenseRows)
        LaunchWarpgroupGemm<Format>(queue, {operands, {}, out, plan});
    });
  });
}

void LaunchDenseExperts(const CudaQueue& queue, const Matrix& weights, const ExpertRouting& routing,
                        const Matrix& in, const Matrix& out) {
  WithElementType(weights.type, [&]<typename T>(T) {
    if (!queue.is_hopper || weights.columns % kPanelColumns != 0) {
      return LaunchPortableExpertGemm(queue, PortableDenseWeights<T>{weights, out.columns}, routing,
                                      in, out);
    }
    GemmShape shape = DenseGemmShape(out.columns, weights.columns);
    shape.kernels = kDenseKernels;
    const GemmPlan plan = ChooseExpertGemmPlan(shape, routing, out.rows, queue.multiprocessors);
    const GemmOperands operands = {
        .weights = DescribePanels(weights, plan.tile_outputs, plan.units * kUnitPanels)};
    WithKernel<kDenseKernels>(plan, [&]<typename Index>(Index) {
      LaunchExpertGemm<DenseFormat<T, Index::value>>(
          queue, {operands, {}, out, plan}, DescribeExperts(routing, in, out.rows, out.columns));
    });
  });
}

}  // namespace outrider
