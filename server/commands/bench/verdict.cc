#include "server/commands/bench/verdict.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <optional>

#include "server/commands/bench/gain.h"
#include "server/commands/bench/summary.h"

namespace outrider::bench {
namespace {

// Of a side's requests. Beyond it, the sides' times are of different work.
constexpr double kMostUnevenFailures = 0.1;

constexpr Yardstick kThroughput = {[](const Figures& of) { return of.throughput(); }, true};
constexpr Yardstick kTtftP50 = {[](const Figures& of) { return of.ttft().p50(); }};
constexpr Yardstick kTtftP99 = {[](const Figures& of) { return of.ttft().p99(); }};
constexpr Yardstick kTpotP50 = {[](const Figures& of) { return of.tpot().p50(); }};
constexpr Yardstick kTpotP99 = {[](const Figures& of) { return of.tpot().p99(); }};

void JudgeGain(const Cell& cell, Slo slo, Verdict& verdict) {
  const std::optional<Gain> gain = MeasureGain(cell, slo == Slo::kThroughput ? kThroughput
                                                     : slo == Slo::kTtft     ? kTtftP50
                                                                             : kTpotP50);
  if (!gain) {
    verdict.add_remarks(
        "Nothing can be compared: one side's requests failed, or came in one piece.");
    return;
  }
  verdict.set_kind(gain->Kind());
  verdict.set_gain(gain->overall);
  verdict.mutable_run_gains()->Add(gain->runs.begin(), gain->runs.end());
  if (gain->interval) {
    verdict.set_least_gain(gain->interval->least);
    verdict.set_most_gain(gain->interval->most);
  } else if (cell.on().runs_size() >= kLeastRuns) {
    verdict.add_remarks(fmt::format("Only {} of the runs can be compared.", gain->runs.size()));
  }
}

// A difference is speculation's only if one side drafted, and the other did not.
void WeighDrafts(const Cell& cell, const Result& result, Verdict& verdict) {
  const Server& server = result.server();
  if (!verdict.has_gain() || server.foreign()) return;
  const int64_t drafted = cell.on().drafted_tokens();
  if (cell.off().drafted_tokens() > 0) {
    verdict.set_kind(Verdict::NONE);
    verdict.add_remarks(
        "The off side drafted too, as if a gateway dropped the request's "
        "speculation field: give --baseline-url.");
  } else if (drafted == 0 && server.has_kv_tokens() && server.proposers().empty()) {
    verdict.set_kind(Verdict::NONE);
    verdict.add_remarks("The server has no proposer, and drafted nothing.");
  } else if (drafted < cell.on().requests() - CountFailed(cell.on().failures())) {
    // Less than a token for each request, as from a scheduler's probes, cannot explain a gain. It
    // can a loss: a proposer costs memory and time even so.
    if (verdict.kind() == Verdict::HELPS) verdict.set_kind(Verdict::CANNOT_TELL);
    verdict.add_remarks(
        fmt::format("The server drafted {}nothing here.", drafted > 0 ? "next to " : ""));
  }
}

void WeighFailures(const Cell& cell, Verdict& verdict) {
  const int on = CountFailed(cell.on().failures());
  const int off = CountFailed(cell.off().failures());
  if (on == off) return;
  verdict.add_remarks(
      fmt::format("Failed requests: {} with speculation, and {} without.", on, off));
  const auto& runs = cell.on().failed_in_runs();
  if (runs.size() > 1 &&
      std::equal(runs.begin(), runs.end(), cell.off().failed_in_runs().begin(), std::greater())) {
    verdict.set_kind(Verdict::HURTS);
  } else if (std::abs(on - off) > kMostUnevenFailures * cell.on().requests()) {
    verdict.set_kind(Verdict::NONE);
  }
}

void RemarkOnTail(std::string_view measure, const std::optional<Gain>& middle,
                  const std::optional<Gain>& tail, Verdict& verdict) {
  if (!middle || !tail || middle->Kind() != Verdict::HELPS || tail->Kind() != Verdict::HURTS)
    return;
  verdict.add_remarks(
      fmt::format("Better P50, worse P99: {} is {:.0f}% shorter at P50, and {:.0f}% longer at P99.",
                  measure, 100 * (1 - 1 / middle->overall), 100 * (1 / tail->overall - 1)));
}

// A tree's tokens are alternatives, so most of them are rejected however well it does.
bool DraftsTrees(const Acceptance& acceptance, const Method& method) {
  return method.has_draft_tokens() &&
         acceptance.drafted_tokens() > int64_t{acceptance.drafts()} * method.draft_tokens();
}

void ApplyRuleOfThumb(const Cell& cell, const Result& result, Verdict& verdict) {
  double accepted = 0;
  double drafted = 0;
  // Its trees are often smaller than their greatest depth.
  bool trees = std::ranges::count(result.server().proposers(), "suffix") > 0;
  for (const Acceptance& one : result.acceptance()) {
    if (std::count(cell.temperatures().begin(), cell.temperatures().end(), one.temperature()) == 0)
      continue;
    accepted += one.accepted_tokens();
    drafted += one.drafted_tokens();
    trees = trees || DraftsTrees(one, result.method());
  }
  if (drafted == 0) return;
  verdict.set_acceptance(accepted / drafted);
  if (trees) return;
  verdict.set_rule_of_thumb(verdict.acceptance() < kLosingAcceptance    ? Verdict::HURTS
                            : verdict.acceptance() > kWinningAcceptance ? Verdict::HELPS
                                                                        : Verdict::BREAK_EVEN);
}

}  // namespace

Verdict Judge(const Cell& cell, Slo slo, const Result& result) {
  Verdict verdict;
  JudgeGain(cell, slo, verdict);
  WeighDrafts(cell, result, verdict);
  WeighFailures(cell, verdict);
  if (slo == Slo::kThroughput && cell.has_request_rate()) {
    if (verdict.kind() == Verdict::BREAK_EVEN) verdict.set_kind(Verdict::CANNOT_TELL);
    verdict.add_remarks("While the server keeps up, throughput only repeats the rate of arrivals.");
  }
  RemarkOnTail("time to first token", MeasureGain(cell, kTtftP50), MeasureGain(cell, kTtftP99),
               verdict);
  RemarkOnTail("time per output token", MeasureGain(cell, kTpotP50), MeasureGain(cell, kTpotP99),
               verdict);
  if (cell.different_answers() > 0) {
    verdict.add_remarks(fmt::format("{} of {} answers differ between the sides.",
                                    cell.different_answers(), cell.on().requests()));
  }
  ApplyRuleOfThumb(cell, result, verdict);
  return verdict;
}

Comparison Compare(const Result& earlier, const Result& now) {
  Comparison comparison;
  for (const Acceptance& ours : now.acceptance()) {
    const auto theirs = std::find_if(
        earlier.acceptance().begin(), earlier.acceptance().end(),
        [&](const Acceptance& one) { return one.temperature() == ours.temperature(); });
    if (theirs == earlier.acceptance().end() || !theirs->has_overall()) {
      comparison.add_remarks(
          fmt::format("It has no acceptance at temperature {}.", ours.temperature()));
    } else if (CountFailed(ours.failures()) == ours.requests()) {
      comparison.add_remarks(
          fmt::format("Every request failed at temperature {}.", ours.temperature()));
    } else {
      Comparison::Change& change = *comparison.add_changes();
      change.set_temperature(ours.temperature());
      change.set_earlier(theirs->overall());
      change.set_now(ours.overall());
      change.set_dropped(change.earlier() - change.now() > kNoticeableDrop + 1e-9);
    }
  }
  if (now.server().foreign()) comparison.add_remarks("This server does not report acceptance.");
  if (earlier.method().requests_hash() != now.method().requests_hash()) {
    comparison.set_unlike(true);
    comparison.add_remarks(
        "Its prompts, their number, their lengths or the seed differ, which changes acceptance.");
  }
  if (earlier.method().has_draft_tokens() && now.method().has_draft_tokens() &&
      earlier.method().draft_tokens() != now.method().draft_tokens()) {
    comparison.set_unlike(true);
    comparison.add_remarks(fmt::format(
        "Its drafts were {} tokens long, and these are {}: longer ones accept a smaller share.",
        earlier.method().draft_tokens(), now.method().draft_tokens()));
  }
  return comparison;
}

}  // namespace outrider::bench
