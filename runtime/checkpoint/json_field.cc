#include "runtime/checkpoint/json_field.h"

#include <fmt/core.h>

#include <boost/json/serialize.hpp>
#include <utility>

#include "outrider/error.h"

namespace outrider {
namespace {

std::string Describe(const boost::json::value* value) {
  constexpr size_t kLongest = 80;
  if (value == nullptr) return "missing";
  if (value->is_double()) return fmt::format("{:g}", value->get_double());
  const std::string text = boost::json::serialize(*value);
  return text.size() <= kLongest ? text : text.substr(0, kLongest) + "...";
}

}  // namespace

JsonField::JsonField(const boost::json::value& document, const std::filesystem::path& file,
                     std::string_view separator)
    : JsonField(&document, std::make_shared<Source>(Source{file, std::string(separator)}), "") {}

JsonField::JsonField(const boost::json::value* value, std::shared_ptr<const Source> source,
                     std::string path)
    : value_(value), source_(std::move(source)), path_(std::move(path)) {}

JsonField JsonField::operator[](std::string_view key) const {
  if (IsSet() && !IsObject()) FailExpecting("an object");
  return {IsSet() ? value_->get_object().if_contains(key) : nullptr, source_,
          path_.empty() ? std::string(key) : fmt::format("{}.{}", path_, key)};
}

JsonField JsonField::At(size_t index) const {
  return {Array().if_contains(index), source_, fmt::format("{}[{}]", path_, index)};
}

int64_t JsonField::Integer(int64_t least, int64_t most, std::optional<int64_t> fallback) const {
  if (!IsSet() && fallback) return *fallback;
  if (IsSet()) {
    // Some writers spell 8192 as 8192.0, which converts exactly.
    boost::json::error_code error;
    const auto number = value_->to_number<int64_t>(error);
    if (!error && number >= least && number <= most) return number;
  }
  FailExpecting(fmt::format("a whole number from {} to {}", least, most));
}

double JsonField::Number(double least, double most, std::optional<double> fallback) const {
  if (!IsSet() && fallback) return *fallback;
  if (IsSet() && value_->is_number()) {
    const auto number = value_->to_number<double>();
    if (number >= least && number <= most) return number;
  }
  FailExpecting(fmt::format("a number from {:g} to {:g}", least, most));
}

bool JsonField::Boolean(bool fallback) const {
  if (!IsSet()) return fallback;
  if (!value_->is_bool()) FailExpecting("true or false");
  return value_->get_bool();
}

std::string_view JsonField::String(std::optional<std::string_view> fallback) const {
  if (!IsSet() && fallback) return *fallback;
  if (!IsString()) FailExpecting("a string");
  return value_->get_string();
}

std::vector<JsonField> JsonField::Items() const {
  std::vector<JsonField> items;
  items.reserve(Array().size());
  for (size_t i = 0; i < Array().size(); ++i) items.push_back(At(i));
  return items;
}

std::vector<std::string_view> JsonField::Keys() const {
  if (!IsObject()) FailExpecting("an object");
  std::vector<std::string_view> keys;
  keys.reserve(value_->get_object().size());
  for (const auto& member : value_->get_object()) keys.emplace_back(member.key());
  return keys;
}

const boost::json::array& JsonField::Array() const {
  if (!IsArray()) FailExpecting("a list");
  return value_->get_array();
}

void JsonField::Fail(std::string_view problem) const {
  throw Error(fmt::format("{}: {}{}{}", source_->file, path_, source_->separator, problem));
}

void JsonField::FailExpecting(std::string_view expected) const {
  Fail(fmt::format("must be {}, but is {}", expected, Describe(value_)));
}

}  // namespace outrider
