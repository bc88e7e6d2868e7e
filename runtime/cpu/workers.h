#pragma once

#include <algorithm>
#include <cstdint>

#include "runtime/cpu/stall_guard.h"

namespace outrider::cpu {

// A loop to share among threads.
struct Loop {
  int64_t count = 0;
  // Roughly how many floats the whole loop touches. A cheap loop stays on the calling thread.
  int64_t cost = 0;
  // More shares even out unequal items; fewer keep each thread's reads in one stream.
  int shares_per_thread = 4;
};

// A device's OpenMP threads, for one caller at a time. Changes no global setting.
class Workers {
 public:
  explicit Workers(int threads) : threads_(threads) {}
  Workers(const Workers&) = delete;
  Workers& operator=(const Workers&) = delete;

  int Threads() const { return threads_; }

  // Calls body(begin, end), which must not throw, on ranges that together cover the loop.
  template <typename Body>
  void ForRanges(const Loop& loop, const Body& body) {
    if (threads_ == 1 || loop.count <= 1 || loop.cost < kLeastSharedCost ||
        !guard_.AllowsSharing(Clock::now())) {
      body(int64_t{0}, loop.count);
      return;
    }
    const int64_t shares = std::min(loop.count, int64_t{threads_} * loop.shares_per_thread);
    const Clock::time_point start = Clock::now();
    Clock::rep work = 0;
    // Always the whole team: OpenMP ends and restarts threads when a team's size changes.
#pragma omp parallel for num_threads(threads_) schedule(dynamic) reduction(+ : work)
    for (int64_t share = 0; share < shares; ++share) {
      const Clock::time_point share_start = Clock::now();
      body(loop.count * share / shares, loop.count * (share + 1) / shares);
      work += (Clock::now() - share_start).count();
    }
    guard_.Record(start, Clock::now(), Clock::duration(work));
  }

  // Calls body(i), which must not throw, for each item of the loop.
  template <typename Body>
  void ForEach(const Loop& loop, const Body& body) {
    ForRanges(loop, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) body(i);
    });
  }

 private:
  using Clock = StallGuard::Clock;

  static constexpr int64_t kLeastSharedCost = 1 << 16;

  int threads_;
  StallGuard guard_;
};

}  // namespace outrider::cpu
