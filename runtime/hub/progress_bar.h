#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <utility>

#include "runtime/log/long_task.h"

namespace outrider {

// Such as "269.1 MB".
std::string FormatBytes(double bytes);

// Progress in the log, at level info: a bar that is redrawn on a terminal, and else a line now and
// then. Destruction shows where it stopped, and ends the line.
class ProgressBar {
 public:
  // It counts bytes, unless a `unit` is given, such as "requests".
  ProgressBar(std::string label, uint64_t done, uint64_t total, std::string unit = "");
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void Advance(uint64_t count);
  void SetLabel(std::string label) { label_ = std::move(label); }

 private:
  using Clock = std::chrono::steady_clock;

  void Draw();

  std::string label_;
  std::string unit_;
  uint64_t first_;
  uint64_t done_;
  uint64_t total_;
  bool on_terminal_;
  TaskNesting nesting_;
  Clock::time_point started_ = Clock::now();
  Clock::time_point drawn_ = started_;
};

}  // namespace outrider
