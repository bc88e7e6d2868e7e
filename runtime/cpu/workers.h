#pragma once

#include <algorithm>
#include <cstdint>

namespace outrider::cpu {

// A loop to share among threads.
struct Loop {
  int64_t count = 0;
  // Roughly how many floats the whole loop touches. A cheap loop stays on the calling thread.
  int64_t cost = 0;
  // More shares even out unequal items; fewer keep each thread's reads in one stream.
  int shares_per_thread = 4;
};

// A number of OpenMP threads. Changes no global setting.
class Workers {
 public:
  explicit Workers(int threads) : threads_(threads) {}

  int Threads() const { return threads_; }

  // Calls body(begin, end), which must not throw, on ranges that together cover the loop.
  template <typename Body>
  void ForRanges(const Loop& loop, const Body& body) const {
    if (threads_ == 1 || loop.count <= 1 || loop.cost < kLeastSharedCost) {
      body(int64_t{0}, loop.count);
      return;
    }
    const int64_t shares = std::min(loop.count, int64_t{threads_} * loop.shares_per_thread);
    // Always the whole team: OpenMP ends and restarts threads when a team's size changes.
#pragma omp parallel for num_threads(threads_) schedule(dynamic)
    for (int64_t share = 0; share < shares; ++share) {
      body(loop.count * share / shares, loop.count * (share + 1) / shares);
    }
  }

  // Calls body(i), which must not throw, for each item of the loop.
  template <typename Body>
  void ForEach(const Loop& loop, const Body& body) const {
    ForRanges(loop, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) body(i);
    });
  }

 private:
  static constexpr int64_t kLeastSharedCost = 1 << 16;

  int threads_;
};

}  // namespace outrider::cpu
