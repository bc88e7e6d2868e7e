#include "server/commands/bench/text.h"

#include <fmt/core.h>
#include <iconv.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>

#include "core/loader/text_file.h"
#include "outrider/error.h"
#include "server/text/tokenizer/utf8.h"

namespace outrider::bench {
namespace {

using namespace std::string_view_literals;

// With no mark, UTF-16 shows by the zero in its first character.
const char* EncodingOf(std::string_view bytes) {
  if (bytes.starts_with("\xFF\xFE\0\0"sv) || bytes.starts_with("\0\0\xFE\xFF"sv)) return "UTF-32";
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) return "UTF-16";
  if (bytes.size() > 1 && bytes[1] == '\0') return "UTF-16LE";
  return bytes.starts_with('\0') ? "UTF-16BE" : "UTF-8";
}

// Returns whether all of it was valid. `text` has what came before the fault.
bool Decode(std::string bytes, const char* encoding, std::string& text) {
  if (encoding == "UTF-8"sv) {
    const size_t size = bytes.size();
    text = std::move(bytes);
    text.resize(utf8::ValidLength(text));
    return text.size() == size;
  }
  iconv_t converter = iconv_open("UTF-8", encoding);
  if (reinterpret_cast<intptr_t>(converter) == -1) return false;
  text.resize(2 * bytes.size());
  char* from = bytes.data();
  char* to = text.data();
  size_t left = bytes.size();
  size_t room = text.size();
  iconv(converter, &from, &left, &to, &room);
  iconv_close(converter);
  text.resize(text.size() - room);
  return left == 0;
}

}  // namespace

std::string ReadAnyText(const std::filesystem::path& file) {
  std::string bytes = ReadTextFile(file);
  const char* encoding = EncodingOf(bytes);
  std::string text;
  const bool valid = Decode(std::move(bytes), encoding, text);
  boost::replace_all(text, "\r\n", "\n");
  std::ranges::replace(text, '\r', '\n');
  // Files that were joined have a mark at the start of each.
  boost::replace_all(text, "\n\uFEFF", "\n");
  if (const auto fault = std::ranges::find(text, '\0'); !valid || fault != text.end()) {
    throw Error(fmt::format("{}, line {}: not {} text; save the file as UTF-8", file.string(),
                            1 + std::count(text.begin(), fault, '\n'), encoding));
  }
  return text;
}

std::string OneLine(std::string_view bytes, size_t most) {
  constexpr size_t kLongestCharacter = 4;
  std::string start(bytes.substr(0, (most + 2) * kLongestCharacter));
  const std::string valid = utf8::TakeSettled(start);
  std::string line;
  for (std::string_view rest = valid; !rest.empty(); --most) {
    if (most == 0) return line + "…";
    const auto [code, size] = utf8::First(rest);
    const bool is_control = code < 0x20 || (code >= 0x7F && code < 0xA0);
    utf8::Append(is_control ? U' ' : code, line);
    rest.remove_prefix(size);
  }
  return line;
}

}  // namespace outrider::bench
