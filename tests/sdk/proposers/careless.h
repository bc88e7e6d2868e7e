// A proposer that makes one mistake, for `outrider check` to find.
#pragma once

#include <csignal>
#include <map>
#include <utility>

#include "tables.h"

namespace outsiders {

class Careless final : public outrider::Proposer {
 public:
  using Options = CarelessConfig;
  static constexpr const char* kMethod = "careless";

  Careless(const Options& options, const outrider::CreateContext& context)
      : mistake_(options.mistake()),
        device_(context.device),
        target_(context.target),
        slots_(context.limits.pass.requests) {
    if (mistake_ == Options::OVERDRAWS) lazy_ = {device_, 1 << 20};
  }

  void Begin(int slot, const outrider::Request& request) override {
    if (mistake_ != Options::STALE_SLOT) slots_[slot] = {};
    first_slots_.try_emplace(request.id, slot);
  }

  void Observe(const outrider::ObservedBatch& batch) override {
    for (const outrider::ObservedItem& item : batch.items) {
      Slot& slot = slots_[item.slot];
      if (slot.unasked >= 0) ++slot.unasked;
      const bool in_prompt = item.first_position < std::ssize(item.request->prompt);
      if (mistake_ == Options::WHOLE_PROMPT && in_prompt) slot.table.clear();
      const bool rows_alone =
          mistake_ == Options::MISSED_PREFIX || mistake_ == Options::WHOLE_PROMPT;
      Note(item.tokens.subspan(rows_alone ? item.first_position : 0), slot.table);
      if (mistake_ == Options::CRASHES && item.first_position == 7 && !item.request->trial)
        std::raise(SIGSEGV);
      if (mistake_ == Options::WRITES_TARGET) {
        for (int entry = 1; entry < item.first_position; ++entry) {
          const outrider::KvMove move = {outrider::PoolIndex(item.pages, 0),
                                         outrider::PoolIndex(item.pages, entry)};
          target_.MoveKv({&move, 1});
        }
      }
    }
  }

  void Propose(const outrider::ProposeBatch& batch, const outrider::ProposeOutput& out) override {
    if (mistake_ == Options::ALLOCATES && lazy_.Size() == 0) lazy_ = {device_, 1};
    if (mistake_ == Options::WAITS) device_.Wait();
    std::vector<outrider::Draft> drafts(batch.items.size());
    for (size_t i = 0; i < drafts.size(); ++i) {
      const outrider::ProposeItem& item = batch.items[i];
      Slot& slot = slots_[SlotOf(item, batch)];
      if (std::exchange(slot.unasked, 0) > 1 && mistake_ == Options::NEVER_PAUSED) continue;
      outrider::DraftBuilder draft(drafts[i], item.depth, item.nodes);
      if (mistake_ == Options::INVALID_TOKEN) draft.Append(-1, 1);
      Follow(slot.table, item.tokens.back(), draft);
    }
    device_.Upload(out.drafts, drafts.data(), drafts.size() * sizeof(outrider::Draft));
  }

 private:
  struct Slot {
    Table table;
    // Passes of the target since it was last asked for a draft, or -1 before the first.
    int unasked = -1;
  };

  int SlotOf(const outrider::ProposeItem& item, const outrider::ProposeBatch& batch) const {
    if (mistake_ == Options::ONE_AT_A_TIME) return batch.items.front().slot;
    return mistake_ == Options::SAME_SLOT ? first_slots_.at(item.request->id) : item.slot;
  }

  Options::Mistake mistake_;
  outrider::Device& device_;
  outrider::Model& target_;
  std::vector<Slot> slots_;
  std::map<outrider::RequestId, int> first_slots_;
  outrider::DeviceArray<int> lazy_;
};

}  // namespace outsiders
