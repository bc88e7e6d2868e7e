#include "server/tokenizer/token_names.h"

#include <fmt/core.h>

namespace outrider {

TokenNames::TokenNames(const TokenizerField& vocab) {
  if (vocab.Object().empty()) vocab.Fail("must not be empty");
  ids_.reserve(vocab.Object().size());
  for (const auto& entry : vocab.Object()) Add(entry.key(), vocab[entry.key()].Id(), vocab);
}

void TokenNames::Add(std::string_view name, TokenId id, const TokenizerField& source) {
  if (id >= Size()) names_.resize(id + 1);
  if (!names_[id].empty() && names_[id] != name) {
    source.Fail(fmt::format(R"(id {} is given to both "{}" and "{}")", id, names_[id], name));
  }
  const TokenId known = ids_.emplace(name, id).first->second;
  if (known != id) source.Fail(fmt::format(R"("{}" has both id {} and id {})", name, known, id));
  names_[id] = name;
}

}  // namespace outrider
