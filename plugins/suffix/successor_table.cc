#include "successor_table.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace outrider::suffix {
namespace {

constexpr size_t kFewestContexts = 256;

// A token that is not listed takes the place of a less likely one.
void Blend(std::span<Successor> average, std::span<const Successor> row, float weight) {
  for (Successor& known : average) known.chance *= 1 - weight;
  for (const auto& [token, chance] : row) {
    if (const auto known = std::ranges::find(average, token, &Successor::token);
        known != average.end()) {
      known->chance += weight * chance;
      continue;
    }
    Successor& least = *std::ranges::min_element(average, {}, &Successor::chance);
    if (least.chance < weight * chance) least = {token, weight * chance};
  }
}

}  // namespace

void SuccessorTable::Add(const Ending& ending, const TokenLogprobs& row) {
  std::array<Successor, kSuccessors> listed;
  const auto top = std::span(listed).first(std::min(row.top_count, kSuccessors));
  for (size_t i = 0; i < top.size(); ++i) top[i] = {row.top[i].token, std::exp(row.top[i].logprob)};

  if (4 * used_ >= table_.size() && table_.size() < most_contexts_) Grow();
  for (int length = 1; length <= std::min(kLongestContext, ending.Size()); ++length) {
    const uint64_t context = ending.Hash(length);
    Successors& place = PlaceOf(context);
    used_ += place.rows == 0 ? 1 : 0;
    if (place.context != context) {
      if (place.rows > 1) {
        --place.rows;
        continue;
      }
      place = {.context = context};
    }
    place.rows = std::min(place.rows + 1, memory_);
    Blend(place.likeliest, top, 1.0F / static_cast<float>(place.rows));
  }
}

const Successors* SuccessorTable::Find(const Ending& ending, int length) const {
  if (table_.empty() || length > ending.Size()) return nullptr;
  const uint64_t context = ending.Hash(length);
  const Successors& place = table_[context & (table_.size() - 1)];
  return place.context == context ? &place : nullptr;
}

void SuccessorTable::Grow() {
  const size_t size = std::min(std::max(4 * table_.size(), kFewestContexts), most_contexts_);
  for (const Successors& old : std::exchange(table_, std::vector<Successors>(size))) {
    if (old.rows > 0) PlaceOf(old.context) = old;
  }
}

}  // namespace outrider::suffix
