#include "cuda_decode.cuh"
#include "cuda_kernels.h"
#include "fitting.h"
#include "kernel_parts/warpgroup.cuh"

namespace outrider::quant {
namespace {

constexpr int kThreads = 256;

// Later kernels are held, since products read their weights without waiting.
template <typename Visit>
__global__ void __launch_bounds__(kThreads)
    VisitKernel(int64_t count, const __grid_constant__ Visit visit) {
  AwaitEarlierKernelsAndHoldLater();
  const int64_t index = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (index < count) visit(index);
}

template <typename Visit>
void VisitAll(const CudaQueue& queue, const char* what, int64_t count, const Visit& visit) {
  Launch(queue, what, VisitKernel<Visit>, {dim3(CeilDiv<int64_t>(count, kThreads)), kThreads},
         count, visit);
}

__host__ __device__ int WordsPerOutput(const CudaLayout& layout) {
  return layout.PaddedInputs() / 32 * BitsOf(layout.coding);
}

// A word of codes for each call. The first word of a span also writes its scale.
template <typename T>
struct PackWords {
  __device__ void operator()(int64_t index) const {
    const Coding coding = to.layout.coding;
    const int words = WordsPerOutput(to.layout);
    const int output = static_cast<int>(index / words);
    const int stretch = static_cast<int>(index % words) / 4;
    const int quad_lane = static_cast<int>(index % 4);
    const int first = stretch * WordInputs(coding);
    const GroupScale group = source.ScaleAt(output, first);
    const GroupScale later =
        coding == Coding::kNvFp4 ? source.ScaleAt(output, first + kLeastGroup / 2) : group;
    uint32_t word = 0;
    for (int i = 0; i < 32 / BitsOf(coding); ++i) {
      const uint32_t code =
          source.CodeAt(output, first + i / 2 * 8 + quad_lane * 2 + i % 2, i < 4 ? group : later);
      word |= IsFp4(coding) ? PlaceFp4(code, i / 2, i % 2) : code << BitOf(coding, i / 2, i % 2);
    }

    const int place = first_output + output;
    const int strip = place / kStripOutputs;
    const int upper = place / 8 % 2;
    const int lane = place % 8 * 4 + quad_lane;
    reinterpret_cast<uint32_t*>(to.Chunk(strip, first))[lane * 4 + stretch % 2 * 2 + upper] = word;
    if (quad_lane != 0 || first % (1 << to.layout.span_shift) != 0) return;
    const int entry = place % 8 * 2 + upper;
    if (coding == Coding::kNf4) {
      reinterpret_cast<T*>(to.Span(strip, first))[entry] = static_cast<T>(group.scale);
    } else if (coding == Coding::kMxFp4) {
      to.Span(strip, first)[entry] = static_cast<std::byte>(__float_as_uint(group.scale) >> 23);
    } else if (coding == Coding::kNvFp4) {
      T* own = reinterpret_cast<T*>(to.Span(strip, first)) + place % 8 * 4 + upper;
      own[0] = static_cast<T>(group.scale);
      own[2] = static_cast<T>(later.scale);
    } else if (coding == Coding::kFp8) {
      reinterpret_cast<float*>(to.Span(strip, first))[entry] = group.scale;
    } else {
      reinterpret_cast<PairOf<T>*>(to.Span(strip, first))[entry] = PackScale<T>(group);
    }
  }

  Source source;
  CudaWeights to;
  int first_output;
};

// The same for products in FP8.
struct PackFp8Lines {
  __device__ void operator()(int64_t index) const {
    const int words = WordsPerOutput(to.layout);
    const int output = static_cast<int>(index / words);
    const int first = static_cast<int>(index % words) * 4;
    const bool is_short = to.layout.has_short_spans;
    const GroupScale group =
        source.ScaleAt(is_short ? output - output % kStripOutputs : output, first);
    uint32_t word = 0;
    for (int i = 0; i < 4; ++i) word |= source.CodeAt(output, first + i, group) << 8 * i;

    const int strip = (first_output + output) / kStripOutputs;
    const int line = (first_output + output) % kStripOutputs;
    *reinterpret_cast<uint32_t*>(to.data + to.layout.CodesAt(first / kUnitInputs, strip) +
                                 SwizzledAt(line, first % kUnitInputs / 16) + first % 16) = word;
    if (first % (1 << to.layout.span_shift) != 0 || (is_short && line % 8 != 0)) return;
    reinterpret_cast<float*>(to.Span(strip, first))[line % 8 * 2 + line / 8] = group.scale;
  }

