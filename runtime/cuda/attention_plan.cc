#include "runtime/cuda/attention_plan.h"

#include <algorithm>
#include <bit>
#include <climits>
#include <functional>
#include <span>

#include "runtime/argument_checks.h"
#include "runtime/cuda/cuda_sizes.h"

namespace outrider {
namespace {

// A request whose partials do not fit is not split, which is slow if it is long. There is room for
// a million tokens of KV with drafts of up to 8 nodes, and always for 64 nodes over 32,768 tokens.
size_t MostPartials(const PassLimits& limits) {
  const int nodes = CeilDiv(limits.logit_rows, std::max(limits.requests, 1));
  return std::max(8256, std::min(nodes, 8) * (1 << 20) / kKeySegment);
}

// The keys that a row sees, with `start` as high as it can be: plain text has no mask.
struct KeyPath {
  int start = 0;
  uint64_t mask = 0;

  static KeyPath Of(const Row& row) {
    const int plain = std::countr_one(row.mask);
    return {row.block_start + plain, plain == 64 ? 0 : row.mask >> plain};
  }
  bool IsPrefixOf(const KeyPath& other) const {
    if (mask == 0) return start <= other.start;
    return start == other.start && mask == (other.mask & ~uint64_t{0} >> std::countl_zero(mask));
  }
};

// Consecutive rows that each see a prefix of `path`, and so can share tiles of keys.
struct Run {
  int first_row = 0;
  int row_count = 0;
  KeyPath path;
};

void FindRuns(const RaggedRows& batch, const RowGroup& group, std::vector<Run>& runs) {
  runs.clear();
  for (int row = group.first_row; row < group.first_row + group.row_count; ++row) {
    if (batch.device_masks != nullptr) {
      runs.push_back({row, 1, {batch.rows[row].block_start, batch.rows[row].mask}});
      continue;
    }
    const KeyPath path = KeyPath::Of(batch.rows[row]);
    if (!runs.empty() && runs.back().path.IsPrefixOf(path)) {
      runs.back().path = path;
    } else if (runs.empty() || !path.IsPrefixOf(runs.back().path)) {
      runs.push_back({row, 0, path});
    }
    ++runs.back().row_count;
  }
}

class Planner {
 public:
  Planner(const RaggedRows& batch, const AttentionShape& shape, AttentionPlan& plan)
      : batch_(batch),
        kv_heads_(shape.kv_heads),
        group_size_(shape.heads / kv_heads_),
        full_tile_(QueryTile(shape.head_dim)),
        plan_(plan) {}

  void Plan(const AttentionCapacity& capacity, const AttentionBlocks& gpu) {
    const int blocks = gpu.narrow;
    plan_.rows.assign(CudaRowBucket(batch_.Size()), {});
    plan_.work.clear();
    plan_.wide_work.clear();
    int64_t load = 0;
    int most_keys = 0;
    for (const RowGroup& group : batch_.groups) {
      DescribeRows(group);
      if (IsWide(group, gpu)) continue;
      load += int64_t{Blocks(group)} * MostKeys(group);
      most_keys = std::max(most_keys, MostKeys(group));
    }
    // With blocks to spare, small tiles of queries finish sooner, since all warps share each.
    const int small_tiles = CeilDiv(batch_.Size() * group_size_, kSmallQueryTile) * kv_heads_;
    query_tile_ =
        small_tiles * CeilDiv(most_keys, kKeySegment) <= blocks ? kSmallQueryTile : full_tile_;
    for (const RowGroup& group : batch_.groups) {
      FindRuns(batch_, group, runs_);
      settled_keys_ = SettledKeys(group);
      if (IsWide(group, gpu)) {
        AddWork(plan_.wide_work, kWideQueryTile, group, runs_.front(), 0, INT_MAX, INT_MAX);
        continue;
      }
      // Splitting costs a trip through memory, so it is for requests that would hold the rest up.
      const bool holds_up = MostKeys(group) > std::max<int64_t>(kKeySegment, load / blocks / 2);
      const bool narrow = 2 * Blocks(group) <= blocks || runs_.size() > 1;
      if (holds_up && narrow && ReservePartials(group, capacity.partials)) {
        AddSplit(group);
      } else {
        for (const Run& run : runs_)
          AddWork(plan_.work, query_tile_, group, run, 0, INT_MAX, INT_MAX);
      }
    }
    const auto keys = [](const AttentionWork& work) { return work.key_end - work.key_begin; };
    std::ranges::sort(plan_.work, std::greater(), keys);
    std::ranges::sort(plan_.wide_work, std::greater(), keys);
  }

 private:
  std::span<AttentionRow> RowsOf(const RowGroup& group) {
    return std::span(plan_.rows).subspan(group.first_row, group.row_count);
  }
  int Blocks(const RowGroup& group) const {
    return CeilDiv(group.row_count * group_size_, full_tile_) * kv_heads_;
  }
  int MostKeys(const RowGroup& group) {
    int most = 0;
    for (const AttentionRow& row : RowsOf(group)) most = std::max(most, row.key_count);
    return most;
  }

