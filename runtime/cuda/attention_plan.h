// Cuts a ragged batch into the work list of the CUDA attention kernel. Host code, with no toolkit.
//
// How the work is cut decides speed alone. Keys are always taken in tiles and segments at the same
// absolute positions, and segments are folded left to right, in registers or from stored partials.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "outrider/model_shape.h"
#include "outrider/rows.h"

namespace outrider {

inline constexpr int kKeyTile = 64;
inline constexpr int kKeySegment = 256;
// A query is a row and one of the heads that share a KV head. A block takes up to this many.
inline constexpr int kQueryTile = 64;
inline constexpr int kSmallQueryTile = 16;
// A warp has registers for 128 columns of its queries.
constexpr int QueryTile(int head_dim) { return head_dim > 128 ? kQueryTile / 2 : kQueryTile; }
// Hopper's kernel takes wide work: this many queries of plain text, against all of their keys.
inline constexpr int kWideQueryTile = 128;
inline constexpr int kWidestWideHead = 128;

// How many blocks of each kernel the GPU runs at once.
struct AttentionBlocks {
  int narrow = 0;
  // 0 if it has no such kernel.
  int wide = 0;
};

// Smaller passes mostly decode, and would only pay for the launch.
constexpr bool HasWideWork(const AttentionBlocks& blocks, int bucket) {
  return blocks.wide > 0 && bucket > 256;
}

struct alignas(16) AttentionRow {
  int32_t position = 0;
  int32_t pool_index = 0;
  // 0 for padding.
  int32_t key_count = 0;
  // Where the partial result of its segment 0 goes, or -1 if one block takes all of its keys.
  int32_t first_partial = -1;
};

// A tile of queries against a range of keys, for each KV head. Its rows all see a prefix of one
// sequence of keys: the entries below `block_start`, then those that `path` picks after it.
struct alignas(16) AttentionWork {
  uint64_t path = 0;
  int32_t block_start = 0;
  int32_t first_page = 0;
  // Numbered row * (heads / kv_heads) + the head's place in its group.
  int32_t first_query = 0;
  int32_t query_count = 0;
  int32_t key_begin = 0;
  int32_t key_end = 0;
  // Of its rows. A sliding window starts from here.
  int32_t least_key_count = 0;
  // Keys below this are from earlier passes, and can be fetched before this one has stored its own.
  int32_t settled_keys = 0;
};

struct AttentionPlan {
  // Padded to the bucket.
  std::vector<AttentionRow> rows;
  // Each has the longest first.
  std::vector<AttentionWork> work;
  std::vector<AttentionWork> wide_work;
};

// The most that a plan can hold.
struct AttentionCapacity {
  AttentionCapacity(const AttentionShape& shape, const PassLimits& limits);
  // Device memory for all of it.
  size_t Bytes() const;

  size_t rows;
  // Pairs of a row and a segment.
  size_t partials;
  // For each of those and each head: an accumulator, a maximum and a sum, padded to 16 bytes.
  size_t partial_floats;
  size_t work;
  size_t pages;
};

constexpr int PartialFloats(int head_dim) { return head_dim + 4; }

// `batch` must have passed CheckRows. If it has
// device masks, work with a path serves one row, whose mask that path is.
void PlanAttention(const RaggedRows& batch, const AttentionShape& shape,
                   const AttentionCapacity& capacity, const AttentionBlocks& blocks,
                   AttentionPlan& plan);

}  // namespace outrider
