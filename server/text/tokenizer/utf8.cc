#include "server/text/tokenizer/utf8.h"

#include <utf8proc.h>

#include <array>

namespace outrider::utf8 {
namespace {

bool IsContinuation(char byte) { return (byte & 0xC0) == 0x80; }

// Has size 0 if `bytes` starts with no valid character.
Character TryFirst(std::string_view bytes) {
  utf8proc_int32_t code = 0;
  const auto size = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(bytes.data()),
                                     bytes.size(), &code);
  return {static_cast<char32_t>(code), size < 0 ? 0 : static_cast<size_t>(size)};
}

// Whether more bytes could make a character of `bytes`. Only a second byte has a narrowed range,
// and that range always includes the lowest or the highest continuation byte.
bool StartsCharacter(std::string_view bytes) {
  const auto completes = [&](char filler) {
    return TryFirst(std::string(bytes).append(3, filler)).size > bytes.size();
  };
  return completes('\x80') || completes('\xBF');
}

}  // namespace

Character First(std::string_view text) { return TryFirst(text); }

Character Last(std::string_view text) {
  size_t start = text.size() - 1;
  while (IsContinuation(text[start])) --start;
  return First(text.substr(start));
}

void Append(char32_t code, std::string& out) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto size = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  out.append(reinterpret_cast<const char*>(bytes.data()), size);
}

size_t ValidLength(std::string_view bytes) {
  size_t length = 0;
  while (length < bytes.size()) {
    const size_t size = TryFirst(bytes.substr(length)).size;
    if (size == 0) break;
    length += size;
  }
  return length;
}

std::string TakeSettled(std::string& bytes) {
  std::string text;
  std::string_view rest = bytes;
  while (true) {
    const size_t valid = ValidLength(rest);
    text += rest.substr(0, valid);
    rest.remove_prefix(valid);
    size_t started = 0;
    while (started < rest.size() && StartsCharacter(rest.substr(0, started + 1))) ++started;
    if (started == rest.size()) break;
    text += kReplacementCharacter;
    rest.remove_prefix(started == 0 ? 1 : started);
  }
  bytes.erase(0, bytes.size() - rest.size());
  return text;
}

}  // namespace outrider::utf8
