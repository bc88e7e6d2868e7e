#include "step_policy.h"

#include <algorithm>
#include <complex>
#include <numbers>
#include <numeric>
#include <tuple>
#include <utility>

#include "trimming.h"

namespace outrider::adaptive {
namespace {

// The gain over plain decoding at which drafting starts, and below which it stops.
constexpr double kGainToStart = 1.02;
constexpr double kGainToGoOn = 1.005;
// Both rise by this times the log of the requests: choosing takes longer, and the luckiest of them
// flatter the estimate.
constexpr double kGainForACrowd = 0.006;
// Choosing takes time for each request. Where nothing pays, it rests a step for every so many.
constexpr int kRequestsForARest = 10;
// Time that first tokens have to spare is spent over this many steps.
constexpr double kSettlingSteps = 16;
// Unspent time for first tokens fades over so many of them.
constexpr double kRememberedFirstTokens = 1000;
// Probes may save up the time of this many plain steps.
constexpr double kMostProbeSteps = 16;
// And take this much of any answer's margin.
constexpr double kProbesShareOfMargin = 0.5;
// A deeper draft is asked for on the chance of good confidences if it adds less than this to a
// step.
constexpr double kNegligibleShare = 0.005;
// The best that a probe could find.
constexpr float kHopedRate = 0.9F;
// PlainPace::bunching where a crowd's answers all end together.
constexpr double kMostBunching = 4.1;
// An answer that is expected to get this close to its limit is taken to end there.
constexpr double kNearItsLimit = 0.9;

}  // namespace

int StepPolicy::RowsForTheOldest(const Experience& experience, const SchedulerView& view) {
  if (!experience.drafting) return 0;
  int rows = 0;
  for (const RequestView& request : view.running) {
    if (request.backlog <= experience.limits.draft_depth + 1 && !request.request->fixed_drafts) {
      rows += std::min(request.max_depth, 1);
    }
  }
  return std::min(rows, static_cast<int>(experience.margin * experience.limits.pass.rows));
}

StepPolicy::StepPolicy(Experience& experience, StepBudget& budget, int waiting)
    : experience_(experience), costs_(experience.costs), awaiting_(waiting) {
  Survey(budget);
  choice_.depths.resize(drafters_.size());
  if (awaiting_ > 0) {
    most_delay_ = experience_.margin * costs_.Seconds(plain_) +
                  experience_.first_token_seconds / (awaiting_ * kSettlingSteps);
  }
  const auto may_draft = [](const Drafter& drafter) { return !drafter.reach.empty(); };
  if (pace_.step_seconds > 0 && std::ranges::any_of(drafters_, may_draft)) {
    if (budget.IsCrowded()) {
      FavourTheOldest(budget);
    } else if (budget.SpareRows() > 0) {
      Choose(budget.SpareRows());
      Grant(budget);
      Probe(budget);
      Widen(budget);
    }
  }
  for (size_t index = 0; index < members_.size(); ++index) {
    members_[index].assignment = budget.Plan().run[index];
  }
  proposed_ = ProposedLoad(budget.Plan());
}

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
    answer_tokens += ExpectedAnswer(view);
    if (ExpectedAnswer(view) >= kNearItsLimit * request.max_tokens) {
      const auto answered = static_cast<double>(view.length - std::ssize(request.prompt));
      phases += std::polar(1.0, 2 * std::numbers::pi * answered / request.max_tokens);
    }
    if (member.fixed) continue;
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
    const double served = record.drafted_at > 0 ? std::min<double>(left, arrears) : left;
    const double tokens = drafter.ExpectedTokens(std::min(view.max_depth, 2));
    drafter.arrears_seconds = costs_.CatchUpSeconds(arrears) * std::min(tokens / served, 1.0);
  }
  return drafter;
}

double StepPolicy::RateToBeat(const PlainPace& pace) const {
  const double gain = (experience_.drafting ? kGainToGoOn : kGainToStart) +
                      kGainForACrowd * std::log(pace.requests);
  return gain * pace.requests / pace.step_seconds;
}

void StepPolicy::Choose(int rows) {
  const DepthSearch search(costs_, drafters_, pace_);
  const double plain_rate = pace_.requests / pace_.step_seconds;
  const auto rate = [&](double tokens, double extra) {
    return tokens / (pace_.step_seconds + extra);
  };
  choice_ = search.Best(decoding_, rows, RateToBeat(pace_), rate);
  tokens_per_second_ = rate(choice_.tokens, choice_.extra_seconds);
  const bool drafted = std::exchange(experience_.drafting, tokens_per_second_ > plain_rate);
  if (!drafted && !experience_.drafting && std::ssize(drafters_) == pace_.requests) {
    rest_steps_ = pace_.requests / kRequestsForARest;
  }

  if (base_.requests == decoding_.requests && awaiting_ == 0) return;

  // Beside a prompt, rows cost otherwise. A token not made now is made later at that rate.
  choice_ = search.Best(base_, rows, pace_.requests, [&](double tokens, double extra) {
    return extra <= most_delay_ && experience_.drafting ? tokens - tokens_per_second_ * extra : 0;
  });
}

