// The warpgroup GEMM for 16-bit inputs: weights are decoded in registers, half a step at a time,
// while the tensor cores add the half before.
#include "cuda_decode.cuh"
#include "cuda_gemm_weights.cuh"
#include "cuda_kernels.h"

namespace outrider::quant {
namespace {

struct DecodingArgs {
  CUtensorMap in;
  CudaWeights weights;
};

template <typename T, Coding kCoding, int kTileLines>
struct DecodingFormat : StagedWeights<kCoding, true>, PanelInput {
  using Staged = StagedWeights<kCoding, true>;
  using Args = DecodingArgs;
  using Operands = uint32_t[kPanelColumns / 16][4];
  static constexpr int kRows = kTileLines;

  __device__ static void Sum(const Args& args, const GemmPlan& plan, const GemmTile& /*tile*/,
                             int /*group*/, GemmRing& ring, GroupSums<kRows>& sums) {
    Operands operands[kPanels];
    Pin(sums);
#pragma unroll 1
    for (int step = 0; step < plan.steps; ++step, ring.Advance()) {
      ring.AwaitFilled();
#pragma unroll
      for (int panel = 0; panel < kPanels; ++panel) {
        Decode(args.weights.layout, plan, ring.Weights(), panel, operands[panel]);
        const auto in = Panel(plan, ring, panel);
        Pin(operands[panel]);
        BeginGroupMmas();
#pragma unroll
        for (int k = 0; k < kPanelColumns / 16; ++k)
          GroupMma<T>(sums, operands[panel][k], in.After(k * kDepthBytes));
        EndGroupMmas();
        AwaitGroupMmas<1>();
        if (panel == 0 && step > 0) ring.ReleaseLast();
      }
    }
    AwaitGroupMmas();
    Pin(sums);
    ring.ReleaseLast();
  }

  __device__ static void Decode(const CudaLayout& layout, const GemmPlan& plan,
                                const std::byte* weights, int panel, Operands& operands) {
    const int strip = threadIdx.x / kWarpSize;
    const auto* chunks =
        reinterpret_cast<const uint4*>(weights + ptrdiff_t{strip} * Staged::kCodeBytes);
    const std::byte* scales = weights + Staged::ScalesAt(layout, plan, strip);
#pragma unroll
    for (int k = 0; k < kPanelColumns / 16; ++k) {
      const int input = panel * kPanelColumns + k * 16;
      const int span = input / kLeastGroup * kLeastGroup >> layout.span_shift;
      DecodeStep<T, kCoding>(
          chunks[input / ChunkInputs(kCoding) * kWarpSize + threadIdx.x % kWarpSize],
          input % ChunkInputs(kCoding) / 16,
          LoadScales<kCoding>(scales + ptrdiff_t{span} * SpanBytes(kCoding)), operands[k]);
    }
  }
};

}  // namespace

void LaunchDecodingGemm(const CudaQueue& queue, const GemmPlan& plan, const CudaWeights& weights,
                        const Matrix& in, const Matrix& out) {
  const DecodingArgs args = {PanelInput::Describe(plan, in), weights};
  WithTypeAndCoding(in.type, weights.layout.coding, [&]<typename T, typename Code>(T, Code) {
    WithTileRows<kLeastDecodingRows, kMostDecodingRows>(plan, [&]<typename Rows>(Rows) {
      LaunchWarpgroupGemm<DecodingFormat<T, Code::value, Rows::value>>(queue, {args, out, plan});
    });
  });
}

}  // namespace outrider::quant
