#pragma once

#include <boost/json/value.hpp>
#include <cstdint>
#include <filesystem>
#include <memory>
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
  // In messages, `separator` stands between a field's path and its problem.
  JsonField(const boost::json::value& document, const std::filesystem::path& file,
            std::string_view separator = " ");
  JsonField(boost::json::value&&, const std::filesystem::path&, std::string_view = {}) = delete;

  // A member of this object. A field that is not set has only absent members.
  JsonField operator[](std::string_view key) const;
  // An item of this list, absent if it lies past the end.
  JsonField At(size_t index) const;
  // This field if it is set, and else `other`.
  JsonField Or(const JsonField& other) const { return IsSet() ? *this : other; }

  bool IsAbsent() const { return value_ == nullptr; }
  // Neither absent nor null.
  bool IsSet() const { return value_ != nullptr && !value_->is_null(); }
  bool IsString() const { return value_ != nullptr && value_->is_string(); }
  bool IsArray() const { return value_ != nullptr && value_->is_array(); }
  bool IsObject() const { return value_ != nullptr && value_->is_object(); }

  // A fallback stands in for a field that is not set. Without one, the field is required.
  int64_t Integer(int64_t least, int64_t most, std::optional<int64_t> fallback = {}) const;
  double Number(double least, double most, std::optional<double> fallback = {}) const;
  bool Boolean(bool fallback) const;
  std::string_view String(std::optional<std::string_view> fallback = {}) const;
  std::vector<JsonField> Items() const;
  std::vector<JsonField> ItemsIfSet() const { return IsSet() ? Items() : std::vector<JsonField>(); }
  std::vector<std::string_view> Keys() const;

  // The list itself, for one so long that a path to every item would be slow.
  const boost::json::array& Array() const;
  // Null if the field is absent.
  const boost::json::value* Value() const { return value_; }

  // Throws "FILE: PATH PROBLEM".
  [[noreturn]] void Fail(std::string_view problem) const;
  // Throws "FILE: PATH must be EXPECTED, but is VALUE".
  [[noreturn]] void FailExpecting(std::string_view expected) const;

 private:
  struct Source {
    std::string file;
    std::string separator;
  };

  JsonField(const boost::json::value* value, std::shared_ptr<const Source> source,
            std::string path);

  const boost::json::value* value_;
  std::shared_ptr<const Source> source_;
  std::string path_;
};

}  // namespace outrider
