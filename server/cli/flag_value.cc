#include "server/cli/flag_value.h"

#include <fmt/format.h>

#include <charconv>
#include <cmath>
#include <limits>
#include <optional>

#include "outrider/error.h"

namespace outrider {
namespace {

template <typename Number>
std::optional<Number> ParseNumber(const std::string& text) {
  Number number{};
  const char* end = text.data() + text.size();
  const std::from_chars_result result = std::from_chars(text.data(), end, number);
  if (result.ec != std::errc() || result.ptr != end) return std::nullopt;
  return number;
}

}  // namespace

std::string FlagValue::Text() const {
  if (words.front().empty()) throw Error(source + " must not be empty");
  return words.front();
}

int FlagValue::Int(int least) const {
  const auto number = ParseNumber<int>(words.front());
  if (!number || *number < least) {
    Refuse(fmt::format("an integer from {} to {}", least, std::numeric_limits<int>::max()));
  }
  return *number;
}

uint64_t FlagValue::Unsigned() const {
  const auto number = ParseNumber<uint64_t>(words.front());
  if (!number) Refuse("an unsigned 64-bit integer");
  return *number;
}

double FlagValue::Real() const {
  const auto number = ParseNumber<double>(words.front());
  if (!number || !std::isfinite(*number)) Refuse("a number");
  return *number;
}

void FlagValue::RefuseChoice(const std::vector<std::string_view>& names) const {
  Refuse(fmt::format("{}", fmt::join(names, " or ")));
}

void FlagValue::Refuse(std::string_view expected) const {
  throw Error(fmt::format("{} must be {}, not '{}'", source, expected, words.front()));
}

}  // namespace outrider
