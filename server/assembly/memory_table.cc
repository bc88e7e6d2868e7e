#include "server/assembly/memory_table.h"

#include <fmt/core.h>

#include <span>

namespace outrider {
namespace {

int64_t Bytes(const MemoryUse& use) {
  return static_cast<int64_t>(use.weight_bytes + use.buffer_bytes + use.kv_bytes);
}

std::string Line(const MemoryUse& use) {
  const auto gib = [](size_t bytes) { return GiB(static_cast<int64_t>(bytes)); };
  return fmt::format("  {:<14}{:>9.2f}{:>9.2f}{:>9.2f}{:>9.2f}", use.owner, gib(use.weight_bytes),
                     gib(use.buffer_bytes), gib(use.kv_bytes), GiB(Bytes(use)));
}

}  // namespace

std::vector<std::string> DescribeMemory(const EngineFacts& facts, const MemoryPlan& plan) {
  std::vector<std::string> lines = {
      fmt::format("{:<16}{:>9}{:>9}{:>9}{:>9}", "Memory, GiB", "weights", "buffers", "KV", "all")};
  MemoryUse total = {"total"};
  for (const MemoryUse& use : facts.memory) {
    lines.push_back(Line(use));
    total.weight_bytes += use.weight_bytes;
    total.buffer_bytes += use.buffer_bytes;
    total.kv_bytes += use.kv_bytes;
  }
  lines.push_back(fmt::format("{} of {:.2f}", Line(total), GiB(plan.budget_bytes)));
  lines.push_back(fmt::format("The KV pool holds {} tokens", int64_t{facts.pages} * kPageTokens));

  for (const MemoryUse& proposer : std::span(facts.memory).last(facts.proposers.size())) {
    const auto page_bytes =
        static_cast<int64_t>((total.kv_bytes - proposer.kv_bytes) / plan.page_count);
    lines.push_back(fmt::format("The memory of {} would hold the KV of {} more", proposer.owner,
                                Bytes(proposer) / page_bytes * kPageTokens));
  }
  return lines;
}

}  // namespace outrider
