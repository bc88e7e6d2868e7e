#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/engine/device_history.h"
#include "core/engine/filled_pages.h"
#include "core/engine/page_loans.h"
#include "core/engine/sequence.h"
#include "outrider/context.h"
#include "outrider/proposer.h"

namespace outrider {

struct ProposerEntry {
  // For messages.
  std::string name;
  ProposerNeeds needs;
  std::unique_ptr<Proposer> proposer;
};

// The engine's proposers, in order. It asks them for drafts and contains their mistakes.
class ProposerList {
 public:
  // The target must have been loaded with the taps of all `entries`, joined in their order.
  ProposerList(std::vector<ProposerEntry> entries, Device& device, DeviceHistory& history,
               const Limits& limits, int vocabulary, int page_count);

  ~ProposerList();

  ProposerList(const ProposerList&) = delete;
  ProposerList& operator=(const ProposerList&) = delete;

  // Whether the last of a list can do without a request's state, and build it later.
  static bool LastRebuildsState(std::span<const ProposerNeeds> needs);
  // Makes that one borrow its pages. Call it before any other method. See PageLoans.
  void Borrow(PagedAllocator& lender, const LoanLayout& layout, std::function<void(PageId)> wipe);
  // Null unless it does.
  PageLoans* Loans() { return loans_ ? &*loans_ : nullptr; }

  // What it allocates itself.
  static MemoryNeeds Needs() { return {.bytes_per_slot = sizeof(Draft)}; }

  // Fills in how far `sequence` may draft now, at most `max_depth`, and its backlog.
  void Describe(const Sequence& sequence, int max_depth, RequestView& view) const;

  bool Empty() const { return entries_.empty(); }
  // The most ProposerNeeds::top_tokens.
  int TopTokens() const { return suspended_ ? 0 : top_tokens_; }
  // See RequestView::lead_depth.
  bool Leads(int index) const { return index < leaders_; }
  // Whether the last is one that ProposerNeeds::observes_on_demand holds for.
  bool ObservesOnDemand() const { return on_demand_; }
  // See RequestView::unobserved.
  int Unobserved(const Sequence& sequence) const {
    return on_demand_ ? sequence.Computed() - sequence.residence->observed : 0;
  }

  // Pages that change owners hold no proposer's state.
  void ClearPages(std::span<const PageId> pages);
  // Passes over the pages that a proposer has filled for another request.
  void SkipFilledPages(Sequence& sequence, std::span<const PageId> pages);

  // The last proposer gives up the pages that it has borrowed for a request.
  void DropState(Sequence& sequence);

  void Begin(Sequence& sequence);
  // `cached` are the pages of the prefix that it reuses.
  void ReusePrefix(Sequence& sequence, std::span<const PageId> cached);
  // Gives each task the first draft that `is_confident` approves, or else the last one offered.
  // Each proposer tried costs one wait.
  // Returns whether any was asked, and then waits for them.
  bool Propose(std::span<Task> tasks, const std::function<bool(Task&)>& is_confident);
  void Observe(std::span<const Task> tasks, std::span<const Matrix> taps);
  void End(const Sequence& sequence, EndReason why);

  // While suspended, no proposer is called.
  void Suspend(bool suspended) { suspended_ = suspended; }

  // Exceptions thrown and drafts cut, over all proposers.
  int64_t Faults() const { return faults_; }
  void ForgetFaults() { faults_ = 0; }

 private:
  int MaxDepth(const ProposerNeeds& needs, const Sequence& sequence) const;
  int DeepDepth(const ProposerNeeds& needs, const Sequence& sequence, int depth) const;
  int MaxNodes(const ProposerNeeds& needs, const Sequence& sequence, int depth) const;
  bool Borrows(int index) const { return loans_ && index + 1 == std::ssize(entries_); }
  std::span<const PageId> PagesWithState(int index, const Sequence& sequence,
                                         std::span<const PageId> pages);
  // Gives `state` the proposer's own pages for so many entries. False if there is no room.
  bool GivePages(int index, const Task& task, int entries, RequestState& state);
  ProposeItem MakeItem(int index, const Task& task) const;
  bool ProposeWith(int index, std::span<Task* const> tasks);
  void Adopt(int index, const ProposeItem& item, Draft& draft,
             const DraftProbabilities& probabilities, Task& task);
  void Show(const ProposerEntry& entry, const ObservedBatch& batch);
  void Deliver(Proposer& proposer);
  void ObserveOnDemand(std::span<const Task> tasks, std::span<const Matrix> taps);
  DraftExtent FullExtent(const ProposerNeeds& needs, const ProposeItem& item,
                         const Task& task) const;
  template <typename Call>
  bool Guard(const ProposerEntry& entry, const Call& call);
  void CountFault(const ProposerEntry& entry, const char* what);

  std::vector<ProposerEntry> entries_;
  int leaders_ = 0;
  bool on_demand_ = false;
  int top_tokens_ = 0;
  Device& device_;
  DeviceHistory& history_;
  Limits limits_;
  int vocabulary_;
  DeviceArray<Draft> device_drafts_;
  std::vector<Draft> host_drafts_;
  int page_count_;
  // For each proposer that catches up or observes on demand.
  std::vector<FilledPages> filled_;
  std::optional<PageLoans> loans_;
  bool suspended_ = false;
  int64_t faults_ = 0;
};

}  // namespace outrider