// When prompts fill a step, they leave a few rows for one guess each by the oldest requests. Those
// have sat through the most prefill, and if luck let others end first they would sit through more.
void StepPolicy::FavourTheOldest(StepBudget& budget) {
  // Whether drafting pays is judged at the load that is on its way.
  const int coming = std::min(pace_.requests + awaiting_, experience_.limits.pass.requests);
  StepLoad plain;
  StepLoad drafting;
  double tokens = 0;
  for (int i = 0; i < coming; ++i) {
    const Drafter& drafter = drafters_[i % drafters_.size()];
    for (StepLoad* load : {&plain, &drafting}) load->AddChunk(drafter.length, 1, 1);
    const int depth = drafter.reach.empty() ? 0 : 1;
    drafting.AddNodes(drafter.length, depth * drafter.offer_rate);
    drafting.AddProposing(drafter.length, {.depth = depth});
    tokens += drafter.ExpectedTokens(depth);
  }
  const PlainPace pace = {coming, costs_.Seconds(plain), pace_.prefill_seconds, pace_.margin,
                          Bunching(coming)};
  const double seconds = costs_.Seconds(drafting);
  const auto can_bear = [&](Drafter drafter) {
    drafter.slack_seconds = 0;
    return drafter.reach.empty() ||
           pace.Charge(tokens, seconds - pace.step_seconds) <= pace.Allowance(drafter, 1);
  };
  experience_.drafting =
      tokens / seconds > RateToBeat(pace) && std::ranges::all_of(drafters_, can_bear);

  for (const Drafter& drafter : drafters_) {
    if (drafter.reach.empty() || drafter.arrears_seconds > 0) continue;
    if (budget.SpareRows() < std::max(drafter.usual_catch_up, 1)) break;
    budget.GrowDraft(drafter.index, 1, 2);
    budget.AddCatchUp(drafter.index, drafter.usual_catch_up);
    members_[drafter.index].forced_nodes = 2;
  }
}

// Those with little to catch up on come first. A long backlog takes what is left, in pieces.
void StepPolicy::Grant(StepBudget& budget) {
  std::vector<const Drafter*> behind;
  for (size_t i = 0; i < drafters_.size(); ++i) {
    const int depth = choice_.depths[i];
    if (depth == 0) continue;
    const size_t index = drafters_[i].index;
    if (drafters_[i].arrears_seconds > 0) {
      behind.push_back(&drafters_[i]);
      continue;
    }
    budget.GrowDraft(index, depth, depth + 1);
    budget.AddCatchUp(index, drafters_[i].usual_catch_up);
  }
  double spare_seconds = most_delay_ - choice_.extra_seconds;
  for (const Drafter* drafter : behind) {
    const int backlog = budget.ViewOf(drafter->index).backlog;
    const double seconds = costs_.CatchUpSeconds(backlog);
    if (seconds - drafter->arrears_seconds > spare_seconds) continue;
    spare_seconds -= seconds;
    const int depth = choice_.depths[drafter - drafters_.data()];
    budget.GrowDraft(drafter->index, depth, depth + 1);
    budget.AddCatchUp(drafter->index, backlog);
  }
}

// Asks for what costs next to nothing to propose, since Trim will know more: the further levels of
// a proposer that has no passes, and a tree's branches.
void StepPolicy::Widen(StepBudget& budget) const {
  const StepLoad load = ProposedLoad(budget.Plan());
  int drafting = load.drafting[0];
  if (drafting == 0) return;
  StepLoad deepest = load;
  std::fill_n(deepest.drafting.begin(), experience_.limits.draft_depth, drafting);
  const bool depth_is_free = costs_.ProposingSeconds(deepest) - costs_.ProposingSeconds(load) <
                             kNegligibleShare * pace_.step_seconds;
  for (const Drafter& drafter : drafters_) {
    const Assignment& assignment = budget.Plan().run[drafter.index];
    const RequestView& view = budget.ViewOf(drafter.index);
    if (assignment.depth == 0) continue;
    const int depth = depth_is_free ? view.max_depth : assignment.depth;
    const int nodes = view.max_nodes > view.max_depth + 1 ? view.max_nodes : depth + 1;
    budget.GrowDraft(drafter.index, depth,
                     std::min(nodes, assignment.nodes + budget.SpareRows() / drafting--));
  }
}

