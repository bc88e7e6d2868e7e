// What a chunk does, as far as that does not depend on the state. With S the state before it, and
// fade(j, i) the product of the decays of the rows after j up to i:
//
//   rest i     = value i − fade(−1, i) × Sᵀkey i
//   change i   = rate i × (rest i − Σ j<i fade(j, i) × (key i · key j) × change j)
//   result i   = fade(−1, i) × Sᵀquery i + Σ j≤i fade(j, i) × (query i · key j) × change j
//   the next S = fade(−1, last) × S + Σ j key j × (fade(j, last) × change j)ᵀ
//
// Changes are linear in the rests, so they are solved for once, for all of a state's columns.
#pragma once

#include "kernel_parts/launch.cuh"
#include "kernel_parts/tensor_core.cuh"
#include "runtime/delta_rule.h"

namespace outrider {

// Of a chunk's values and results, each quad of a warp has a row, and each lane this many columns.
inline constexpr int kLaneColumns = kChunkRows * kTileColumns / kWarpSize;

// Of one value head. The matrices are in TF32, and lower triangular.
struct ChunkTerms {
  // What each rest adds to a row's result, and to its faded change.
  alignas(16) float to_results[kChunkRows][kChunkRows];
  float to_state[kChunkRows][kChunkRows];
  float fade_from_start[kChunkRows];
};

// In shared memory, for one tile of each of kHeads value heads that share a key head.
template <typename T, int kHeads>
struct StagedChunk {
  // An odd number of 16 bytes keeps rows in other banks.
  struct Row {
    // The key, and then the query.
    alignas(16) float vectors[2 * kDeltaHead];
    DeltaGates gates[kHeads | 1];
    Pack<T, kLaneColumns> values[kHeads][kTileColumns / kLaneColumns];
  };
  static_assert(sizeof(Row) % 32 == 16);

  Row rows[kChunkRows];
  ChunkTerms terms[kHeads];
  // It names only the rows that get results.
  DeltaChunk plan;
};

// Each row's key, and then each row's query, times each key.
struct ChunkOverlaps {
  alignas(16) float of_keys[kChunkRows][kChunkRows];
  float of_queries[kChunkRows][kChunkRows];
};

// Of the tensor cores, through a key.
inline constexpr int kKeySteps = kDeltaHead / 8;

// For a whole warp. Calls use(step, vectors), whose left operand has the keys above the queries.
template <typename Chunk, typename Use>
__device__ __forceinline__ void ForEachKeyStep(const Chunk& chunk, int lane, const Use& use) {
  const float* line = chunk.rows[lane % 8].vectors + lane / 8 % 2 * kDeltaHead + lane / 16 * 4;
#pragma unroll
  for (int step = 0; step < kKeySteps; ++step) {
    uint32_t bits[4];
    LoadMatrices(bits, line + ptrdiff_t{step} * 8);
    float4 vectors;
    memcpy(&vectors, bits, sizeof(vectors));
    use(step, vectors);
  }
}

// For a whole warp.
template <typename Chunk>
__device__ void FindOverlaps(const Chunk& chunk, int lane, ChunkOverlaps& overlaps) {
  // In one chain, each step would wait for the last.
  float chains[4][4] = {};
  ForEachKeyStep(chunk, lane, [&](int step, const float4& vectors) {
    MmaTf32(chains[step % 4], vectors, vectors.x, vectors.z);
  });
  const auto sum = [&](int i) {
    return (chains[0][i] + chains[1][i]) + (chains[2][i] + chains[3][i]);
  };
  reinterpret_cast<float2*>(overlaps.of_keys)[lane] = {sum(0), sum(1)};
  reinterpret_cast<float2*>(overlaps.of_queries)[lane] = {sum(2), sum(3)};
}

// Follows a rest of 1 in row `source` through the chunk. No row's terms depend on a later row.
template <typename Chunk>
__device__ void SolveTerms(const ChunkOverlaps& overlaps, int head, int source, Chunk& chunk) {
  // Each faded up to the present row.
  float changes[kChunkRows];
  float results[kChunkRows];
  float fade = 1;
  float own_fade = 1;
#pragma unroll
  for (int row = 0; row < kChunkRows; ++row) {
    const DeltaGates gates = chunk.rows[row].gates[head];
    fade *= gates.decay;
    if (row == source) own_fade = fade;
    float rest = row == source ? 1 : 0;
    results[row] = 0;
#pragma unroll
    for (int earlier = 0; earlier < row; ++earlier) {
      changes[earlier] *= gates.decay;
      rest = fmaf(-overlaps.of_keys[row][earlier], changes[earlier], rest);
      results[row] = fmaf(overlaps.of_queries[row][earlier], changes[earlier], results[row]);
    }
    changes[row] = gates.rate * rest;
    results[row] = fmaf(overlaps.of_queries[row][row], changes[row], results[row]);
  }
  ChunkTerms& terms = chunk.terms[head];
#pragma unroll
  for (int row = 0; row < kChunkRows; ++row) {
    terms.to_results[row][source] = RoundToTf32(results[row]);
    terms.to_state[row][source] = RoundToTf32(changes[row]);
  }
  terms.fade_from_start[source] = own_fade;
}

}  // namespace outrider
