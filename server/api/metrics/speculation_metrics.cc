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

int DeepestOfProposers(const EngineFacts& facts) {
  int deepest = facts.proposers.empty() ? facts.limits.draft_depth : 0;
  for (const ProposerFacts& proposer : facts.proposers)
    deepest =
        std::max(deepest, proposer.deep_depth > 0 ? proposer.deep_depth : facts.limits.draft_depth);
  return deepest;
}

prometheus::Counter& FullDrafts(MetricSet& set, const std::string& first_token) {
  return set.Counter("outrider_full_drafts_total",
                     "Drafts that were scored at full length, verified or not.",
                     {{"first_token", first_token}});
}

}  // namespace

// Scripts find vLLM's metrics by substring, so no other name or help text may contain one of them.
SpeculationMetrics::SpeculationMetrics(MetricSet& set, const EngineFacts& facts)
    : draft_depth_(DeepestOfProposers(facts)),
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
      begun_right_(FullDrafts(set, "right")),
      begun_wrong_(FullDrafts(set, "wrong")),
      acceptance_rate_(set.Gauge(
          "vllm:spec_decode_draft_acceptance_rate",
          "The share of their tokens that full drafts would have had accepted, in the latest "
          "answers.")),
      efficiency_(set.Gauge("vllm:spec_decode_efficiency",
                            "Tokens that full drafts would have given over the most that they "
                            "could, in the latest answers.")),
      planned_depth_(set.Histogram("outrider_planned_draft_depth",
                                   "The depth that the scheduler chose, for each answer and step.",
                                   DepthBuckets(facts.limits.draft_depth))),
      windows_(facts.proposers.size()) {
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
        "outrider_request_acceptance_ratio",
        "The share of their tokens that an answer's full drafts would have had accepted.",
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

void SpeculationMetrics::AddTokens(AnswerDrafts& answer, const Progress& progress, int tokens) {
  if (!proposers_.empty()) AddScores(answer, std::span(progress.scores).first(tokens));
  const RequestReport& draft = progress.draft;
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
  for (int position = 0; position < std::min(accepted, draft_depth_); ++position) {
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
}

void SpeculationMetrics::AddScores(AnswerDrafts& answer, std::span<const TokenScore> scores) {
  answer.by_proposer.resize(proposers_.size(),
                            {.group = BandOf(kTemperatureBands, answer.temperature)});
  for (const TokenScore& score : scores) {
    if (score.kind == TokenScore::kExempt) continue;
    for (AcceptanceWindow::Answer& share : answer.by_proposer) {
      ++(score.kind == TokenScore::kUnknown ? share.unknown : share.tally.scored);
    }
    if (score.proposer < 0) continue;
    AcceptanceWindow::Answer& own = answer.by_proposer.at(score.proposer);
    own.tally.Add(score);
    own.depth_left = score.depth_left;
    if (score.drafted > 0) {
      (score.kind == TokenScore::kRight ? begun_right_ : begun_wrong_).Increment();
    }
  }
}

void SpeculationMetrics::EndAnswer(const AnswerDrafts& answer) {
  for (const PerProposer& proposer : proposers_) {
    if (proposer.context > 0 && answer.length > proposer.context) proposer.outgrown->Increment();
  }
  const auto had_or_was_denied_drafts = [](const AcceptanceWindow::Answer& share) {
    return share.tally.drafts > 0 || share.unknown > 0;
  };
  if (std::ranges::any_of(answer.by_proposer, had_or_was_denied_drafts)) Slide(answer);
}

void SpeculationMetrics::Slide(const AnswerDrafts& answer) {
  const std::lock_guard lock(window_mutex_);
  DraftTally total;
  for (size_t index = 0; index < windows_.size(); ++index) {
    const AcceptanceWindow::Answer& share = answer.by_proposer[index];
    const DraftTally own = windows_[index].Add(share);
    if (share.tally.drafts > 0) {
      proposers_[index].acceptance[share.group]->Observe(own.accepted / own.drafted);
    }
    total += windows_[index].Total();
  }
  if (total.drafts == 0) return;
  acceptance_rate_.Set(total.accepted / total.drafted);
  efficiency_.Set(total.emitted / (total.drafts * (draft_depth_ + 1)));
}

}  // namespace outrider