  Source source;
  CudaWeights to;
  int first_output;
};

template <typename T>
struct Fill {
  __device__ void operator()(int64_t index) const {
    to.Row<T>(index / to.columns)[index % to.columns] = static_cast<T>(values.At(index));
  }

  DummyValues values;
  Matrix to;
};

__global__ void __launch_bounds__(kThreads) ReorderKernel(Reordering reordering) {
  LetLaterKernelsStart();
  const int column = blockIdx.y * kThreads + threadIdx.x;
  AwaitEarlierKernels();
  if (column < reordering.out.columns) reordering.Move<uint16_t>(blockIdx.x, column);
}

constexpr int kExpandedInputs = 64;

// A warp decodes 64 inputs of a strip, and passes them through shared memory to write whole lines.
template <typename T, Coding kCoding>
__global__ void __launch_bounds__(kThreads)
    ExpandKernel(CudaWeights weights, int first_strip, Matrix to) {
  constexpr int kWarps = kThreads / kWarpSize;
  constexpr int kSteps = ChunkInputs(kCoding) / 16;
  __shared__ __align__(16) uint32_t tiles[kWarps][kStripOutputs][kExpandedInputs / 2 + 4];
  auto& tile = tiles[threadIdx.x / kWarpSize];
  const int lane = threadIdx.x % kWarpSize;
  const int first = (blockIdx.x * kWarps + threadIdx.x / kWarpSize) * kExpandedInputs;
  const int strip = first_strip + blockIdx.y;
  AwaitEarlierKernelsAndHoldLater();
  if (first >= to.columns) return;

#pragma unroll
  for (int step = 0; step < kExpandedInputs / 16; ++step) {
    const auto* chunk = reinterpret_cast<const uint4*>(
        weights.Chunk(strip, first + step / kSteps * ChunkInputs(kCoding)));
    uint32_t operand[4];
    DecodeStep<T, kCoding>(chunk[lane], step % kSteps,
                           LoadScales<kCoding>(weights.Span(strip, first + step / 2 * kLeastGroup)),
                           operand);
#pragma unroll
    for (int i = 0; i < 4; ++i)
      tile[lane / 4 + i % 2 * 8][step * 8 + i / 2 * 4 + lane % 4] = operand[i];
  }
  __syncwarp();
#pragma unroll
  for (int line = lane / 8; line < kStripOutputs; line += 4) {
    const int row = blockIdx.y * kStripOutputs + line;
    const int column = first + lane % 8 * 8;
    if (row >= to.rows || column >= to.columns) continue;
    *reinterpret_cast<uint4*>(to.Row<T>(row) + column) =
        reinterpret_cast<const uint4*>(tile[line])[lane % 8];
  }
}

}  // namespace

CudaQueue KernelQueue(Device& device) { return QueueOf(device, ReorderKernel); }

void LaunchFit(const CudaQueue& queue, const Source& source) {
  const FitGroups fit = {source};
  VisitAll(queue, "choosing scales", fit.Count(), fit);
}

void LaunchPack(const CudaQueue& queue, const Source& source, DType type, const CudaWeights& to,
                int first_output) {
  const int64_t words = int64_t{source.outputs} * WordsPerOutput(to.layout);
  if (MultipliesInFp8(queue, to.layout))
    return VisitAll(queue, "packing weights", words, PackFp8Lines{source, to, first_output});
  WithElementType(type, [&]<typename T>(T) {
    VisitAll(queue, "packing weights", words, PackWords<T>{source, to, first_output});
  });
}

void LaunchFill(const CudaQueue& queue, const DummyValues& values, const Matrix& to) {
  WithElementType(to.type, [&]<typename T>(T) {
    VisitAll(queue, "filling a probe", int64_t{to.rows} * to.columns, Fill<T>{values, to});
  });
}

void LaunchReorder(const CudaQueue& queue, const Reordering& reordering) {
  const Matrix& out = reordering.out;
  Launch(queue, "reordering inputs", ReorderKernel,
         {dim3(out.rows, CeilDiv(out.columns, kThreads)), kThreads}, reordering);
}

void LaunchExpand(const CudaQueue& queue, const CudaWeights& weights, int first_output,
                  const Matrix& to) {
  const dim3 blocks(CeilDiv(to.columns, kThreads / kWarpSize * kExpandedInputs),
                    CeilDiv(to.rows, kStripOutputs));
  WithTypeAndCoding(to.type, weights.layout.coding, [&]<typename T>(T, auto coding) {
    Launch(queue, "expanding weights", ExpandKernel<T, decltype(coding)::value>, {blocks, kThreads},
           weights, first_output / kStripOutputs, to);
  });
}

}  // namespace outrider::quant