  // Wide work is never split, so a few rows after a long text are better spread as narrow work.
  bool IsWide(const RowGroup& group, const AttentionBlocks& gpu) {
    const int tiles = group.row_count * group_size_ / kWideQueryTile;
    if (tiles == 0 || !HasWideWork(gpu, static_cast<int>(plan_.rows.size()))) return false;
    if (4 * tiles * kv_heads_ < gpu.wide && MostKeys(group) > 8 * kKeySegment) return false;
    FindRuns(batch_, group, runs_);
    return runs_.size() == 1 && runs_.front().path.mask == 0;
  }

  int SettledKeys(const RowGroup& group) const {
    int settled = INT_MAX;
    for (const Row& row : std::span(batch_.rows).subspan(group.first_row, group.row_count)) {
      settled = std::min({settled, row.entry, row.block_start});
    }
    return settled;
  }

  void DescribeRows(const RowGroup& group) {
    const auto pages = std::span(batch_.pages).subspan(group.first_page, group.page_count);
    for (int i = group.first_row; i < group.first_row + group.row_count; ++i) {
      const Row& row = batch_.rows[i];
      plan_.rows[i] = {row.position, PoolIndex(pages, row.entry), KeyCount(row)};
    }
  }

  bool ReservePartials(const RowGroup& group, size_t capacity) {
    size_t needed = 0;
    for (const AttentionRow& row : RowsOf(group)) needed += CeilDiv(row.key_count, kKeySegment);
    if (partials_ + needed > capacity) return false;
    for (AttentionRow& row : RowsOf(group)) {
      row.first_partial = partials_;
      partials_ += CeilDiv(row.key_count, kKeySegment);
    }
    return true;
  }

  // All branches of a tree share the segments before it, and read them once.
  void AddSplit(const RowGroup& group) {
    int shared = INT_MAX;
    for (const Run& run : runs_) shared = std::min(shared, run.path.start);
    shared -= shared % kKeySegment;
    AddWork(plan_.work, query_tile_, group, {group.first_row, group.row_count, {shared, 0}}, 0,
            shared, kKeySegment);
    for (const Run& run : runs_)
      AddWork(plan_.work, query_tile_, group, run, shared, INT_MAX, kKeySegment);
  }

  // Covers a run's keys from `begin` up to `end`, `step` at a time.
  void AddWork(std::vector<AttentionWork>& list, int tile, const RowGroup& group, const Run& run,
               int begin, int end, int step) {
    const int query_end = (run.first_row + run.row_count) * group_size_;
    for (int query = run.first_row * group_size_; query < query_end; query += tile) {
      const int count = std::min(tile, query_end - query);
      int least = INT_MAX;
      int most = 0;
      for (int row = query / group_size_; row <= (query + count - 1) / group_size_; ++row) {
        least = std::min(least, plan_.rows[row].key_count);
        most = std::max(most, plan_.rows[row].key_count);
      }
      most = std::min(most, end);
      for (int key = begin; key < most;) {
        const int key_end = key + std::min(step, most - key);
        list.push_back({run.path.mask, run.path.start, group.first_page, query, count, key, key_end,
                        least, settled_keys_});
        key = key_end;
      }
    }
  }

  const RaggedRows& batch_;
  int kv_heads_;
  int group_size_;
  int full_tile_;
  AttentionPlan& plan_;
  std::vector<Run> runs_;
  int partials_ = 0;
  // Of the group in hand.
  int settled_keys_ = 0;
  int query_tile_ = kQueryTile;
};

}  // namespace

AttentionCapacity::AttentionCapacity(const AttentionShape& shape, const PassLimits& limits)
    : rows(CudaRowBucket(limits.rows)),
      partials(std::min(MostPartials(limits), rows * CeilDiv(limits.context, kKeySegment))),
      partial_floats(partials * shape.heads * PartialFloats(shape.head_dim)),
      // Each piece of work serves a row or a partial, whose queries lie in this many tiles at most.
      work((rows + partials) * (1 + CeilDiv(shape.heads / shape.kv_heads, kSmallQueryTile))),
      pages(static_cast<size_t>(limits.requests) * PagesFor(limits.context)) {}

size_t AttentionCapacity::Bytes() const {
  return rows * (sizeof(AttentionRow) + sizeof(KvMove)) + partial_floats * sizeof(float) +
         (work + 1) * sizeof(AttentionWork) + pages * sizeof(PageId);
}

void PlanAttention(const RaggedRows& batch, const AttentionShape& shape,
                   const AttentionCapacity& capacity, const AttentionBlocks& blocks,
                   AttentionPlan& plan) {
  Planner(batch, shape, plan).Plan(capacity, blocks);
}

}  // namespace outrider
