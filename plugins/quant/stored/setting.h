#pragma once

#include <boost/json/value.hpp>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "format.h"

namespace outrider::quant {

// A value in a quantization_config, which may be absent. The document must outlive it. A method
// that finds another kind of value than it reads throws Error, naming the key.
class Setting {
 public:
  Setting(const boost::json::value* value, std::string path);

  bool IsSet() const { return value_ != nullptr; }
  bool Is(const boost::json::value& value) const { return IsSet() && *value_ == value; }
  // Whether it asks for anything.
  bool IsOn() const;

  Setting operator[](std::string_view key) const;
  Setting Or(const Setting& other) const { return IsSet() || !other.IsSet() ? *this : other; }
  std::vector<std::string> Keys() const;
  // From a list of names, or of such lists.
  std::vector<std::string> Texts() const;
  // In lower case. Anything but text gives "".
  std::string Name() const;
  // One of `choices`, in any case. If it is absent, `fallback` unless that is empty.
  std::string Choice(std::initializer_list<std::string_view> choices,
                     std::string_view fallback = "") const;
  bool Bool(bool fallback) const;
  // However it is spelled, as in 4.0. Anything else gives 0.
  int WholeNumber() const;

  Coding Bits() const;
  // A multiple of `step`, or kWholeRow.
  int GroupSize(int step = kLeastGroup) const;
  // The outputs and inputs that share an FP8 scale.
  std::pair<int, int> BlockSize() const;

  void RequireOff(std::string_view feature) const;
  [[noreturn]] void Refuse(std::string_view supported) const;

 private:
  const boost::json::value* value_;
  std::string path_;
};

}  // namespace outrider::quant
