#include "server/text/calls/argument_types.h"

#include <boost/algorithm/string/predicate.hpp>
#include <optional>
#include <span>

namespace outrider {
namespace {

namespace json = boost::json;
using schema::kAnyType;
using schema::Types;

// What a schema gives that does not speak of an argument.
constexpr Types kUnsaid = 0;
constexpr int kDeepestTypeSearch = 32;
constexpr int kTypeSearchSteps = 1 << 18;

// People write these in schemas too.
constexpr schema::Name kPythonTypeNames[] = {{"str", schema::kString},   {"int", schema::kInteger},
                                             {"float", schema::kNumber}, {"bool", schema::kBoolean},
                                             {"list", schema::kArray},   {"dict", schema::kObject}};

Types Common(Types first, Types second) {
  return first == kUnsaid || second == kUnsaid ? first | second : first & second;
}

Types OrAny(Types types) { return types == kUnsaid ? kAnyType : types; }

Types TypesNamed(const json::value& type) {
  using Names = std::span<const schema::Name>;
  for (const Names names : {Names(schema::kTypeNames), Names(kPythonTypeNames)}) {
    for (const auto& [name, types] : names) {
      if (type.is_string() && boost::iequals(type.get_string(), name)) return types;
    }
  }
  return kAnyType;
}

Types TypesOfConstant(const json::value& value) {
  return value.is_double() ? schema::kNumber : schema::TypeOf(value);
}

const json::object& ObjectUnder(const json::object& schema, std::string_view keyword) {
  static const json::object none;
  const json::value* value = schema.if_contains(keyword);
  return value != nullptr && value->is_object() ? value->get_object() : none;
}

class TypeSearch {
 public:
  explicit TypeSearch(const json::value& root) : root_(root) {}

  void ListKeys(ArgumentTypes::ByKey& keys) {
    Combine(root_, 0, [&](const json::object& schema, Types /*parts*/) {
      for (const auto& property : ObjectUnder(schema, "properties")) {
        if (!Spend(property.key().size() / 16)) break;
        keys.emplace(property.key(), kAnyType);
      }
      return kUnsaid;
    });
  }

  // With no key, of those that are listed nowhere.
  Types OfArgument(std::optional<std::string_view> key) {
    return OrAny(Combine(root_, 0, [&](const json::object& schema, Types parts) {
      const json::value* listed =
          key ? ObjectUnder(schema, "properties").if_contains(*key) : nullptr;
      return Common(parts, listed != nullptr ? OfValue(*listed) : OfUnlisted(schema));
    }));
  }

 private:
  bool Spend(size_t more = 0) { return (steps_ -= 1 + static_cast<int64_t>(more)) > 0; }

  // What any item under a keyword gives. One that stands alone counts as a list of one.
  template <typename Give>
  Types Union(const json::object& schema, std::string_view keyword, const Give& give) {
    const json::value* value = schema.if_contains(keyword);
    if (value == nullptr) return kUnsaid;
    if (!value->is_array()) return give(*value);
    Types types = kUnsaid;
    for (const json::value& item : value->get_array()) {
      if (!Spend()) return kAnyType;
      types |= give(item);
    }
    return types;
  }

  // `finish` gets each schema, with what its reference, its parts and its branches give together.
  template <typename Finish>
  Types Combine(const json::value& value, int depth, const Finish& finish) {
    if (value == false) return kUnsaid;
    if (!value.is_object() || depth > kDeepestTypeSearch || !Spend()) return kAnyType;
    const json::object& schema = value.get_object();
    const auto inner = [&](const json::value& part) { return Combine(part, depth + 1, finish); };
    Types types = Common(Union(schema, "anyOf", inner), Union(schema, "oneOf", inner));
    Union(schema, "allOf",
          [&](const json::value& part) { return types = Common(types, inner(part)); });
    if (const json::value* target = Referent(schema)) types = Common(types, inner(*target));
    return finish(schema, types);
  }

  const json::value* Referent(const json::object& schema) {
    const json::value* address = schema.if_contains("$ref");
    if (address == nullptr || !address->is_string()) return nullptr;
    const json::string& text = address->get_string();
    if (!text.starts_with('#') || !Spend(text.size() / 16)) return nullptr;
    boost::system::error_code ignored;
    return root_.find_pointer(text.subview(1), ignored);
  }

  Types OfValue(const json::value& value) {
    return Combine(value, 0, [&](const json::object& schema, Types types) {
      types = Common(types, Union(schema, "type", TypesNamed));
      types = Common(types, Union(schema, "enum", TypesOfConstant));
      if (schema.contains("const")) types = Common(types, TypesOfConstant(schema.at("const")));
      const bool is_for_strings = schema.contains("pattern") || schema.contains("minLength") ||
                                  schema.contains("maxLength");
      if (types == kUnsaid) types = is_for_strings ? schema::kString : kAnyType;
      const bool nullable = schema.contains("nullable") && schema.at("nullable") == true;
      return nullable ? types | schema::kNull : types;
    });
  }

  // No pattern is run, so such a key may have the type of any.
  Types OfUnlisted(const json::object& schema) {
    const json::value* others = schema.if_contains("additionalProperties");
    Types types = others != nullptr ? OfValue(*others) : kUnsaid;
    for (const auto& pattern : ObjectUnder(schema, "patternProperties")) {
      if (!Spend()) return kAnyType;
      types |= OfValue(pattern.value());
    }
    return types;
  }

  const json::value& root_;
  int64_t steps_ = kTypeSearchSteps;
};

}  // namespace

ArgumentTypes::ArgumentTypes(const json::value& parameters) {
  TypeSearch search(parameters);
  search.ListKeys(listed_);
  for (auto& [key, types] : listed_) types = search.OfArgument(key);
  others_ = search.OfArgument(std::nullopt);
}

Types ArgumentTypes::Of(std::string_view key) const {
  const auto listed = listed_.find(key);
  return listed != listed_.end() ? listed->second : others_;
}

}  // namespace outrider
