#include "runtime/cuda/attention_plan.h"

#include <algorithm>
#include <bit>
#include <climits>
#include <functional>
#include <optional>
#include <span>

#include "runtime/argument_checks.h"
#include "runtime/cuda/attention_tracks.h"
#include "runtime/cuda/cuda_sizes.h"
#include "runtime/kv_placement.h"

namespace outrider {
namespace {

// Wide work is never cut, so a few rows after a longer text are better spread as narrow work.
constexpr int kMostKeysForFewWideRows = 2048;

// Cuts are as many as tracks, whatever the load, and this much spreads any load evenly. A tree's
// row has up to two partials for its trunk, and two for its branch.
size_t MostPartials(const AttentionShape& shape, const PassLimits& limits) {
  constexpr size_t kFloatsForALayersCuts = size_t{4} << 20;
  // With fewer layers, as in a head, an uneven load costs less than the KV that they would take.
  constexpr int kLayersForAllCuts = 8;
  constexpr int kContextServed = 16 * kKeySpan;
  const size_t for_cuts = kFloatsForALayersCuts * std::clamp(shape.Layers(), 1, kLayersForAllCuts) *
                          CeilDiv(limits.context, kContextServed) /
                          (static_cast<size_t>(shape.heads) * PartialFloats(shape.head_dim));
  return for_cuts + size_t{4} * std::max(limits.logit_rows - limits.requests, 0);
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
  // The same keys as a mask that starts earlier, if that has bits enough.
  std::optional<uint64_t> MaskFrom(int earlier) const {
    const int plain = start - earlier;
    if (plain >= std::countl_zero(mask) && plain > 0) return std::nullopt;
    return mask << plain | ((uint64_t{1} << plain) - 1);
  }
};

// The keys of both, unless no mask has bits enough.
std::optional<KeyPath> Union(const KeyPath& first, const KeyPath& second) {
  if (first.IsPrefixOf(second)) return second;
  if (second.IsPrefixOf(first)) return first;
  const int start = std::min(first.start, second.start);
  const std::optional<uint64_t> masks[] = {first.MaskFrom(start), second.MaskFrom(start)};
  if (!masks[0] || !masks[1]) return std::nullopt;
  return KeyPath{start, *masks[0] | *masks[1]};
}

constexpr int kMostOwnKeys = 32;

uint32_t OwnKeys(const KeyPath& row, const KeyPath& bundle) {
  const uint64_t mask = row.start < bundle.start ? 0 : row.MaskFrom(bundle.start).value_or(0);
  uint32_t own = 0;
  int key = 0;
  for (uint64_t rest = bundle.mask; rest != 0; rest &= rest - 1)
    own |= static_cast<uint32_t>(mask >> std::countr_zero(rest) & 1) << key++;
  return own;
}

// Consecutive rows that can share tiles of keys. Each sees a prefix of `path`, or in a bundle, some
// of it.
struct Run {
  int first_row = 0;
  int row_count = 0;
  KeyPath path;
  bool is_bundle = false;
};

class Planner {
 public:
  Planner(const RaggedRows& batch, const AttentionShape& shape, int window,
          const AttentionBlocks& gpu, AttentionPlan& plan)
      : batch_(batch),
        window_(window),
        gpu_(gpu),
        kv_heads_(shape.kv_heads),
        group_size_(shape.heads / kv_heads_),
        key_tile_(KeyTile(shape.head_dim)),
        segments_{shape.head_dim},
        query_tile_(QueryTile(shape.head_dim)),
        plan_(plan) {}

  void Plan(const AttentionCapacity& capacity) {
    plan_.rows.assign(CudaRowBucket(batch_.Size()), {});
    plan_.wide_work.clear();
    for (const RowGroup& group : batch_.groups) DescribeRows(group);
    // With blocks to spare, small tiles of queries finish sooner, since all warps share each.
    const int64_t small_tiles = CeilDiv(batch_.Size() * group_size_, kSmallQueryTile);
    if (group_size_ <= kSmallQueryTile &&
        small_tiles * kv_heads_ * segments_.Count(MostSeen(0, batch_.Size())) <= gpu_.narrow) {
      query_tile_ = kSmallQueryTile;
    }
    spare_partials_ = static_cast<int64_t>(capacity.partials);
    for (const RowGroup& group : batch_.groups) AddGroup(group);
    const auto keys = [](const AttentionWork& work) { return work.key_end - work.key_begin; };
    std::ranges::sort(plan_.wide_work, std::greater(), keys);

    pieces_ = DealToTracks(pieces_, gpu_.Tracks(kv_heads_), key_tile_, segments_, spare_partials_);
    PlacePartials();
    ListWork();
  }

 private:
  void DescribeRows(const RowGroup& group) {
    const auto pages = std::span(batch_.pages).subspan(group.first_page, group.page_count);
    for (int i = group.first_row; i < group.first_row + group.row_count; ++i) {
      const Row& row = batch_.rows[i];
      plan_.rows[i] = {row.position, PoolIndex(pages, row.entry), KeyCount(row)};
    }
  }

