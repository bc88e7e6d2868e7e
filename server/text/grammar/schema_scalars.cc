#include "server/text/grammar/schema_scalars.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <charconv>
#include <cmath>

namespace outrider::schema {
namespace {

// Bounds are drawn in to this, where every integer is still a double.
constexpr double kLargestBound = 9e15;

// Boost.JSON may read a fraction a bit or two off, and then no answer would equal it.
double AsWritten(double number) {
  if (std::trunc(number) == number) return number;
  const std::string text = fmt::format("{:.15g}", number);
  std::from_chars(text.data(), text.data() + text.size(), number);
  return number;
}

void RoundAsWritten(const Node& node, json::value& value) {
  if (value.is_uint64()) node.Refuse("an integer in enum or const must fit in 63 bits");
  if (double* number = value.if_double()) {
    const double rounded = AsWritten(*number);
    if (std::abs(rounded - *number) > 5e-16 * std::abs(rounded)) {
      node.Refuse("a fraction in enum or const may have at most 15 digits");
    }
    *number = rounded;
  }
  if (json::array* items = value.if_array()) {
    for (json::value& item : *items) RoundAsWritten(node, item);
  } else if (json::object* members = value.if_object()) {
    for (auto& member : *members) RoundAsWritten(node, member.value());
  }
}

// The tighter of two keywords, times `sign`, so that an upper bound reads as a lower one.
struct Bound {
  Bound(const Node& node, const char* inclusive, const char* exclusive, double sign) {
    for (const char* keyword : {inclusive, exclusive}) {
      const json::value* given = node.Find(keyword);
      if (given == nullptr) continue;
      // Draft 4 has a switch there.
      if (keyword == exclusive && given->is_bool()) {
        strict = given->get_bool();
        continue;
      }
      if (!given->is_number()) node.Refuse(fmt::format("{} must be a number", keyword));
      const double number = sign * AsWritten(given->to_number<double>());
      if (number < value) continue;
      value = number;
      strict = keyword == exclusive;
    }
  }
  bool Exists() const { return std::isfinite(value); }
  bool Admits(double number) const { return strict ? number > value : number >= value; }
  double LeastInteger() const { return strict ? std::floor(value) + 1 : std::ceil(value); }

  double value = -INFINITY;
  bool strict = false;
};

Bound Lower(const Node& node) { return {node, "minimum", "exclusiveMinimum", 1}; }
Bound Upper(const Node& node) { return {node, "maximum", "exclusiveMaximum", -1}; }

bool Fits(const Node& node, const json::value& value) {
  const Types type = TypeOf(value);
  if ((node.AllowedTypes() & type) == 0) return false;
  const bool unchecked = (value.is_structured() && (node.ImpliedTypes() & type) != 0) ||
                         (value.is_number() && node.Has("multipleOf")) ||
                         (value.is_string() && node.Has("pattern"));
  if (unchecked) node.Refuse("enum and const can only go with type, bounds and lengths");
  if (value.is_number()) {
    const auto number = value.to_number<double>();
    return Lower(node).Admits(number) && Upper(node).Admits(-number);
  }
  if (!value.is_string()) return true;
  const int64_t length =
      std::ranges::count_if(value.get_string(), [](char byte) { return (byte & 0xC0) != 0x80; });
  return length >= node.Count("minLength").value_or(0) &&
         length <= node.Count("maxLength").value_or(length);
}

}  // namespace

json::value RewriteNumber(const Node& node, bool integer, Budget& budget) {
  json::object out = {{"type", integer ? "integer" : "number"}};
  if (const json::value* step = node.Find("multipleOf")) {
    if (TypeOf(*step) != kInteger) node.Refuse("multipleOf must be an integer");
    if (!integer) return RewriteNumber(node, true, budget);
    if (Lower(node).Exists() != Upper(node).Exists())
      node.Refuse("multipleOf needs both bounds, or neither");
    budget.SpendCounted(node, node.Count("multipleOf").value_or(0));
    out["multipleOf"] = *step;
  }
  Bound lower = Lower(node);
  Bound upper = Upper(node);
  for (Bound* bound : {&lower, &upper}) {
    if (!bound->Exists()) continue;
    if (bound->value > kLargestBound)
      node.Refuse(fmt::format("a bound is beyond {}", kLargestBound));
    bound->value = std::max(integer ? bound->LeastInteger() : bound->value, -kLargestBound);
    bound->strict &= !integer;
  }
  if (lower.Exists() && upper.Exists() &&
      !(lower.Admits(-upper.value) && upper.Admits(-lower.value))) {
    return false;
  }
  const auto write = [&](const char* keyword, double value) {
    out[keyword] = integer ? json::value(static_cast<int64_t>(value)) : json::value(value + 0.0);
  };
  if (lower.Exists()) write(lower.strict ? "exclusiveMinimum" : "minimum", lower.value);
  if (upper.Exists()) write(upper.strict ? "exclusiveMaximum" : "maximum", -upper.value);
  return out;
}

json::array AllowedValues(const Node& node) {
  json::array values;
  for (json::value value : node.Array("enum")) {
    CheckLiteral(node, json::serialize(value));
    RoundAsWritten(node, value);
    if (Fits(node, value)) values.push_back(std::move(value));
  }
  return values;
}

void CheckLiteral(const Node& node, std::string_view text) {
  if (text.size() <= kMaxLiteralBytes) return;
  node.Refuse(fmt::format("a name or a value may have at most {} bytes", kMaxLiteralBytes));
}

bool CopyCounts(const Node& node, std::string_view least, std::string_view most,
                json::object& out) {
  const int64_t low = node.Count(least).value_or(0);
  if (low > kMaxLeastCount) node.Refuse(fmt::format("{} may be at most {}", least, kMaxLeastCount));
  if (low > 0) out[least] = low;
  const std::optional<int64_t> high = node.Count(most);
  if (high) out[most] = *high;
  return low <= high.value_or(low);
}

}  // namespace outrider::schema
