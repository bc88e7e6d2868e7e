// Brings tiles of paged KV into shared memory, in the order of a draft's path.
#pragma once

#include "kernel_parts/launch.cuh"
#include "kernel_parts/tensor_core.cuh"
#include "runtime/cuda/kernels/attention.h"

namespace outrider {

// Of keys or of values. Lines are padded by 16 bytes, so that ldmatrix meets no bank conflict.
template <typename Head>
struct alignas(16) KvTile {
  // Of 16 bytes, in a line.
  static constexpr int kPieces = Head::kDim * sizeof(typename Head::Stored) / sizeof(uint4);

  uint4 lines[Head::kKeyTile][kPieces + 1];
};

// The KV entry that holds the key at `position` along the work's path.
__device__ inline int EntryOf(const AttentionWork& work, int position) {
  if (position < work.block_start) return position;
  uint64_t path = work.path;
#pragma unroll 1
  for (int skip = position - work.block_start; skip > 0; --skip) path &= path - 1;
  return work.block_start + __ffsll(static_cast<long long>(path)) - 1;
}

// With many, two blocks fit a multiprocessor of Hopper. With few, two fit an A100's, and one any.
template <typename Head>
constexpr int kManyStages = std::min<int>(102 * 1024 / sizeof(KvTile<Head>), 8);
template <typename Head>
constexpr int kFewStages = kManyStages<Head> * 2 / 3;

// The tiles of a track's work, for as long as that has teams of kTeam: keys, their values, the next
// keys and so on. Fetching runs ahead, into later work too, so that the memory is never idle. It is
// for a whole block.
template <typename Head, int kTeam>
class KvStream {
  using Tile = KvTile<Head>;

 public:
  // The plan was uploaded before any kernel of this pass began, so reading it needs no wait.
  __device__ KvStream(const AttendArgs& args, const AttentionWork& first, int kv_head, Tile* tiles,
                      int stages)
      : args_(args), kv_head_(kv_head), tiles_(tiles), stages_(stages), work_(first) {
    Locate();
#pragma unroll 1
    for (int stage = 0; stage < stages - 1; ++stage) Fetch(stage);
    stage_ = stages - 1;
  }

  // Waits for the next tile, and gives up the last.
  __device__ const Tile& Next() {
    if (stages_ == kManyStages<Head>) {
      AwaitCopies<kManyStages<Head> - 2>();
    } else {
      AwaitCopies<kFewStages<Head> - 2>();
    }
    __syncthreads();
    Fetch(stage_);
    stage_ = stage_ + 1 == stages_ ? 0 : stage_ + 1;
    return tiles_[stage_];
  }

 private:
  // Each warp fetches a quarter of a tile.
  static constexpr int kWarpKeys = Head::kKeyTile / kAttendWarps;

  // Starts to look up the lane's key.
  __device__ void Locate() {
    const int position =
        work_.key_begin + threadIdx.x / kWarpSize * kWarpKeys + threadIdx.x % kWarpKeys;
    entry_ = position < work_.key_end ? EntryOf(work_, position) : -1;
    page_ = args_.kv.place.Find(args_.pages[work_.first_page + max(entry_, 0) / kPageTokens]);
  }

  __device__ void Fetch(int stage) {
    if (work_.key_begin < work_.key_end && TeamWarps(work_) == kTeam) {
      if (work_.key_begin + Head::kKeyTile > work_.settled_keys) AwaitEarlierKernels();
      Copy(tiles_[stage]);
      if (at_values_) {
        work_.key_begin += Head::kKeyTile;
        if (work_.key_begin >= work_.key_end && work_.next != 0) work_ = args_.work[work_.next];
        Locate();
      }
      at_values_ = !at_values_;
    }
    CommitCopies();
  }

  __device__ void Copy(Tile& tile) const {
    constexpr int kLineLanes = std::min(Tile::kPieces, 8);
    const int lane = threadIdx.x % kWarpSize;
    const int own_line = entry_ < 0 ? -1
                                    : args_.kv.FirstLine(page_, kv_head_) +
                                          at_values_ * kPageTokens + entry_ % kPageTokens;
    // Few queries mean that the keys are read once.
    const uint64_t eviction = kTeam > 1 ? EarlyEviction() : NormalEviction();
    // Short passes run this too seldom for its code to be cached, so it stays a loop.
#pragma unroll 2
    for (int first = 0; first < kWarpKeys; first += kWarpSize / kLineLanes) {
      const int key = first + lane / kLineLanes;
      const int line = __shfl_sync(kAllLanes, own_line, key);
      const uint4* from = reinterpret_cast<const uint4*>(args_.kv.place.data) +
                          int64_t{max(line, 0)} * Tile::kPieces + lane % kLineLanes;
      uint4* to = &tile.lines[threadIdx.x / kWarpSize * kWarpKeys + key][lane % kLineLanes];
#pragma unroll
      for (int piece = 0; piece < Tile::kPieces; piece += kLineLanes)
        CopyAsync(to + piece, from + piece, line >= 0, eviction);
    }
  }

  const AttendArgs& args_;
  int kv_head_;
  Tile* tiles_;
  int stages_;
  // Of the tile in use.
  int stage_;
  // What is left to fetch of the work that fetching has reached.
  AttentionWork work_;
  bool at_values_ = false;
  // Of the lane's key in the next tile, which has none if the entry is -1.
  int entry_;
  PageId page_;
};

}  // namespace outrider
