#include "runtime/hub/progress_bar.h"

#include <fmt/core.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>

#include "runtime/log/log.h"

namespace outrider {
namespace {

constexpr std::chrono::milliseconds kRedrawInterval{100};
// These keep a bar within 80 columns: one that wraps cannot be redrawn.
constexpr int kLabelWidth = 28;
constexpr int kBarWidth = 10;

}  // namespace

std::string FormatBytes(double bytes) {
  if (bytes < 1e3) return fmt::format("{:.0f} B", bytes);
  if (bytes < 1e6) return fmt::format("{:.1f} kB", bytes / 1e3);
  if (bytes < 1e9) return fmt::format("{:.1f} MB", bytes / 1e6);
  return fmt::format("{:.2f} GB", bytes / 1e9);
}

ProgressBar::ProgressBar(std::string label, uint64_t done, uint64_t total, std::string unit)
    : label_(std::move(label)),
      unit_(std::move(unit)),
      first_(done),
      done_(done),
      total_(total),
      on_terminal_(isatty(STDERR_FILENO) != 0 && spdlog::should_log(spdlog::level::info)) {
  if (on_terminal_) Draw();
}

ProgressBar::~ProgressBar() {
  Draw();
  if (on_terminal_) WriteToLog("\n");
}

void ProgressBar::Advance(uint64_t count) {
  done_ += count;
  if (Clock::now() - drawn_ >= (on_terminal_ ? kRedrawInterval : LongTask::interval)) Draw();
}

void ProgressBar::Draw() {
  drawn_ = Clock::now();
  const double seconds = std::max(std::chrono::duration<double>(drawn_ - started_).count(), 1e-3);
  const int percent = done_ >= total_ ? 100 : static_cast<int>(100.0 * done_ / total_);
  const std::string figures =
      unit_.empty() ? fmt::format("{}% of {}, {}/s", percent, FormatBytes(total_),
                                  FormatBytes((done_ - first_) / seconds))
                    : fmt::format("{}% of {} {}, {:.0f} s", percent, total_, unit_, seconds);
  if (!on_terminal_) return spdlog::info("{}: {}", label_, figures);
  WriteToLog(fmt::format("\r{0:<{1}.{1}} [{2:<{3}}] {4}\x1b[K", label_, kLabelWidth,
                         std::string(percent * kBarWidth / 100, '#'), kBarWidth, figures));
}

}  // namespace outrider