  int MostSeen(int first_row, int row_count) const {
    int most = 0;
    for (const AttentionRow& row : std::span(plan_.rows).subspan(first_row, row_count))
      most = std::max(most, row.key_count);
    return most - FirstKey(most, window_);
  }

  void FindRuns(int first_row, int row_count) {
    runs_.clear();
    for (int row = first_row; row < first_row + row_count; ++row) {
      if (batch_.device_masks != nullptr) {
        runs_.push_back({row, 1, {batch_.rows[row].block_start, batch_.rows[row].mask}});
      } else if (const KeyPath path = KeyPath::Of(batch_.rows[row]);
                 runs_.empty() || !Extend(runs_.back(), path)) {
        runs_.push_back({row, 1, path});
      }
    }
  }

  // False if the next row, which has this path, cannot join the run.
  bool Extend(Run& run, const KeyPath& path) const {
    const bool is_bundle =
        run.is_bundle || !(run.path.IsPrefixOf(path) || path.IsPrefixOf(run.path));
    if (is_bundle && (run.row_count + 1) * group_size_ > kSmallQueryTile) return false;
    const std::optional<KeyPath> both = Union(run.path, path);
    if (!both || (is_bundle && !FitsOneTile(*both))) return false;
    run = {run.first_row, run.row_count + 1, *both, is_bundle};
    return true;
  }

  bool FitsOneTile(const KeyPath& bundle) const {
    return std::popcount(bundle.mask) <=
           std::min(kMostOwnKeys, key_tile_ - bundle.start % key_tile_);
  }

  void AddGroup(const RowGroup& group) {
    group_work_ = {.first_page = group.first_page, .settled_keys = INT_MAX};
    for (const Row& row : std::span(batch_.rows).subspan(group.first_row, group.row_count))
      group_work_.settled_keys = std::min({group_work_.settled_keys, row.entry, row.block_start});

    const int end = group.first_row + group.row_count;
    if (IsWide(group)) {
      for (int query = group.first_row * group_size_; query < end * group_size_;
           query += kWideQueryTile) {
        const int count = std::min(kWideQueryTile, end * group_size_ - query);
        plan_.wide_work.push_back(WorkOf(runs_.front().path, query, count));
      }
      return;
    }
    const int tile_rows = std::max(query_tile_ / group_size_, 1);
    for (int row = group.first_row; row < end; row += tile_rows)
      AddTile(row, std::min(tile_rows, end - row));
  }

  bool IsWide(const RowGroup& group) {
    const int tiles = group.row_count * group_size_ / kWideQueryTile;
    if (tiles == 0 || !HasWideWork(gpu_, static_cast<int>(plan_.rows.size()))) return false;
    if (8 * tiles * kv_heads_ < gpu_.wide &&
        MostSeen(group.first_row, group.row_count) > kMostKeysForFewWideRows)
      return false;
    FindRuns(group.first_row, group.row_count);
    return runs_.size() == 1 && runs_.front().path.mask == 0;
  }

  // For queries of the group in hand, with every key that any of them sees.
  AttentionWork WorkOf(const KeyPath& path, int first_query, int count) const {
    AttentionWork work = group_work_;
    work.path = path.mask;
    work.block_start = path.start;
    work.first_query = first_query;
    work.query_count = count;
    work.least_key_count = INT_MAX;
    for (int row = first_query / group_size_; row * group_size_ < first_query + count; ++row) {
      work.least_key_count = std::min(work.least_key_count, plan_.rows[row].key_count);
      work.key_end = std::max(work.key_end, plan_.rows[row].key_count);
    }
    work.key_begin = FirstKey(work.least_key_count, window_) / key_tile_ * key_tile_;
    return work;
  }

  TrackPiece PieceOf(const Run& run) {
    const int queries = run.row_count * group_size_;
    TrackPiece piece = {WorkOf(run.path, run.first_row * group_size_, queries), run.row_count,
                        CeilDiv(queries, query_tile_)};
    if (!run.is_bundle) return piece;
    piece.work.key_end = run.path.start + std::popcount(run.path.mask);
    for (int row = run.first_row; row < run.first_row + run.row_count; ++row)
      plan_.rows[row].own_keys = OwnKeys(KeyPath::Of(batch_.rows[row]), run.path);
    return piece;
  }

  // The branches of a tree share the segments before it as a trunk, and read them once.
  void AddTile(int first_row, int row_count) {
    FindRuns(first_row, row_count);
    for (const Run& run : runs_) pieces_.push_back(PieceOf(run));
    if (runs_.size() == 1) return;

    const auto branches = std::span(pieces_).last(runs_.size());
    TrackPiece trunk = PieceOf({first_row, row_count});
    int fork = trunk.work.least_key_count - 1;
    for (const Run& run : runs_) fork = std::min(fork, run.path.start);
    fork = segments_.Begin(fork);
    int partials = row_count * PartialsOf(trunk.work.key_begin, fork, true, segments_);
    for (const TrackPiece& branch : branches)
      partials += branch.row_count * PartialsOf(fork, branch.work.key_end, false, segments_);
    if (fork <= trunk.work.key_begin || partials > spare_partials_) return;

    spare_partials_ -= partials;
    for (TrackPiece& branch : branches) {
      branch.work.key_begin = fork;
      branch.is_branch = true;
    }
    trunk.work.block_start = trunk.work.key_end = fork;
    trunk.work.earlier_partials = 0;
    pieces_.push_back(trunk);
  }

