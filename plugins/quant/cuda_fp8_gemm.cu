// The warpgroup GEMM in FP8, and the quantizing of its input. Each row of that has its own scale,
// so it stays independent of the others.
#include "cuda_decode.cuh"
#include "cuda_gemm_weights.cuh"
#include "cuda_kernels.h"

namespace outrider::quant {
namespace {

constexpr int kQuantizingThreads = 512;

// A block for each row. One with a NaN or an infinity gets a scale that makes all its outputs NaN.
template <typename T>
__global__ void __launch_bounds__(kQuantizingThreads)
    QuantizeRowsKernel(Matrix in, [[maybe_unused]] Fp8Input to) {
  LetLaterKernelsStart();
  AwaitEarlierKernels();
#ifdef OUTRIDER_HAS_WARPGROUPS
  using Eight = Pack<T, 8>;
  __shared__ uint32_t of_warps[kQuantizingThreads / kWarpSize];
  const int row = blockIdx.x;
  const T* values = in.Row<T>(row);
  // As bits, among which a NaN is the largest. The least keeps the scale's inverse finite.
  uint32_t largest = __float_as_uint(0x1p-100F);
#pragma unroll 4
  for (int input = threadIdx.x * 8; input < in.columns; input += kQuantizingThreads * 8) {
    const Eight eight = Eight::Load(values + input);
#pragma unroll
    for (int i = 0; i < 8; ++i) largest = max(largest, __float_as_uint(eight.Get(i)) & 0x7FFFFFFF);
  }
  largest = __reduce_max_sync(kAllLanes, largest);
  if (threadIdx.x % kWarpSize == 0) of_warps[threadIdx.x / kWarpSize] = largest;
  __syncthreads();
  largest = __reduce_max_sync(kAllLanes, of_warps[threadIdx.x % std::size(of_warps)]);
  const float scale = __uint_as_float(largest) / kLargestE4m3;
  const float inverse = 1 / scale;
  if (threadIdx.x == 0) to.scales[row] = scale;

#pragma unroll 4
  for (int input = threadIdx.x * 8; input < to.inputs; input += kQuantizingThreads * 8) {
    const Eight eight = input < in.columns ? Eight::Load(values + input) : Eight{};
    Pack<uint16_t, 4> codes;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;"
          : "=h"(codes.values[i])
          : "f"(eight.Get(2 * i + 1) * inverse), "f"(eight.Get(2 * i) * inverse));
    }
    codes.Store(reinterpret_cast<uint16_t*>(
        to.Unit(input / kUnitInputs) + SwizzledAt(row, input % kUnitInputs / 16) + input % 16));
  }
#endif
}

struct Fp8Args {
  Fp8Input in;
  CudaWeights weights;
};

// With kGrouped, each step has scales of its own, and its sums are scaled and added in float32.
template <bool kGrouped, int kTileLines>
struct Fp8Format : StagedWeights<Coding::kFp8, kGrouped> {
  using Staged = StagedWeights<Coding::kFp8, kGrouped>;
  using Args = Fp8Args;
  static constexpr int kRows = kTileLines;

  __device__ static int InputBytes(const Args& args, const GemmPlan& plan, const GemmTile& tile) {
    return min(plan.lines, args.in.rows - tile.first_row) * kLineBytes;
  }

  __device__ static void FetchInput(const Args& args, const GemmPlan& plan, const GemmTile& tile,
                                    int step, const GemmRing& ring) {
    const std::byte* lines = args.in.Unit(step) + ptrdiff_t{tile.first_row} * kLineBytes;
    const int bytes = InputBytes(args, plan, tile);
    if (plan.blocks > 1) return CopyBulkToPair(ring.Input(), lines, bytes, ring.Filled());
    CopyBulk(ring.Input(), lines, bytes, ring.Filled(), NormalEviction());
  }

  __device__ static void Sum(const Args& args, const GemmPlan& plan, const GemmTile& tile,
                             int group, GemmRing& ring, GroupSums<kRows>& sums) {
    const CudaLayout& layout = args.weights.layout;
    const int own_strip = threadIdx.x / kWarpSize;
    // Asked for early, since waiting for them would show. A warp's lanes share them out.
    float2 row_scales[CeilDiv(kRows, 2 * kWarpSize)];
    const auto* pairs = reinterpret_cast<const float2*>(args.in.scales + tile.first_row);
#pragma unroll
    for (size_t i = 0; i < std::size(row_scales); ++i)
      row_scales[i] = pairs[i * kWarpSize + threadIdx.x % kWarpSize];
    float2 scales = {1, 1};
    if constexpr (kGrouped) {
      SumGroups(plan, Staged::ScalesAt(layout, plan, own_strip), group, ring, sums);
    } else {
      const int strip = min(tile.first_output / kStripOutputs + own_strip, layout.Strips() - 1);
      scales = OwnScales(args.weights.Span(strip, 0));
      SumInOneChain<kRows>(plan, ring, sums, [&] { StartStep(ring, group, true, sums); });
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

  __device__ static void StartStep(const GemmRing& ring, int group, bool adds,
                                   GroupSums<kRows>& sums) {
    const auto weights =
        GroupOperand::At(ring.Weights()).After(group * kGemmGroupOutputs * kLineBytes);
    const auto in = GroupOperand::At(ring.Input());
#pragma unroll
    for (int k = 0; k < kLineBytes; k += kDepthBytes)
      GroupMma<Fp8>(sums, weights.After(k), in.After(k), adds || k > 0);
  }

  __device__ static void SumGroups(const GemmPlan& plan, int scales_at, int group, GemmRing& ring,
                                   GroupSums<kRows>& sums) {
    GroupSums<kRows> part = {};
#pragma unroll 1
    for (int step = 0; step < plan.steps; ++step) {
      Pin(part);
      ring.AwaitFilled();
      BeginGroupMmas();
      StartStep(ring, group, false, part);
      EndGroupMmas();
      const float2 scales = OwnScales(ring.Weights() + scales_at);
      AwaitGroupMmas();
      Pin(part);
#pragma unroll
      for (int i = 0; i < kRows / 2; ++i) {
        float& sum = sums[i / 4][i % 4];
        sum = fmaf(part[i / 4][i % 4], i % 4 < 2 ? scales.x : scales.y, sum);
      }
      Pin(sums);
      __syncwarp();
      ring.Advance();
      ring.ReleaseLast();
    }
  }
};

}  // namespace

void LaunchFp8Gemm(const CudaQueue& queue, const GemmPlan& plan, const CudaWeights& weights,
                   const Matrix& in, const Matrix& out, std::byte* scratch) {
  const Fp8Args args = {Fp8Input(scratch, in.rows, weights.layout.PaddedInputs()), weights};
  WithElementType(in.type, [&]<typename T>(T) {
    Launch(queue, "quantizing a GEMM's input", QuantizeRowsKernel<T>,
           {dim3(in.rows), kQuantizingThreads}, in, args.in);
  });
  const auto launch = [&]<bool kGrouped>() {
    WithTileRows<8, MostFp8Rows(kGrouped)>(plan, [&]<typename Rows>(Rows) {
      LaunchWarpgroupGemm<Fp8Format<kGrouped, Rows::value>>(queue, {args, out, plan});
    });
  };
  if (weights.layout.HasGroups()) return launch.template operator()<true>();
  launch.template operator()<false>();
}

}  // namespace outrider::quant
