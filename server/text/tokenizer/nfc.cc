#include "server/text/tokenizer/nfc.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "server/text/tokenizer/utf8.h"

namespace outrider {
namespace {

using Code = utf8proc_int32_t;

constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);

int CombiningClass(Code code) { return utf8proc_get_property(code)->combining_class; }

std::vector<Code> Decompose(std::string_view text) {
  std::vector<Code> codes;
  std::array<Code, 4> parts{};  // Unicode's longest canonical decomposition.
  while (!text.empty()) {
    const auto [code, size] = utf8::First(text);
    const auto count = utf8proc_decompose_char(static_cast<Code>(code), parts.data(), parts.size(),
                                               kOptions, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    text.remove_prefix(size);
  }
  return codes;
}

// utf8proc's own ordering is quadratic in the length of a run of marks.
void OrderMarks(std::span<Code> codes) {
  for (auto run = codes.begin(); run != codes.end();) {
    run = std::find_if(run, codes.end(), CombiningClass);
    const auto end = std::find_if_not(run, codes.end(), CombiningClass);
    if (end - run > 1) std::ranges::stable_sort(run, end, {}, CombiningClass);
    run = end;
  }
}

void AppendComposed(std::span<Code> codes, std::string& out) {
  const auto count = utf8proc_normalize_utf32(codes.data(), codes.size(), kOptions);
  for (const Code code : codes.first(count)) utf8::Append(code, out);
}

}  // namespace

std::string ToNfc(std::string_view text) {
  if (std::ranges::all_of(text, [](unsigned char byte) { return byte < 0x80; })) {
    return std::string(text);
  }
  std::vector<Code> codes = Decompose(text);
  OrderMarks(codes);
  // Some utf8proc releases drop this vowel after a Hangul syllable. It composes with nothing.
  constexpr Code kJungseongOYae = 0x11A7;
  std::string composed;
  for (auto part = codes.begin(); part != codes.end();) {
    const auto end = std::find(part + 1, codes.end(), kJungseongOYae);
    AppendComposed({part, end}, composed);
    part = end;
  }
  return composed;
}

}  // namespace outrider
