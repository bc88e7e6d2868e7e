#include "server/api/metrics/speculation_metrics.h"

#include <algorithm>
#include <array>
#include <climits>
#include <cmath>
#include <numeric>

namespace outrider {
namespace {

template <typename Bound>
struct Band {
  Bound most;
  const char* label;
};

constexpr std::array<Band<float>, 4> kTemperatureBands = {
    {{0, "0"}, {0.5F, "0-0.5"}, {0.7F, "0.5-0.7"}, {INFINITY, "0.7+"}}};
constexpr std::array<Band<int>, 5> kContextBands = {{{1 << 10, "0-1k"},
                                                     {4 << 10, "1k-4k"},
                                                     {16 << 10, "4k-16k"},
                                                     {64 << 10, "16k-64k"},
                                                     {INT_MAX, "64k+"}}};

template <typename Bound, size_t kCount>
size_t BandOf(const std::array<Band<Bound>, kCount>& bands, Bound value) {
  return std::ranges::lower_bound(bands, value, {}, &Band<Bound>::most) - bands.begin();
}

MetricSet::Buckets ShareBuckets() {
  MetricSet::Buckets buckets;
  for (int twentieths = 0; twentieths <= 20; ++twentieths) buckets.push_back(twentieths / 20.0);
  return buckets;
}

MetricSet::Buckets DepthBuckets(int most) {
  MetricSet::Buckets buckets(most + 1);
  std::iota(buckets.begin(), buckets.end(), 0);
  return buckets;
}

double Share(int64_t part, int64_t whole) {
  return static_cast<double>(part) / static_cast<double>(whole);
}

}  // namespace

DraftTally& DraftTally::operator+=(const DraftTally& other) {
  steps += other.steps;
  verified += other.verified;
  accepted += other.accepted;
  emitted += other.emitted;
  return *this;
}

// Scripts find vLLM's metrics by substring, so no other name or help text may contain one of them.
SpeculationMetrics::SpeculationMetrics(MetricSet& set, const EngineFacts& facts)
    : draft_depth_(facts.limits.draft_depth),
      drafts_(set.Counter("vllm:spec_decode_num_drafts_total", "Drafts that were verified.")),
      proposed_(set.Counter("vllm:spec_decode_num_draft_tokens_total", "Drafted tokens.")),
      verified_(set.Counter("vllm:spec_decode_num_verified_tokens_total",
                            "Drafted tokens that the target scored.")),
      accepted_(set.Counter("vllm:spec_decode_num_accepted_tokens_total",
                            "Drafted tokens that entered an answer.")),
      emitted_(set.Counter("vllm:spec_decode_num_emitted_tokens_total",
                           "Tokens of answers, drafted or not.")),
      forced_(set, "grammar"),
      predicted_(set, "prediction"),
      acceptance_rate_(
          set.Gauge("vllm:spec_decode_draft_acceptance_rate",
                    "Accepted over verified tokens, in the latest answers that drafted.")),
      efficiency_(set.Gauge("vllm:spec_decode_efficiency",
                            "Tokens from steps with a draft over the most that they could give, in "
                            "the latest answers that drafted.")),
      planned_depth_(set.Histogram("outrider_planned_draft_depth",
                                   "The depth that the scheduler chose, for each answer and step.",
                                   DepthBuckets(draft_depth_))) {
  for (int position = 0; position < draft_depth_; ++position) {
    accepted_by_position_.push_back(&set.Counter(
        "vllm:spec_decode_num_accepted_tokens_per_pos_total",
        "Accepted tokens by their depth in the draft.", {{"position", std::to_string(position)}}));
  }
  for (const ProposerFacts& proposer : facts.proposers)
    proposers_.push_back(Register(set, proposer));
}

SpeculationMetrics::FreeDrafts::FreeDrafts(MetricSet& set, const std::string& source)
    : verified(set.Counter("outrider_free_tokens_verified_total",
                           "Tokens that were drafted with no proposer, and scored.",
                           {{"source", source}})),
      accepted(set.Counter("outrider_free_tokens_accepted_total",
                           "Tokens that were drafted with no proposer, and entered an answer.",
                           {{"source", source}})) {}

SpeculationMetrics::PerProposer SpeculationMetrics::Register(MetricSet& set,
                                                             const ProposerFacts& proposer) {
  PerProposer metrics = {
      proposer.context,
      &set.Counter("outrider_requests_past_draft_context_total",
                   "Answers that grew past the proposer's context, and lost its drafts there.",
                   {{"proposer", proposer.name}})};
  for (const auto& band : kTemperatureBands) {
    metrics.acceptance.push_back(&set.Histogram(
        "outrider_request_acceptance_ratio", "An answer's accepted over verified tokens.",
        ShareBuckets(), {{"proposer", proposer.name}, {"temperature", band.label}}));
  }
  for (const auto& band : kContextBands) {
    const prometheus::Labels labels = {{"proposer", proposer.name}, {"context", band.label}};
    metrics.verified.push_back(&set.Counter("outrider_verified_tokens_total",
                                            "Drafted tokens that the target scored.", labels));
    metrics.accepted.push_back(&set.Counter("outrider_accepted_tokens_total",
                                            "Drafted tokens that entered an answer.", labels));
  }
  return metrics;
}

void SpeculationMetrics::AddTokens(AnswerDrafts& answer, const RequestReport& draft, int tokens) {
  const size_t band = BandOf(kContextBands, answer.length);
  answer.length += tokens;
  emitted_.Increment(tokens);
  proposed_.Increment(draft.proposed);
  planned_depth_.Observe(draft.planned_depth);
  if (draft.verified == 0) return;

  const int accepted = std::min(draft.accepted, tokens);
  drafts_.Increment();
  verified_.Increment(draft.verified);
  accepted_.Increment(accepted);
  for (int position = 0; position < accepted; ++position) {
    accepted_by_position_.at(position)->Increment();
  }
  if (draft.source != DraftSource::kProposer) {
    const FreeDrafts& free = draft.source == DraftSource::kGrammar ? forced_ : predicted_;
    free.verified.Increment(draft.verified);
    free.accepted.Increment(accepted);
    return;
  }
  const PerProposer& proposer = proposers_.at(draft.proposer);
  proposer.verified[band]->Increment(draft.verified);
  proposer.accepted[band]->Increment(accepted);
  answer.by_proposer.resize(proposers_.size());
  answer.by_proposer[draft.proposer] += {1, draft.verified, accepted, tokens};
}

void SpeculationMetrics::EndAnswer(const AnswerDrafts& answer) {
  for (const PerProposer& proposer : proposers_) {
    if (proposer.context > 0 && answer.length > proposer.context) proposer.outgrown->Increment();
  }
  DraftTally total;
  for (size_t index = 0; index < answer.by_proposer.size(); ++index) {
    const DraftTally& tally = answer.by_proposer[index];
    if (tally.verified == 0) continue;
    proposers_[index].acceptance[BandOf(kTemperatureBands, answer.temperature)]->Observe(
        Share(tally.accepted, tally.verified));
    total += tally;
  }
  if (total.verified > 0) Slide(total);
}

void SpeculationMetrics::Slide(const DraftTally& answer) {
  const std::lock_guard lock(window_mutex_);
  window_.push_back(answer);
  if (window_.size() > kWindow) window_.pop_front();
  DraftTally total;
  for (const DraftTally& tally : window_) total += tally;
  acceptance_rate_.Set(Share(total.accepted, total.verified));
  efficiency_.Set(Share(total.emitted, total.steps * (draft_depth_ + 1)));
}

}  // namespace outrider
