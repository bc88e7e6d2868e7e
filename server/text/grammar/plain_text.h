// Plain text is what strings, thoughts and `.` all allow, and what nearly every token consists of.
// Where any such text may follow, those tokens need not be tried.
#pragma once

#include <array>
#include <cstdint>
#include <span>

namespace outrider::grammar {

struct ByteRange {
  uint8_t first;
  uint8_t last;
};

// Characters in UTF-8, by the range of each byte.
struct PlainForm {
  std::span<const ByteRange> Bytes() const { return {ranges.data(), size}; }

  size_t size;
  std::array<ByteRange, 3> ranges;
};

// They leave out controls, line ends, the quote, the backslash, and the < that opens a tag.
inline constexpr PlainForm kPlainForms[] = {{1, {{{0x20, 0x21}}}},
                                            {1, {{{0x23, 0x3B}}}},
                                            {1, {{{0x3D, 0x5B}}}},
                                            {1, {{{0x5D, 0x7E}}}},
                                            {2, {{{0xC3, 0xDF}, {0x80, 0xBF}}}},
                                            {3, {{{0xE0, 0xE0}, {0xA0, 0xBF}, {0x80, 0xBF}}}},
                                            {3, {{{0xE1, 0xE1}, {0x80, 0xBF}, {0x80, 0xBF}}}},
                                            {3, {{{0xE3, 0xEC}, {0x80, 0xBF}, {0x80, 0xBF}}}},
                                            {3, {{{0xED, 0xED}, {0x80, 0x9F}, {0x80, 0xBF}}}}};

}  // namespace outrider::grammar
