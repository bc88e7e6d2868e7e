// Brings tiles of paged KV into shared memory, in the order of a draft's path.
#pragma once

#include "kernel_parts/launch.cuh"
#include "kernel_parts/tensor_core.cuh"
#include "runtime/cuda/kernels/attention.h"

namespace outrider {

inline constexpr int kAttendWarps = kQueryTile / kSmallQueryTile;

// Rows are padded by 16 bytes, so that ldmatrix meets no bank conflict.
template <typename Head>
struct alignas(16) KvTile {
  using T = typename Head::Stored;
  // Elements in 16 bytes.
  static constexpr int kPiece = 16 / sizeof(T);

  T keys[kKeyTile][Head::kDim + kPiece];
  T values[kKeyTile][Head::kDim + kPiece];
};

// The KV entry that holds the key at `position` along the work's path.
__device__ inline int EntryOf(const AttentionWork& work, int position) {
  if (position < work.block_start) return position;
  uint64_t path = work.path;
#pragma unroll 1
  for (int skip = position - work.block_start; skip > 0; --skip) path &= path - 1;
  return work.block_start + __ffsll(static_cast<long long>(path)) - 1;
}

// Each warp fetches a quarter of a tile. Returns the pool index of the lane's key in it, or -1.
__device__ inline int LocateKey(const AttendArgs& args, const AttentionWork& work, int first_key) {
  constexpr int kWarpKeys = kKeyTile / kAttendWarps;
  const int position = first_key + threadIdx.x / kWarpSize * kWarpKeys + threadIdx.x % kWarpKeys;
  if (position >= work.key_end) return -1;
  const int entry = EntryOf(work, position);
  return args.pages[work.first_page + entry / kPageTokens] * kPageTokens + entry % kPageTokens;
}

// `kBrief` is for few queries, whose keys are read once and whose code runs too seldom to be
// cached.
template <bool kBrief, typename Head>
__device__ void FetchTile(const KvLayer& kv, int kv_head, int pool_index, KvTile<Head>& tile) {
  using T = typename Head::Stored;
  constexpr int kWarpKeys = kKeyTile / kAttendWarps;
  constexpr int kLanesPerKey = Head::kDim / KvTile<Head>::kPiece;
  const int lane = threadIdx.x % kWarpSize;
  const int element = lane % kLanesPerKey * KvTile<Head>::kPiece;
  const int64_t own_offset = pool_index < 0 ? -1 : kv.KeyOffset(pool_index, kv_head);
  const uint64_t eviction = kBrief ? EarlyEviction() : NormalEviction();
  constexpr int kUnroll = kBrief ? 2 : kWarpKeys;
#pragma unroll kUnroll
  for (int first = 0; first < kWarpKeys; first += kWarpSize / kLanesPerKey) {
    const int key = first + lane / kLanesPerKey;
    const int64_t offset = __shfl_sync(kAllLanes, own_offset, key);
    const T* from = static_cast<const T*>(kv.data) + (offset < 0 ? 0 : offset) + element;
    const int row = threadIdx.x / kWarpSize * kWarpKeys + key;
    CopyAsync(&tile.keys[row][element], from, offset >= 0, eviction);
    CopyAsync(&tile.values[row][element], from + kPageTokens * Head::kDim, offset >= 0, eviction);
  }
}

}  // namespace outrider
