#pragma once

#include <boost/json/fwd.hpp>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace outrider {

// A value in a request's JSON, which knows its own name, such as "messages[0].role". It views the
// JSON, which must outlive it. Reading it as the wrong type throws an ApiError 400 that names it.
class Field {
 public:
  explicit Field(const boost::json::value& body) : value_(&body) {}

  // Nothing if the member is absent or null.
  std::optional<Field> Find(std::string_view key) const;
  Field Require(std::string_view key) const;
  bool BoolOr(std::string_view key, bool fallback) const;
  float FloatOr(std::string_view key, float fallback) const;
  // Nothing for a member that is absent or null.
  std::optional<int> FindInt(std::string_view key, int least,
                             int most = std::numeric_limits<int>::max()) const;
  // The same for an upper limit, where any that is past an int is as good as none.
  std::optional<int> FindLimit(std::string_view key, int least) const;
  std::optional<std::string> FindString(std::string_view key, size_t most_bytes) const;

  const std::string& Name() const { return name_; }
  const boost::json::value& Json() const { return *value_; }
  const boost::json::object& Object() const;
  const boost::json::array& Array() const;
  Field At(size_t index) const;
  std::vector<Field> Items(size_t most) const;
  // Those of a member, or none if it is absent or null.
  std::vector<Field> ItemsOf(std::string_view key, size_t most) const;
  std::string String() const;
  int Int(int least, int most = std::numeric_limits<int>::max()) const;
  // Any integer, signed or not, as 64 bits.
  uint64_t Bits() const;

  // Throws, with the field's name followed by `complaint`.
  [[noreturn]] void Refuse(std::string_view complaint) const;

 private:
  Field(const boost::json::value* value, std::string name)
      : value_(value), name_(std::move(name)) {}

  std::string MemberName(std::string_view key) const;

  const boost::json::value* value_;
  std::string name_;
};

}  // namespace outrider
