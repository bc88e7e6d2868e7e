// One plugin of each kind that is not a proposer.
#include <algorithm>
#include <cstring>
#include <numeric>
#include <vector>

#include "kinds.pb.h"
#include "outrider/operations.h"
#include "outrider/plugin.h"

namespace kinds {

class Doubter final : public outrider::Verifier {
 public:
  using Options = DoubterConfig;

  static outrider::MemoryNeeds Describe(const Options& /*options*/,
                                        const outrider::DescribeContext& context) {
    return {.workspace_bytes = context.limits.pass.logit_rows * sizeof(outrider::TokenId)};
  }

  Doubter(const Options& /*options*/, const outrider::CreateContext& context)
      : device_(context.device),
        sampler_(context.sampler),
        drawn_(device_, context.limits.pass.logit_rows) {}

  outrider::VerifierTraits Traits() const override { return {.exact = true}; }

  void Verify(const outrider::VerifyBatch& batch, outrider::Verdict* out) override {
    sampler_.Sample(batch.logits, batch.sampling, drawn_.Data(), nullptr);
    device_.Clear(out, batch.items.size() * sizeof(outrider::Verdict));
    for (size_t i = 0; i < batch.items.size(); ++i) {
      device_.Copy(&out[i].next_token, drawn_.Data() + batch.items[i].first_row,
                   sizeof(outrider::TokenId));
    }
  }

 private:
  outrider::Device& device_;
  outrider::Sampler& sampler_;
  outrider::DeviceArray<outrider::TokenId> drawn_;
};

class SingleFile final : public outrider::Scheduler {
 public:
  using Options = SingleFileConfig;

  SingleFile(const Options& options, const outrider::HostContext& context)
      : depth_(options.depth()), rows_(context.limits.pass.rows) {}

  outrider::StepPlan Plan(const outrider::SchedulerView& view) override {
    const outrider::RequestView& first = (view.running.empty() ? view.waiting : view.running)[0];
    const int depth = std::min(depth_, first.max_depth);
    return {.run = {{.id = first.request->id,
                     .tokens = std::min(first.length - first.computed, rows_),
                     .depth = depth,
                     .nodes = depth + 1,
                     .catch_up = depth > 0 ? std::min(first.backlog, rows_) : 0}}};
  }

  void Observe(const outrider::StepReport& report) override { rows_scored_ += report.rows; }

  outrider::SchedulerStats Stats() const override {
    if (rows_scored_ == 0) return {};
    return {.speedup = 1.0};
  }

 private:
  int depth_;
  int rows_;
  int64_t rows_scored_ = 0;
};

class Stack final : public outrider::KVAllocator {
 public:
  using Options = StackConfig;

  Stack(const Options& options, const outrider::HostContext& context)
      : free_(context.page_count - 1 - options.withheld_pages()),
        held_(context.limits.pass.requests) {
    std::iota(free_.begin(), free_.end(), outrider::kNullPage + 1);
  }

  int FreePages() const override { return static_cast<int>(free_.size()); }
  std::span<const outrider::PageId> Pages(int slot) const override { return held_[slot]; }

  void Reserve(int slot, int entries) override {
    const auto missing = outrider::PagesFor(entries) - std::ssize(held_[slot]);
    if (missing <= 0) return;
    if (missing > FreePages()) throw outrider::Error("stack: too few pages are free");
    held_[slot].insert(held_[slot].end(), free_.end() - missing, free_.end());
    free_.resize(free_.size() - missing);
  }

  void Release(int slot) override {
    free_.insert(free_.end(), held_[slot].begin(), held_[slot].end());
    held_[slot].clear();
  }

 private:
  std::vector<outrider::PageId> free_;
  std::vector<std::vector<outrider::PageId>> held_;
};

class Truncator final : public outrider::Quantizer {
 public:
  using Options = TruncatorConfig;

  static outrider::QuantizerNeeds Describe(const Options& options,
                                           const outrider::QuantizerDescribeContext& context) {
    if (options.dropped_bits() > 15) throw outrider::Error("truncator: too many dropped_bits");
    outrider::QuantizerNeeds needs;
    for (const outrider::WeightStack& stack : context.stacks) {
      for (const outrider::WeightModule& module : stack.modules) {
        needs.memory.weight_bytes += context.dense_weight_bytes * module.outputs * stack.inputs;
      }
    }
    return needs;
  }

  Truncator(const Options& options, const outrider::QuantizerContext& context)
      : device_(context.device), use_(context.use), mask_(~0U << options.dropped_bits()) {}

  std::unique_ptr<outrider::Linear> Load(const outrider::WeightRequest& request) override {
    std::vector<outrider::StoredTensor> parts;
    parts.reserve(request.stack.modules.size());
    for (const outrider::WeightModule& module : request.stack.modules) {
      parts.push_back(Truncated(request.Weights(module)));
    }
    return device_.Ops().LoadMatrix(parts, use_);
  }

 private:
  outrider::StoredTensor Truncated(outrider::StoredTensor tensor) const {
    const size_t width = outrider::SizeOf(tensor.type);
    const auto copy = std::make_shared<std::byte[]>(tensor.bytes.size());
    for (size_t at = 0; at < tensor.bytes.size(); at += width) {
      uint32_t bits = 0;
      std::memcpy(&bits, &tensor.bytes[at], width);
      bits &= mask_;
      std::memcpy(copy.get() + at, &bits, width);
    }
    tensor.bytes = {copy.get(), tensor.bytes.size()};
    tensor.copy = copy;
    return tensor;
  }

  outrider::Device& device_;
  outrider::LinearUse use_;
  uint32_t mask_;
};

}  // namespace kinds

OUTRIDER_PLUGIN(kinds::Doubter, kinds::SingleFile, kinds::Stack, kinds::Truncator)
