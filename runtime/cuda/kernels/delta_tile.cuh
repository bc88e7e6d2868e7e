// A warp's tile of a recurrent state, and what a chunk does with it. With S the state before the
// chunk, and fade(j, i) the product of the decays of the rows after j up to i:
//
//   change i = rate i × (value i − fade(−1, i) × Sᵀkey i − Σ j<i fade(j, i) × (key i · key j) ×
//   change j) result i = fade(−1, i) × Sᵀquery i + Σ j≤i fade(j, i) × (query i · key j) × change j
//   the next S = fade(−1, last) × S + Σ j fade(j, last) × key j × (change j)ᵀ
//
// The tensor cores do all but the first sum, in TF32. S stays in float32. Nothing in a later row
// reaches an earlier one, not even a NaN.
#pragma once

#include "kernel_parts/launch.cuh"
#include "kernel_parts/tensor_core.cuh"
#include "runtime/delta_rule.h"

namespace outrider {

inline constexpr int kMostTeamHeads = 4;

// As in DeltaChunk.
struct alignas(2) ChunkFlags {
  bool restarts;
  bool folds;
};

// A team's part of a record, in shared memory. An odd number of 16 bytes keeps rows in other banks.
template <typename T>
struct StagedRow {
  // The key, and then the query.
  alignas(16) float vectors[2 * kDeltaHead];
  DeltaGates gates[kMostTeamHeads];
  Pack<T, 2> values[kMostTeamHeads][kTileColumns / 2];
  int32_t row;
  ChunkFlags flags;
};
static_assert(sizeof(StagedRow<__half>) % 32 == 16);

template <typename T>
using StagedChunk = StagedRow<T>[kChunkRows];

// Of a chunk's results and changes, a lane has two columns by its quad, and two rows by its place
// in that. Of the products of two rows, it has the quad's row with those two.
__device__ inline int OwnQuad() { return threadIdx.x % kWarpSize / 4; }
__device__ inline int OwnEvenRow() { return threadIdx.x % 4 * 2; }

// As the tensor cores sum them: both rows of the first column, and then of the second.
using LaneSums = float[4];

__device__ inline float4 AsOperand(const LaneSums& sums) {
  return {sums[0], sums[2], sums[1], sums[3]};
}

// Each pair is for the lane's two rows.
struct ChunkFades {
  template <typename T>
  __device__ ChunkFades(const StagedChunk<T>& chunk, int head) {
    const int odd = OwnEvenRow() + 1;
#pragma unroll
    for (int row = 0; row < kChunkRows; ++row) {
      const float decay = chunk[row].gates[head].decay;
      whole *= decay;
      if (row < odd) from_start[0] *= decay;
      if (row > odd) to_end[1] *= decay;
      if (row > odd && row <= OwnQuad()) to_quad[1] *= decay;
    }
    const float decay = chunk[odd].gates[head].decay;
    from_start[1] = from_start[0] * decay;
    to_end[0] = to_end[1] * decay;
    if (odd <= OwnQuad()) to_quad[0] = to_quad[1] * decay;
  }

  float whole = 1;
  float from_start[2] = {1, 1};
  float to_end[2] = {1, 1};
  // Up to the quad's row.
  float to_quad[2] = {1, 1};
};

// Turns what S leaves of each value into its change. The lanes of a quad finish in turn.
// `overlaps` are the faded products of keys.
__device__ inline void SolveChanges(const float (&overlaps)[2], const float (&rates)[2],
                                    LaneSums& sums) {
  const int even = OwnEvenRow();
  // Of the lane's row `own` with row `earlier`.
  const auto overlap = [&](int own, int earlier_pair, int earlier) {
    return __shfl_sync(kAllLanes, overlaps[earlier], (even + own) * 4 + earlier_pair);
  };
  const float between = overlap(1, even / 2, 0);
  LaneSums changes;
#pragma unroll
  for (int pair = 0;; ++pair) {
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      changes[i] = rates[0] * sums[i];
      changes[i + 1] = rates[1] * fmaf(-between, changes[i], sums[i + 1]);
    }
    if (pair == kChunkRows / 2 - 1) break;
#pragma unroll
    for (int earlier = 0; earlier < 2; ++earlier) {
      const float by[] = {overlap(0, pair, earlier), overlap(1, pair, earlier)};
#pragma unroll
      for (int i = 0; i < 4; i += 2) {
        const float change = __shfl_sync(kAllLanes, changes[i + earlier], pair, 4);
        if (even <= 2 * pair) continue;
        sums[i] = fmaf(-by[0], change, sums[i]);
        sums[i + 1] = fmaf(-by[1], change, sums[i + 1]);
      }
    }
  }
  memcpy(sums, changes, sizeof(sums));
}