// Drafts for those that have gone longest without, once probes have saved up for the first of them.
// Others ride along for as much again, since a pass costs about the same for several.
void StepPolicy::Probe(StepBudget& budget) {
  if (awaiting_ > 0 || experience_.probe_seconds <= 0) return;
  std::vector<const Drafter*> idle;
  for (size_t i = 0; i < drafters_.size(); ++i) {
    const Drafter& drafter = drafters_[i];
    if (choice_.depths[i] > 0 || drafter.reach.empty()) continue;
    const int backlog = budget.ViewOf(drafter.index).backlog;
    if (costs_.CatchUpSeconds(backlog) <= experience_.probe_seconds) idle.push_back(&drafter);
  }
  if (idle.empty() || (!experience_.drafting && !CouldPay(budget.SpareRows()))) return;
  std::ranges::sort(idle, {}, [&](const Drafter* drafter) {
    const RequestRecord& record = *members_[drafter->index].record;
    return std::tuple(!record.promising, record.drafted_at, drafter->index);
  });

  StepLoad load = ProposedLoad(budget.Plan());
  for (const Drafter& drafter : drafters_) {
    load.AddNodes(drafter.length, drafter.offer_rate * budget.Plan().run[drafter.index].depth);
  }
  const double before = costs_.Seconds(load);
  double most = experience_.probe_seconds;
  const double room = LeastRoom();
  double tokens = pace_.requests;
  for (const Drafter* drafter : idle) {
    const RequestView& view = budget.ViewOf(drafter->index);
    const int depth = members_[drafter->index].record->promising ? std::min(view.max_depth, 2) : 1;
    load.AddProposing(view.length, {.depth = depth, .catch_up = view.backlog});
    load.AddNodes(view.length, depth * drafter->offer_rate);
    const double cost = costs_.Seconds(load) - before;
    tokens += drafter->ExpectedTokens(depth) - 1;
    const double overtaking = pace_.Charge(tokens, 0) - pace_.TokenSeconds();
    if (cost > most || overtaking > room || budget.SpareRows() == 0) return;
    if (probe_cost_ == 0) most = 2 * cost;
    probe_cost_ = cost;
    budget.GrowDraft(drafter->index, depth, depth + 1);
    budget.AddCatchUp(drafter->index, view.backlog);
    members_[drafter->index].forced_nodes = depth + 1;
  }
}

// What the request with least to spare may yet lose because probes let others end before it.
double StepPolicy::LeastRoom() const {
  const double share = std::max(kProbesShareOfMargin * pace_.margin, experience_.probe_share);
  double least = INFINITY;
  for (const Drafter& drafter : drafters_) {
    least = std::min(least,
                     drafter.slack_seconds + share * drafter.answer_tokens * pace_.TokenSeconds());
  }
  return least;
}

// Whether drafting would pay at this load, if the text were as predictable as could be hoped.
bool StepPolicy::CouldPay(int rows) const {
  StepLoad load = decoding_;
  double tokens = pace_.requests;
  double chance = 1;
  for (int pass = 0; pass < experience_.limits.draft_depth; ++pass) {
    chance *= kHopedRate;
    for (const Drafter& drafter : drafters_) {
      if (pass >= std::ssize(drafter.reach) || rows-- <= 0) continue;
      load.AddNodes(drafter.length, 1);
      load.AddDraftPass(drafter.length, pass);
      tokens += chance;
    }
    if (tokens / costs_.Seconds(load) > RateToBeat(pace_)) return true;
  }
  return false;
}

StepLoad StepPolicy::ProposedLoad(const StepPlan& plan) const {
  StepLoad load = plain_;
  for (size_t index = 0; index < members_.size(); ++index) {
    load.AddProposing(members_[index].length, plan.run[index]);
  }
  return load;
}

int StepPolicy::FewestNodes(const Member& member, const DraftChoice& choice,
                            std::span<const float> chances) const {
  if (member.drafter < 0) return choice.draft->size;
  if (member.forced_nodes > 0) return std::min(member.forced_nodes, choice.draft->size);
  const Drafter& drafter = drafters_[member.drafter];
  const int depth = choice_.depths[member.drafter];
  // A request that the step would slow without its draft keeps what the plan counted on.
  const bool needs_draft =
      pace_.Charge(choice_.tokens, choice_.extra_seconds) > pace_.Allowance(drafter, 0);
  int keep = 1;
  for (; keep < choice.draft->size; ++keep) {
    const bool counted_on =
        needs_draft && keep <= depth && 2 * chances[keep] >= drafter.reach[keep - 1];
    if (!counted_on && !(choice.classic_test && 2 * chances[keep] >= choice_.least_chance)) break;
  }
  return keep;
}

