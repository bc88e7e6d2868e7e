#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <string>
#include <thread>

namespace outrider {

// Tasks nest, and only the one that began last shows its progress.
class TaskNesting {
 public:
  TaskNesting() = default;
  TaskNesting(const TaskNesting&) = delete;
  TaskNesting& operator=(const TaskNesting&) = delete;
  ~TaskNesting() { --open_tasks; }

  bool IsInnermost() const { return depth_ == open_tasks; }

 private:
  static inline std::atomic<int> open_tasks = 0;
  int depth_ = ++open_tasks;
};

// While it lives, logs how far a task is, such as "Loading M: 84 of 226 tensors, 10 s so far". The
// lines come from a thread, however long one part takes, and a quick task gets none.
class LongTask {
 public:
  // Between lines, and before the first. A task reads it as it begins.
  static inline std::chrono::milliseconds interval{5000};

  // With no `total`, the lines give only the time.
  explicit LongTask(std::string name, int64_t total = 0, std::string unit = "");

  void Advance(int64_t count) { done_ += count; }

 private:
  void Report(const std::stop_token& stop) const;

  const std::string name_;
  const int64_t total_;
  const std::string unit_;
  const std::chrono::milliseconds interval_ = interval;
  const TaskNesting nesting_;
  std::atomic<int64_t> done_ = 0;
  std::jthread reporter_;
};

}  // namespace outrider
