#include "server/generation/stop_strings.h"

#include <algorithm>
#include <utility>

namespace outrider {

std::string StopStrings::Push(std::string_view piece) {
  if (matched_) return {};
  held_ += piece;
  if (const size_t match = FindMatch(); match != std::string::npos) {
    matched_ = true;
    held_.resize(match);
    return Finish();
  }
  std::string released = held_.substr(0, FindPossibleStart());
  held_.erase(0, released.size());
  return released;
}

std::string StopStrings::Finish() { return std::exchange(held_, {}); }

size_t StopStrings::FindMatch() const {
  std::pair end_and_start(std::string::npos, std::string::npos);
  for (const std::string& stop : stops_) {
    if (const size_t start = held_.find(stop); start != std::string::npos) {
      end_and_start = std::min(end_and_start, {start + stop.size(), start});
    }
  }
  return end_and_start.second;
}

size_t StopStrings::FindPossibleStart() const {
  for (size_t start = 0; start < held_.size(); ++start) {
    const std::string_view tail = std::string_view(held_).substr(start);
    const auto begins = [&](const std::string& stop) { return stop.starts_with(tail); };
    if (std::ranges::any_of(stops_, begins)) return start;
  }
  return held_.size();
}

}  // namespace outrider
