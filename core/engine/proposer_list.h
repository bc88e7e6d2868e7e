#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/engine/device_history.h"
#include "core/engine/filled_pages.h"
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

  // What it allocates itself.
  static MemoryNeeds Needs() { return {.bytes_per_slot = sizeof(Draft)}; }

  // Fills in how far `sequence` may draft now, at most `max_depth`, and its backlog.
  void Describe(const Sequence& sequence, int max_depth, RequestView& view) const;

  bool Empty() const { return entries_.empty(); }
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

  // `cached` are the pages of the prefix that it reuses.
  void Begin(Sequence& sequence, std::span<const PageId> cached = {});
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
  int MaxNodes(const ProposerNeeds& needs, const Sequence& sequence, int depth) const;
  ProposeItem MakeItem(int index, const Task& task) const;
  bool ProposeWith(int index, std::span<Task* const> tasks);
  void Adopt(int index, const ProposeItem& item, Draft& draft,
             const DraftProbabilities& probabilities, Task& task);
  void ObserveOnDemand(std::span<const Task> tasks, std::span<const Matrix> taps);
  DraftExtent FullExtent(const ProposerNeeds& needs, const ProposeItem& item,
                         const Task& task) const;
  template <typename Call>
  bool Guard(const ProposerEntry& entry, const Call& call);
  void CountFault(const ProposerEntry& entry, const char* what);

  std::vector<ProposerEntry> entries_;
  int leaders_ = 0;
  bool on_demand_ = false;
  Device& device_;
  DeviceHistory& history_;
  Limits limits_;
  int vocabulary_;
  DeviceArray<Draft> device_drafts_;
  std::vector<Draft> host_drafts_;
  // For each proposer that catches up, and for the one that observes on demand.
  std::vector<FilledPages> filled_;
  FilledPages observed_;
  bool suspended_ = false;
  int64_t faults_ = 0;
};

}  // namespace outrider
