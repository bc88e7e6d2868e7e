// The warpgroup GEMM for 16-bit inputs: weights are decoded in registers, a batch at a time, while
// the tensor cores add the batch before.
#include "cuda_decode.cuh"
#include "cuda_gemm_weights.cuh"
#include "cuda_kernels.h"

namespace outrider::quant {

struct DecodingArgs {
  int unit_scale_bytes;
  // Where in those the scales of each kLeastGroup inputs are.
  int span_offsets[kUnitInputs / kLeastGroup];
};

template <typename T, Coding kCoding, size_t kIndex>
struct DecodingFormat : StripLines {
  using Args = DecodingArgs;
  static constexpr GemmKernel kKernel = kDecodingKernels[kIndex];
  static constexpr int kRows = kKernel.tile_rows;
  static constexpr GemmLayout kLayout = {.input_panels = kUnitPanels, .fetches_scales = true};
  // Many rows leave few registers.
  static constexpr int kBatchSteps = kRows >= 128 ? 2 : 4;
  static constexpr int kBatchInputs = 16 * kBatchSteps;
  using Batch = uint32_t[kBatchSteps][4];

  __device__ static void Sum(const Args& args, const GemmPlan& plan, const auto& /*tile*/,
                             GemmRing& ring, GroupSums<kRows>& sums) {
    const int lane = threadIdx.x % kWarpSize;
    int own_codes = Strip(ring) * UnitCodeBytes(kCoding) + lane * int{sizeof(uint4)};
    int own_scales =
        Strip(ring) * args.unit_scale_bytes + lane / 4 * int{sizeof(LaneScales<kCoding>)};
    // Or the compiler would work them out again for each unit.
    asm volatile("" : "+r"(own_codes), "+r"(own_scales));
    Batch batches[2];
    ring.AddSegment<kRows>(sums, [&](int unit) {
      const int unit_offset = unit * plan.unit_weight_bytes;
      const auto* chunks = reinterpret_cast<const uint4*>(ring.Stage() + unit_offset + own_codes);
      const std::byte* scales = Scales(plan, ring, unit) + own_scales;
      // Each batch's loads are made before the products of the one before are started.
      Loaded next = Load(args, chunks, scales, 0);
#pragma unroll
      for (int first = 0; first < kUnitInputs; first += kBatchInputs) {
        Batch& batch = batches[first / kBatchInputs % 2];
#pragma unroll
        for (int k = 0; k < kBatchSteps; ++k) {
          const int input = first % ChunkInputs(kCoding) + k * 16;
          DecodeStep<T, kCoding>(next.chunks[input / ChunkInputs(kCoding)],
                                 input % ChunkInputs(kCoding) / 16, next.scales[k / 2], batch[k]);
        }
        if (first + kBatchInputs < kUnitInputs)
          next = Load(args, chunks, scales, first + kBatchInputs);
        Add(plan, ring, unit * kUnitPanels + first / kPanelColumns, first % kPanelColumns, batch,
            sums);
      }
    });
  }

  // The batch is for a panel's inputs from `first` on.
  __device__ static void Add(const GemmPlan& plan, const GemmRing& ring, int panel, int first,
                             Batch& batch, GroupSums<kRows>& sums) {
    if constexpr (kRows == 8) {
      // A warp's own instruction gives the same bits, and for so few rows holds it up less.
      const int lane = threadIdx.x % kWarpSize;
      const int line = panel * plan.lines + min(lane % 8, plan.lines - 1);
      __builtin_assume(line >= 0);
#pragma unroll
      for (int k = 0; k < kBatchSteps; k += 2) {
        uint32_t in[4];
        LoadMatrices(in,
                     ring.Stage() + plan.input_at + (SwizzledAt(line, lane / 8) ^ k * kDepthBytes));
        Mma<T>(sums[0], batch[k], in[0], in[1]);
        Mma<T>(sums[0], batch[k + 1], in[2], in[3]);
      }
    } else {
      const GroupOperand in = ring.Input(panel).After(first * sizeof(T));
      Pin(batch);
      BeginGroupMmas();
#pragma unroll
      for (int k = 0; k < kBatchSteps; ++k) GroupMma<T>(sums, batch[k], in.After(k * kDepthBytes));
      EndGroupMmas();
      AwaitGroupMmas<1>();
    }
  }

  struct Loaded {
    uint4 chunks[CeilDiv(kBatchInputs, ChunkInputs(kCoding))];
    LaneScales<kCoding> scales[kBatchInputs / kLeastGroup];
  };

  __device__ static Loaded Load(const Args& args, const uint4* chunks, const std::byte* scales,
                                int first) {
    Loaded loaded;
#pragma unroll
    for (size_t i = 0; i < std::size(loaded.chunks); ++i)
      loaded.chunks[i] = chunks[(first / ChunkInputs(kCoding) + i) * kWarpSize];
#pragma unroll
    for (size_t i = 0; i < std::size(loaded.scales); ++i)
      loaded.scales[i] = *reinterpret_cast<const LaneScales<kCoding>*>(
          scales + args.span_offsets[first / kLeastGroup + i]);
    return loaded;
  }
};

void LaunchDecodingGemm(const CudaQueue& queue, const GemmPlan& plan, const CudaWeights& weights,
                        const ExpertRouting& routing, const Matrix& in, const Matrix& out) {
  const CudaLayout& layout = weights.layout;
  DecodingArgs args = {layout.UnitScaleBytes()};
  for (int i = 0; i < std::ssize(args.span_offsets); ++i)
    args.span_offsets[i] = (i * kLeastGroup >> layout.span_shift) * SpanBytes(layout.coding);
  WithTypeAndCoding(in.type, layout.coding, [&]<typename T, typename Code>(T, Code) {
    WithKernel<kDecodingKernels>(plan, [&]<typename Index>(Index) {
      StripLines::Launch<DecodingFormat<T, Code::value, Index::value>>(queue, plan, weights,
                                                                       routing, args, in, out);
    });
  });
}

}  // namespace outrider::quant
