// JSON's types, as schemas name them.
#pragma once

#include <boost/json/value.hpp>
#include <cmath>
#include <string_view>

namespace outrider::schema {

// A set of them. kFraction is a number that is no integer.
using Types = unsigned;
inline constexpr Types kNull = 1, kBoolean = 2, kInteger = 4, kFraction = 8, kString = 16,
                       kArray = 32, kObject = 64;
inline constexpr Types kNumber = kInteger | kFraction;
inline constexpr Types kAnyType = 127;

struct Name {
  std::string_view text;
  Types types;
};

inline constexpr Name kTypeNames[] = {
    {"null", kNull},     {"boolean", kBoolean}, {"number", kNumber}, {"integer", kInteger},
    {"string", kString}, {"array", kArray},     {"object", kObject}};

inline Types TypeOf(const boost::json::value& value) {
  if (value.is_double())
    return std::trunc(value.get_double()) == value.get_double() ? kInteger : kFraction;
  if (value.is_number()) return kInteger;
  if (value.is_structured()) return value.is_array() ? kArray : kObject;
  return value.is_null() ? kNull : value.is_bool() ? kBoolean : kString;
}

}  // namespace outrider::schema
