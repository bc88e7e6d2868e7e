#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "outrider/types.h"
#include "runtime/checkpoint/json_field.h"

namespace outrider {

// Tokens as tokenizer.json spells them, and their ids, one to one.
class TokenNames {
 public:
  // Reads an object that maps names to ids. Throws Error if it is malformed.
  explicit TokenNames(const JsonField& vocab);

  // Does nothing if the pair is known. Fails through `source` if the name or id has another
  // partner.
  void Add(std::string_view name, TokenId id, const JsonField& source);

  std::optional<TokenId> Find(std::string_view name) const {
    const auto found = ids_.find(name);
    return found == ids_.end() ? std::nullopt : std::optional(found->second);
  }

  // `id` must be below Size(). Empty if it is undefined.
  const std::string& Name(TokenId id) const { return names_[id]; }

  int Size() const { return static_cast<int>(names_.size()); }

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  std::vector<std::string> names_;
  boost::unordered_flat_map<std::string, TokenId, Hash, std::equal_to<>> ids_;
};

}  // namespace outrider