  void PlacePartials() {
    for (const bool branches : {false, true}) {
      for (TrackPiece& piece : pieces_) {
        if (piece.is_branch != branches) continue;
        AttentionWork& work = piece.work;
        const auto rows =
            std::span(plan_.rows).subspan(work.first_query / group_size_, piece.row_count);
        if (branches) work.earlier_partials = rows.front().partial_count;
        if (work.earlier_partials < 0) continue;
        for (AttentionRow& row : rows)
          row.partial_count +=
              PartialsOf(work.key_begin, work.key_end, work.earlier_partials == 0, segments_);
      }
    }
    int partials = 0;
    for (AttentionRow& row : plan_.rows) {
      row.first_partial = partials;
      partials += row.partial_count;
    }
  }

  void ListWork() {
    // Fetching starts afresh where the size of teams changes.
    std::ranges::stable_sort(pieces_, {},
                             [](const TrackPiece& piece) { return TeamWarps(piece.work); });
    plan_.work.assign(gpu_.Tracks(kv_heads_), {});
    std::vector<int> last(plan_.work.size(), -1);
    for (const TrackPiece& piece : pieces_) {
      for (int first = 0; first < piece.work.query_count; first += query_tile_) {
        int& index = last[piece.track];
        if (index < 0) {
          index = piece.track;
        } else {
          index = plan_.work[index].next = static_cast<int>(plan_.work.size());
          plan_.work.emplace_back();
        }
        AttentionWork& work = plan_.work[index] = piece.work;
        work.first_query += first;
        work.query_count = std::min(query_tile_, work.query_count - first);
      }
    }
  }

  const RaggedRows& batch_;
  int window_;
  AttentionBlocks gpu_;
  int kv_heads_;
  int group_size_;
  int key_tile_;
  KeySegments segments_;
  int query_tile_;
  AttentionPlan& plan_;
  std::vector<Run> runs_;
  std::vector<TrackPiece> pieces_;
  int64_t spare_partials_ = 0;
  // What all the work of the group in hand has in common.
  AttentionWork group_work_;
};

}  // namespace

int PartialsOf(int key_begin, int key_end, bool is_first, KeySegments segments) {
  if (is_first) return (key_begin / kKeySpan < key_end / kKeySpan) + (key_end % kKeySpan != 0);
  const int span_begin = std::min(CeilDiv(key_begin, kKeySpan) * kKeySpan, key_end);
  return segments.Count(span_begin) - segments.Count(key_begin) +
         CeilDiv(key_end - span_begin, kKeySpan);
}

std::vector<int> PlannedWindows(const AttentionShape& shape) {
  std::vector<int> windows = shape.windows;
  std::ranges::sort(windows);
  windows.erase(std::ranges::unique(windows).begin(), windows.end());
  return windows;
}

AttentionCapacity::AttentionCapacity(const AttentionShape& shape, const PassLimits& limits)
    : plans(PlannedWindows(shape).size()),
      rows(CudaRowBucket(limits.rows)),
      partials(std::min(MostPartials(shape, limits),
                        rows * KeySegments{shape.head_dim}.Count(limits.context))),
      partial_floats(partials * shape.heads * PartialFloats(shape.head_dim)),
      kept_floats(size_t{kKeptKinds} * kKeptFloats * WideParts(shape.head_dim) * kAttendWarps * 32 *
                  std::max(kMostAttendBlocks, shape.kv_heads)),
      // A row has at most a trunk and a branch, and a track two cuts and an empty entry.
      work((2 * rows + size_t{3} * kMostAttendBlocks) *
           CeilDiv(shape.heads / shape.kv_heads, kSmallQueryTile)),
      pages(static_cast<size_t>(limits.requests) * PagesFor(limits.context)),
      layers(shape.Layers()) {}

size_t AttentionCapacity::Bytes() const {
  return plans * (rows * sizeof(AttentionRow) + (work + 1) * sizeof(AttentionWork)) +
         (partial_floats + kept_floats) * sizeof(float) + rows * sizeof(KvMove) +
         pages * sizeof(PageId) + layers * sizeof(KvPlace);
}

void PlanAttention(const RaggedRows& batch, const AttentionShape& shape, int window,
                   const AttentionCapacity& capacity, const AttentionBlocks& blocks,
                   AttentionPlan& plan) {
  Planner(batch, shape, window, blocks, plan).Plan(capacity);
}

}  // namespace outrider
