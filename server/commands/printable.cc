#include "server/commands/printable.h"

#include "server/text/tokenizer/utf8.h"

namespace outrider {
namespace {

char32_t SignFor(char32_t code) {
  if (code == '\n' || code == '\t') return code;
  if (code < 0x20) return U'␀' + code;
  return code >= 0x7F && code < 0xA0 ? U'\uFFFD' : code;
}

}  // namespace

std::string Printable(std::string text) {
  std::string valid = utf8::TakeSettled(text);
  if (!text.empty()) valid += utf8::kReplacementCharacter;
  std::string shown;
  for (std::string_view rest = valid; !rest.empty();) {
    const auto [code, size] = utf8::First(rest);
    if (code != '\r') utf8::Append(SignFor(code), shown);
    rest.remove_prefix(size);
  }
  return shown;
}

}  // namespace outrider
