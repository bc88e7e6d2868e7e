#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "server/text/grammar/schema_document.h"
#include "server/text/grammar/schema_strings.h"

namespace outrider::schema {

// Judges the values that a schema lists by the rest of that schema. The document and the strings
// must outlive it. Each method throws Error.
class Values {
 public:
  Values(Document& document, Strings& strings) : document_(document), strings_(strings) {}

  // Every value that fits, each once. Nothing unless they are listed, or few by their type.
  std::optional<json::array> All(const Node& schema);
  // Whether `propertyNames` lets an object have this key.
  bool AllowsKey(const Node& object, std::string_view key);
  // What an object's keywords together ask of the value under this key.
  json::value PropertySchema(const Node& object, std::string_view key);

 private:
  bool ChildFits(const Node& parent, const json::value& schema, std::string_view step,
                 const json::value& value);
  // For a node with no reference or choice at its top, and whatever its `enum` says.
  bool Fits(const Node& node, const json::value& value);
  bool ArrayFits(const Node& node, const json::array& items);
  bool ObjectFits(const Node& node, const json::object& members);

  Document& document_;
  Strings& strings_;
};

// The value's JSON, spaced as answers are.
std::string Spelled(const Node& node, const json::value& value);
// The same in EBNF.
std::string LiteralOf(const Node& node, const json::value& value);
void CheckLiteral(const Node& node, std::string_view text);

}  // namespace outrider::schema
