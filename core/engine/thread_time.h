// How work on behalf of one request is kept from holding the others up.
#pragma once

#include <sys/resource.h>
#include <unistd.h>

#include <chrono>
#include <ctime>
#include <optional>

namespace outrider {

// What the calling thread has used of the processor.
inline std::chrono::nanoseconds ThreadTime() {
  timespec time{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

// For the calling thread and those that it starts, for good. Failing costs only fairness.
inline void LowerThreadPriority(int niceness = 15) {
  setpriority(PRIO_PROCESS, gettid(), niceness);
}

// Some of one thread's time on the processor, so that a busy machine makes no work look slow.
class TimeSlice {
 public:
  explicit TimeSlice(std::chrono::nanoseconds length)
      : length_(length), next_look_(std::chrono::steady_clock::now() + length / 8) {}

  // The thread's clock takes a system call, so quick work never reads it.
  bool IsOver() {
    const auto now = std::chrono::steady_clock::now();
    if (now < next_look_) return false;
    const std::chrono::nanoseconds used = ThreadTime();
    if (!end_) end_ = used + length_ * 7 / 8;
    next_look_ = now + (*end_ - used);
    return used >= *end_;
  }

 private:
  std::chrono::nanoseconds length_;
  std::chrono::steady_clock::time_point next_look_;
  std::optional<std::chrono::nanoseconds> end_;
};

}  // namespace outrider
