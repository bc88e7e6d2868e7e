#pragma once

#include <random>
#include <span>
#include <string>
#include <string_view>

namespace outrider::test {

// Damages a text in a few places: by cuts, copies, changed bytes and insertions of `words`.
inline std::string Mutate(std::string text, std::span<const std::string_view> words,
                          std::mt19937& random) {
  for (size_t edits = 1 + random() % 3; edits > 0 && !text.empty(); --edits) {
    const size_t at = random() % text.size();
    switch (random() % 4) {
      case 0:
        text.erase(at, 1 + random() % 8);
        break;
      case 1:
        text.insert(at, text.substr(random() % text.size(), 1 + random() % 24));
        break;
      case 2:
        text[at] = static_cast<char>(random());
        break;
      default:
        text.insert(at, words[random() % words.size()]);
    }
  }
  return text;
}

}  // namespace outrider::test
