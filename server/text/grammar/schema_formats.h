#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "server/text/grammar/automaton.h"

namespace outrider::schema {

// Strings that every validator takes for one format. Rare spellings are left out.
struct StringFormat {
  Automaton texts;
  std::optional<int64_t> most_length;
};

// Null for a name that says nothing that a grammar could check, such as `password`. Every format of
// JSON Schema has one. It lives as long as the process. Thread-safe.
const StringFormat* FindFormat(std::string_view name);

}  // namespace outrider::schema
