// The quantized product for any card, from sm_80's instructions alone.
#include "cuda_decode.cuh"
#include "cuda_kernels.h"
#include "cuda_stages.cuh"

namespace outrider::quant {
namespace {

// One warp's work on a strip.
template <typename T, Coding kCoding, int kTiles, int kUnits>
class StripSums {
 public:
  using Ring = Stages<kCoding, kTiles, kUnits>;
  // Where a strip's sums wait for the next warp of its relay.
  using Baton = float4[kTiles][kWarpSize];

  __device__ StripSums(const ProductArgs& args, const Ring& ring, int strip)
      : args_(args), ring_(ring), strip_(strip), lane_(threadIdx.x % kWarpSize) {}

  __device__ void SumAlone() {
#pragma unroll 1
    for (Cursor at; at.step < ring_.steps; at.Advance(args_.plan)) {
      const std::byte* stage = ring_.AwaitWeights(at);
      ring_.AwaitInput(at);
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        Part weights;
        Decode(stage, part, weights);
        Values values;
        Load(stage, part, values);
        Add(weights, values);
      }
      ring_.Release(at);
    }
    Write();
  }

  __device__ void SumInRelay(int runner, Baton& baton) {
    // Of the input, which a warp loads before its turn.
    constexpr int kEarlyParts = kMostRelayTiles / kTiles;
    // Barrier 0 is the whole block's.
    const int own_turn = 1 + strip_ * kRelayWarps + runner;
    const int next_turn = 1 + strip_ * kRelayWarps + (runner + 1) % kRelayWarps;
#pragma unroll 1
    for (Cursor at = {runner, runner}; at.step < ring_.steps; at.Advance(args_.plan, kRelayWarps)) {
      const std::byte* stage = ring_.AwaitWeights(at);
      Part weights[kParts];
#pragma unroll
      for (int part = 0; part < kParts; ++part) Decode(stage, part, weights[part]);
      ring_.AwaitInput({at.step, at.stage, at.lap + ZeroAfter(weights)});
      Values values[kParts];
#pragma unroll
      for (int part = 0; part < kEarlyParts; ++part) Load(stage, part, values[part]);
      if (at.step > 0) {
        asm volatile("bar.sync %0, 64;" ::"r"(own_turn) : "memory");
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile)
          memcpy(sums_[tile], &baton[tile][lane_], sizeof(float4));
      }
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        if (part + kEarlyParts < kParts)
          Load(stage, part + kEarlyParts, values[part + kEarlyParts]);
        Add(weights[part], values[part]);
      }
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile)
        baton[tile][lane_] = {sums_[tile][0], sums_[tile][1], sums_[tile][2], sums_[tile][3]};
      if (at.step + 1 < ring_.steps) asm volatile("bar.arrive %0, 64;" ::"r"(next_turn) : "memory");
      ring_.Release(at);
    }
    if (runner == (ring_.steps - 1) % kRelayWarps) Write();
  }

 private:
  // The operands for kLeastGroup inputs.
  using Part = uint32_t[2][4];
  using Values = uint32_t[kTiles][4];
  static constexpr int kParts = Ring::kInputs / kLeastGroup;

  // The assembler would put off decoding until the warp's turn, unless a wait depends on it.
  __device__ int ZeroAfter(const Part (&weights)[kParts]) const {
    uint32_t all = 0;
#pragma unroll
    for (int i = 0; i < 8 * kParts; ++i) all ^= weights[i / 8][i / 4 % 2][i % 4];
    return static_cast<int>(all) & args_.plan.stages >> 16;
  }

  __device__ void Decode(const std::byte* stage, int part, Part& weights) const {
    const int unit = part * kLeastGroup / kUnitInputs;
    const int input = part * kLeastGroup % kUnitInputs;
    const auto* chunks = reinterpret_cast<const uint4*>(stage + ring_.CodesAt(unit, strip_));
    const uint4 chunk = chunks[input / ChunkInputs(kCoding) * kWarpSize + lane_];
    const int span_offset = (input >> args_.weights.layout.span_shift) * SpanBytes(kCoding);
    const auto scales = LoadScales<kCoding>(stage + ring_.ScalesAt(unit, strip_) + span_offset);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      DecodeStep<T, kCoding>(chunk, input % ChunkInputs(kCoding) / 16 + half, scales,
                             weights[half]);
    }
  }

  __device__ void Load(const std::byte* stage, int part, Values& values) const {
    // Apart, so that all but two lane offsets are constants.
    const std::byte* line =
        stage + Ring::InputAt(lane_ % 8, part % 2 * kLeastGroup + lane_ / 8 * 8);
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      LoadMatrices(values[tile], line + Ring::InputAt(tile * kTileRows, part / 2 * kLineInputs));
    }
  }

  __device__ void Add(const Part& weights, const Values& values) {
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      const int half = i / kTiles;
      Mma<T>(sums_[i % kTiles], weights[half], values[i % kTiles][2 * half],
             values[i % kTiles][2 * half + 1]);
    }
  }

  __device__ void Write() const {
    if (args_.out.type == DType::kFloat32) return WriteAs<float>();
    WriteAs<T>();
  }

  template <typename Out>
  __device__ void WriteAs() const {
    const Matrix& out = args_.out;
    const int row = lane_ % 4 * 2;
    const int output = (ring_.first_strip + strip_) * kStripOutputs + lane_ / 4;
    Out* first = out.Row<Out>(ring_.first_row + row) + output;
    const auto stride = static_cast<int>(out.stride);
#pragma unroll
    for (int i = 0; i < 4 * kTiles; ++i) {
      const int down = i / 4 * kTileRows + i % 2;
      const int across = i / 2 % 2 * 8;
      const auto sum = static_cast<Out>(sums_[i / 4][i % 4]);
      if (row + down < ring_.rows && output + across < out.columns)
        first[down * stride + across] = sum;
    }
  }

  const ProductArgs& args_;
  const Ring& ring_;
  int strip_;
  int lane_;
  float sums_[kTiles][4] = {};
};

