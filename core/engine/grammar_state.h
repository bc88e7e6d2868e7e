#pragma once

#include <atomic>
#include <chrono>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/engine/constraint.h"

namespace outrider {

// A step gives every request's masks at least this long.
inline constexpr std::chrono::milliseconds kLeastMaskTime{2};

// Where one answer stands in its grammar. While its masks are quick, a step makes them. Once one
// was too slow for that it lags: each is made beforehand on a thread of its own, and the answer
// gets no drafts, until they are quick again. Only the engine's thread and its helpers call it.
class GrammarState {
 public:
  // `constraint` must outlive it.
  explicit GrammarState(const Constraint& constraint) : constraint_(constraint) {}
  GrammarState(const GrammarState&) = delete;
  GrammarState& operator=(const GrammarState&) = delete;
  ~GrammarState() { StopMask(); }

  // Not while a mask is being made.
  ConstraintMatcher& Matcher();
  // Moves past the answer's next token, if that is allowed. If it lags, it must have its mask.
  bool Accept(TokenId token);

  bool Lags() const { return lags_; }
  void BeginToLag();

  // The rest is for one that lags.

  // For the next token. Empty until CollectMask has found it done.
  std::span<const uint32_t> Mask() const { return mask_; }
  bool IsMakingMask() const { return making_.valid(); }
  void StartMask(int words);
  // Waits no longer than `patience`.
  void CollectMask(std::chrono::milliseconds patience = {});
  // Returns once the thread has given up.
  void StopMask();

 private:
  std::vector<uint32_t> MakeMask(int words);

  const Constraint& constraint_;
  bool lags_ = false;
  // The quick masks in a row that end the lag. It doubles each time, since each costs a step's
  // wait.
  int probation_ = 0;
  std::vector<uint32_t> mask_;

  // The thread has these three while it runs.
  std::unique_ptr<ConstraintMatcher> matcher_;
  // A token of the answer that the matcher has yet to see.
  std::optional<TokenId> pending_;
  int quick_masks_ = 0;

  std::atomic<bool> stopping_ = false;
  std::future<std::vector<uint32_t>> making_;
};

}  // namespace outrider