__device__ inline void StoreStreaming(float4* to, const float4& value) {
  asm volatile("st.global.cs.v4.f32 [%0], {%1, %2, %3, %4};"
               :
               : "l"(to), "f"(value.x), "f"(value.y), "f"(value.z), "f"(value.w)
               : "memory");
}

template <typename T>
class HeldTile {
 public:
  // A state is read once in a pass, so it should not push the rest out of L2. Null gives zeros.
  __device__ void Load(const float4* tile) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step)
      held_[step] = tile == nullptr ? float4{} : __ldcs(tile + Place(step));
  }
  __device__ void Store(float4* tile) const {
#pragma unroll
    for (int step = 0; step < kSteps; ++step) StoreStreaming(tile + Place(step), held_[step]);
  }

  // `head` is among the team's.
  __device__ void Compute(const StagedChunk<T>& chunk, int head, LaneSums& results) {
    const ChunkFades fades(chunk, head);
    LaneSums changes;
    // Of keys with keys, and then of queries with keys.
    LaneSums overlaps;
    Multiply(chunk, changes, results, overlaps);
    float rates[2];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int own = i % 2;
      const StagedRow<T>& row = chunk[OwnEvenRow() + own];
      rates[own] = row.gates[head].rate;
      changes[i] = fmaf(-fades.from_start[own], changes[i], row.values[head][OwnQuad()].Get(i / 2));
      results[i] *= fades.from_start[own];
      overlaps[i] = OwnEvenRow() + own <= OwnQuad() ? overlaps[i] * fades.to_quad[own] : 0;
    }
    SolveChanges({overlaps[0], overlaps[1]}, rates, changes);
    AddChanges(changes, RoundToTf32(overlaps[2]), RoundToTf32(overlaps[3]), results);
    if (chunk[0].flags.folds) Fold(chunk, fades, changes);
  }

 private:
  // Of the tensor cores, through the keys.
  static constexpr int kSteps = kDeltaHead / 8;

  __device__ static int Place(int step) { return step * kWarpSize + threadIdx.x % kWarpSize; }

  // Each sum has two chains, whose steps would otherwise wait for each other.
  __device__ void Multiply(const StagedChunk<T>& chunk, LaneSums& by_keys, LaneSums& by_queries,
                           LaneSums& overlaps) const {
    const int lane = threadIdx.x % kWarpSize;
    const float* line = chunk[lane % 8].vectors + lane / 16 * kDeltaHead + lane / 8 % 2 * 4;
    LaneSums chains[2][3] = {};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      uint32_t bits[4];
      LoadMatrices(bits, line + ptrdiff_t{step} * 8);
      const float2 key = {__uint_as_float(bits[0]), __uint_as_float(bits[1])};
      const float2 query = {__uint_as_float(bits[2]), __uint_as_float(bits[3])};
      auto& chain = chains[step % 2];
      MmaTf32(chain[0], held_[step], key.x, key.y);
      MmaTf32(chain[1], held_[step], query.x, query.y);
      MmaTf32(chain[2], {key.x, query.x, key.y, query.y}, key.x, key.y);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      by_keys[i] = chains[0][0][i] + chains[1][0][i];
      by_queries[i] = chains[0][1][i] + chains[1][1][i];
      overlaps[i] = chains[0][2][i] + chains[1][2][i];
    }
  }

  // An earlier row multiplies a change by zero, so one that overflows shows only in its own result.
  __device__ static void AddChanges(const LaneSums& changes, float even_overlap, float odd_overlap,
                                    LaneSums& results) {
    LaneSums finite;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float rounded = RoundToTf32(changes[i]);
      finite[i] = isfinite(rounded) ? rounded : 0;
      results[i] = isfinite(rounded) ? results[i] : NAN;
    }
    MmaTf32(results, AsOperand(finite), even_overlap, odd_overlap);
  }

  __device__ void Fold(const StagedChunk<T>& chunk, const ChunkFades& fades,
                       const LaneSums& changes) {
    LaneSums faded;
#pragma unroll
    for (int i = 0; i < 4; ++i) faded[i] = RoundToTf32(changes[i] * fades.to_end[i % 2]);
    // The key whose sums then lie where Multiply wants them.
    const int key = OwnQuad() / 2 + OwnQuad() % 2 * 4;
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      float4& held = held_[step];
      LaneSums sums = {fades.whole * held.x, fades.whole * held.z, fades.whole * held.y,
                       fades.whole * held.w};
      MmaTf32(sums, AsOperand(faded), chunk[OwnEvenRow()].vectors[8 * step + key],
              chunk[OwnEvenRow() + 1].vectors[8 * step + key]);
      held = AsOperand(sums);
    }
  }

  // Each has two keys of both columns.
  float4 held_[kSteps];
};

}  // namespace outrider
