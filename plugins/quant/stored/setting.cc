#include "stored/setting.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/json/serialize.hpp>
#include <utility>

#include "outrider/error.h"

namespace outrider::quant {

namespace json = boost::json;

Setting::Setting(const json::value* value, std::string path)
    : value_(value != nullptr && value->is_null() ? nullptr : value), path_(std::move(path)) {}

bool Setting::IsOn() const {
  return IsSet() && *value_ != false && *value_ != json::object() && *value_ != json::array();
}

Setting Setting::operator[](std::string_view key) const {
  if (IsSet() && !value_->is_object()) Refuse("an object");
  return {IsSet() ? value_->get_object().if_contains(key) : nullptr,
          fmt::format("{}.{}", path_, key)};
}

std::vector<std::string> Setting::Keys() const {
  if (IsSet() && !value_->is_object()) Refuse("an object");
  std::vector<std::string> keys;
  for (const auto& member : IsSet() ? value_->get_object() : json::object())
    keys.emplace_back(member.key());
  return keys;
}

std::vector<std::string> Setting::Texts() const {
  std::vector<std::string> texts;
  if (!IsSet()) return texts;
  if (!value_->is_array()) Refuse("a list of names");
  for (const json::value& item : value_->get_array()) {
    if (item.is_array()) {
      std::ranges::move(Setting(&item, path_).Texts(), std::back_inserter(texts));
      continue;
    }
    if (!item.is_string()) Refuse("a list of names");
    texts.emplace_back(item.get_string());
  }
  return texts;
}

std::string Setting::Name() const {
  if (!IsSet() || !value_->is_string()) return "";
  return boost::to_lower_copy(std::string(value_->get_string()));
}

std::string Setting::Choice(std::initializer_list<std::string_view> choices,
                            std::string_view fallback) const {
  if (!IsSet() && !fallback.empty()) return std::string(fallback);
  std::string name = Name();
  if (std::ranges::find(choices, name) == choices.end())
    Refuse(fmt::format("{}", fmt::join(choices, " or ")));
  return name;
}

bool Setting::Bool(bool fallback) const {
  if (IsSet() && !value_->is_bool()) Refuse("true or false");
  return IsSet() ? value_->get_bool() : fallback;
}

int Setting::WholeNumber() const {
  json::error_code error;
  const int number = IsSet() ? value_->to_number<int>(error) : 0;
  return error ? 0 : number;
}

Coding Setting::Bits() const {
  const int bits = WholeNumber();
  if (bits != 4 && bits != 8) Refuse("4 or 8");
  return bits == 4 ? Coding::kInt4 : Coding::kInt8;
}

int Setting::GroupSize(int step) const {
  const int size = WholeNumber();
  if (size == -1) return kWholeRow;
  if (size < 1 || size > kWholeRow || size % step != 0)
    Refuse(fmt::format("-1 or a multiple of {}", step));
  return size;
}

std::pair<int, int> Setting::BlockSize() const {
  const bool is_pair = IsSet() && value_->is_array() && value_->get_array().size() == 2;
  const auto extent = [&](size_t axis, int step) {
    const int size = is_pair ? Setting(&value_->at(axis), path_).WholeNumber() : 0;
    if (size < 1 || size > kWholeRow || size % step != 0)
      Refuse(fmt::format("[outputs, a multiple of {} inputs]", kLeastFp8Group));
    return size;
  };
  return {extent(0, 1), extent(1, kLeastFp8Group)};
}

void Setting::RequireOff(std::string_view feature) const {
  if (IsOn()) throw Error(fmt::format("{} asks for {}, which is not supported", path_, feature));
}

void Setting::Refuse(std::string_view supported) const {
  throw Error(fmt::format("{} is {}, but only {} is supported", path_,
                          IsSet() ? json::serialize(*value_) : "absent", supported));
}

}  // namespace outrider::quant
