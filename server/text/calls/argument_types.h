#pragma once

#include <map>
#include <string>
#include <string_view>

#include "server/text/json_types.h"

namespace outrider {

// The types that a tool's schema gives each of its arguments. It takes any JSON as the schema, in
// bounded time: where that says nothing, or cannot be followed, an argument may have any type.
class ArgumentTypes {
 public:
  using ByKey = std::map<std::string, schema::Types, std::less<>>;

  ArgumentTypes() = default;
  explicit ArgumentTypes(const boost::json::value& parameters);

  // Never none.
  schema::Types Of(std::string_view key) const;
  const ByKey& Listed() const { return listed_; }
  schema::Types OfOthers() const { return others_; }

 private:
  ByKey listed_;
  schema::Types others_ = schema::kAnyType;
};

}  // namespace outrider
