#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// Python's view of a string, over UTF-8.
namespace outrider::jinja {

// A byte that is not valid UTF-8 counts as one character, and comes back from Encode unchanged.
std::u32string Decode(std::string_view text);
std::string Encode(std::u32string_view characters);
std::string Encode(char32_t character);

bool IsSpace(char32_t character);
bool IsLineBreak(char32_t character);
bool IsPrintable(char32_t character);
bool IsDigit(char32_t character);
bool IsLetter(char32_t character);

enum class Ends { kLeft, kRight, kBoth };

// Removes any of `characters`, or white space if there are none, from the ends.
std::string_view Strip(std::string_view text, Ends ends = Ends::kBoth,
                       std::optional<std::string_view> characters = {});

// Like string_view::find, but in linear time whatever the text.
size_t Find(std::string_view text, std::string_view part, size_t from = 0);

// Replaces the first `count` occurrences, or all if `count` is negative.
std::string Replace(std::string_view text, std::string_view from, std::string_view to,
                    int64_t count);

std::string Repeat(std::string_view text, int64_t count);

std::string Lower(std::string_view text);
std::string Upper(std::string_view text);
std::string Capitalize(std::string_view text);

// Lower case, but for a capital at the start and after each character that `ends_word` accepts.
std::string Title(std::string_view text, bool (*ends_word)(char32_t));

}  // namespace outrider::jinja
