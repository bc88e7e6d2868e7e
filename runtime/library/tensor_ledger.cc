#include "runtime/library/tensor_ledger.h"

#include <algorithm>
#include <utility>

namespace outrider {

bool HasAnyPrefix(const std::string& name, std::span<const std::string> prefixes) {
  return std::ranges::any_of(prefixes,
                             [&](const auto& prefix) { return name.starts_with(prefix); });
}

void TensorLedger::NoteModel(const std::string& owner, std::vector<std::string> unread,
                             std::vector<std::string> spare) {
  owner_ = owner;
  unread_by_model_ = std::move(unread);
  spare_ = std::move(spare);
}

void TensorLedger::NoteNetwork(const std::string& owner, std::vector<std::string> stored,
                               std::span<const std::string> unused_prefixes) {
  owner_ = owner;
  stored_for_networks_ = std::move(stored);
  unused_prefixes_.insert(unused_prefixes_.end(), unused_prefixes.begin(), unused_prefixes.end());
}

void TensorLedger::RequireAllRead() const {
  NameUnusedTensors(owner_, read_by_plugins_.Unread(spare_));
  std::vector<std::string> unread =
      read_by_plugins_.Unread(unread_by_model_.value_or(stored_for_networks_));
  // A plugin that keeps its own tensors in a model's files may need only some of them.
  if (unread_by_model_ && unread.size() < unread_by_model_->size()) {
    return NameUnusedTensors(owner_, unread);
  }
  const auto others = std::ranges::stable_partition(
      unread, [&](const std::string& name) { return HasAnyPrefix(name, unused_prefixes_); });
  RefuseUnreadTensors(owner_, {others.begin(), others.end()});
  NameUnusedTensors(owner_, {unread.begin(), others.begin()});
}

}  // namespace outrider
