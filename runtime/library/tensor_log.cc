#include "runtime/library/tensor_log.h"

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <mutex>
#include <set>
#include <span>
#include <string_view>
#include <utility>

#include "outrider/error.h"

namespace outrider {
namespace {

constexpr std::string_view kHarmlessEndings[] = {
    // These follow from config.json, and transformers and vLLM compute them anew too.
    "rotary_emb.inv_freq", "rotary_pos_emb.inv_freq", "rotary_emb.cos_cached",
    "rotary_emb.sin_cached",
    // For attention in 8 bits.
    ".k_scale", ".v_scale", ".kv_scale", ".q_scale", ".prob_scale", ".k_zero_point",
    ".v_zero_point", ".q_zero_point", ".k_proj.output_scale", ".v_proj.output_scale",
    ".q_proj.output_scale", ".prob_output_scale",
    // Transformer Engine's records of training.
    "._extra_state"};

bool IsHarmlessExtra(const std::string& name) {
  return std::ranges::any_of(kHarmlessEndings,
                             [&](std::string_view ending) { return name.ends_with(ending); });
}

std::string ListTensors(std::span<const std::string> names) {
  constexpr size_t kMostListed = 8;
  const auto listed = names.first(std::min(names.size(), kMostListed));
  return fmt::format(
      "{}{}", fmt::join(listed, ", "),
      names.size() > kMostListed ? fmt::format(" and {} more", names.size() - kMostListed) : "");
}

}  // namespace

struct TensorLog::Entries {
  std::mutex mutex;
  std::set<std::string> names;
};

class TensorLog::Watched final : public Checkpoint {
 public:
  Watched(std::shared_ptr<const Checkpoint> stored, std::shared_ptr<Entries> entries)
      : stored_(std::move(stored)), entries_(std::move(entries)) {}

  bool Has(const std::string& name) const override { return stored_->Has(name); }
  std::vector<std::string> Names() const override { return stored_->Names(); }
  std::vector<std::string> NamesUnder(const std::string& prefix) const override {
    return stored_->NamesUnder(prefix);
  }
  StoredTensor Get(const std::string& name) const override { return stored_->Get(Noted(name)); }
  StoredTensor GetFloats(const std::string& name,
                         const std::vector<int64_t>& shape) const override {
    return stored_->GetFloats(Noted(name), shape);
  }

 private:
  const std::string& Noted(const std::string& name) const {
    const std::scoped_lock lock(entries_->mutex);
    return *entries_->names.insert(name).first;
  }

  std::shared_ptr<const Checkpoint> stored_;
  std::shared_ptr<Entries> entries_;
};

TensorLog::TensorLog() : entries_(std::make_shared<Entries>()) {}

std::unique_ptr<Checkpoint> TensorLog::Watch(const Checkpoint& checkpoint) const {
  return Watch(std::shared_ptr<const Checkpoint>(&checkpoint, [](const Checkpoint*) {}));
}

std::unique_ptr<Checkpoint> TensorLog::Watch(std::shared_ptr<const Checkpoint> checkpoint) const {
  return std::make_unique<Watched>(std::move(checkpoint), entries_);
}

std::vector<std::string> TensorLog::Unread(std::vector<std::string> names) const {
  const std::scoped_lock lock(entries_->mutex);
  std::erase_if(names, [&](const std::string& name) { return entries_->names.contains(name); });
  return names;
}

void NameUnusedTensors(const std::string& owner, const std::vector<std::string>& names) {
  if (!names.empty()) spdlog::info("{} leaves unused: {}", owner, ListTensors(names));
}

void RefuseUnreadTensors(const std::string& owner, std::vector<std::string> unread) {
  if (std::ranges::all_of(unread, IsHarmlessExtra)) return NameUnusedTensors(owner, unread);
  std::erase_if(unread, IsHarmlessExtra);
  throw Error(fmt::format(
      "{}: nothing reads the tensor{} {}, so its weights are not those of the network that its "
      "config.json describes",
      owner, unread.size() == 1 ? "" : "s", ListTensors(unread)));
}

}  // namespace outrider
