#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "ending.h"
#include "outrider/sampler.h"

namespace outrider::suffix {

inline constexpr int kSuccessors = 8;
// A context is a text's last tokens, up to so many.
inline constexpr int kLongestContext = 3;

struct Successor {
  TokenId token = 0;
  float chance = 0;
};

// What the target made of one context, on average. Unused places have a chance of 0.
struct Successors {
  uint64_t context = 0;
  int rows = 0;
  std::array<Successor, kSuccessors> likeliest;
};

// Remembers the target's top tokens by the contexts of their rows. It grows with them up to a
// limit, and then newer contexts wear older ones out.
class SuccessorTable {
 public:
  // An average is over about the last `memory` rows. `most_contexts` is a power of two.
  SuccessorTable(size_t most_contexts, int memory)
      : most_contexts_(most_contexts), memory_(memory) {}

  void Add(const Ending& ending, const TokenLogprobs& row);
  // Null if that context is not known. Valid until the next Add.
  const Successors* Find(const Ending& ending, int length) const;

 private:
  Successors& PlaceOf(uint64_t context) { return table_[context & (table_.size() - 1)]; }
  void Grow();

  size_t most_contexts_;
  int memory_;
  std::vector<Successors> table_;
  size_t used_ = 0;
};

}  // namespace outrider::suffix
