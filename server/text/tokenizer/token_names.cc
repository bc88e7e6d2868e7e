#include "server/text/tokenizer/token_names.h"

#include <fmt/core.h>

#include "server/text/tokenizer/fields.h"

namespace outrider {

TokenNames::TokenNames(const JsonField& vocab) {
  if (vocab.IsAbsent()) vocab.Fail("is missing");
  const std::vector<std::string_view> names = vocab.Keys();
  if (names.empty()) vocab.Fail("must not be empty");
  ids_.reserve(names.size());
  for (const std::string_view name : names) Add(name, ReadTokenId(vocab[name]), vocab);
}

void TokenNames::Add(std::string_view name, TokenId id, const JsonField& source) {
  if (id >= Size()) names_.resize(id + 1);
  if (!names_[id].empty() && names_[id] != name) {
    source.Fail(fmt::format(R"(id {} is given to both "{}" and "{}")", id, names_[id], name));
  }
  const TokenId known = ids_.emplace(name, id).first->second;
  if (known != id) source.Fail(fmt::format(R"("{}" has both id {} and id {})", name, known, id));
  names_[id] = name;
}

}  // namespace outrider
