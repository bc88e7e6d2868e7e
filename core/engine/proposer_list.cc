#include "core/engine/proposer_list.h"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <bit>
#include <deque>
#include <numeric>

#include "core/engine/draft_tree.h"
#include "outrider/error.h"

namespace outrider {
namespace {

int DepthLeft(const ProposerNeeds& needs, const Sequence& sequence) {
  if (!sequence.Decoding()) return 0;
  int depth = std::min(needs.max_depth, sequence.DraftRoom());
  if (needs.context > 0) depth = std::min(depth, needs.context - sequence.Length());
  return std::max(depth, 0);
}

ObservedItem MakeObserved(const Task& task, int first_position, std::span<const int32_t> rows) {
  const Draft* draft = task.top_tokens.empty() ? nullptr : &task.draft;
  return {task.State(), first_position, rows, draft, task.RootPosition(), task.top_tokens};
}

}  // namespace

ProposerList::ProposerList(std::vector<ProposerEntry> entries, Device& device,
                           DeviceHistory& history, const Limits& limits, int vocabulary,
                           int page_count)
    : entries_(std::move(entries)),
      device_(device),
      history_(history),
      limits_(limits),
      vocabulary_(vocabulary),
      device_drafts_(device, limits.pass.requests),
      host_drafts_(limits.pass.requests),
      page_count_(page_count),
      filled_(entries_.size(), FilledPages(page_count)) {
  while (leaders_ + 1 < std::ssize(entries_) && !entries_[leaders_].needs.catches_up) ++leaders_;
  on_demand_ = leaders_ + 1 == std::ssize(entries_) && entries_.back().needs.observes_on_demand;
  for (const auto& [name, needs, proposer] : entries_) {
    if (needs.top_tokens < 0 || needs.top_tokens > kMaxTopLogprobs) {
      throw Error(fmt::format("{} needs {} top tokens, but the most is {}", name, needs.top_tokens,
                              kMaxTopLogprobs));
    }
    top_tokens_ = std::max(top_tokens_, needs.top_tokens);
  }
}

// No download may outlast the proposer whose memory it fills.
ProposerList::~ProposerList() {
  try {
    if (device_.HasDownloads()) device_.Wait();
  } catch (const DeviceError& error) {
    spdlog::debug("The last downloads are lost: {}", error.what());
  }
}

bool ProposerList::LastRebuildsState(std::span<const ProposerNeeds> needs) {
  return needs.back().catches_up || (needs.back().observes_on_demand &&
                                     std::ranges::none_of(needs, &ProposerNeeds::catches_up));
}

void ProposerList::Borrow(PagedAllocator& lender, const LoanLayout& layout,
                          std::function<void(PageId)> wipe) {
  loans_.emplace(lender, filled_.back(), layout, page_count_, limits_.pass.requests,
                 std::move(wipe));
}

void ProposerList::ClearPages(std::span<const PageId> pages) {
  for (FilledPages& filled : filled_) filled.Clear(pages);
  if (loans_) loans_->Reassign(pages);
}

void ProposerList::SkipFilledPages(Sequence& sequence, std::span<const PageId> pages) {
  Residence& residence = *sequence.residence;
  for (int index = 0; index < std::ssize(entries_); ++index) {
    const ProposerNeeds& needs = entries_[index].needs;
    const std::span<const PageId> held = PagesWithState(index, sequence, pages);
    if (needs.catches_up && !needs.keeps_slot_state)
      filled_[index].Skip(held, residence.caught_up[index], residence.computed);
    // The last row must be seen in this slot, since a draft may start from it.
    if (on_demand_ && !Leads(index))
      filled_[index].Skip(held, residence.observed, residence.computed - 1);
  }
  if (loans_)
    residence.affords_state = loans_->Affords(residence.slot, PagesFor(sequence.Length()));
}

void ProposerList::ReusePrefix(Sequence& sequence, std::span<const PageId> cached) {
  if (!on_demand_) return;
  filled_.back().Skip(PagesWithState(leaders_, sequence, cached), sequence.residence->observed,
                      sequence.Computed());
}

// The first of a request's pages, in which the proposer's state will stay while it runs.
std::span<const PageId> ProposerList::PagesWithState(int index, const Sequence& sequence,
                                                     std::span<const PageId> pages) {
  return Borrows(index) ? loans_->Reuse(sequence.residence->slot, pages) : pages;
}

void ProposerList::DropState(Sequence& sequence) {
  loans_->Release(sequence.residence->slot);
  sequence.residence->caught_up.back() = 0;
  sequence.residence->observed = 0;
}

bool ProposerList::GivePages(int index, const Task& task, int entries, RequestState& state) {
  if (!Borrows(index)) return true;
  const std::span<const PageId> pages = task.pages.first(PagesFor(entries));
  if (task.sequence->residence->is_made_up) {
    loans_->CoverTrial(state.slot, pages);
  } else if (!loans_->Cover(state.slot, pages)) {
    return false;
  }
  state.pages = loans_->Pages(state.slot);
  return true;
}

int ProposerList::MaxDepth(const ProposerNeeds& needs, const Sequence& sequence) const {
  return std::min(DepthLeft(needs, sequence), limits_.draft_depth);
}

// A scheduler prices such a draft by its nodes, so `depth` says only whether there is to be one.
int ProposerList::DeepDepth(const ProposerNeeds& needs, const Sequence& sequence, int depth) const {
  if (!needs.drafts_deep || depth == 0) return depth;
  return std::min(
      {DepthLeft(needs, sequence), limits_.DeepestDraft(), sequence.residence->depth_under_load});
}

int ProposerList::MaxNodes(const ProposerNeeds& needs, const Sequence& sequence, int depth) const {
  if (depth == 0 || needs.max_tree_nodes == 0) return depth + 1;
  const int entries_left = limits_.pass.context - sequence.Computed();
  return std::min({needs.max_tree_nodes, kMaxDraftNodes, entries_left});
}

void ProposerList::Describe(const Sequence& sequence, int max_depth, RequestView& view) const {
  for (int index = 0; index < std::ssize(entries_); ++index) {
    const ProposerNeeds& needs = entries_[index].needs;
    const int depth = std::min(max_depth, MaxDepth(needs, sequence));
    if (depth == 0) continue;
    if (Borrows(index) && !sequence.residence->affords_state) continue;
    view.max_depth = std::max(view.max_depth, depth);
    if (Leads(index)) view.lead_depth = view.max_depth;
    view.max_nodes = std::max(view.max_nodes, MaxNodes(needs, sequence, depth));
    if (needs.catches_up) {
      view.backlog = std::max(view.backlog, view.length - sequence.residence->caught_up[index]);
    }
  }
}

void ProposerList::Begin(Sequence& sequence) {
  sequence.residence->caught_up.assign(entries_.size(), 0);
  for (const ProposerEntry& entry : entries_) {
    Guard(entry, [&] { entry.proposer->Begin(sequence.residence->slot, sequence.request); });
  }
}

bool ProposerList::Propose(std::span<Task> tasks, const std::function<bool(Task&)>& is_confident) {
  std::vector<Task*> unsettled;
  unsettled.reserve(tasks.size());
  for (Task& task : tasks) unsettled.push_back(&task);
  bool asked = false;
  for (int index = 0; index < std::ssize(entries_); ++index) {
    if (index > 0) {
      std::erase_if(unsettled, [&](Task* task) {
        return task->report.proposer == index - 1 && is_confident(*task);
      });
    }
    asked |= ProposeWith(index, unsettled);
  }
  return asked;
}

ProposeItem ProposerList::MakeItem(int index, const Task& task) const {
  Sequence& sequence = *task.sequence;
  const ProposerNeeds& needs = entries_[index].needs;
  ProposeItem item = {task.State(), history_.Of(sequence), history_.EditsOf(sequence)};
  const int max_depth = MaxDepth(needs, sequence);
  if (max_depth == 0 || (!Leads(index) && Unobserved(sequence) > 0)) return item;

  if (needs.catches_up) {
    item.caught_up = sequence.residence->caught_up[index];
    item.catch_up = std::min(task.assignment.catch_up, sequence.Length() - item.caught_up);
    if (item.caught_up + item.catch_up < sequence.Length()) return item;
  }
  const int lead_depth = Leads(index) ? task.assignment.lead_depth : 0;
  const int depth = std::min(max_depth, std::max(task.assignment.depth, lead_depth));
  item.nodes = std::min(task.assignment.nodes, MaxNodes(needs, sequence, depth));
  item.depth = std::min(DeepDepth(needs, sequence, depth), item.nodes - 1);
  return item;
}

bool ProposerList::ProposeWith(int index, std::span<Task* const> tasks) {
  std::vector<ProposeItem> items;
  std::vector<Task*> asked;
  for (Task* task : tasks) {
    ProposeItem item = MakeItem(index, *task);
    if (item.depth == 0 && item.catch_up == 0) continue;
    const int entries =
        item.depth > 0 ? task->RootPosition() + item.nodes : item.caught_up + item.catch_up;
    if (!GivePages(index, *task, entries, item)) continue;
    items.push_back(item);
    asked.push_back(task);
  }
  if (items.empty()) return false;

  history_.Update(asked);
  device_.Clear(device_drafts_.Data(), items.size() * sizeof(Draft));
  std::vector<DraftProbabilities> probabilities(items.size());
  std::vector<std::exception_ptr> failures(items.size());
  const bool succeeded = Guard(entries_[index], [&] {
    Deliver(*entries_[index].proposer);
    entries_[index].proposer->Propose({items}, {device_drafts_.Data(), probabilities, failures});
  });
  if (!succeeded) return true;

  device_drafts_.Download(std::span(host_drafts_).first(items.size()));
  device_.Wait();
  for (size_t i = 0; i < items.size(); ++i) {
    if (failures[i]) {
      Guard(entries_[index], [&] { std::rethrow_exception(failures[i]); });
      continue;
    }
    filled_[index].Extend(asked[i]->pages, asked[i]->sequence->residence->caught_up[index],
                          items[i].catch_up);
    asked[i]->report.caught_up += items[i].catch_up;
    if (items[i].depth > 0) Adopt(index, items[i], host_drafts_[i], probabilities[i], *asked[i]);
  }
  return true;
}

void ProposerList::Adopt(int index, const ProposeItem& item, Draft& draft,
                         const DraftProbabilities& probabilities, Task& task) {
  if (!RepairDraft(draft, item.tokens.back(), {item.depth, item.nodes, vocabulary_})) {
    CountFault(entries_[index], "its draft was cut at an invalid token, parent or size");
  }
  if (draft.size == 1) return;
  task.draft = draft;
  task.report.proposer = index;
  task.report.proposed = draft.size - 1;
  task.proposed_depth = DepthOf(draft);
  task.full_extent = FullExtent(entries_[index].needs, item, task);
  const Request& request = *item.request;
  // In a list, which draft is used may follow from the target's noise. If that chose the test too,
  // the answer would be biased.
  const bool classic_test =
      entries_.size() == 1 && !request.seeded && !request.sampling.Greedy() && IsChain(draft);
  task.probabilities = classic_test ? probabilities : DraftProbabilities{};
}

// A draft that stopped short of its plan would have stopped there under a larger one too.
DraftExtent ProposerList::FullExtent(const ProposerNeeds& needs, const ProposeItem& item,
                                     const Task& task) const {
  const Sequence& sequence = *task.sequence;
  const int max_depth = std::min(MaxDepth(needs, sequence), sequence.residence->max_depth);
  const int nodes = MaxNodes(needs, sequence, max_depth);
  const int depth = std::min(DeepDepth(needs, sequence, max_depth), nodes - 1);
  const bool kept_short = (item.depth < depth && task.proposed_depth == item.depth) ||
                          (item.nodes < nodes && task.draft.size == item.nodes);
  if (kept_short && !sequence.request.fixed_drafts) return {depth, nodes - 1};
  return {task.proposed_depth, task.draft.size - 1};
}

void ProposerList::Observe(std::span<const Task> tasks, std::span<const Matrix> taps) {
  if (entries_.empty()) return;
  std::vector<ObservedItem> items;
  items.reserve(tasks.size());
  for (const Task& task : tasks) {
    if (task.failure || task.kept_rows.empty()) continue;
    items.push_back(MakeObserved(task, task.first_position, task.kept_rows));
  }
  for (const ProposerEntry& entry :
       std::span(entries_).first(entries_.size() - (on_demand_ ? 1 : 0))) {
    const size_t tap_count = entry.needs.taps.size();
    Show(entry, {items, taps.first(tap_count)});
    taps = taps.subspan(tap_count);
  }
  if (on_demand_) ObserveOnDemand(tasks, taps);
}

// A replay that reaches the step's own rows makes one item with them.
void ProposerList::ObserveOnDemand(std::span<const Task> tasks, std::span<const Matrix> taps) {
  std::vector<ObservedItem> items;
  std::deque<std::vector<int32_t>> replays;
  for (const Task& task : tasks) {
    int& observed = task.sequence->residence->observed;
    const int replay = task.assignment.replay;
    std::span<const int32_t> rows;
    if (task.assignment.observed && observed + replay == task.first_position) rows = task.kept_rows;
    if (replay > 0) {
      std::vector<int32_t>& all = replays.emplace_back(replay);
      std::iota(all.begin(), all.end(), task.first_replayed_row);
      all.insert(all.end(), rows.begin(), rows.end());
      rows = all;
    }
    if (task.failure || rows.empty()) continue;
    ObservedItem item = MakeObserved(task, observed, rows);
    if (!GivePages(leaders_, task, observed + static_cast<int>(rows.size()), item)) continue;
    items.push_back(item);
    filled_.back().Extend(task.pages, observed, static_cast<int>(rows.size()));
  }
  Show(entries_.back(), {items, taps});
}

void ProposerList::Show(const ProposerEntry& entry, const ObservedBatch& batch) {
  if (batch.items.empty()) return;
  Guard(entry, [&] {
    Deliver(*entry.proposer);
    entry.proposer->Observe(batch);
  });
}

void ProposerList::Deliver(Proposer& proposer) {
  if (device_.HasDownloads()) device_.Wait();
  proposer.Downloaded();
}

void ProposerList::End(const Sequence& sequence, EndReason why) {
  for (const ProposerEntry& entry : entries_) {
    Guard(entry, [&] { entry.proposer->End(sequence.residence->slot, sequence.tokens, why); });
  }
  if (loans_) loans_->Release(sequence.residence->slot);
}

template <typename Call>
bool ProposerList::Guard(const ProposerEntry& entry, const Call& call) {
  if (suspended_) return false;
  try {
    call();
    return true;
  } catch (const DeviceError&) {
    throw;
  } catch (const std::exception& error) {
    CountFault(entry, error.what());
  } catch (...) {
    CountFault(entry, "it threw something that is no std::exception");
  }
  return false;
}

void ProposerList::CountFault(const ProposerEntry& entry, const char* what) {
  // Ever more rarely, so that a broken proposer cannot flood the log.
  if (std::has_single_bit(static_cast<uint64_t>(++faults_))) {
    spdlog::warn("Proposer fault {}, in {}: {}", faults_, entry.name, what);
  }
}

}  // namespace outrider
