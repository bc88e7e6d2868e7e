#include "server/commands/plan/report.h"

#include <fmt/format.h>

#include "server/commands/text_table.h"

namespace outrider::plan {
namespace {

using Row = std::vector<std::string>;

std::string Gigabytes(double bytes) { return fmt::format("{:.1f} GB", bytes / 1e9); }

std::string Mark(bool is_as_given) { return is_as_given ? "<- as given" : ""; }

// Each puts the columns for what fits between its two.
Row FitHeaders(Row before, const Findings& findings, const Row& after) {
  before.insert(before.end(), {">KV tokens", ">Context",
                               fmt::format(">Requests of {}", findings.request_tokens)});
  before.insert(before.end(), after.begin(), after.end());
  return before;
}

Row FitRow(Row before, const Findings& findings, const Capacity& capacity, const Row& after) {
  if (capacity.refusal.empty()) {
    before.insert(before.end(), {fmt::to_string(capacity.KvTokens()),
                                 fmt::to_string(capacity.facts.limits.pass.context),
                                 fmt::to_string(capacity.Requests(findings.request_tokens))});
  } else {
    before.insert(before.end(), {"does not fit", "-", "-"});
  }
  before.insert(before.end(), after.begin(), after.end());
  return before;
}

std::string Heading(const Findings& findings) {
  const int replicas = findings.replicas;
  return fmt::format(
      "{} on {} × {} of {:.1f} GiB{}", findings.model, findings.ranks * replicas,
      findings.card.name.empty() ? "a GPU" : findings.card.name, findings.card.gibibytes,
      replicas > 1 ? fmt::format(", as {} replicas. Figures are for each", replicas) : "");
}

Table VariantTable(const Findings& findings) {
  Table table = {.title = Heading(findings),
                 .headers = FitHeaders({"Target", "Draft", ">Weights"}, findings, {""}),
                 .warnings = findings.warnings,
                 .notes = findings.notes};
  for (const auto& [variant, capacity] : findings.variants) {
    const char* draft = variant.config.proposers().empty() ? "without" : "with";
    table.rows.push_back(FitRow({variant.precision, draft, Gigabytes(capacity.Weights())}, findings,
                                capacity, {Mark(variant.is_as_given)}));
  }
  return table;
}

std::string Cell(const BreakEvenAt& at) {
  return at.even ? fmt::format("{:.2f} ({:.2f})", at.even->share, at.even->chance) : "never";
}

Table BreakEvenTable(const Findings& findings, const ProposerAdvice& advice) {
  Table table = {fmt::format("Break-even acceptance, estimated for the target's weights: {}",
                             findings.advised_precision),
                 {">Requests"}};
  int requests = 0;
  for (const BreakEvenAt& at : advice.break_even) {
    if (std::exchange(requests, at.load.requests) != at.load.requests)
      table.rows.push_back({fmt::to_string(requests)});
    if (table.rows.size() == 1)
      table.headers.push_back(fmt::format(">Drafts of {}", at.load.draft_tokens));
    table.rows.back().push_back(Cell(at));
  }
  table.notes = {fmt::format(
      "Accepted ÷ drafted tokens, as outrider bench measures it; in brackets, each token's chance. "
      "For chains, and contexts of {} tokens{}. Prefill and traffic between GPUs are left out.",
      findings.request_tokens, findings.card.name.empty() ? ", at an H100's speed" : "")};
  return table;
}

Table PlacementTable(const Findings& findings, const ProposerAdvice& advice) {
  Table table = {
      fmt::format("Where the draft runs, for the target's weights: {}", findings.advised_precision),
      FitHeaders({"Draft on", ">On rank 0"}, findings, {">Break-even", ""})};
  for (const DraftPlacement& placement : advice.placements) {
    const std::string ranks =
        placement.ranks == 1 ? "rank 0" : fmt::format("{} ranks", placement.ranks);
    table.rows.push_back(FitRow({ranks, Gigabytes(placement.weights_on_one_gpu)}, findings,
                                placement.capacity,
                                {Cell(placement.alone), Mark(placement.is_as_given)}));
  }
  table.notes = {fmt::format(
      "The fullest rank sets the KV of all. Break-even is for one request and drafts of {}, and "
      "leaves out a spread draft's traffic. {}",
      advice.placements.front().alone.load.draft_tokens,
      advice.placements.size() > 1 ? "--speculative-draft-tensor-parallel-size chooses."
                                   : "The ranks do not divide this draft.")};
  return table;
}

std::string Describe(const Findings& findings, const ProposerAdvice& advice) {
  std::string text = fmt::format("Proposer: {}{}{}\n", advice.name,
                                 advice.model.empty() ? "" : ", ", advice.model);
  for (const std::string& note : advice.notes) text += Wrap(note, "  ");
  text += '\n' + ToText(BreakEvenTable(findings, advice));
  if (!advice.placements.empty()) text += '\n' + ToText(PlacementTable(findings, advice));
  return text;
}

std::string Verdict(const std::vector<std::string>& obstacles) {
  if (obstacles.empty())
    return "As given, the server would start, if the weights are what config.json says.\n";
  std::string text = "As given, the server would not start:\n";
  for (const std::string& obstacle : obstacles) text += Wrap(obstacle, "  - ");
  return text;
}

}  // namespace

std::string TextReport(const std::vector<std::string>& obstacles, const Findings& findings) {
  std::string text = ToText(VariantTable(findings));
  if (const auto& memory = findings.AsGiven().capacity.memory_table; !memory.empty())
    text += fmt::format("\nAs given:\n{}\n", fmt::join(memory, "\n"));
  for (const ProposerAdvice& advice : findings.proposers) text += '\n' + Describe(findings, advice);
  return text + '\n' + Verdict(obstacles);
}

}  // namespace outrider::plan
