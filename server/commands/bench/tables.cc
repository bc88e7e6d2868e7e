#include "server/commands/bench/tables.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "server/commands/bench/gain.h"
#include "server/commands/bench/summary.h"
#include "server/commands/bench/text.h"
#include "server/commands/bench/verdict.h"

namespace outrider::bench {
namespace {

std::string Share(bool known, double share) { return known ? fmt::format("{:.2f}", share) : "-"; }

// Three digits, or all of the whole ones.
std::string Number(double value) {
  return fmt::format("{:.{}f}", value, value < 10 ? 2 : value < 100 ? 1 : 0);
}

std::string WithSpread(double value, bool has_spread, double spread) {
  return Number(value) + (has_spread ? fmt::format(" ±{:.0f}%", 100 * spread) : "");
}

std::vector<std::string> TimingRow(const Cell& cell, bool on) {
  const Side& side = on ? cell.on() : cell.off();
  const Figures& figures = side.figures();
  const Figures& spread = side.spread();
  std::vector<std::string> row = {on ? LoadOf(cell) : "", on ? TemperatureOf(cell) : "",
                                  on ? "on" : "off"};
  const auto add_times = [&](bool known, const Figures::Percentiles& times, bool has_spread,
                             double p50_spread) {
    row.push_back(known ? WithSpread(times.p50(), has_spread, p50_spread) : "-");
    row.push_back(known ? Number(times.p95()) : "-");
    row.push_back(known ? Number(times.p99()) : "-");
  };
  add_times(figures.has_ttft(), figures.ttft(), spread.has_ttft(), spread.ttft().p50());
  add_times(figures.has_tpot(), figures.tpot(), spread.has_tpot(), spread.tpot().p50());
  row.push_back(figures.has_throughput()
                    ? WithSpread(figures.throughput(), spread.has_throughput(), spread.throughput())
                    : "-");
  row.push_back(fmt::format("{}/{}", CountFailed(side.failures()), side.requests()));
  return row;
}

std::string RuleOfThumb(const Verdict& verdict) {
  switch (verdict.rule_of_thumb()) {
    case Verdict::HELPS:
      return "wins";
    case Verdict::HURTS:
      return "loses";
    case Verdict::BREAK_EVEN:
      return "unsure";
    default:
      return verdict.has_acceptance() ? "not for trees" : "-";
  }
}

std::string DescribeServer(const Server& server) {
  std::string text = fmt::format("{} at {}", OneLine(server.model()), server.url());
  if (!server.proposers().empty())
    text += fmt::format(", drafting with {}", fmt::join(server.proposers(), " and "));
  if (server.has_kv_tokens())
    text += fmt::format(", with KV for {:.0f} tokens", server.kv_tokens());
  return text;
}

}  // namespace

std::string LoadOf(const Cell& cell) {
  if (cell.has_request_rate()) return fmt::format("{} a second", cell.request_rate());
  return fmt::format("{} stream{}", cell.concurrency(), cell.concurrency() == 1 ? "" : "s");
}

std::string TemperatureOf(const Cell& cell) {
  return cell.temperatures_size() == 1 ? fmt::to_string(cell.temperatures(0)) : "mixed";
}

std::string NameOf(const Cell& cell) {
  return fmt::format("{}, {}{}", LoadOf(cell), cell.temperatures_size() == 1 ? "T=" : "",
                     TemperatureOf(cell));
}

std::string NameOf(Verdict::Kind kind) {
  switch (kind) {
    case Verdict::HELPS:
      return "helps";
    case Verdict::BREAK_EVEN:
      return "break-even";
    case Verdict::HURTS:
      return "hurts";
    case Verdict::CANNOT_TELL:
      return "cannot tell";
    default:
      return "no verdict";
  }
}

std::string MeasureOf(const Method& method) {
  if (method.slo() == "throughput") return method.slo();
  return method.slo() == "ttft" ? "time to first token at P50" : "time per output token at P50";
}

std::vector<std::string> Introduction(const Result& result) {
  const Method& method = result.method();
  std::vector<std::string> lines = {
      fmt::format("On: {}.{}", DescribeServer(result.server()),
                  method.fixed() ? " Drafts have a fixed length." : ""),
      result.has_baseline() ? fmt::format("Off: {}.", DescribeServer(result.baseline()))
                            : "Off: the same server, with drafts turned off for each request."};
  if (result.server().foreign()) {
    lines.emplace_back(
        "The first server does not report its drafts, so a gain may have any cause.");
  }
  if (const double ours = result.server().kv_tokens(), theirs = result.baseline().kv_tokens();
      ours > 0 && theirs > 0 && result.baseline().proposers().empty() &&
      result.server().foreign() == result.baseline().foreign()) {
    lines.push_back(
        ours < theirs
            ? fmt::format("Speculation costs {:.0f} tokens of KV, {:.0f}% of the baseline's.",
                          theirs - ours, 100 * (1 - ours / theirs))
            : "Speculation costs no KV here.");
  }
  lines.push_back(fmt::format("Prompts: {}, {}. Runs on each side of a cell: {}. Started at {}.",
                              method.prompt_count(),
                              method.prompt_files().empty()
                                  ? "built in"
                                  : fmt::format("from {}", fmt::join(method.prompt_files(), ", ")),
                              method.repeats(), result.started_at()));
  if (!method.replaced_fields().empty()) {
    lines.push_back(fmt::format("Set by bench or its flags, in place of the lines' own: {}.",
                                fmt::join(method.replaced_fields(), ", ")));
  }
  if (result.interrupted())
    lines.emplace_back("The sweep was interrupted: this is what had ended.");
  return lines;
}

std::string Headline(const Result& result) {
  std::map<Verdict::Kind, int> counts;
  int failed = 0;
  for (const Cell& cell : result.cells()) {
    ++counts[cell.verdict().kind()];
    failed += CountFailed(cell.on().failures()) + CountFailed(cell.off().failures());
  }
  for (const Acceptance& one : result.acceptance()) failed += CountFailed(one.failures());
  const int untold = counts[Verdict::CANNOT_TELL];
  counts.erase(Verdict::CANNOT_TELL);
  std::vector<std::string> parts;
  for (const auto& [kind, count] : counts) {
    const std::string verb = kind == Verdict::BREAK_EVEN ? "is break-even"
                             : kind == Verdict::NONE     ? "has no verdict"
                                                         : NameOf(kind);
    parts.push_back(fmt::format("{} in {}", verb, count));
  }
  const std::string cells =
      fmt::format("{} cell{}", result.cells_size(), result.cells_size() == 1 ? "" : "s");
  std::string text = "No cell was measured.";
  if (!parts.empty()) {
    text = fmt::format("Of {}, speculation {}.", cells, fmt::join(parts, ", "));
    if (untold > 0) text += fmt::format(" Cannot tell in {}.", untold);
  } else if (untold > 0) {
    text = fmt::format("Cannot tell whether speculation pays, in {} of {}.", untold, cells);
  }
  if (failed > 0) text += fmt::format(" Failed requests: {}.", failed);
  for (const Comparison::Change& change : result.comparison().changes()) {
    if (!change.dropped()) continue;
    return text + (result.comparison().unlike()
                       ? " Acceptance is lower than earlier, but on other requests or drafts."
                       : " Acceptance has dropped since the earlier result.");
  }
  return text;
}

Table VerdictTable(const Result& result) {
  Table table = {
      "Verdicts, by " + MeasureOf(result.method()),
      {"Load", "Temperature", "Verdict", ">Gain", ">95% sure", ">Acceptance", "Rule of thumb"}};
  for (const Cell& cell : result.cells()) {
    const Verdict& verdict = cell.verdict();
    table.rows.push_back(
        {LoadOf(cell), TemperatureOf(cell), NameOf(verdict.kind()),
         verdict.has_gain() ? fmt::format("{:.2f}×", verdict.gain()) : "-",
         verdict.has_least_gain()
             ? fmt::format("{:.2f} to {:.2f}", verdict.least_gain(), verdict.most_gain())
             : "-",
         Share(verdict.has_acceptance(), verdict.acceptance()), RuleOfThumb(verdict)});
    for (const std::string& remark : verdict.remarks())
      table.warnings.push_back(NameOf(cell) + ": " + remark);
  }
  if (table.rows.empty()) return table;
  table.notes = {
      fmt::format("A gain above 1 means that speculation is better. The rule of thumb says that "
                  "acceptance under {} loses and over {} wins; the verdict is what was measured.",
                  kLosingAcceptance, kWinningAcceptance)};
  const auto is_untold = [](const Cell& cell) {
    return cell.verdict().kind() == Verdict::CANNOT_TELL;
  };
  if (result.method().repeats() < kLeastRuns) {
    table.warnings.emplace_back("Under three runs cannot tell a gain from noise: raise --repeats.");
  } else if (std::ranges::any_of(result.cells(), is_untold)) {
    table.warnings.emplace_back(
        "Where the runs are too uneven to tell, raise --repeats or --num-requests, on a quiet "
        "machine.");
  }
  return table;
}

Table TimingTable(const Result& result) {
  Table table = {"Times, in milliseconds",
                 {"Load", "Temp.", "Side", ">TTFT P50", ">P95", ">P99", ">TPOT P50", ">P95", ">P99",
                  ">Tokens/s", ">Failed"}};
  for (const Cell& cell : result.cells()) {
    table.rows.push_back(TimingRow(cell, true));
    table.rows.push_back(TimingRow(cell, false));
  }
  if (table.rows.empty()) return table;
  table.notes = {
      "TTFT is time to first token, and TPOT time per output token. ± is half the range of the "
      "runs."};
  return table;
}

Table AcceptanceTable(const Result& result) {
  const Method& method = result.method();
  Table table = {
      fmt::format("Acceptance, at a fixed draft length{}",
                  method.has_draft_tokens() ? fmt::format(" of {}", method.draft_tokens()) : ""),
      {"Temperature", ">Overall", ">P10", ">P50", ">P90", ">Tokens a draft", ">No drafts",
       ">Failed"}};
  for (const Acceptance& one : result.acceptance()) {
    const bool known = one.has_overall();
    table.rows.push_back(
        {fmt::to_string(one.temperature()), Share(known, one.overall()), Share(known, one.p10()),
         Share(known, one.p50()), Share(known, one.p90()),
         Share(known, 1 + static_cast<double>(one.accepted_tokens()) / std::max(one.drafts(), 1)),
         fmt::format("{}/{}", one.requests_without_drafts(), one.requests()),
         fmt::format("{}/{}", CountFailed(one.failures()), one.requests())});
  }
  if (table.rows.empty()) return table;
  table.notes = {"Accepted ÷ drafted tokens. Percentiles are over the requests that drafted."};
  return table;
}

Table ComparisonTable(const Result& result) {
  const Comparison& comparison = result.comparison();
  Table table = {"Acceptance against " + comparison.file(),
                 {"Temperature", ">Earlier", ">Now", ">Points"}};
  for (const Comparison::Change& change : comparison.changes()) {
    const double points = 100 * (change.now() - change.earlier());
    table.rows.push_back({fmt::to_string(change.temperature()), Share(true, change.earlier()),
                          Share(true, change.now()), fmt::format("{:+.1f}", points)});
    if (!change.dropped()) continue;
    table.warnings.push_back(fmt::format("Acceptance dropped by {:.1f} points at temperature {}.",
                                         -points, change.temperature()));
  }
  if (!table.rows.empty() && table.warnings.empty()) {
    table.notes.push_back(fmt::format("None fell by over {:.0f} points.", 100 * kNoticeableDrop));
  }
  table.notes.insert(table.notes.end(), comparison.remarks().begin(), comparison.remarks().end());
  return table;
}

Table FailureTable(const Result& result) {
  Table table = {"Failed requests", {"Where", ">Requests", "First prompt", "Cause"}};
  const auto add = [&](const std::string& where, const auto& failures) {
    for (const Failure& failure : failures) {
      table.rows.push_back(
          {where, fmt::to_string(failure.requests()), failure.first_prompt(), failure.cause()});
    }
  };
  for (const Acceptance& one : result.acceptance())
    add(fmt::format("acceptance, T={}", one.temperature()), one.failures());
  for (const Cell& cell : result.cells()) {
    add(NameOf(cell) + ", on", cell.on().failures());
    add(NameOf(cell) + ", off", cell.off().failures());
  }
  return table;
}

Table PromptTable(const Result& result) {
  Table table = {"Acceptance by prompt, from the lowest"};
  for (const Acceptance& one : result.acceptance())
    table.headers.push_back(fmt::format(">T={}", one.temperature()));
  table.headers.insert(table.headers.end(), {"From", "Prompt"});
  std::multimap<double, std::vector<std::string>> by_total;
  for (int i = 0; i < result.prompts_size() && !result.acceptance().empty(); ++i) {
    std::vector<std::string> row;
    double total = 0;
    for (const Acceptance& one : result.acceptance()) {
      const bool drafted = one.by_prompt().contains(i);
      const double share = drafted ? one.by_prompt().at(i) : 0;
      row.push_back(Share(drafted, share));
      total += share;
    }
    row.insert(row.end(), {result.prompts(i).source(), result.prompts(i).text()});
    by_total.emplace(total, std::move(row));
  }
  for (auto& [total, row] : by_total) table.rows.push_back(std::move(row));
  return table;
}

std::string TerminalReport(const Result& result) {
  std::string text;
  for (const std::string& line : Introduction(result)) text += Wrap(line);
  for (const Table& table : {TimingTable(result), AcceptanceTable(result), ComparisonTable(result),
                             FailureTable(result), VerdictTable(result)}) {
    if (!table.IsEmpty()) text += '\n' + ToText(table);
  }
  return text + '\n' + Wrap(Headline(result));
}

}  // namespace outrider::bench
