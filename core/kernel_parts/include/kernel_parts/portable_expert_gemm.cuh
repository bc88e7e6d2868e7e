// The grouped GEMM of a mixture of experts, from sm_80's instructions alone. A warp sums one strip
// for up to 32 pairs of a tile. An output is one chain of steps, whichever rows share its tile.
//
// Weights are a class with:
//   Element    The activation type.
//   kPermutes  Whether a lane's operands are for 8 inputs in a row, and not for the usual ones.
//   Load       Gives a lane's part of one unit of an expert's strip, as it is stored.
//   Decode     Makes the two operands for a unit's `part`th 32 inputs.
#pragma once

#include "kernel_parts/gemm_plan.h"
#include "kernel_parts/launch.cuh"
#include "kernel_parts/tensor_core.cuh"
#include "outrider/experts.h"

namespace outrider {

inline constexpr int kPortableExpertWarps = 4;
inline constexpr int kPortableExpertThreads = kPortableExpertWarps * kWarpSize;
inline constexpr int kPortableExpertRows = 32;
inline constexpr int kOperandPairInputs = 32;

__device__ inline int CountLanes(bool counts) { return __popc(__ballot_sync(kAllLanes, counts)); }

template <typename Weights>
class PortableExpertBlock {
  using T = typename Weights::Element;
  static constexpr int kLinePieces = kUnitInputs * sizeof(T) / sizeof(uint4);

 public:
  // Lines are padded against bank conflicts.
  using Stage = uint4[kPortableExpertRows][kLinePieces + 1];

  // `pairs` has `rows` entries. Lane i holds the ith.
  __device__ PortableExpertBlock(const Matrix& in, const Matrix& out, const int32_t* pairs,
                                 int rows)
      : in_(in),
        out_(out),
        lane_(threadIdx.x % kWarpSize),
        pair_(lane_ < rows ? __ldcg(pairs + lane_) : -1),
        count_(CountLanes(pair_ >= 0)) {}

  __device__ void Multiply(const Weights& weights, int expert, Stage (&stages)[2]) {
    if (count_ == 0) return;
    const int strip = blockIdx.x * kPortableExpertWarps + threadIdx.x / kWarpSize;
    // A warp past the last strip only helps to fetch.
    const int read_strip = min(strip, CeilDiv(out_.columns, kStripOutputs) - 1);
    const int units = CeilDiv(in_.columns, kUnitInputs);
    Fetch(0, stages[0]);
    auto next = weights.Load(expert, read_strip, 0);
#pragma unroll 1
    for (int unit = 0; unit < units; ++unit) {
      const auto stored = next;
      AwaitCopies<0>();
      __syncthreads();
      if (unit + 1 < units) {
        Fetch(unit + 1, stages[(unit + 1) % 2]);
        next = weights.Load(expert, read_strip, unit + 1);
      }
#pragma unroll
      for (int part = 0; part < kUnitInputs / kOperandPairInputs; ++part) {
        uint32_t operands[2][4];
        Weights::Decode(stored, part, operands);
        Add(operands, stages[unit % 2], part);
      }
    }
    __syncthreads();
    Write(strip);
  }

 private:
  __device__ void Fetch(int unit, Stage& stage) const {
    const int piece = threadIdx.x % kLinePieces;
    const int column = unit * kUnitInputs + piece * 8;
    const int own_row = pair_ / (out_.rows / in_.rows);
#pragma unroll
    for (int first = 0; first < kPortableExpertRows;
         first += kPortableExpertThreads / kLinePieces) {
      const int line = first + threadIdx.x / kLinePieces;
      const int row = __shfl_sync(kAllLanes, own_row, line);
      const bool exists = column < in_.columns;
      if (line < count_)
        CopyAsync(&stage[line][piece], in_.Row<T>(row) + (exists ? column : 0), exists);
    }
    CommitCopies();
  }

  __device__ void Add(const uint32_t (&operands)[2][4], const Stage& stage, int part) {
#pragma unroll
    for (int first = 0; first < kPortableExpertRows; first += 8) {
      if (first >= count_) break;
      uint32_t values[4];
      if constexpr (Weights::kPermutes) {
        const uint4 piece = stage[first + lane_ / 4][part * 4 + lane_ % 4];
        memcpy(values, &piece, sizeof(piece));
      } else {
        LoadMatrices(values, &stage[first + lane_ % 8][part * 4 + lane_ / 8]);
      }
      Mma<T>(sums_[first / 8], operands[0], values[0], values[1]);
      Mma<T>(sums_[first / 8], operands[1], values[2], values[3]);
    }
  }

  __device__ void Write(int strip) const {
#pragma unroll
    for (int i = 0; i < kPortableExpertRows / 2; ++i) {
      const int pair = __shfl_sync(kAllLanes, pair_, i / 4 * 8 + lane_ % 4 * 2 + i % 2);
      const int column = strip * kStripOutputs + i / 2 % 2 * 8 + lane_ / 4;
      if (pair >= 0 && column < out_.columns)
        out_.Row<T>(pair)[column] = static_cast<T>(sums_[i / 4][i % 4]);
    }
  }

  const Matrix& in_;
  const Matrix& out_;
  int lane_;
  int pair_;
  int count_;
  float sums_[kPortableExpertRows / 8][4] = {};
};

// The grid is (outputs, parts of tiles).
template <typename Weights>
__global__ void __launch_bounds__(kPortableExpertThreads)
    PortableExpertKernel(const __grid_constant__ Weights weights, const __grid_constant__ Matrix in,
                         const __grid_constant__ Matrix out, ExpertRouting routing) {
  using Block = PortableExpertBlock<Weights>;
  __shared__ typename Block::Stage stages[2];
  AwaitEarlierKernels();
  const int tile_rows = routing.TileRows(out.rows);
  const int rows = min(tile_rows, kPortableExpertRows);
  const int end = (__ldcg(routing.tiles_and_one) - 1) * tile_rows;
#pragma unroll 1
  for (int first = blockIdx.y * rows; first < end; first += gridDim.y * rows) {
    Block(in, out, routing.tile_pairs + first, rows)
        .Multiply(weights, __ldcg(routing.tile_experts + first / tile_rows), stages);
  }
}

// Queues it. Throws DeviceError.
template <typename Weights>
void LaunchPortableExpertGemm(const CudaQueue& queue, const Weights& weights,
                              const ExpertRouting& routing, const Matrix& in, const Matrix& out) {
  constexpr int kMostGridRows = 4096;
  const int parts =
      routing.MostTiles(out.rows) * CeilDiv(routing.TileRows(out.rows), kPortableExpertRows);
  const dim3 blocks(CeilDiv(out.columns, kPortableExpertWarps * kStripOutputs),
                    std::min(parts, kMostGridRows));
  Launch(queue, "the experts' product", PortableExpertKernel<Weights>,
         {blocks, kPortableExpertThreads}, weights, in, out, routing);
}

}  // namespace outrider
