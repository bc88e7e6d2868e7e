#include "core/engine/grammar_state.h"

#include <algorithm>
#include <utility>

#include "core/engine/thread_time.h"

namespace outrider {
namespace {

constexpr int kLongestProbation = 64;

}  // namespace

ConstraintMatcher& GrammarState::Matcher() {
  if (!matcher_) matcher_ = constraint_.Start();
  return *matcher_;
}

bool GrammarState::Accept(TokenId token) {
  if (!lags_) return Matcher().Accept(token);
  const std::vector<uint32_t> mask = std::exchange(mask_, {});
  if ((mask[token / 32] >> token % 32 & 1) == 0) return false;
  lags_ = quick_masks_ < probation_;
  if (!lags_) return Matcher().Accept(token);
  pending_ = token;
  return true;
}

void GrammarState::BeginToLag() {
  if (std::exchange(lags_, true)) return;
  probation_ = std::clamp(2 * probation_, 1, kLongestProbation);
  quick_masks_ = 0;
}

void GrammarState::StartMask(int words) {
  stopping_ = false;
  making_ = std::async(std::launch::async, &GrammarState::MakeMask, this, words);
}

void GrammarState::CollectMask(std::chrono::milliseconds patience) {
  if (making_.valid() && making_.wait_for(patience) == std::future_status::ready) {
    mask_ = making_.get();
  }
}

void GrammarState::StopMask() {
  stopping_ = true;
  if (making_.valid()) std::exchange(making_, {}).wait();
}

std::vector<uint32_t> GrammarState::MakeMask(int words) {
  LowerThreadPriority();
  const std::chrono::nanoseconds start = ThreadTime();
  std::vector<uint32_t> mask(words);
  const std::optional<TokenId> token = std::exchange(pending_, {});
  if (token && !Matcher().Accept(*token)) return mask;
  if (!Matcher().FillMask(mask, [this] { return stopping_.load(); })) return {};
  quick_masks_ = ThreadTime() - start < kLeastMaskTime ? quick_masks_ + 1 : 0;
  return mask;
}

}  // namespace outrider
