#pragma once

#include <boost/json/value.hpp>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/text/grammar/grammar_spec.h"
#include "server/text/json_types.h"

namespace outrider::schema {

namespace json = boost::json;

// What `not` comes down to: values that are barred, and patterns that must not match.
inline constexpr std::string_view kNotEnum = "not/enum", kNotPattern = "not/pattern";

json::array NamesOf(Types types);
// It holds every double and every 64-bit integer.
long double Exact(const json::value& number);
// Whether it may have been an integer with more digits than a double keeps.
bool MayBeRounded(const json::value& value);
// As JSON Schema compares values: 1 is 1.0.
bool Equal(const json::value& left, const json::value& right);

json::object Keyword(std::string_view name, json::value value);
json::object Both(const json::value& first, const json::value& second);
const json::value& OrTrue(const json::value* schema);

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
  std::vector<std::string> Texts(std::string_view keyword) const;
  // The required properties, and those whose only value is their default. Writing these changes no
  // meaning, and tells the branches of a union apart.
  std::vector<std::string> AlwaysWritten() const;
  // Where properties are listed, it does only if it asks for others.
  bool WritesOtherKeys() const;
  Types AllowedTypes() const;
  // The types that its keywords speak of.
  Types ImpliedTypes() const;

  // Only those that constrain. A schema that accepts nothing has an empty `enum`. Merging can
  // give it several of `pattern`, `format` and `multipleOf`, so each of these is a list.
  json::object keywords;
  std::string path = "#";
  int depth = 0;
};

// What is left of one request's limits. Each method throws Error, at the node, if it runs out.
class Budget {
 public:
  void SpendSubschema(const Node& node);
  void SpendWork(const Node& node, size_t work);
  void SpendEnumValues(const Node& node, size_t values);

 private:
  int64_t subschemas_ = kMaxSubschemas;
  int64_t work_ = kMaxSchemaWork;
  int64_t enum_values_ = kMaxEnumValues;
};

// Reads the schemas in one document. It and the budget must outlive this. Throws Error for what is
// invalid, not supported or past a limit.
class Document {
 public:
  Document(const json::value& root, Budget& budget) : root_(root), budget_(budget) {}

  Budget& GetBudget() const { return budget_; }

  // With nothing merged in.
  Node Keywords(const json::value& schema, std::string path, int depth);
  // A `$ref` that stands alone is kept. Any other, `allOf` and conditions are merged in.
  Node Read(const json::value& schema, std::string path, int depth);
  Node Child(const Node& parent, const json::value& schema, std::string_view step);
  // The same, with no `$ref` left at its top.
  Node Resolve(Node node);
  const json::value& Referent(const Node& reference) const;
  Node Target(const Node& reference, int depth);
  // Adds what `other` requires. Neither may be a `$ref`.
  void Merge(Node& node, const Node& other) const;

 private:
  const json::value& root_;
  Budget& budget_;
};

}  // namespace outrider::schema
