// A warp's tile of a recurrent state, and its step through a chunk whose terms are known. The
// tensor cores multiply in TF32, and the state stays in float32. Nothing in a later row reaches an
// earlier one, not even a NaN.
#pragma once

#include "runtime/cuda/kernels/delta_terms.cuh"

namespace outrider {

// As the tensor cores sum them.
using LaneSums = float[4];

__device__ inline void StoreStreaming(float4* to, const LaneSums& sums) {
  asm volatile("st.global.cs.v4.f32 [%0], {%1, %2, %3, %4};"
               :
               : "l"(to), "f"(sums[0]), "f"(sums[1]), "f"(sums[2]), "f"(sums[3])
               : "memory");
}

class HeldTile {
 public:
  __device__ explicit HeldTile(int lane) : lane_(lane) {}

  // The lane's row of a chunk, and which run of kLaneColumns it has there.
  __device__ int Quad() const { return lane_ / 4; }
  __device__ int Quarter() const { return lane_ % 4; }

  // `tile` is the lane's first piece, or null for zeros. A state is read once in a pass, so it
  // should not push the rest out of L2.
  __device__ void Load(const float4* tile) {
#pragma unroll
    for (int step = 0; step < kKeySteps; ++step) {
      const float4 four = tile == nullptr ? float4{} : __ldcs(tile + step * kStepPieces);
      memcpy(held_[step], &four, sizeof(four));
    }
  }
  __device__ void Store(float4* tile) const {
#pragma unroll
    for (int step = 0; step < kKeySteps; ++step)
      StoreStreaming(tile + step * kStepPieces, held_[step]);
  }

  // `head` is among the chunk's. With kFolds, the tile takes the chunk in.
  template <bool kFolds, typename Chunk>
  __device__ __forceinline__ void Step(const Chunk& chunk, int head,
                                       float (&results)[kLaneColumns]) {
    const ChunkTerms& terms = chunk.terms[head];
    // For each half, the key's two columns and the query's. In one chain, each step would wait.
    LaneSums chains[2][kHalves] = {};
    ForEachKeyStep(chunk, lane_, [&](int step, const float4& vectors) {
#pragma unroll
      for (ptrdiff_t half = 0; half < kHalves; ++half)
        MmaTf32(chains[step % 2][half], vectors, held_[step][2 * half], held_[step][2 * half + 1]);
    });
    const float fade = terms.fade_from_start[Quad()];
    const auto values = chunk.rows[Quad()].values[head][Quarter()];
    float rests[kLaneColumns];
#pragma unroll
    for (int i = 0; i < kLaneColumns; ++i) {
      const auto sum = [&](int at) { return chains[0][i / 2][at] + chains[1][i / 2][at]; };
      rests[i] = RoundToTf32(fmaf(-fade, sum(i % 2), values.Get(i)));
      results[i] = fade * sum(2 + i % 2);
    }
    LaneSums by_column = {};
    Transpose(rests, by_column);
    if constexpr (kFolds) Fold(chunk, terms, by_column);
    AddRests(terms, by_column, results);
  }

 private:
  // Of the columns. A lane's first two are in the first.
  static constexpr int kHalves = 2;
  static constexpr ptrdiff_t kStepPieces = kWarpSize;

  // The quad's row of a matrix, at the lane's two rests.
  __device__ float2 OwnTerms(const float (&matrix)[kChunkRows][kChunkRows]) const {
    return reinterpret_cast<const float2*>(matrix)[lane_];
  }

  // By products with ones. A quad gets a column of each half, and a lane two rows of it.
  __device__ void Transpose(const float (&rests)[kLaneColumns], LaneSums& by_column) const {
    const float even = Quad() == 2 * Quarter() ? 1 : 0;
    const float odd = Quad() == 2 * Quarter() + 1 ? 1 : 0;
    MmaTf32(by_column, {even, 0, odd, 0}, rests[0], rests[1]);
    MmaTf32(by_column, {0, even, 0, odd}, rests[2], rests[3]);
  }

  // Earlier rows multiply a rest by zero, which must give zero even if it has overflowed.
  __device__ void AddRests(const ChunkTerms& terms, const LaneSums& rests,
                           float (&results)[kLaneColumns]) const {
    // Transposing has spread an overflow along its row.
    const bool is_finite[] = {isfinite(rests[0]), isfinite(rests[1])};
    const int first_overflow = __reduce_min_sync(
        kAllLanes, is_finite[0] && is_finite[1] ? kChunkRows : 2 * Quarter() + is_finite[0]);
    const float2 own = OwnTerms(terms.to_results);
#pragma unroll
    for (int i = 0; i < kLaneColumns; i += 2) {
      LaneSums sums = {results[i], results[i + 1]};
      MmaTf32(sums, {own.x, 0, own.y, 0}, is_finite[0] ? rests[i] : 0,
              is_finite[1] ? rests[i + 1] : 0);
      results[i] = Quad() < first_overflow ? sums[0] : NAN;
      results[i + 1] = Quad() < first_overflow ? sums[1] : NAN;
    }
  }

  template <typename Chunk>
  __device__ __forceinline__ void Fold(const Chunk& chunk, const ChunkTerms& terms,
                                       const LaneSums& rests) {
    const float2 own = OwnTerms(terms.to_state);
    LaneSums sums = {};
    MmaTf32(sums, {rests[0], rests[2], rests[1], rests[3]}, own.x, own.y);
    const float4 changes = {RoundToTf32(sums[0]), RoundToTf32(sums[2]), RoundToTf32(sums[1]),
                            RoundToTf32(sums[3])};
    const float fade = terms.fade_from_start[kChunkRows - 1];
    // The key whose sums then lie where Step wants them.
    const int key = Quad() / 2 + Quad() % 2 * 4;
    const auto* rows = chunk.rows + 2 * Quarter();
#pragma unroll
    for (int step = 0; step < kKeySteps; ++step) {
#pragma unroll
      for (float& held : held_[step]) held *= fade;
      MmaTf32(held_[step], changes, rows[0].vectors[8 * step + key],
              rows[1].vectors[8 * step + key]);
    }
  }

  int lane_;
  // Each has two keys of the quad's column in each half.
  LaneSums held_[kKeySteps];
};

}  // namespace outrider