void StepPolicy::Trim(std::span<DraftChoice> choices) {
  std::vector<float> chances(choices.size() * kMaxDraftNodes);
  std::vector<OfferedDraft> offers;
  std::vector<double> allowances(drafters_.size());
  for (size_t i = 0; i < choice_.depths.size(); ++i) {
    allowances[i] = pace_.Allowance(drafters_[i], choice_.depths[i]);
  }
  // Drafts come in the order of the plan.
  auto member = members_.begin();
  for (const DraftChoice& choice : choices) {
    while (member->assignment.id != choice.id) ++member;
    member->draft = *choice.draft;
    auto own = std::span(chances).subspan(offers.size() * kMaxDraftNodes, choice.draft->size);
    experience_.acceptance.Chances(member->record->acceptance, choice.proposer, *choice.draft, own);
    const int keep = FewestNodes(*member, choice, own);
    // Under the classic test, nothing after those nodes may have any say.
    if (choice.classic_test) own = own.first(keep);
    if (member->drafter >= 0) {
      // A draft that promises more than was planned for may take longer.
      const double planned =
          drafters_[member->drafter].ExpectedTokens(choice_.depths[member->drafter]);
      allowances[member->drafter] +=
          std::max(std::reduce(own.begin(), own.end()) - planned, 0.0) * pace_.LeadSeconds();
    }
    offers.push_back({member->length, own, keep});
  }

  double most_extra = most_delay_;
  for (const double allowance : allowances) {
    most_extra = std::min(most_extra, allowance - pace_.Charge(choice_.tokens, 0));
  }
  KeepWhatPays(costs_, proposed_, tokens_per_second_,
               costs_.Seconds(base_) + std::max(most_extra, choice_.extra_seconds), offers);
  for (size_t i = 0; i < choices.size(); ++i) choices[i].keep = offers[i].keep;
}

void StepPolicy::Learn(const StepReport& report) {
  StepLoad load = plain_;
  for (size_t index = 0; index < members_.size(); ++index) {
    const RequestReport& outcome = report.requests[index];
    const Member& member = members_[index];
    // A proposer that must catch up drafts only if it is asked, and gets to the end.
    const bool caught_up = outcome.caught_up >= member.backlog;
    const int depth = caught_up ? member.assignment.depth : 0;
    load.AddProposing(member.length, {.depth = depth, .catch_up = outcome.caught_up});
    load.AddNodes(member.length, outcome.verified);
    if (!member.decodes) continue;
    RequestRecord& record = *member.record;
    if (depth > 0 || member.draft) {
      experience_.acceptance.Learn(record.acceptance, outcome,
                                   member.draft ? &*member.draft : nullptr);
      record.drafted_at = experience_.step;
    }
    experience_.acceptance.Age(record.acceptance, 1 + outcome.accepted + experience_.rested_steps);
  }
  experience_.rested_steps = 0;
  Settle(report, load);
  experience_.costs.Correct(load, report.times);
}

// Drafts are charged as the cost model prices them, which leaves out the noise of single steps.
void StepPolicy::Settle(const StepReport& report, const StepLoad& load) {
  const double seconds = costs_.Seconds(load);
  const double plain = costs_.Seconds(plain_);
  const double extra = seconds - costs_.Seconds(base_);
  int accepted = 0;
  for (const RequestReport& outcome : report.requests) accepted += outcome.accepted;
  const double charge = pace_.Charge(pace_.requests + accepted, extra);
  for (const Drafter& drafter : drafters_) {
    members_[drafter.index].record->slack_seconds +=
        pace_.Credit(1 + report.requests[drafter.index].accepted) - charge;
  }

  double& saved = experience_.first_token_seconds;
  const int first_tokens = std::min(awaiting_, plain_.requests - pace_.requests);
  saved = saved * std::max(1 - first_tokens / kRememberedFirstTokens, 0.0) +
          awaiting_ * (experience_.margin * plain - std::max(extra, 0.0));
  if (pace_.requests == 0) return;

  StepLoad roots = {};
  for (const Member& member : members_) {
    if (member.decodes) roots.AddChunk(member.length, 1, 1);
  }
  const double token_seconds = costs_.Seconds(roots) / pace_.requests;
  double& probes = experience_.probe_seconds;
  double earned = 0;
  for (size_t index = 0; index < members_.size(); ++index) {
    if (probe_cost_ == 0 || members_[index].forced_nodes == 0) continue;
    earned += report.requests[index].accepted * token_seconds;
    members_[index].record->promising = report.requests[index].accepted > 0;
  }
  // What one earns is no comfort to the others that its probe slows.
  probes += (pace_.requests == 1 ? earned : 0) - probe_cost_;
  experience_.AddStep(seconds, plain + accepted * token_seconds);
  // What is saved in good times would be spent at once when the load rises.
  const bool all_draft = std::ranges::find(choice_.depths, 0) == choice_.depths.end();
  probes = std::min(probes, (all_draft ? 1 : kMostProbeSteps) * pace_.step_seconds);
}

}  // namespace outrider::adaptive
