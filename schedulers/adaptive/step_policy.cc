#include "step_policy.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

namespace outrider::adaptive {
namespace {

// Drafting starts and stops at these gains, so that it does not flap.
constexpr double kGainToStart = 1.02;
constexpr double kGainToGoOn = 1.005;
constexpr double kGainStep = 0.25;
// Where prompts take all the time, and answers end together, a token is worth this power of its
// answer's pace. So the slowest come first.
constexpr double kUrgency = 16;
// Drafts spread the ends of such answers, so the next prompts queue less, and can bear more.
constexpr double kMarginsInAWave = 3;
// An answer of unknown length may end before its catching up has paid.
constexpr double kCatchUpRisk = 1.5;
// Further levels are asked for if they add less than this to a step.
constexpr double kNegligibleShare = 0.01;
// Observing may lose this share of the margin for nothing. Beyond that, drafts must promise so many
// times its loss, since they get little of the steps that have prompts.
constexpr double kMarginForObserving = 0.75;
constexpr double kReturnOnObserving = 2;
// Borrowed pages keep prompts waiting, and push chats out of the cache. In a full pool that adds so
// many times the loss.
constexpr double kLossByBorrowing = 4;
// Where they do not, one in so many running requests is observed, for probes.
constexpr int kRequestsForAnObserved = 32;
// The promise takes a search of its own, in plans with prompts and in one of so many others.
constexpr int kPlansForAPromise = 16;
// Fewer guesses gain less, which leaves room for fewer still.
constexpr int kRoundsForNewcomers = 3;

int MostDepth(const RequestView& view, Stage stage) {
  return stage == kLeaders ? view.lead_depth : view.max_depth;
}

// With less than all of the backlog, it only catches up.
void Ask(StepBudget& budget, size_t index, Stage stage, int depth, int catch_up) {
  if (stage == kLeaders) return budget.GrowLeadDraft(index, depth, depth + 1);
  if (catch_up == budget.ViewOf(index).backlog) budget.GrowDraft(index, depth, depth + 1);
  budget.AddCatchUp(index, catch_up - budget.Plan().run[index].catch_up);
}

}  // namespace

StepPolicy::StepPolicy(Experience& experience, StepBudget& budget, bool rests)
    : experience_(experience), costs_(experience.costs) {
  AddMembers(budget);
  if (!rests) Survey(budget);
  if (drafters_.empty()) return;
  const bool foresees = HasPrompts() || ++experience_.plans_since_promise >= kPlansForAPromise;
  if (foresees || !Replay(budget)) {
    for (const Stage stage : {kLeaders, kWholeList}) Describe(budget, stage);
    Choose(foresees);
    for (const Stage stage : {kLeaders, kWholeList}) Grant(budget, stage);
    for (const Stage stage : {kLeaders, kWholeList}) Probe(budget, stage);
    Widen(budget);
  }
  for (size_t index = 0; index < members_.size(); ++index)
    members_[index].assignment = budget.Plan().run[index];
}

void StepPolicy::AddMembers(StepBudget& budget) {
  int newcomers = 0;
  for (size_t index = 0; index < budget.Plan().run.size(); ++index) {
    const RequestView& view = budget.ViewOf(index);
    const Assignment& assignment = budget.Plan().run[index];
    const bool decodes =
        index < budget.Decoding() && view.length > std::ssize(view.request->prompt);
    RequestRecord& record = experience_.requests.at(assignment.id);
    newcomers += record.started ? 0 : 1;
    if (!std::exchange(record.started, true) && !Observes(*view.request)) {
      budget.LeaveUnobserved(index);
      record.acceptance[kWholeList].peers->Age();
    }
    members_.push_back({&record, assignment, view.length, view.backlog, view.unobserved, decodes});
    plain_.AddChunk(view.computed + assignment.tokens, assignment.tokens,
                    view.LogitRows(assignment.tokens, 1));
    if (decodes) decoding_.AddChunk(view.length, 1, 1);
  }
  if (!HasPrompts()) return;
  const double seconds = costs_.Seconds(plain_);
  for (; newcomers > 0; --newcomers) experience_.newcomers.Add(decoding_.requests > 0, seconds);
  // A first token waits for all of its step, observing included, and has waited for the one before.
  const double margin =
      std::lerp(experience_.margin - (experience_.observing ? costs_.observing_share : 0),
                kMarginsInAWave * experience_.margin, experience_.limited);
  terms_.most_seconds = margin * seconds - experience_.added_wait;
}

// Of a request that starts. Those before it in the plan are members by now.
bool StepPolicy::Observes(const Request& request) const {
  if (experience_.observing || request.fixed_drafts) return true;
  const auto observed = std::ranges::count_if(members_, [](const Member& member) {
    return member.unobserved == 0 && member.assignment.observed;
  });
  return experience_.probe_share > 0 && observed * kRequestsForAnObserved <= std::ssize(members_);
}

// The request that lacks least gets a piece, in place of the step's drafts. If that would not pay
// but its pages are shared, it is a probe: nobody with that prefix could otherwise ever draft.
bool StepPolicy::Replay(StepBudget& budget) {
  std::vector<const Drafter*> behind;
  for (const Drafter& drafter : drafters_) {
    const RequestView& view = budget.ViewOf(drafter.index);
    if (view.unobserved > 0 && view.max_depth > 0) behind.push_back(&drafter);
  }
  if (behind.empty() || budget.ReplayRows() == 0) return false;
  const Drafter& next = *std::ranges::min(
      behind, {}, [&](const Drafter* drafter) { return members_[drafter->index].unobserved; });
  const RequestView& view = budget.ViewOf(next.index);
  const double step_seconds = costs_.Seconds(plain_);
  const auto added = [&](int rows) {
    StepLoad load = plain_;
    load.AddReplay(view.computed - view.unobserved + rows, rows);
    return costs_.Seconds(load) - step_seconds;
  };
  const int most = std::min(budget.ReplayRows(), view.unobserved);
  const bool pays = experience_.observing &&
                    next.tokens_left * step_seconds * (1 - 1 / experience_.promise) >
                        kCatchUpRisk * added(most) * view.unobserved / most * std::ssize(behind);
  if (!pays && view.shared_pages == 0) return false;
  double& saved = experience_.replay_seconds;
  saved += step_seconds * (pays ? experience_.margin : experience_.probe_share);
  int rows = most;
  if (!pays || decoding_.requests > 1) {
    // Any piece reads all the keys before it, so a small one would be mostly waste.
    if (saved < std::max(step_seconds * experience_.margin, 2 * added(1))) return false;
    const auto counts = std::views::iota(1, most + 1);
    rows = static_cast<int>(
        std::ranges::partition_point(counts, [&](int count) { return added(count) <= saved; }) -
        counts.begin());
  }
  saved = 0;
  budget.Replay(next.index, rows);
  for (Member& member : members_) member.drafter = -1;
  return true;
}

void StepPolicy::Join(StepBudget& late) {
  const bool had_prompts = HasPrompts();
  AddMembers(late);
  // It would have waited for a step in any case.
  if (!had_prompts) terms_.most_seconds += costs_.ProposingSeconds(Proposed());
}

void StepPolicy::Survey(const StepBudget& budget) {
  double prompt_seconds = 0;
  double answer_tokens = 0;
  int limited = 0;
  for (size_t index = 0; index < members_.size(); ++index) {
    if (!members_[index].decodes) continue;
    const RequestView& view = budget.ViewOf(index);
    const RequestRecord& record = *members_[index].record;
    const double room = view.request->max_tokens - record.answer_tokens;
    const double left =
        std::min(room, std::max<double>(experience_.answer_tokens, record.answer_tokens));
    limited += left == room ? 1 : 0;
    prompt_seconds += record.prompt_seconds;
    answer_tokens += record.answer_tokens + left;
    if (view.request->fixed_drafts) continue;
    members_[index].drafter = static_cast<int>(drafters_.size());
    // The end of an answer cuts its drafts short, and is over in a moment.
    drafters_.push_back(
        {.index = index,
         .length = view.length,
         .tokens_left = left,
         .margin = left <= experience_.limits.draft_depth ? INFINITY : experience_.margin});
  }
  if (drafters_.empty()) return;
  const double step_seconds = costs_.Seconds(decoding_);
  const double prompts = prompt_seconds / answer_tokens * budget.Coming();
  experience_.limited = static_cast<double>(limited) / decoding_.requests;
  terms_.rows = budget.SpareRows();
  terms_.price = experience_.gain * decoding_.requests / step_seconds;
  terms_.token_seconds = step_seconds + prompts;
  terms_.prompt_seconds = prompts / decoding_.requests;

  double total = 0;
  for (Drafter& drafter : drafters_) {
    const RequestRecord& record = *members_[drafter.index].record;
    const double paces = (experience_.now - record.began) / terms_.token_seconds +
                         drafter.tokens_left / experience_.gain;
    // An accepted token spares the server its request's part of a step, which has its own keys.
    const double keys = drafter.length * decoding_.requests - decoding_.keys;
    const double spared = step_seconds + costs_.pace * costs_.key_seconds * keys;
    total += drafter.weight =
        spared * std::pow(paces / (record.answer_tokens + drafter.tokens_left),
                          kUrgency * experience_.limited * prompts / terms_.token_seconds);
  }
  for (Drafter& drafter : drafters_)
    drafter.weight *= static_cast<double>(drafters_.size()) / total;
}

void StepPolicy::Describe(const StepBudget& budget, Stage stage) {
  const int most_depth = experience_.limits.draft_depth;
  const double prompts_share = terms_.prompt_seconds * decoding_.requests / terms_.token_seconds;
  // Among answers that end together, one that has bad luck sits through the others' next prompts.
  const double bad_luck = experience_.limited * prompts_share * prompts_share;
  // Steps with prompts have time neither to catch up nor for the drafts that pay for it.
  const double rent_factor =
      std::lerp(kCatchUpRisk / std::pow(1 - prompts_share, 2), 1, experience_.limited);
  auto& [reaches, drafters, guesses] = stages_[stage];
  reaches.resize(drafters_.size() * most_depth);
  drafters = drafters_;
  for (size_t i = 0; i < drafters.size(); ++i) {
    Drafter& drafter = drafters[i];
    const RequestView& view = budget.ViewOf(drafter.index);
    RequestRecord& record = *members_[drafter.index].record;
    const auto reach = std::span(reaches).subspan(i * most_depth, MostDepth(view, stage));
    if (reach.empty()) continue;
    // Among many, somebody always looks poor by chance, so each has the benefit of the doubt.
    drafter.hope = record.acceptance[stage].Reach(reach) - bad_luck;
    drafter.chances = reach;
    drafter.offer_rate = record.acceptance[stage].offer_rate;
    if (stage == kLeaders) continue;
    // It counts only for what it adds to the leaders.
    const Drafter& led = stages_[kLeaders].drafters[i];
    const float led_tokens = std::reduce(led.chances.begin(), led.chances.end());
    drafter.needed =
        1 - led.offer_rate * std::min(led_tokens / std::reduce(reach.begin(), reach.end()), 1.0F);
    drafter.offer_rate *= drafter.needed;
    drafter.margin += led.chances.empty() ? 0 : led.offer_rate * led.chances.front();
    if (view.backlog == 0) continue;
    drafter.catch_up = std::min(view.backlog - 1, most_depth);
    if (view.backlog - 1 > most_depth)
      drafter.owed_seconds = costs_.CatchUpSeconds(view.length, view.backlog);
    record.catch_up_seconds = std::max(record.catch_up_seconds, drafter.owed_seconds);
    // Among others it goes on paying once it has caught up, since the next to come will have to.
    const double paid = record.catch_up_seconds * (1 - 1.0 / decoding_.requests);
    drafter.rent_seconds =
        rent_factor * std::max(drafter.owed_seconds / drafter.tokens_left,
                               paid / (record.answer_tokens + drafter.tokens_left));
  }
}

// Each stage in turn, on top of what those before it have added.
void StepPolicy::Search(StepLoad load, Terms terms) {
  plan_ = {};
  for (const Stage stage : {kLeaders, kWholeList}) {
    auto& [reaches, drafters, guesses] = stages_[stage];
    guesses = ChooseGuesses(costs_, load, drafters, terms, stage);
    if (guesses.tokens == 0) continue;
    plan_ = {.tokens = plan_.tokens + guesses.tokens,
             .seconds = plan_.seconds + guesses.seconds,
             .spare_seconds = guesses.spare_seconds};
    terms.most_seconds -= guesses.seconds;
    for (size_t i = 0; stage == kLeaders && i < drafters.size(); ++i) {
      load.AddNodes(drafters[i].length, drafters[i].offer_rate * guesses.counts[i]);
    }
  }
}

double StepPolicy::Gain(const Guesses& guesses) const {
  return (1 + guesses.tokens / decoding_.requests) /
         (1 + guesses.seconds / costs_.Seconds(decoding_));
}

// In a wave, the prompts to come may rule all drafts out for now. Those prompts draft once they are
// through, so that is no reason to leave them unobserved, unless observing takes their pages.
double StepPolicy::Promise(const Terms& alone) const {
  const bool may_be_held_back = plan_.tokens == 0 && experience_.limited > 0.5;
  if (!may_be_held_back || costs_.observing_share == 0 || experience_.crowding > 0)
    return Gain(plan_) / Gain(stages_[kLeaders].guesses);
  std::vector<Drafter> drafters = stages_[kWholeList].drafters;
  for (Drafter& drafter : drafters) drafter.margin = INFINITY;
  return Gain(ChooseGuesses(costs_, decoding_, drafters, alone, kWholeList));
}

// From a search in which every request may draft.
void StepPolicy::Foresee(const Terms& alone) {
  experience_.promise = std::lerp(experience_.promise, std::max(Promise(alone), 1.0), kGainStep);
  experience_.plans_since_promise = 0;
  // A load multiplies any further work by a token's time, over the part that does not grow with it.
  const double loss = costs_.observing_share * (1 + kLossByBorrowing * experience_.crowding) *
                      terms_.token_seconds / costs_.FixedSeconds(decoding_.requests);
  experience_.observing = loss <= kMarginForObserving * experience_.margin ||
                          experience_.promise - 1 >= kReturnOnObserving * loss;
}

// A newcomer waits for half of a pass. Answers that end together have none in their midst.
void StepPolicy::SpareNewcomers(Terms alone) {
  const Newcomers& newcomers = experience_.newcomers;
  const double waited = newcomers.Interrupting() * (1 - experience_.limited) / 2;
  const double bearable =
      experience_.margin * (newcomers.FirstTokenSeconds() + waited * costs_.Seconds(decoding_));
  const auto length = static_cast<int>(decoding_.keys / decoding_.requests);
  double added = 0;
  for (int round = 0; round < kRoundsForNewcomers && waited > 0 && plan_.tokens > 0; ++round) {
    const double undrafted =
        UndraftedStepSeconds(costs_, decoding_, costs_.Seconds(decoding_) / Gain(plan_),
                             experience_.limits.pass.requests);
    const auto added_by = [&](double rows) {
      StepLoad load = decoding_;
      load.AddNodes(length, rows);
      return waited * (costs_.Seconds(load) - undrafted);
    };
    // Only the guesses that are offered become rows.
    int guesses = 0;
    double rows = 0;
    for (const StagePlan& stage : stages_) {
      for (size_t i = 0; i < stage.drafters.size(); ++i) {
        guesses += stage.guesses.counts[i];
        rows += double{stage.drafters[i].offer_rate} * stage.guesses.counts[i];
      }
    }
    added = added_by(rows);
    if (added <= bearable) break;
    const auto counts = std::views::iota(1, guesses + 1);
    const auto is_bearable = [&](int count) {
      return added_by(rows * count / guesses) <= bearable;
    };
    alone.rows = bearable_rows_ =
        static_cast<int>(std::ranges::partition_point(counts, is_bearable) - counts.begin());
    Search(decoding_, alone);
  }
  experience_.added_wait =
      std::lerp(experience_.added_wait, std::clamp(added, 0.0, bearable), kGainStep);
}

// Whether drafts pay is judged on the step without its prompts.
void StepPolicy::Choose(bool foresees) {
  Terms alone = terms_;
  alone.most_seconds = INFINITY;
  if (HasPrompts()) alone.rows = experience_.limits.pass.logit_rows - decoding_.requests;
  const auto unobserved = [&](const Drafter& drafter) {
    return members_[drafter.index].unobserved > 0;
  };
  const bool all_observed = std::ranges::none_of(drafters_, unobserved);
  if (foresees || all_observed) {
    Search(decoding_, alone);
    Foresee(alone);
  }
  if (!all_observed) {
    for (Drafter& drafter : stages_[kWholeList].drafters) {
      if (unobserved(drafter)) drafter.chances = {};
    }
    Search(decoding_, alone);
  }
  SpareNewcomers(alone);
  const double gain = Gain(plan_);
  experience_.gain = std::lerp(experience_.gain, std::max(gain, 1.0), kGainStep);
  experience_.drafting = gain > (experience_.drafting ? kGainToGoOn : kGainToStart);
  if (!experience_.drafting) {
    Search(decoding_, {});
  } else if (HasPrompts()) {
    // There the limit on their time keeps everybody within the margin.
    for (StagePlan& stage : stages_) {
      for (Drafter& drafter : stage.drafters) drafter.margin = INFINITY;
    }
    Search(plain_, terms_);
  }
}

// Those that are behind catch up in pieces, the least first, in the time that the others can spare.
void StepPolicy::Grant(StepBudget& budget, Stage stage) const {
  const auto& [reaches, drafters, guesses] = stages_[stage];
  std::vector<const Drafter*> behind;
  for (size_t i = 0; i < drafters.size(); ++i) {
    const size_t index = drafters[i].index;
    if (guesses.counts[i] == 0) continue;
    if (drafters[i].owed_seconds > 0) {
      behind.push_back(&drafters[i]);
    } else {
      Ask(budget, index, stage, guesses.counts[i], members_[index].backlog);
    }
  }
  std::ranges::sort(behind, {}, &Drafter::owed_seconds);
  const double spare = behind.size() == drafters.size() ? INFINITY : plan_.spare_seconds;
  double seconds = guesses.rent_seconds + std::min(spare, terms_.most_seconds - plan_.seconds);
  for (const Drafter* drafter : behind) {
    const Member& member = members_[drafter->index];
    const auto rows =
        static_cast<int>(member.backlog * std::clamp(seconds / drafter->owed_seconds, 0.0, 1.0));
    if (rows <= experience_.limits.draft_depth) break;
    Ask(budget, drafter->index, stage, guesses.counts[member.drafter], rows);
    seconds -= drafter->owed_seconds;
  }
}

// One guess each for those that have gone longest without, as far as probes have saved up. Others
// ride along with the first for as much again, since a pass costs about the same for several.
void StepPolicy::Probe(StepBudget& budget, Stage stage) {
  double& saved = experience_.probe_seconds[stage];
  if (HasPrompts() || saved <= 0) return;
  StepLoad load = plain_;
  load.stage = stage;
  std::vector<size_t> idle;
  for (const Drafter& drafter : drafters_) {
    const RequestView& view = budget.ViewOf(drafter.index);
    const Assignment& assignment = budget.Plan().run[drafter.index];
    const int depth = std::max(assignment.depth, stage == kLeaders ? assignment.lead_depth : 0);
    load.AddNodes(view.length, assignment.nodes - 1);
    load.AddPasses(view.length, 0, depth);
    if (depth + assignment.catch_up > 0 || MostDepth(view, stage) == 0) continue;
    if (stage == kLeaders ||
        (view.unobserved == 0 && costs_.CatchUpSeconds(view.length, view.backlog) < saved))
      idle.push_back(drafter.index);
  }
  std::ranges::stable_sort(idle, {},
                           [&](size_t index) { return members_[index].record->drafted[stage]; });
  const double before = costs_.Seconds(load);
  double most = saved;
  double spent = 0;
  for (int count = 1; const size_t index : idle) {
    Member& member = members_[index];
    load.AddNodes(member.length, 1);
    ++load.drafts;
    load.AddPasses(member.length, 0, 1);
    if (stage == kWholeList) load.AddCatchUp(member.length, std::max(member.backlog - 1, 0));
    const double cost = costs_.Seconds(load) - before + count * terms_.prompt_seconds;
    if (cost > most || budget.SpareRows() == 0) break;
    if (count++ == 1) most = 2 * cost;
    spent = cost;
    member.is_probe = true;
    Ask(budget, index, stage, 1, member.backlog);
  }
  saved -= spent;
}

// Asks for what costs next to nothing to propose, since Trim will know more: the further levels of
// a proposer whose one pass gives them all, and a tree's branches.
void StepPolicy::Widen(StepBudget& budget) const {
  const std::vector<Assignment>& run = budget.Plan().run;
  auto drafting = std::ranges::count_if(
      drafters_, [&](const Drafter& drafter) { return run[drafter.index].nodes > 1; });
  std::array<bool, kStages> is_free;
  std::ranges::transform(costs_.proposers, is_free.begin(), [&](const ProposerCosts& costs) {
    return costs.later_pass.At(drafting) * experience_.limits.draft_depth <
           kNegligibleShare * terms_.token_seconds;
  });
  for (const Drafter& drafter : drafters_) {
    const Assignment& assignment = run[drafter.index];
    const RequestView& view = budget.ViewOf(drafter.index);
    if (assignment.nodes == 1) continue;
    const int most = assignment.nodes + static_cast<int>(budget.SpareRows() / drafting--);
    const bool branches = view.max_nodes > view.max_depth + 1;
    if (is_free[kLeaders] && view.lead_depth > 0) {
      budget.GrowLeadDraft(drafter.index, view.lead_depth,
                           branches ? most : std::min(most, view.lead_depth + 1));
    }
    if (assignment.depth == 0) continue;
    const int depth = is_free[kWholeList] ? view.max_depth : assignment.depth;
    budget.GrowDraft(drafter.index, depth, branches ? most : std::min(most, depth + 1));
  }
}

// Drafts come in the order of the plan, so the search goes on from the last one.
StepPolicy::Member& StepPolicy::Keep(const DraftChoice& choice) {
  while (members_[last_found_].assignment.id != choice.id)
    last_found_ = (last_found_ + 1) % members_.size();
  members_[last_found_].drafts[choice.from_leader ? kLeaders : kWholeList] =
      &drafts_.emplace_back(*choice.draft);
  return members_[last_found_];
}

std::optional<bool> StepPolicy::Suffices(const DraftChoice& offer) {
  Member& member = Keep(offer);
  if (member.drafter < 0) return std::nullopt;
  const auto& acceptance = member.record->acceptance;
  std::array<float, kMaxDraftNodes> own = {};
  std::array<float, kMaxDraftNodes> later = {};
  experience_.acceptance[kLeaders].Chances(acceptance[kLeaders], *offer.draft, own);
  acceptance[kWholeList].Reach(std::span(later).first(member.assignment.depth));
  const double gain = std::reduce(own.begin() + 1, own.end()) -
                      acceptance[kWholeList].offer_rate * std::reduce(later.begin(), later.end());
  // Alone, it would also save their passes.
  const double saved = decoding_.requests == 1 ? costs_.ProposingSeconds(Proposed()) : 0;
  return member.skips_the_rest = gain + terms_.price * saved >= 0;
}

void StepPolicy::Trim(std::span<DraftChoice> choices) {
  std::vector<float> chances(choices.size() * kMaxDraftNodes);
  std::vector<Drafter> offers;
  for (const DraftChoice& choice : choices) {
    const Member& member = Keep(choice);
    const Stage stage = choice.from_leader ? kLeaders : kWholeList;
    const auto own = std::span(chances).subspan(offers.size() * kMaxDraftNodes, choice.draft->size);
    experience_.acceptance[stage].Chances(member.record->acceptance[stage], *choice.draft, own);
    Drafter& offer = offers.emplace_back(Drafter{
        .length = member.length, .chances = own.subspan(1), .least = choice.draft->size - 1});
    if (member.drafter < 0) continue;
    const Drafter& planned = stages_[stage].drafters[member.drafter];
    const int counted = std::min(stages_[stage].guesses.counts[member.drafter], offer.least);
    offer.weight = planned.weight;
    offer.least = member.is_probe ? 1 : 0;
    // One for which the step would be too slow without its draft keeps what the plan counted on,
    // unless that now looks half as likely. Under the classic test, nothing more may have any say.
    const bool needs_draft = !HasPrompts() && plan_.seconds + plan_.tokens * terms_.prompt_seconds >
                                                  planned.margin * terms_.token_seconds;
    while ((needs_draft || choice.classic_test) && offer.least < counted &&
           2 * offer.chances[offer.least] >= planned.chances[offer.least])
      ++offer.least;
    if (choice.classic_test) offer.chances = offer.chances.first(offer.least);
  }
  int forced = 0;
  for (const Drafter& offer : offers) forced += offer.least;
  Terms terms = {
      .rows = HasPrompts() ? experience_.limits.pass.rows : std::max(bearable_rows_, forced),
      .most_seconds = terms_.most_seconds,
      .price = terms_.price};
  if (!HasPrompts() && plan_.tokens > 0) terms.most_seconds = plan_.seconds + plan_.spare_seconds;
  terms.most_seconds -= costs_.ProposingSeconds(Proposed());
  const Guesses kept = ChooseGuesses(costs_, plain_, offers, terms);
  for (size_t i = 0; i < choices.size(); ++i) choices[i].keep = 1 + kept.counts[i];
}

// The plain load with what the proposers did, or with no reports, with what they are to do.
StepLoad StepPolicy::Proposed(std::span<const RequestReport> reports) const {
  std::array<StepLoad, kStages> loads = {plain_, plain_};
  for (size_t index = 0; index < members_.size(); ++index) {
    const Member& member = members_[index];
    loads[kLeaders].AddPasses(member.length, 0, member.assignment.lead_depth);
    if (member.skips_the_rest) continue;
    const int rows = reports.empty() ? member.assignment.catch_up : reports[index].caught_up;
    loads[kWholeList].AddPasses(
        member.length, 0, rows == member.backlog ? member.assignment.depth : std::min(rows, 1));
    loads[kWholeList].AddCatchUp(member.length - member.backlog + rows, std::max(rows - 1, 0));
  }
  const Stage stage = loads[kWholeList].drafting[0] > 0 ? kWholeList : kLeaders;
  loads[stage].stage = stage;
  return loads[stage];
}

double StepPolicy::Learn(const StepReport& report) {
  StepLoad load = Proposed(report.requests);
  const double plain_seconds = costs_.Seconds(plain_);
  const double step_seconds = costs_.Seconds(decoding_);
  const double token_seconds = step_seconds / std::max(decoding_.requests, 1);
  int accepted = 0;
  for (size_t index = 0; index < members_.size(); ++index) {
    const RequestReport& outcome = report.requests[index];
    const Member& member = members_[index];
    RequestRecord& record = *member.record;
    load.AddNodes(member.length, outcome.verified);
    load.drafts += outcome.verified > 0 ? 1 : 0;
    if (const int replay = member.assignment.replay; replay > 0)
      load.AddReplay(member.length - 1 - member.unobserved + replay, replay);
    accepted += outcome.accepted;
    if (!member.decodes) {
      record.prompt_seconds += std::max(plain_seconds - step_seconds, 0.0) *
                               member.assignment.tokens / (plain_.rows - decoding_.rows);
      record.began = experience_.now;
      continue;
    }
    const Stage used = member.drafts[kWholeList] != nullptr ? kWholeList : kLeaders;
    const std::array<bool, kStages> asked = {
        member.drafts[kLeaders] != nullptr || member.assignment.lead_depth > 0,
        member.assignment.depth > 0 && !member.skips_the_rest &&
            outcome.caught_up == member.backlog};
    for (const Stage stage : {kLeaders, kWholeList}) {
      record.acceptance[stage].unjudged_tokens += 1 + outcome.accepted;
      if (!asked[stage] || outcome.source != DraftSource::kProposer) continue;
      experience_.acceptance[stage].Learn(record.acceptance[stage],
                                          stage == used ? outcome : RequestReport(),
                                          member.drafts[stage]);
      record.drafted[stage] = experience_.now;
    }
    // A probe that is accepted pays toward the next.
    if (member.is_probe)
      experience_.probe_seconds[used] +=
          outcome.accepted * token_seconds / (decoding_.requests * experience_.gain);
  }
  const double speedup = (plain_seconds + accepted * token_seconds) / costs_.Seconds(load);
  experience_.costs.Correct(load, report.times);
  return speedup;
}

}  // namespace outrider::adaptive
