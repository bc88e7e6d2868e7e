#pragma once

#include <boost/json/value.hpp>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace outrider {

// A place in a JSON document, which must outlive it. The place may be empty. Reading it as the
// wrong type throws Error with the file, the path to the field, what was expected and what is
// there.
class JsonField {
 public:
  JsonField(const boost::json::value& document, const std::filesystem::path& file);
  JsonField(boost::json::value&&, const std::filesystem::path&) = delete;

  // A member of this object. A field that is not set has only absent members.
  JsonField operator[](std::string_view key) const;
  // This field if it is set, and else `other`.
  JsonField Or(const JsonField& other) const { return IsSet() ? *this : other; }

  bool IsAbsent() const { return value_ == nullptr; }
  // Neither absent nor null.
  bool IsSet() const { return value_ != nullptr && !value_->is_null(); }
  bool IsArray() const { return value_ != nullptr && value_->is_array(); }
  bool IsObject() const { return value_ != nullptr && value_->is_object(); }

  // A fallback stands in for a field that is not set. Without one, the field is required.
  int64_t Integer(int64_t least, int64_t most, std::optional<int64_t> fallback = {}) const;
  double Number(double least, double most, std::optional<double> fallback = {}) const;
  bool Boolean(bool fallback) const;
  std::string_view String(std::optional<std::string_view> fallback = {}) const;
  std::vector<JsonField> Items() const;
  std::vector<std::string_view> Keys() const;

  // Throws "FILE: PATH PROBLEM".
  [[noreturn]] void Fail(std::string_view problem) const;
  // Throws "FILE: PATH must be EXPECTED, but is VALUE".
  [[noreturn]] void FailExpecting(std::string_view expected) const;

 private:
  JsonField(const boost::json::value* value, std::string file, std::string path);

  const boost::json::value* value_;
  std::string file_;
  std::string path_;
};

}  // namespace outrider
