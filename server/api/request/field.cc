#include "server/api/request/field.h"

#include <fmt/core.h>

#include <boost/json/value.hpp>
#include <cmath>
#include <limits>

#include "server/api/request/api_error.h"
#include "server/text/json.h"

namespace outrider {

std::optional<Field> Field::Find(std::string_view key) const {
  const boost::json::value* member = Object().if_contains(key);
  if (member == nullptr || member->is_null()) return std::nullopt;
  return Field(member, MemberName(key));
}

Field Field::Require(std::string_view key) const {
  if (std::optional<Field> member = Find(key)) return *member;
  Field(nullptr, MemberName(key)).Refuse("is required");
}

bool Field::BoolOr(std::string_view key, bool fallback) const {
  const std::optional<Field> member = Find(key);
  if (!member) return fallback;
  if (!member->value_->is_bool()) member->Refuse("must be true or false");
  return member->value_->get_bool();
}

float Field::FloatOr(std::string_view key, float fallback) const {
  const std::optional<Field> member = Find(key);
  if (!member) return fallback;
  if (!member->value_->is_number()) member->Refuse("must be a number");
  const auto number = member->value_->to_number<double>();
  if (std::abs(number) > std::numeric_limits<float>::max()) member->Refuse("is out of range");
  return static_cast<float>(number);
}

std::optional<int> Field::FindInt(std::string_view key, int least, int most) const {
  const std::optional<Field> member = Find(key);
  return member ? std::optional(member->Int(least, most)) : std::nullopt;
}

std::optional<int> Field::FindLimit(std::string_view key, int least) const {
  constexpr int kMost = std::numeric_limits<int>::max();
  const std::optional<Field> member = Find(key);
  if (member && member->value_->is_number() && member->value_->to_number<double>() > kMost) {
    return kMost;
  }
  return FindInt(key, least);
}

std::optional<std::string> Field::FindString(std::string_view key, size_t most_bytes) const {
  const std::optional<Field> member = Find(key);
  if (!member) return std::nullopt;
  std::string text = member->String();
  if (text.size() > most_bytes)
    member->Refuse(fmt::format("may have at most {} bytes", most_bytes));
  return text;
}

const boost::json::object& Field::Object() const {
  if (!value_->is_object() || IfLongInteger(*value_) != nullptr) Refuse("must be a JSON object");
  return value_->get_object();
}

const boost::json::array& Field::Array() const {
  if (!value_->is_array()) Refuse("must be an array");
  return value_->get_array();
}

Field Field::At(size_t index) const {
  return {&Array().at(index), fmt::format("{}[{}]", name_, index)};
}

std::vector<Field> Field::Items(size_t most) const {
  const size_t count = Array().size();
  if (count > most) Refuse(fmt::format("may have at most {} items, not {}", most, count));
  std::vector<Field> items;
  items.reserve(count);
  for (size_t index = 0; index < count; ++index) items.push_back(At(index));
  return items;
}

std::vector<Field> Field::ItemsOf(std::string_view key, size_t most) const {
  const std::optional<Field> member = Find(key);
  return member ? member->Items(most) : std::vector<Field>();
}

std::string Field::String() const {
  if (!value_->is_string()) Refuse("must be a string");
  return std::string(value_->get_string());
}

int Field::Int(int least, int most) const {
  boost::system::error_code error;
  const auto number = value_->to_number<int>(error);
  if (error || number < least || number > most) {
    Refuse(fmt::format("must be an integer from {} to {}", least, most));
  }
  return number;
}

uint64_t Field::Bits() const {
  if (value_->is_uint64()) return value_->get_uint64();
  boost::system::error_code error;
  const auto number = value_->to_number<int64_t>(error);
  if (error) Refuse("must be a 64-bit integer");
  return static_cast<uint64_t>(number);
}

void Field::Refuse(std::string_view complaint) const {
  throw ApiError(400, fmt::format("{} {}", name_.empty() ? "the body" : name_, complaint), name_);
}

std::string Field::MemberName(std::string_view key) const {
  return fmt::format("{}{}{}", name_, name_.empty() ? "" : ".", key);
}

}  // namespace outrider
