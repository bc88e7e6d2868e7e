#include "server/text/tokenizer/byte_alphabet.h"

#include <array>

#include "server/text/tokenizer/utf8.h"

namespace outrider {
namespace {

constexpr int kNoByte = -1;
constexpr int kInvisibleBytes = 68;

struct Alphabet {
  std::array<char32_t, 256> letter_of_byte;
  std::array<int, 256 + kInvisibleBytes> byte_of_letter;
};

// Bytes that are visible in Latin-1 stand for themselves. The rest take the codes from 256 up.
constexpr Alphabet kAlphabet = [] {
  Alphabet alphabet{};
  alphabet.byte_of_letter.fill(kNoByte);
  char32_t spare = 256;
  for (int byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    const char32_t letter = visible ? byte : spare++;
    alphabet.letter_of_byte[byte] = letter;
    alphabet.byte_of_letter[letter] = byte;
  }
  return alphabet;
}();

}  // namespace

std::string ToByteAlphabet(std::string_view bytes) {
  std::string spelling;
  for (const unsigned char byte : bytes) utf8::Append(kAlphabet.letter_of_byte[byte], spelling);
  return spelling;
}

std::optional<std::string> FromByteAlphabet(std::string_view spelling) {
  std::string bytes;
  while (!spelling.empty()) {
    const auto [letter, size] = utf8::First(spelling);
    if (letter >= kAlphabet.byte_of_letter.size() || kAlphabet.byte_of_letter[letter] == kNoByte) {
      return std::nullopt;
    }
    bytes += static_cast<char>(kAlphabet.byte_of_letter[letter]);
    spelling.remove_prefix(size);
  }
  return bytes;
}

}  // namespace outrider
