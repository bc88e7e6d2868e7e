#include "server/text/chat_template/text.h"

#include <utf8proc.h>

#include <algorithm>
#include <cstring>

#include "server/text/chat_template/budget.h"

namespace outrider::jinja {
namespace {

// Stray bytes are kept as lone surrogates, which valid text never holds.
constexpr char32_t kStrayByte = 0xDC00;

// Removes the first character of `text`, which is not empty, and returns it.
char32_t PopFront(std::string_view& text) {
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  utf8proc_int32_t character = 0;
  const utf8proc_ssize_t size = utf8proc_iterate(bytes, text.size(), &character);
  text.remove_prefix(size > 0 ? size : 1);
  return size > 0 ? character : kStrayByte + bytes[0];
}

char32_t PopBack(std::string_view& text) {
  for (size_t size = std::min<size_t>(4, text.size());; --size) {
    std::string_view tail = text.substr(text.size() - size);
    const char32_t character = PopFront(tail);
    if (!tail.empty()) continue;
    text.remove_suffix(size);
    return character;
  }
}

bool InCategories(char32_t character, utf8proc_category_t first, utf8proc_category_t last) {
  const utf8proc_category_t category = utf8proc_category(character);
  return category >= first && category <= last;
}

}  // namespace

std::u32string Decode(std::string_view text) {
  std::u32string characters;
  while (!text.empty()) characters += PopFront(text);
  return characters;
}

std::string Encode(char32_t character) {
  if (character >= kStrayByte + 0x80 && character <= kStrayByte + 0xFF) {
    return {static_cast<char>(character - kStrayByte)};
  }
  utf8proc_uint8_t bytes[4];
  return {bytes, bytes + utf8proc_encode_char(character, bytes)};
}

std::string Encode(std::u32string_view characters) {
  std::string text;
  for (const char32_t character : characters) text += Encode(character);
  return text;
}

bool IsLineBreak(char32_t character) {
  constexpr std::u32string_view kBreaks = U"\n\v\f\r\x1c\x1d\x1e\x85\u2028\u2029";
  return kBreaks.find(character) != kBreaks.npos;
}

bool IsSpace(char32_t character) {
  return character == '\t' || character == 0x1F || IsLineBreak(character) ||
         utf8proc_category(character) == UTF8PROC_CATEGORY_ZS;
}

bool IsPrintable(char32_t character) {
  return character == ' ' || InCategories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

bool IsDigit(char32_t character) { return utf8proc_category(character) == UTF8PROC_CATEGORY_ND; }

bool IsLetter(char32_t character) {
  return InCategories(character, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

std::string_view Strip(std::string_view text, Ends ends,
                       std::optional<std::string_view> characters) {
  std::u32string set = Decode(characters.value_or(""));
  std::ranges::sort(set);
  const auto strip = [&](char32_t (*pop)(std::string_view&)) {
    for (std::string_view rest = text; !rest.empty(); text = rest) {
      const char32_t character = pop(rest);
      if (!(characters ? std::ranges::binary_search(set, character) : IsSpace(character))) break;
    }
  };
  if (ends != Ends::kRight) strip(PopFront);
  if (ends != Ends::kLeft) strip(PopBack);
  return text;
}

size_t Find(std::string_view text, std::string_view part, size_t from) {
  if (part.empty()) return from;
  const void* found = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  return found == nullptr ? text.npos : static_cast<const char*>(found) - text.data();
}

std::string Replace(std::string_view text, std::string_view from, std::string_view to,
                    int64_t count) {
  std::string out;
  for (; count != 0; count -= count > 0) {
    const size_t at = Find(text, from);
    if (at == text.npos) break;
    Append(out, text.substr(0, at));
    Append(out, to);
    text.remove_prefix(at + from.size());
    if (!from.empty()) continue;
    if (text.empty()) break;
    Append(out, Encode(PopFront(text)));
  }
  Append(out, text);
  return out;
}

std::string Repeat(std::string_view text, int64_t count) {
  std::string out;
  if (text.empty() || count <= 0) return out;
  CheckValueBytes(count);  // First, so that the product cannot overflow.
  CheckValueBytes(count * text.size());
  while (count-- > 0) out += text;
  return out;
}

std::string Lower(std::string_view text) {
  std::string out;
  while (!text.empty()) out += Encode(utf8proc_tolower(PopFront(text)));
  return out;
}

std::string Upper(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const char32_t character = PopFront(text);
    out += character == U'ß' ? "SS" : Encode(utf8proc_toupper(character));
  }
  return out;
}

std::string Capitalize(std::string_view text) {
  return Title(text, [](char32_t) { return false; });
}

std::string Title(std::string_view text, bool (*ends_word)(char32_t)) {
  std::string out;
  for (bool starts_word = true; !text.empty();) {
    const char32_t character = PopFront(text);
    out += Encode(starts_word ? utf8proc_totitle(character) : utf8proc_tolower(character));
    starts_word = ends_word(character);
  }
  return out;
}

}  // namespace outrider::jinja
