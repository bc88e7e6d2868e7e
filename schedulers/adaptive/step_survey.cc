// StepPolicy's picture of a step before any draft.
#include <algorithm>
#include <complex>
#include <numbers>

#include "step_policy.h"

namespace outrider::adaptive {
namespace {

// PlainPace::bunching where a crowd's answers all end together.
constexpr double kMostBunching = 4.1;
// An answer that is expected to get this close to its limit is taken to end there.
constexpr double kNearItsLimit = 0.9;

}  // namespace

void StepPolicy::Survey(const StepBudget& budget) {
  const std::vector<Assignment>& run = budget.Plan().run;
  const size_t depth = experience_.limits.draft_depth;
  reaches_.resize(budget.Decoding() * depth);
  members_.reserve(run.size());
  double prompt_tokens = 0;
  double answer_tokens = 0;
  // Each answer's progress as a point on a circle: evenly spread, they add up to nothing.
  std::complex<double> phases;
  for (size_t index = 0; index < run.size(); ++index) {
    const RequestView& view = budget.ViewOf(index);
    const Request& request = *view.request;
    const bool answers = view.length > std::ssize(request.prompt);
    Member& member = members_.emplace_back(
        Member{&experience_.requests.at(request.id), run[index], view.length, view.backlog,
               answers && index < budget.Decoding(), request.fixed_drafts});
    plain_.AddChunk(view.computed + run[index].tokens, run[index].tokens,
                    view.LogitRows(run[index].tokens, 1));
    if (!answers) ++awaiting_;
    if (!member.decodes) continue;

    decoding_.AddChunk(view.length, 1, 1);
    prompt_tokens += member.record->prefilled_tokens;
    const double expected = ExpectedAnswer(view);
    answer_tokens += expected;
    if (expected >= kNearItsLimit * request.max_tokens) {
      const auto answered = static_cast<double>(view.length - std::ssize(request.prompt));
      phases += std::polar(1.0, 2 * std::numbers::pi * answered / request.max_tokens);
    }
    if (member.fixed) continue;
    led_ += view.lead_depth > 0 ? 1 : 0;
    member.drafter = static_cast<int>(drafters_.size());
    drafters_.push_back(
        Describe(index, view, std::span(reaches_).subspan(index * depth, view.max_depth)));
  }

  in_step_ = std::abs(phases) / std::max(decoding_.requests, 1);

  base_ = plain_;
  for (const Member& member : members_) {
    if (!member.fixed) continue;
    for (StepLoad* load : {&base_, &decoding_}) {
      load->AddNodes(member.length, member.assignment.nodes - 1);
      load->AddProposing(member.length, member.assignment);
    }
  }
  const int rows = experience_.limits.pass.rows;
  const double row_seconds = costs_.TargetSeconds({.rows = static_cast<double>(rows)}) / rows;
  pace_ = {decoding_.requests, costs_.Seconds(decoding_),
           answer_tokens > 0 ? row_seconds * prompt_tokens / answer_tokens : 0, experience_.margin,
           Bunching(decoding_.requests)};
  // Steps with prompts mostly go without drafts, so catching up must pay in the others.
  if (pace_.step_seconds <= 0) return;
  for (Drafter& drafter : drafters_)
    drafter.arrears_seconds *= pace_.TokenSeconds() / pace_.step_seconds;
}

double StepPolicy::Bunching(int requests) const {
  const double crowd = Crowd(requests);
  return 1 + (kMostBunching - 1) * in_step_ * crowd * crowd;
}

// All of its tokens, those that it has included.
double StepPolicy::ExpectedAnswer(const RequestView& view) const {
  const auto prompt = static_cast<int>(view.request->prompt.size());
  const int most = std::min(view.request->max_tokens, experience_.limits.pass.context - prompt);
  return std::min<double>(most, std::max(experience_.answer_tokens, 2.0 * (view.length - prompt)));
}

Drafter StepPolicy::Describe(size_t index, const RequestView& view, std::span<float> reach) const {
  const RequestRecord& record = *members_[index].record;
  const float doubt = experience_.acceptance.Reach(record.acceptance, reach);
  Drafter drafter = {index,
                     view.length,
                     reach,
                     doubt,
                     experience_.acceptance.PeersRate(record.acceptance),
                     record.acceptance.offer_rate};

  const int most_depth = experience_.limits.draft_depth;
  drafter.answer_tokens = ExpectedAnswer(view);
  const double left = drafter.answer_tokens - (view.length - std::ssize(view.request->prompt));
  drafter.tokens_left = left;
  // The end of an answer cuts its drafts short, and what is left of it is over in a moment.
  drafter.slack_seconds = left <= most_depth ? INFINITY : record.slack_seconds;

  drafter.usual_catch_up = std::clamp(view.backlog - 1, 0, most_depth);
  if (const int arrears = view.backlog - 1 - most_depth; arrears > 0 && !reach.empty()) {
    // After a pause, drafting may well stop again as soon.
    const double own = std::max(left * (1 - experience_.lead.token_share), 1.0);
    const double served = record.drafted_at > 0 ? std::min<double>(own, arrears) : own;
    const double tokens = drafter.ExpectedTokens(std::min(view.max_depth, 2));
    drafter.arrears_seconds = costs_.CatchUpSeconds(arrears) * std::min(tokens / served, 1.0);
  }
  return drafter;
}

}  // namespace outrider::adaptive