struct Role {
  // Negative for a warp that sums.
  int fetcher;
  int strip;
  int runner;
};

__device__ Role RoleOf(const ProductPlan& plan, int warp) {
  if (plan.in_step) {
    const int runner = warp % kSchedulers;
    return {runner == kRelayWarps ? warp / kSchedulers : -1, warp / kSchedulers, runner};
  }
  const int summing_warps = static_cast<int>(blockDim.x) / kWarpSize - kFetchingWarps;
  return {warp - summing_warps, warp % plan.strips, warp / plan.strips};
}

template <typename T, Coding kCoding, int kTiles, bool kRelay>
__global__ void __launch_bounds__((kMostSummingWarps + kFetchingWarps) * kWarpSize, 1)
    ProductKernel(const __grid_constant__ ProductArgs args) {
  using Sums = StripSums<T, kCoding, kTiles, StageUnits(kCoding, kTiles, kRelay)>;
  extern __shared__ __align__(1024) uint4 stage_memory[];
  __shared__ ProductBarriers barriers;
  const typename Sums::Ring ring(args, barriers, reinterpret_cast<std::byte*>(stage_memory));
  // The shuffle tells the compiler that all lanes agree.
  const int warp = __shfl_sync(kAllLanes, static_cast<int>(threadIdx.x) / kWarpSize, 0);
  const Role role = RoleOf(args.plan, warp);
  if (role.fetcher == 0) return ring.FetchWeights();
  if (role.fetcher == 1) return ring.FetchInput();
  if (role.fetcher > 1 || role.strip >= ring.strips) return;

  Sums sums(args, ring, role.strip);
  if constexpr (kRelay) {
    __shared__ typename Sums::Baton batons[kMostSummingWarps / kRelayWarps];
    sums.SumInRelay(role.runner, batons[role.strip]);
  } else {
    sums.SumAlone();
  }
}

using Kernel = void (*)(ProductArgs);

template <typename T, Coding kCoding, int kTiles = 1>
Kernel KernelFor(const ProductPlan& plan) {
  if constexpr (kTiles < kMostTiles) {
    if (plan.tiles > kTiles) return KernelFor<T, kCoding, 2 * kTiles>(plan);
  }
  return plan.relay ? ProductKernel<T, kCoding, kTiles, kTiles <= kMostRelayTiles>
                    : ProductKernel<T, kCoding, kTiles, false>;
}

}  // namespace

void LaunchProduct(const CudaQueue& queue, const ProductPlan& plan, const CudaWeights& weights,
                   const Matrix& in, const Matrix& out) {
  Kernel kernel = nullptr;
  WithTypeAndCoding(in.type, weights.layout.coding, [&]<typename T>(T, auto coding) {
    kernel = KernelFor<T, decltype(coding)::value>(plan);
  });
  const ProductArgs args = {weights, in, out, plan};
  const int block_rows = plan.tiles * kTileRows;
  const Grid grid = {
      dim3(CeilDiv(in.rows, block_rows), CeilDiv(weights.layout.Strips(), plan.strips)),
      dim3(plan.Warps() * kWarpSize), static_cast<size_t>(plan.shared_bytes)};
  CheckCuda(
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, plan.shared_limit),
      "setting up a quantized product");
  Launch(queue, "a quantized product", kernel, grid, args);
}

}  // namespace outrider::quant
