#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <memory>

namespace outrider {

// How far a claim of this size may fill a limit that clients share. The last eighth is for small
// claims, so that a few large ones cannot shut everybody out.
inline size_t RoomFor(size_t claim, size_t limit) {
  return claim <= std::max<size_t>(limit / 1024, 1) ? limit : limit - limit / 8;
}

// Bytes of host memory for one purpose. Thread-safe. Copies share the count.
class MemoryBudget {
 public:
  explicit MemoryBudget(size_t limit) : limit_(limit) {}

  size_t Limit() const { return limit_; }
  size_t Used() const { return *used_; }
  // What one claim may have when there is no other.
  size_t LargestClaim() const { return RoomFor(limit_, limit_); }

 private:
  friend class MemoryClaim;

  size_t limit_;
  std::shared_ptr<std::atomic<size_t>> used_ = std::make_shared<std::atomic<size_t>>(0);
};

// One request's part of a budget, which it may outlive. For one thread at a time.
class MemoryClaim {
 public:
  explicit MemoryClaim(MemoryBudget budget) : budget_(std::move(budget)) {}
  MemoryClaim(const MemoryClaim&) = delete;
  MemoryClaim& operator=(const MemoryClaim&) = delete;
  ~MemoryClaim() { Set(0); }

  // Returns false, and changes nothing, if it would grow and there is no room.
  bool TrySet(size_t bytes) {
    if (bytes <= bytes_) {
      Set(bytes);
      return true;
    }
    for (size_t used = *budget_.used_; used + (bytes - bytes_) <= RoomFor(bytes, budget_.limit_);) {
      if (!budget_.used_->compare_exchange_weak(used, used + (bytes - bytes_))) continue;
      bytes_ = bytes;
      return true;
    }
    return false;
  }

  // For memory that is in use already.
  void Set(size_t bytes) {
    if (bytes != bytes_) *budget_.used_ += bytes - bytes_;
    bytes_ = bytes;
  }

 private:
  MemoryBudget budget_;
  size_t bytes_ = 0;
};

}  // namespace outrider
