#include "server/setup/flags/draft_limits.h"

#include <algorithm>
#include <vector>

#include "outrider/draft.h"

namespace outrider {
namespace {

struct BatchRange {
  int low;
  int high;
  int tokens;
};

std::vector<BatchRange> ReadRanges(const FlagValue& value) {
  constexpr std::string_view kForm = "a list of [low, high, tokens]";
  std::vector<BatchRange> ranges;
  for (const FlagValue& item : value.Items(kForm)) {
    std::vector<FlagValue> parts = item.Items("[low, high, tokens]");
    if (parts.size() != 3) value.Refuse(kForm);
    parts[0].source = "a range's start in " + value.source;
    parts[1].source = "a range's end in " + value.source;
    parts[2].source = "a range's tokens in " + value.source;
    const int low = parts[0].Int(1);
    ranges.push_back({low, parts[1].Int(low), parts[2].Int(0, kMaxDraftNodes - 1)});
  }
  std::ranges::sort(ranges, {}, &BatchRange::low);
  const auto overlap = [](const BatchRange& a, const BatchRange& b) { return a.high >= b.low; };
  if (ranges.empty() || ranges.front().low != 1 ||
      std::ranges::adjacent_find(ranges, overlap) != ranges.end()) {
    value.Refuse("ranges that start at 1 and do not overlap");
  }
  return ranges;
}

void AddLimit(EngineConfig& engine, int from_requests, int tokens) {
  DraftLimit& limit = *engine.add_draft_limits();
  limit.set_from_running_requests(from_requests);
  limit.set_max_draft_tokens(tokens);
}

}  // namespace

void SetDraftLimits(const FlagValue& ranges, EngineConfig& engine) {
  engine.clear_draft_limits();
  int longest = 1;
  for (const BatchRange& range : ReadRanges(ranges)) {
    AddLimit(engine, range.low, range.tokens);
    longest = std::max(longest, range.tokens);
  }
  // The default length would cut a longer range short.
  if (!engine.has_num_speculative_tokens()) engine.set_num_speculative_tokens(longest);
}

void StopDraftingFrom(const FlagValue& requests, EngineConfig& engine) {
  const int from = requests.Int(2);
  auto& limits = *engine.mutable_draft_limits();
  while (!limits.empty() && limits.rbegin()->from_running_requests() >= from) limits.RemoveLast();
  AddLimit(engine, from, 0);
}

}  // namespace outrider
