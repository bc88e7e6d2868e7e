#pragma once

#include <algorithm>
#include <chrono>

namespace outrider::cpu {

// Notices when sharing loops among threads loses time, and stops it for a while.
//
// OpenMP's threads spin as they wait for each other. When another process keeps one of them off its
// core, each loop waits out a time slice, and a step takes a hundred times as long as on one
// thread.
class StallGuard {
 public:
  using Clock = std::chrono::steady_clock;

  bool AllowsSharing(Clock::time_point now) const { return now >= resume_; }

  // Notes a shared loop, on which the threads together spent `work`.
  void Record(Clock::time_point start, Clock::time_point end, Clock::duration work) {
    const Clock::duration gain = work - (end - start);
    credit_ = std::min(credit_ + gain, kMostCredit);
    if (credit_ >= Clock::duration::zero()) return;
    resume_ = end + std::min(-gain * kPausePerLoss, kLongestPause);
    credit_ = kCreditAfterPause;
  }

 private:
  // Time that sharing saved pays for a rare stall.
  static constexpr Clock::duration kMostCredit = std::chrono::milliseconds(20);
  // Enough to wake the threads.
  static constexpr Clock::duration kCreditAfterPause = std::chrono::milliseconds(1);
  static constexpr Clock::duration kLongestPause = std::chrono::seconds(1);
  static constexpr int kPausePerLoss = 30;

  Clock::duration credit_ = kMostCredit;
  Clock::time_point resume_;
};

}  // namespace outrider::cpu
