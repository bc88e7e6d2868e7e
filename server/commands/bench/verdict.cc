#include "server/commands/bench/verdict.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <optional>

#include "server/commands/bench/summary.h"

namespace outrider::bench {
namespace {

// Of the runs, which must each show a gain or a loss for it to count.
constexpr double kAgreeingShare = 0.8;
// Of a side's requests. Beyond it, the sides' times are of different work.
constexpr double kMostUnevenFailures = 0.1;

std::optional<double> Ratio(double above, double below) {
  if (above > 0 && below > 0) return above / below;
  return std::nullopt;
}

std::optional<double> Gain(const Figures& on, const Figures& off, Slo slo) {
  if (slo == Slo::kThroughput) return Ratio(on.throughput(), off.throughput());
  if (slo == Slo::kTtft) return Ratio(off.ttft().p50(), on.ttft().p50());
  return Ratio(off.tpot().p50(), on.tpot().p50());
}

Verdict::Kind KindOf(double gain) {
  if (gain >= kNoticeableGain) return Verdict::HELPS;
  return gain <= 1 / kNoticeableGain ? Verdict::HURTS : Verdict::BREAK_EVEN;
}

void JudgeGain(const Cell& cell, Slo slo, Verdict& verdict) {
  const std::optional<double> gain = Gain(cell.on().figures(), cell.off().figures(), slo);
  if (!gain) {
    verdict.add_remarks(
        "Nothing can be compared: one side's requests failed, or came in one piece.");
    return;
  }
  verdict.set_gain(*gain);
  const Verdict::Kind kind = KindOf(*gain);
  int agreeing = 0;
  for (int i = 0; i < cell.on().runs_size(); ++i) {
    const std::optional<double> run_gain = Gain(cell.on().runs(i), cell.off().runs(i), slo);
    if (!run_gain) continue;
    verdict.add_run_gains(*run_gain);
    if (KindOf(*run_gain) == kind) ++agreeing;
  }
  if (kind == Verdict::BREAK_EVEN || agreeing >= kAgreeingShare * verdict.run_gains_size()) {
    verdict.set_kind(kind);
    return;
  }
  verdict.set_kind(Verdict::BREAK_EVEN);
  verdict.add_remarks(
      fmt::format("Too uneven to tell: only {} of {} runs show a {}. Raise --num-requests.",
                  agreeing, verdict.run_gains_size(), kind == Verdict::HELPS ? "gain" : "loss"));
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

void RemarkOnTail(std::string_view measure, const Figures::Percentiles& on,
                  const Figures::Percentiles& off, Verdict& verdict) {
  const std::optional<double> middle = Ratio(off.p50(), on.p50());
  const std::optional<double> tail = Ratio(off.p99(), on.p99());
  if (!middle || KindOf(*middle) != Verdict::HELPS || KindOf(*tail) != Verdict::HURTS) return;
  verdict.add_remarks(
      fmt::format("Better P50, worse P99: {} is {:.0f}% shorter at P50, and {:.0f}% longer at P99.",
                  measure, 100 * (1 - 1 / *middle), 100 * (1 / *tail - 1)));
}

// A tree's tokens are alternatives, so most of them are rejected however well it does.
bool DraftsTrees(const Acceptance& acceptance, const Method& method) {
  return method.has_draft_tokens() &&
         acceptance.drafted_tokens() > int64_t{acceptance.drafts()} * method.draft_tokens();
}

void ApplyRuleOfThumb(const Cell& cell, const Result& result, Verdict& verdict) {
  double accepted = 0;
  double drafted = 0;
  bool trees = false;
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
  // Less than a token for each request, as from a scheduler's probes, cannot explain a difference.
  const int64_t drafted = cell.on().drafted_tokens();
  if (verdict.has_gain() && drafted < cell.on().requests() - CountFailed(cell.on().failures())) {
    // Against a baseline, the proposer's memory alone can hurt.
    if (verdict.kind() == Verdict::HELPS || !result.has_baseline())
      verdict.set_kind(Verdict::BREAK_EVEN);
    verdict.add_remarks(
        fmt::format("The server drafted {}nothing here.", drafted > 0 ? "next to " : ""));
  }
  WeighFailures(cell, verdict);
  if (slo == Slo::kThroughput && cell.has_request_rate()) {
    verdict.add_remarks("While the server keeps up, throughput only repeats the rate of arrivals.");
  }
  const Figures& on = cell.on().figures();
  const Figures& off = cell.off().figures();
  RemarkOnTail("time to first token", on.ttft(), off.ttft(), verdict);
  RemarkOnTail("time per output token", on.tpot(), off.tpot(), verdict);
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
  if (earlier.method().requests_hash() != now.method().requests_hash()) {
    comparison.add_remarks(
        "Its prompts, their number, their lengths or the seed differ, which changes acceptance.");
  }
  if (earlier.method().has_draft_tokens() && now.method().has_draft_tokens() &&
      earlier.method().draft_tokens() != now.method().draft_tokens()) {
    comparison.add_remarks(fmt::format(
        "Its drafts were {} tokens long, and these are {}: longer ones accept a smaller share.",
        earlier.method().draft_tokens(), now.method().draft_tokens()));
  }
  return comparison;
}

}  // namespace outrider::bench
