#include "server/text/answer/stop_strings.h"

#include <algorithm>
#include <utility>

namespace outrider {

std::string StopStrings::Push(std::string_view piece, bool may_match) {
  if (!stops_) return std::string(piece);
  if (match_) return {};
  const size_t searched = held_.size();
  held_ += piece;
  if (const std::optional<size_t> start = may_match ? FindMatch(searched) : std::nullopt) {
    held_.resize(*start);
    return Finish();
  }
  std::string released = held_.substr(0, FindPossibleStart());
  held_.erase(0, released.size());
  return released;
}

std::string StopStrings::Finish() { return std::exchange(held_, {}); }

std::optional<size_t> StopStrings::FindMatch(size_t searched) {
  std::pair end_and_start(std::string::npos, std::string::npos);
  for (const std::string& stop : *stops_) {
    const size_t start = held_.find(stop, searched - std::min(searched, stop.size() - 1));
    if (start == std::string::npos || std::pair(start + stop.size(), start) >= end_and_start)
      continue;
    end_and_start = {start + stop.size(), start};
    match_ = stop;
  }
  return match_ ? std::optional(end_and_start.second) : std::nullopt;
}

size_t StopStrings::FindPossibleStart() const {
  for (size_t start = 0; start < held_.size(); ++start) {
    const std::string_view tail = std::string_view(held_).substr(start);
    const auto begins = [&](const std::string& stop) { return stop.starts_with(tail); };
    if (std::ranges::any_of(*stops_, begins)) return start;
  }
  return held_.size();
}

}  // namespace outrider
