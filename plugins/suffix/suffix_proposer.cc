#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <climits>
#include <vector>

#include "outrider/plugin.h"
#include "suffix.pb.h"
#include "tree.h"

namespace outrider::suffix {
namespace {

// These bound the host's time in a step, whatever the load. More rows than that are seldom worth
// verifying, and a long prompt is indexed over several steps.
constexpr int kHopefulNodesInAStep = 256;
constexpr int kIndexedInAStep = 1 << 15;

constexpr size_t kRecycledContexts = 1 << 13;
constexpr int kRecycledRows = 3;
constexpr size_t kWarmContexts = 1 << 19;
constexpr int kWarmRows = 256;

template <typename Number>
Number InRange(const char* field, Number value, Number least, Number most) {
  if (!(value >= least && value <= most)) {
    throw Error(fmt::format("suffix: {} must be from {} to {}, not {}", field, least, most, value));
  }
  return value;
}

TreeLimits ReadTreeLimits(const SuffixConfig& options) {
  TreeLimits limits = {.least = 0.004F};
  if (options.has_min_token_prob())
    limits.least = InRange<double>("min_token_prob", options.min_token_prob(), 0, 1);
  if (options.has_max_spec_factor())
    limits.match_factor = InRange<double>("max_spec_factor", options.max_spec_factor(), 0, 1e6);
  return limits;
}

int ReadDepth(const SuffixConfig& options) {
  return options.has_max_depth() ? InRange("max_depth", options.max_depth(), 1, kLongestMatch)
                                 : kLongestMatch;
}

class SuffixProposer final : public Proposer {
 public:
  using Options = SuffixConfig;
  static constexpr const char* kMethod = "suffix";

  static ProposerNeeds Describe(const Options& options, const DescribeContext& context) {
    ReadTreeLimits(options);  // Refuses bad options before any weights are loaded.
    ProposerNeeds needs = {
        .max_depth = ReadDepth(options),
        .max_tree_nodes = kMaxDraftNodes,
        .learns_across_requests =
            InRange("max_cached_requests", options.max_cached_requests(), 0, INT_MAX) > 0,
        .top_tokens = kSuccessors,
        .drafts_deep = true,
        // In that time a CPU writes too little to learn from.
        .warm_start_seconds = context.device_kind == DeviceKind::kCuda ? 2.0 : 0.0};
    if (options.tree().has_nodes())
      needs.max_tree_nodes = InRange("tree.nodes", options.tree().nodes(), 2, kMaxDraftNodes);
    if (options.has_max_model_len())
      needs.context = InRange("max_model_len", options.max_model_len(), 1, INT_MAX);
    if (options.has_warm_start_seconds()) {
      needs.warm_start_seconds =
          InRange<double>("warm_start_seconds", options.warm_start_seconds(), 0, 3600);
    }
    return needs;
  }

  SuffixProposer(const Options& options, const CreateContext& context)
      : device_(context.device),
        limits_(ReadTreeLimits(options)),
        longest_match_(ReadDepth(options)),
        slots_(context.limits.pass.requests),
        past_(options.max_cached_requests()),
        searches_(context.counters->Add("suffix_searches", "Drafts that suffix was asked for.")),
        matched_(context.counters->Add("suffix_matched_tokens",
                                       "The lengths of their longest matches, added up.")) {}

  void Propose(const ProposeBatch& batch, const ProposeOutput& out) override {
    TreeLimits limits = limits_;
    limits.hopeful_nodes = std::max(kHopefulNodesInAStep / static_cast<int>(batch.items.size()), 2);
    int to_index = kIndexedInAStep;
    drafts_.resize(batch.items.size());
    for (size_t i = 0; i < batch.items.size(); ++i) {
      const ProposeItem& item = batch.items[i];
      Slot& slot = slots_[item.slot];
      to_index -= slot.index.Extend(item.tokens, to_index);
      AnswersOfSalt* past = past_.Find(item.request->cache_salt);
      if (past != nullptr) to_index -= past->index.Extend(past->text, to_index);
      DraftBuilder draft(drafts_[i], item.depth, item.nodes);
      const int longest = grower_.Grow({item.request->sampling, item.tokens, slot.index,
                                        slot.recycled, warm_, past, longest_match_},
                                       limits, draft);
      if (item.request->trial) continue;
      searches_.Add(1);
      matched_.Add(longest);
    }
    device_.Upload(out.drafts, drafts_.data(), drafts_.size() * sizeof(Draft));
  }

  void Observe(const ObservedBatch& batch) override {
    for (const ObservedItem& item : batch.items) {
      if (item.top_tokens.empty()) continue;
      SuccessorTable& table = item.request->warm_start ? warm_ : slots_[item.slot].recycled;
      const Draft& draft = *item.draft;
      endings_[0] = Ending(item.tokens.first(item.root_position + 1));
      for (int node = 1; node < draft.size; ++node)
        endings_[node] = endings_[draft.parent[node]].Then(draft.token[node]);
      // The likeliest rows come last, and so count most.
      for (int node = draft.size - 1; node >= 0; --node)
        table.Add(endings_[node], item.top_tokens[node]);
    }
  }

  void Begin(int slot, const Request& request) override { slots_[slot].request = &request; }

  void End(int slot, std::span<const TokenId> tokens, EndReason why) override {
    const Request& request = *slots_[slot].request;
    if (why != EndReason::kPreempted && !request.trial && !request.warm_start)
      past_.Add(request.cache_salt, tokens.subspan(request.prompt.size()));
    slots_[slot] = {};
  }

 private:
  struct Slot {
    const Request* request = nullptr;
    MatchIndex index;
    SuccessorTable recycled{kRecycledContexts, kRecycledRows};
  };

  Device& device_;
  TreeLimits limits_;
  int longest_match_;
  std::vector<Slot> slots_;
  SuccessorTable warm_{kWarmContexts, kWarmRows};
  PastAnswers past_;
  Counter& searches_;
  Counter& matched_;
  TreeGrower grower_;
  std::vector<Draft> drafts_;
  std::array<Ending, kMaxDraftNodes> endings_;
};

}  // namespace
}  // namespace outrider::suffix

OUTRIDER_PLUGIN(outrider::suffix::SuffixProposer)
