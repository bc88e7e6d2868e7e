// Cuts a ragged batch into the work lists of the CUDA attention kernels. Host code, with no
// toolkit.
//
// How the work is cut decides speed alone. Keys are always taken in tiles, segments and spans at
// the same absolute positions. A span's segments are folded left to right, and then so are the
// spans, whether in registers or from stored partials.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "outrider/model_shape.h"
#include "outrider/rows.h"

namespace outrider {

// A tile's keys take at most 32 KiB.
constexpr int KeyTile(int head_dim) { return std::min(128, 16384 / head_dim); }
inline constexpr int kKeySpan = 8192;

// A query is a row and one of the heads that share a KV head. A warp has registers for this many
// columns of the sums of kSmallQueryTile queries.
inline constexpr int kWarpColumns = 128;
inline constexpr int kSmallQueryTile = 16;
inline constexpr int kAttendWarps = 4;
// The most queries that a block takes.
constexpr int QueryTile(int head_dim) {
  return kAttendWarps * kSmallQueryTile * kWarpColumns / std::max(head_dim, kWarpColumns);
}
// Hopper's kernel takes wide work: this many queries of plain text, against all of their keys.
inline constexpr int kWideQueryTile = 256;
// How many times kWarpColumns it sums at once. With two, it has no registers for the sums of
// earlier segments, and keeps most in the workspace.
constexpr int WideParts(int head_dim) { return head_dim == 2 * kWarpColumns ? 2 : 1; }
// Of the narrow kernel. The wide one has at most half as many, of twice the size.
inline constexpr int kMostAttendBlocks = 320;

// Where the softmax restarts. Short segments spread one row's keys over more blocks. But each ends
// with a pass over the sums of earlier ones, which is dear in the workspace, so there only those
// of a short text are short.
struct KeySegments {
  static constexpr int kUsual = 256;
  static constexpr int kShortText = 1024;

  constexpr int Shortest() const { return kUsual / WideParts(head_dim); }
  constexpr int Longest() const { return kUsual * WideParts(head_dim); }
  // These three are of the segment that has `key`.
  constexpr int Length(int key) const { return key < kShortText ? Shortest() : Longest(); }
  constexpr int Begin(int key) const { return key & -Length(key); }
  constexpr int End(int key) const { return Begin(key) + Length(key); }
  constexpr bool OneBeginsAt(int key) const { return (key & (Length(key) - 1)) == 0; }
  // How many have keys below `end`.
  constexpr int Count(int end) const {
    return CeilDiv(std::min(end, kShortText), Shortest()) +
           CeilDiv(std::max(end - kShortText, 0), Longest());
  }

  int head_dim;
};

// How many blocks of each kernel the GPU runs at once.
struct AttentionBlocks {
  // Narrow work is dealt to tracks, each of which has a block for every KV head.
  int Tracks(int kv_heads) const { return std::max(narrow / kv_heads, 1); }

  int narrow = 0;
  // 0 if it has no such kernel.
  int wide = 0;
};

// Smaller passes mostly decode, and would only pay for the launch.
constexpr bool HasWideWork(const AttentionBlocks& blocks, int bucket) {
  return blocks.wide > 0 && bucket > 256;
}

// A window of 0 leaves all keys.
constexpr int FirstKey(int key_count, int window) {
  return window > 0 ? std::max(0, key_count - window) : 0;
}

struct AttentionRow {
  int32_t position = 0;
  int32_t pool_index = 0;
  // 0 for padding.
  int32_t key_count = 0;
  // Its partial results, in the order of their keys. It has none if one block takes all of those.
  int32_t first_partial = 0;
  int32_t partial_count = 0;
  // In a bundle, a bit for each key of the work's path that is on the row's own. Else 0.
  uint32_t own_keys = 0;
};

// A tile of queries against a range of keys, for each KV head. Its rows all see a prefix of one
// sequence of keys: the entries below `block_start`, then those that `path` picks after it.
//
// A bundle is the exception: up to kSmallQueryTile queries from several branches of a tree. Its
// path has the keys of them all, lies within one tile of keys, and is fetched once.
struct alignas(16) AttentionWork {
  uint64_t path = 0;
  int32_t block_start = 0;
  int32_t first_page = 0;
  // Numbered row * (heads / kv_heads) + the head's place in its group.
  int32_t first_query = 0;
  int32_t query_count = 0;
  int32_t key_begin = 0;
  int32_t key_end = 0;
  // Of its rows.
  int32_t least_key_count = 0;
  // Keys below this are from earlier passes, and can be fetched before this one has stored its own.
  int32_t settled_keys = 0;
  // How many partials its rows have for earlier keys, or -1 if it has all their keys.
  int32_t earlier_partials = -1;
  // The index of its track's next work, or 0.
  int32_t next = 0;
};

// How many warps share each kSmallQueryTile of the work's queries.
constexpr int TeamWarps(const AttentionWork& work) {
  return work.query_count <= kSmallQueryTile ? 4 : work.query_count <= 2 * kSmallQueryTile ? 2 : 1;
}

// How many partials a row gets from work that does not have all its keys. The first work stores its
// whole spans as one, and the rest as another. Later work stores each segment until a span begins,
// and then each span.
int PartialsOf(int key_begin, int key_end, bool is_first, KeySegments segments);

// For the layers with one window.
struct AttentionPlan {
  // Padded to the bucket.
  std::vector<AttentionRow> rows;
  // It begins with each track's first work, which is empty if the track is idle.
  std::vector<AttentionWork> work;
  // The longest first.
  std::vector<AttentionWork> wide_work;
};

// The shape's different windows, in rising order. Each needs a plan.
std::vector<int> PlannedWindows(const AttentionShape& shape);

// The most that a plan can hold.
struct AttentionCapacity {
  AttentionCapacity(const AttentionShape& shape, const PassLimits& limits);
  // Device memory for all of it.
  size_t Bytes() const;

  size_t plans;
  size_t rows;
  size_t partials;
  size_t partial_floats;
  size_t kept_floats;
  size_t work;
  size_t pages;
  size_t layers;
};

// For each head: the sums of its values, their reference, the total weight, and whether a span
// ends.
constexpr int PartialFloats(int head_dim) { return head_dim + 4; }
// What a thread may keep in memory while it goes on to later keys. Each is its part of two queries'
// sums of values, and their references and totals.
enum KeptSums { kEarlierSegments, kEarlierSpans, kKeptKinds };
inline constexpr int kKeptFloats = kWarpColumns / 2 + 4;

// `batch` must have passed CheckRows. If it has device masks, work with a path serves one row,
// whose mask that path is.
void PlanAttention(const RaggedRows& batch, const AttentionShape& shape, int window,
                   const AttentionCapacity& capacity, const AttentionBlocks& blocks,
                   AttentionPlan& plan);

}  // namespace outrider
