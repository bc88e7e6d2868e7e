#pragma once

#include <algorithm>
#include <climits>
#include <functional>
#include <map>
#include <optional>
#include <queue>
#include <utility>
#include <vector>

namespace outrider {

// The merges that a word could make next. The lowest rank comes first, and the leftmost among
// equals.
//
// One heap over a long word would miss the cache at every level. So there a merge waits in a list
// for its rank, which is swept from left to right when its turn comes, and the heap holds only the
// few merges that a sweep makes possible and that cannot wait.
class MergeQueue {
 public:
  // A rank and a position.
  using Candidate = std::pair<int, int>;

  explicit MergeQueue(int word_size) : rank_(word_size < kLongWord ? INT_MAX : -1) {}

  // Once popping has begun, `position` must not lie past that of the last candidate popped.
  void Push(int rank, int position) {
    if (rank <= rank_) {
      urgent_.emplace(rank, position);
    } else {
      waiting_[rank].push_back(position);
    }
  }

  std::optional<Candidate> Pop() {
    if (!urgent_.empty()) {
      const Candidate best = urgent_.top();
      urgent_.pop();
      return best;
    }
    if (next_ == sweep_.size()) {
      if (waiting_.empty()) return std::nullopt;
      auto lowest = waiting_.extract(waiting_.begin());
      rank_ = lowest.key();
      sweep_ = std::move(lowest.mapped());
      next_ = 0;
      if (!std::ranges::is_sorted(sweep_)) std::ranges::stable_sort(sweep_);
    }
    return Candidate{rank_, sweep_[next_++]};
  }

 private:
  static constexpr int kLongWord = 4096;

  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> urgent_;
  std::map<int, std::vector<int>> waiting_;
  int rank_;  // Of the sweep.
  std::vector<int> sweep_;
  size_t next_ = 0;
};

}  // namespace outrider
