#pragma once

#include "runtime/cuda/kernels/wide_feed.cuh"

namespace outrider {

// A thread's sums of values over the earlier segments of a span, for the warpgroup kernel. They
// lie in registers, and as far as those have no room, in shared memory and then in the workspace.
template <typename Head>
class FoldedSums {
  using Shared = WideShared<Head>;
  static constexpr int kBlocks = Shared::kColumns / 8;
  static constexpr int kFirstStored = kBlocks - Shared::kStoredBlocks;
  static constexpr int kFirstSpilled = kFirstStored - Shared::kSpilledBlocks;
  static constexpr int kLoadsAtOnce = 6;
  static_assert(Shared::kStoredBlocks % kLoadsAtOnce == 0);

 public:
  // They are read in parts, for which there are registers.
  static constexpr int kPartColumns = std::min(Shared::kColumns, kWarpColumns);
  static constexpr int kParts = Shared::kColumns / kPartColumns;
  using Stored = StoredSums<kQueryThreads, kParts>;
  using Part = GroupSums<kPartColumns>;
  using Values = GroupSums<Shared::kColumns>;

  __device__ FoldedSums(const AttendArgs& args, Shared& shared) : args_(args), shared_(shared) {}

  __device__ __forceinline__ void Clear() {
#pragma unroll
    for (int i = 0; i < 4 * kFirstSpilled; ++i) held_[i / 4][i % 4] = 0;
#pragma unroll
    for (int n = kFirstSpilled; n < kFirstStored; ++n) Spilled(n) = {};
#pragma unroll
    for (int n = kFirstStored; n < kBlocks; ++n) *InMemory(n) = {};
  }

  __device__ __forceinline__ void Add(const Fold (&folds)[2], const Values& values) {
    const auto folded = [&](float4 earlier, const float(&later)[4]) {
      return float4{folds[0](earlier.x, later[0]), folds[0](earlier.y, later[1]),
                    folds[1](earlier.z, later[2]), folds[1](earlier.w, later[3])};
    };
    ScaleSums(folds[0].earlier_weight, folds[1].earlier_weight, held_);
#pragma unroll
    for (int first = kFirstStored; first < kBlocks; first += kLoadsAtOnce) {
      float4 earlier[kLoadsAtOnce];
#pragma unroll
      for (int i = 0; i < kLoadsAtOnce; ++i) earlier[i] = __ldcg(InMemory(first + i));
#pragma unroll
      for (int i = 0; i < kLoadsAtOnce; ++i)
        *InMemory(first + i) = folded(earlier[i], values[first + i]);
    }
#pragma unroll
    for (int i = 0; i < 4 * kFirstSpilled; ++i) {
      float& held = held_[i / 4][i % 4];
      held = fmaf(values[i / 4][i % 4], folds[i % 4 / 2].later_weight, held);
    }
#pragma unroll
    for (int n = kFirstSpilled; n < kFirstStored; ++n) Spilled(n) = folded(Spilled(n), values[n]);
  }

  __device__ __forceinline__ void Read(int part, Part& values) const {
#pragma unroll
    for (int i = 0; i < kPartColumns / 8; ++i) {
      const int n = part * kPartColumns / 8 + i;
      if (n < kFirstSpilled) {
        memcpy(values[i], held_[n], sizeof(float4));
      } else {
        const float4 four = n < kFirstStored ? Spilled(n) : __ldcg(InMemory(n));
        memcpy(values[i], &four, sizeof(float4));
      }
    }
  }

 private:
  __device__ float4& Spilled(int block) const {
    return shared_.spilled[block - kFirstSpilled][threadIdx.x];
  }
  __device__ float4* InMemory(int block) const {
    return &Stored(args_, kEarlierSegments).Block(block);
  }

  const AttendArgs& args_;
  Shared& shared_;
  float held_[kFirstSpilled][4];
};

}  // namespace outrider
