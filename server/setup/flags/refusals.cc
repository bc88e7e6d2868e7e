#include "server/setup/flags/refusals.h"

#include <fmt/core.h>

#include <algorithm>

#include "outrider/error.h"

namespace outrider {

void Refusals::Add(std::string reason) {
  if (std::ranges::count(reasons_, reason) == 0) reasons_.push_back(std::move(reason));
}

bool Refusals::Try(const std::function<void()>& step) {
  try {
    step();
    return true;
  } catch (const Error& error) {
    Add(error.what());
    return false;
  }
}

void Refusals::ThrowIfAny() const {
  if (reasons_.empty()) return;
  if (reasons_.size() == 1) throw Error(reasons_.front());
  std::string message = fmt::format("{} things are refused.", reasons_.size());
  for (size_t i = 0; i < reasons_.size(); ++i)
    message += fmt::format(" ({}) {}{}", i + 1, reasons_[i], reasons_[i].ends_with('?') ? "" : ".");
  throw Error(message);
}

}  // namespace outrider
