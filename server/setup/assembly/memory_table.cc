#include "server/setup/assembly/memory_table.h"

#include <fmt/core.h>

#include <algorithm>
#include <span>

namespace outrider {
namespace {

int64_t Bytes(const MemoryUse& use) {
  return static_cast<int64_t>(use.weight_bytes + use.buffer_bytes + use.kv_bytes + use.state_bytes);
}

std::string Line(const MemoryUse& use) {
  const auto gib = [](size_t bytes) { return GiB(static_cast<int64_t>(bytes)); };
  return fmt::format("  {:<14}{:>9.2f}{:>9.2f}{:>9.2f}{:>9.2f}", use.owner, gib(use.weight_bytes),
                     gib(use.buffer_bytes), gib(use.kv_bytes + use.state_bytes), GiB(Bytes(use)));
}

MemoryUse Total(std::span<const MemoryUse> uses) {
  MemoryUse total = {"total"};
  for (const MemoryUse& use : uses) {
    total.weight_bytes += use.weight_bytes;
    total.buffer_bytes += use.buffer_bytes;
    total.kv_bytes += use.kv_bytes;
    total.state_bytes += use.state_bytes;
  }
  return total;
}

void AddTable(const std::string& title, std::span<const MemoryUse> uses, int64_t budget,
              std::vector<std::string>& lines) {
  lines.push_back(
      fmt::format("{:<16}{:>9}{:>9}{:>9}{:>9}", title, "weights", "buffers", "KV", "all"));
  for (const MemoryUse& use : uses) lines.push_back(Line(use));
  lines.push_back(fmt::format("{} of {:.2f}", Line(Total(uses)), GiB(budget)));
}

}  // namespace

std::vector<std::string> DescribeMemory(const EngineFacts& facts, const MemoryPlan& plan) {
  std::vector<std::string> lines;
  const auto others = std::span(plan.budget_bytes).subspan(1);
  AddTable(others.empty() ? "Memory, GiB" : "Rank 0, GiB", facts.memory, plan.budget_bytes.front(),
           lines);
  if (!others.empty()) {
    AddTable(others.size() == 1 ? "Rank 1" : fmt::format("Ranks 1-{}, each", others.size()),
             facts.memory_of_other_ranks, std::ranges::min(others), lines);
  }
  lines.push_back(fmt::format("The KV pool holds {} tokens{}", int64_t{facts.pages} * kPageTokens,
                              facts.kv_type == DType::kFloat8 ? ", in FP8" : ""));
  if (const WindowLayout& windows = facts.windows; windows.parts > 0) {
    const int context = facts.limits.pass.context;
    const double page_gib = GiB(static_cast<int64_t>(Total(facts.memory).kv_bytes)) / facts.pages;
    const double all = page_gib * PagesFor(context);
    lines.push_back(fmt::format(
        "Windows give back what is over {} tokens old, so a request of {} tokens takes {:.2f} GiB "
        "of it and not {:.2f}, and up to {:.2f} while its prompt is read",
        windows.window, context, all * windows.KeptShare(context), all,
        page_gib * windows.PagesToServe(context)));
  }
  if (facts.states > 0) {
    const int requests = facts.limits.pass.requests;
    lines.push_back(
        fmt::format("Recurrent states take {:.2f} GiB of the target's KV: one for each of {} "
                    "requests, and {} more for the prefix cache",
                    GiB(static_cast<int64_t>(facts.memory.front().state_bytes)), requests,
                    facts.states - requests));
  }

  for (const MemoryUse& proposer : std::span(facts.memory).last(facts.proposers.size())) {
    const auto page_bytes =
        static_cast<int64_t>((Total(facts.memory).kv_bytes - proposer.kv_bytes) / plan.page_count);
    if (Bytes(proposer) < page_bytes) continue;
    lines.push_back(fmt::format("The memory of {}{} would hold the KV of {} more", proposer.owner,
                                others.empty() ? "" : " on rank 0",
                                Bytes(proposer) / page_bytes * kPageTokens));
  }
  if (!facts.proposers.empty() && facts.proposers.back().pages_in_a_loan > 0) {
    lines.push_back(
        fmt::format("For requests that draft, {} borrows 1 page of the pool for every {} of theirs",
                    facts.proposers.back().name, facts.proposers.back().pages_in_a_loan));
  }
  return lines;
}

}  // namespace outrider
