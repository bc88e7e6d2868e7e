// Part of http_server.cc, which alone may include it.
#pragma once

#include <algorithm>
#include <array>
#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>
#include <functional>
#include <utility>

#include "core/engine/thread_time.h"

namespace outrider::http_detail {

// Threads for work that would hold streams up. Each size of work has its own, so that a small
// request never waits behind large ones.
class Workers {
 public:
  // The largest work takes many times its size in memory, so few threads do it.
  explicit Workers(unsigned threads)
      : lanes_{Pool(threads), Pool(threads), Pool(threads), Pool(std::max(threads / 4, 1U))} {}

  // `bytes` is about how much it reads or writes.
  void Post(size_t bytes, std::function<void()> work) {
    const auto lane = std::ranges::lower_bound(kMostBytes, bytes) - kMostBytes.begin();
    boost::asio::post(lanes_[lane], [lane, work = std::move(work)] {
      if (lane > 0) LowerThreadPriority();
      work();
    });
  }

  // Drops the work that has not begun, and waits for the rest.
  void Stop() {
    for (Pool& lane : lanes_) lane.stop();
    for (Pool& lane : lanes_) lane.join();
  }

 private:
  using Pool = boost::asio::thread_pool;

  static constexpr std::array<size_t, 3> kMostBytes = {32 << 10, 256 << 10, 2 << 20};

  std::array<Pool, kMostBytes.size() + 1> lanes_;
};

}  // namespace outrider::http_detail
