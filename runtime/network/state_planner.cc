#include "runtime/network/state_planner.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <functional>
#include <utility>

#include "outrider/error.h"

namespace outrider::nn {
namespace {

int SourceOf(const RaggedRows& rows, const RowGroup& group) {
  const bool is_fresh = group.row_count == 0 || rows.rows[group.first_row].position == 0;
  return is_fresh || group.source_state == kNoSlot ? kNowhere : group.source_state;
}

// The last entry before its own that a row sees.
int EntryBefore(const Row& row) {
  const int own = row.entry - row.block_start;
  if (row.mask == 0 || own < 0 || own >= kMaxDraftNodes) return row.entry - 1;
  const uint64_t ancestors = row.mask & ((uint64_t{1} << own) - 1);
  return row.block_start + static_cast<int>(std::bit_width(ancestors)) - 1;
}

// As InternalModel::Accept needs, to move its KV.
bool CanBeKept(const Row& row) { return row.position >= 0 && row.position <= row.entry; }

// How many of a line's rows lie in full chunks.
int WholeChunks(size_t rows) { return static_cast<int>(rows / kChunkRows * kChunkRows); }

// The first of `rows`, and then kNoRow.
template <size_t kPlaces>
std::array<int32_t, kPlaces> InPlaces(std::span<const int32_t> rows) {
  std::array<int32_t, kPlaces> places;
  places.fill(kNoRow);
  std::copy_n(rows.begin(), std::min(rows.size(), kPlaces), places.begin());
  return places;
}

Error OutOfOrder(const Row& row) {
  return Error(fmt::format(
      "a recurrent state takes rows in order, and the one at position {} follows none before it",
      row.position));
}

void CheckGroups(const RaggedRows& rows, const PassLimits& limits) {
  if (std::ssize(rows.groups) > limits.requests) {
    throw Error(
        fmt::format("{} requests exceed the limit of {}", rows.groups.size(), limits.requests));
  }
  int end = 0;
  int tentative = 0;
  bool in_order = true;
  for (const RowGroup& group : rows.groups) {
    in_order &= group.first_row == end;
    end += group.row_count;
    if (group.tentative_rows < 0 || group.tentative_rows > group.row_count) {
      throw Error(fmt::format("{} of a request's {} rows cannot be tentative", group.tentative_rows,
                              group.row_count));
    }
    tentative += group.tentative_rows;
  }
  if (!in_order || end != rows.Size())
    throw Error("a pass's groups must hold all of its rows, in order");
  if (tentative > limits.logit_rows) {
    throw Error(
        fmt::format("{} tentative rows exceed the limit of {}", tentative, limits.logit_rows));
  }
}

}  // namespace

const StateWork& StatePlanner::PlanPass(const RaggedRows& rows) {
  ClearWork();
  nodes_.clear();
  trees_.clear();
  pass_rows_ = 0;
  CheckGroups(rows, limits_);
  CheckStates(rows);
  for (int index = 0; index < std::ssize(rows.groups); ++index) AddGroup(rows, index);
  if (std::ssize(work_.chunks) > MostChunks(limits_)) {
    throw Error("a pass's tentative rows branch more often than drafts can");
  }
  pass_rows_ = rows.Size();
  pass_groups_ = rows.groups.size();
  return SortedWork();
}

const StateWork& StatePlanner::PlanReplay(const RaggedRows& rows, std::span<const int32_t> kept) {
  ClearWork();
  if (rows.Size() != pass_rows_ || rows.groups.size() != pass_groups_ ||
      std::ranges::adjacent_find(kept, std::greater_equal()) != kept.end() ||
      (!kept.empty() && (kept.front() < 0 || kept.back() >= pass_rows_))) {
    throw Error("accepted rows must be rows of the last pass, in rising order");
  }
  for (const Tree& tree : trees_) {
    const int first_row = nodes_[tree.first_node].row;
    const int position = rows.rows[first_row].position;
    DeltaTrack track = BeginTrack(tree.base, position);
    int tip = kNowhere;
    for (auto row = std::ranges::lower_bound(kept, first_row);
         row != kept.end() && *row < first_row + tree.node_count; ++row) {
      const int node = tree.first_node + *row - first_row;
      if (nodes_[node].parent != std::exchange(tip, node)) {
        throw Error(fmt::format("row {} is accepted, but is not next on one path", *row));
      }
      line_.push_back(node);
    }
    if (tip == kNowhere) continue;
    AddStores(rows, tree.group, position, track);
    // No result is wanted, so an open chunk is only a means to have the tiles moved.
    if (line_.size() >= kChunkRows) line_.resize(WholeChunks(line_.size()));
    if (work_.stores[track.first_store].chunk != kNowhere) TakeInLine();
    Finish(track);
  }
  trees_.clear();
  return SortedWork();
}

void StatePlanner::CheckStates(const RaggedRows& rows) {
  writers_.assign(states_, kNowhere);
  const auto shared = [](int state) {
    return Error(fmt::format("recurrent state {} is written in a pass that uses it twice", state));
  };
  const auto missing = [&](int state) {
    return Error(fmt::format("there is no recurrent state {} among {}", state, states_));
  };
  const auto groups = static_cast<int>(rows.groups.size());
  for (int index = 0; index < groups; ++index) {
    const int slot = rows.groups[index].slot;
    if (slot != kNoSlot && std::exchange(writers_[slot], index) != kNowhere) throw shared(slot);
  }
  const auto order = [](const StateCopy& copy) { return std::pair(copy.group, copy.length); };
  if (!std::ranges::is_sorted(rows.state_copies, {}, order)) {
    throw Error("state copies must be ordered by group, and then by length");
  }
  for (const auto& [group, length, state] : rows.state_copies) {
    if (group < 0 || group >= groups || rows.groups[group].slot == kNoSlot) {
      throw Error(fmt::format("a state copy names group {}, which has no slot", group));
    }
    if (state < 0 || state >= states_) throw missing(state);
    // Under another number than the group's, since that may not read it either.
    const int other = std::exchange(writers_[state], groups + group);
    if (other != kNowhere && other != groups + group) throw shared(state);
  }
  for (int index = 0; index < groups; ++index) {
    const int named = rows.groups[index].source_state;
    if (named < kNoSlot || named >= states_) throw missing(named);
    const int source = SourceOf(rows, rows.groups[index]);
    if (source != kNowhere && writers_[source] != kNowhere && writers_[source] != index)
      throw shared(source);
  }
}

void StatePlanner::AddGroup(const RaggedRows& rows, int index) {
  const RowGroup& group = rows.groups[index];
  if (group.row_count == 0) return;
  const int source = SourceOf(rows, group);
  const int first_position = rows.rows[group.first_row].position;
  const int certain = group.row_count - group.tentative_rows;
  DeltaTrack track = BeginTrack(source, first_position);
  DeltaWindow window;
  for (int i = 0; i < certain; ++i) {
    const Row& row = rows.rows[group.first_row + i];
    if (row.mask != 0) {
      throw Error(
          fmt::format("the row at position {} has a mask, and so must be tentative", row.position));
    }
    // A warm-up's rows all have one position.
    if (!CanBeKept(row) || (group.slot != kNoSlot && row.position != first_position + i))
      throw OutOfOrder(row);
    work_.rows.push_back({window, source});
    line_.push_back(group.first_row + i);
    window = window.After(group.first_row + i);
  }
  if (certain > 0) TakeInLine();
  if (certain > 0 && group.slot != kNoSlot) {
    AddStores(rows, index, first_position, track);
    track.base = group.slot;
    line_.erase(line_.begin(), line_.begin() + WholeChunks(line_.size()));
  }

  if (group.tentative_rows > 0) {
    Tree tree = AddNodes(rows, index, source);
    tree.base = track.base;
    Walk(rows, tree);
    if (group.slot != kNoSlot) trees_.push_back(tree);
  }
  Finish(track);
}

StatePlanner::Tree StatePlanner::AddNodes(const RaggedRows& rows, int index, int source) {
  const RowGroup& group = rows.groups[index];
  const int end = group.first_row + group.row_count;
  const int first = end - group.tentative_rows;
  const int root_position = rows.rows[group.first_row].position + first - group.first_row;
  const DeltaWindow root_window =
      first > group.first_row ? work_.rows.back().before.After(first - 1) : DeltaWindow();
  Tree tree = {index, static_cast<int>(nodes_.size()), group.tentative_rows};
  for (int number = first; number < end; ++number) {
    const Row& row = rows.rows[number];
    const int entry = EntryBefore(row);
    int parent = number - 1;
    while (parent >= first && rows.rows[parent].entry != entry) --parent;
    const bool is_root = parent < first;
    if (!CanBeKept(row) || (is_root && entry != root_position - 1) ||
        row.position != (is_root ? root_position : rows.rows[parent].position + 1)) {
      throw OutOfOrder(row);
    }
    const auto node = static_cast<int>(nodes_.size());
    const int above = is_root ? kNowhere : tree.first_node + parent - first;
    const int sibling = std::exchange(is_root ? tree.first_root : nodes_[above].first_child, node);
    nodes_.push_back({number, above, kNowhere, sibling});
    work_.rows.push_back(
        {is_root ? root_window : work_.rows[parent].before.After(parent), source, node});
  }
  return tree;
}

DeltaTrack StatePlanner::BeginTrack(int source, int position) {
  line_.assign(std::max(position, 0) % kChunkRows, kStoredRow);
  return {.source = source,
          .base = source,
          .first_chunk = static_cast<int>(work_.chunks.size()),
          .first_store = static_cast<int>(work_.stores.size())};
}

void StatePlanner::AddChunks(int first, bool restarts) {
  for (int at = first; at < std::ssize(line_); at += kChunkRows) {
    work_.chunks.push_back({.rows = InPlaces<kChunkRows>(std::span(line_).subspan(at)),
                            .restarts = restarts && at == first,
                            .folds = at + kChunkRows < std::ssize(line_)});
  }
}

void StatePlanner::TakeInLine() {
  AddChunks(0, /*restarts=*/false);
  work_.chunks.back().folds = line_.size() % kChunkRows == 0;
}

// Depth first, with the chunks of each leaf's path that the scan has not folded. It starts again
// when it has folded rows of another branch, so a node's leaves come before its other children.
void StatePlanner::Walk(const RaggedRows& rows, const Tree& tree) {
  const auto is_leaf = [&](int node) { return nodes_[node].first_child == kNowhere; };
  const auto open = [&](int child) {
    const auto first = std::ssize(waiting_);
    for (; child != kNowhere; child = nodes_[child].next_sibling) waiting_.push_back(child);
    std::partition(waiting_.begin() + first, waiting_.end(), std::not_fn(is_leaf));
  };
  const auto position = [&](int node) { return rows.rows[nodes_[node].row].position; };
  const int line_start = position(tree.first_root) - static_cast<int>(line_.size());
  int folded = WholeChunks(line_.size());
  bool restarts = false;
  waiting_.clear();
  for (open(tree.first_root); !waiting_.empty();) {
    const int node = waiting_.back();
    waiting_.pop_back();
    line_.resize(position(node) - line_start);
    restarts |= folded > std::ssize(line_);
    line_.push_back(nodes_[node].row);
    open(nodes_[node].first_child);
    if (!is_leaf(node)) continue;
    AddChunks(restarts ? 0 : folded, restarts);
    folded = WholeChunks(line_.size() - 1);
    restarts = false;
  }
}

void StatePlanner::AddStores(const RaggedRows& rows, int index, int first_position,
                             DeltaTrack& track) {
  std::vector<DeltaStore>& stores = work_.stores;
  const int stored_rows = first_position % kChunkRows;
  const int line_start = first_position - stored_rows;
  const auto store = [&](int length, int state) {
    const auto line = std::span(line_).first(length - line_start);
    DeltaStore added = {.chunk = static_cast<int>(line.size()) / kChunkRows,
                        .state = state,
                        .open_rows = InPlaces<kMostOpenRows>(line.last(line.size() % kChunkRows))};
    for (const int row : line.last(std::min(length - first_position, kWindowRows)))
      added.window = added.window.After(row);
    if (added.chunk == 0 && state == track.source) {
      added.chunk = kNowhere;
      std::fill_n(added.open_rows.begin(), stored_rows, kNoRow);
    }
    // A later copy replaces an earlier one, so there are no more stores than states.
    const auto same_state = [state](const DeltaStore& other) { return other.state == state; };
    stores.erase(std::remove_if(stores.begin() + track.first_store, stores.end(), same_state),
                 stores.end());
    stores.push_back(added);
  };
  const int end = line_start + static_cast<int>(line_.size());
  for (const StateCopy& copy :
       std::ranges::equal_range(rows.state_copies, index, {}, &StateCopy::group)) {
    if (copy.length > first_position && copy.length <= end) store(copy.length, copy.state);
  }
  store(end, rows.groups[index].slot);
  track.store_count = static_cast<int>(stores.size()) - track.first_store;
}

void StatePlanner::Finish(DeltaTrack track) {
  track.chunk_count = static_cast<int>(work_.chunks.size()) - track.first_chunk;
  work_.tracks.push_back(track);
}

void StatePlanner::ClearWork() {
  work_.rows.clear();
  work_.tracks.clear();
  work_.chunks.clear();
  work_.stores.clear();
}

const StateWork& StatePlanner::SortedWork() {
  std::ranges::sort(work_.tracks, std::greater(), &DeltaTrack::chunk_count);
  return work_;
}

}  // namespace outrider::nn
