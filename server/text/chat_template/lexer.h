#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "server/text/chat_template/value.h"

namespace outrider::jinja {

struct Token {
  enum class Kind { kText, kName, kLiteral, kSymbol, kEnd };

  Kind kind;
  std::string text;  // The delimiters {{ }} {% %} are symbols, less any + or -.
  int line = 0;
  Value literal;
};

// Drops comments, and the white space that the tags' signs, trim_blocks and lstrip_blocks remove.
// The last token is kEnd. Throws Error, naming `name` and the line.
std::vector<Token> Tokenize(std::string_view source, std::string_view name);

[[noreturn]] void FailSyntax(std::string_view name, int line, std::string_view cause);

}  // namespace outrider::jinja
