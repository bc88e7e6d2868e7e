#pragma once

#include <chrono>
#include <cstdint>
#include <string>

namespace outrider {

// Such as "269.1 MB".
std::string FormatBytes(double bytes);

// One download's progress on stderr: a bar that is redrawn on a terminal, and else a plain line now
// and then. Destruction shows where it stopped, and ends the line.
class ProgressBar {
 public:
  ProgressBar(std::string label, uint64_t done, uint64_t total);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void Advance(uint64_t bytes);

 private:
  using Clock = std::chrono::steady_clock;

  void Draw();

  std::string label_;
  uint64_t first_;
  uint64_t done_;
  uint64_t total_;
  bool on_terminal_;
  Clock::time_point started_ = Clock::now();
  Clock::time_point drawn_ = started_;
};

}  // namespace outrider
