#pragma once

#include <boost/json/value.hpp>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace outrider::schema {

namespace json = boost::json;

// A set of JSON's types. kFraction is a number that is no integer.
using Types = unsigned;
inline constexpr Types kNull = 1, kBoolean = 2, kInteger = 4, kFraction = 8, kString = 16,
                       kArray = 32, kObject = 64;
inline constexpr Types kNumber = kInteger | kFraction;
inline constexpr Types kAnyType = 127;

Types TypeOf(const json::value& value);
// As JSON Schema compares values: 1 is 1.0.
bool Equal(const json::value& left, const json::value& right);

// One schema, in a place that errors can name. Reading a keyword of the wrong type throws Error.
struct Node {
  [[noreturn]] void Refuse(std::string_view problem) const;
  const json::value* Find(std::string_view keyword) const { return keywords.if_contains(keyword); }
  bool Has(std::string_view keyword) const { return keywords.contains(keyword); }
  // Empty if it is absent.
  const json::object& Object(std::string_view keyword) const;
  const json::array& Array(std::string_view keyword) const;
  std::optional<std::string> String(std::string_view keyword) const;
  std::optional<int64_t> Count(std::string_view keyword) const;
  std::vector<std::string> Required() const;
  Types AllowedTypes() const;
  // The types that its keywords speak of.
  Types ImpliedTypes() const;

  // Only those that constrain. A schema that accepts nothing has an empty `enum`.
  json::object keywords;
  std::string path = "#";
  int depth = 0;
};

// Reads the schemas in one document, which must outlive it. Throws Error for what is invalid, not
// supported or past a limit.
class Document {
 public:
  // `budget` counts down the schemas that are read, and may be shared between documents.
  Document(const json::value& root, int& budget) : root_(root), budget_(budget) {}

  // A `$ref` that stands alone is kept. Any other, and `allOf`, are merged in.
  Node Read(const json::value& schema, std::string path, int depth);
  Node Child(const Node& parent, const json::value& schema, std::string_view step);
  // The same, with no `$ref` left at its top.
  Node Resolve(Node node);
  Node Target(const Node& reference, int depth);
  // Adds what `other` requires. Neither may be a `$ref`.
  void Merge(Node& node, const Node& other) const;

 private:
  const json::value& root_;
  int& budget_;
};

}  // namespace outrider::schema
