#include "server/text/tokenizer/added_tokens.h"

#include <utf8proc.h>

#include <algorithm>

#include "server/text/tokenizer/fields.h"
#include "server/text/tokenizer/utf8.h"

namespace outrider {
namespace {

std::string_view Category(char32_t code) {
  return utf8proc_category_string(static_cast<utf8proc_int32_t>(code));
}

bool IsSpace(char32_t code) {
  return (code >= '\t' && code <= '\r') || code == 0x85 || Category(code).starts_with('Z');
}

// \w as Unicode's regular-expression guidelines define it.
bool IsWordCharacter(char32_t code) {
  const auto within = [&](char32_t first, char32_t last) { return code >= first && code <= last; };
  const bool joiner = within(0x200C, 0x200D);
  const bool enclosed_letter = within(U'Ⓐ', U'ⓩ') || within(0x1F130, 0x1F149) ||
                               within(0x1F150, 0x1F169) || within(0x1F170, 0x1F189);
  const std::string_view category = Category(code);
  return category.starts_with('L') || category.starts_with('M') || category == "Nd" ||
         category == "Nl" || category == "Pc" || joiner || enclosed_letter;
}

bool TouchesWord(std::string_view before, std::string_view after) {
  return (!before.empty() && IsWordCharacter(utf8::Last(before).code)) ||
         (!after.empty() && IsWordCharacter(utf8::First(after).code));
}

std::string_view TrimEnd(std::string_view text) {
  while (!text.empty() && IsSpace(utf8::Last(text).code)) text.remove_suffix(utf8::Last(text).size);
  return text;
}

size_t SkipSpace(std::string_view text, size_t at) {
  while (at < text.size()) {
    const auto [code, size] = utf8::First(text.substr(at));
    if (!IsSpace(code)) break;
    at += size;
  }
  return at;
}

}  // namespace

AddedToken AddedToken::Read(const JsonField& field) {
  const bool special = field["special"].Boolean(false);
  return {.content = std::string(ReadNonEmpty(field["content"])),
          .special = special,
          .normalized = field["normalized"].Boolean(!special),
          .lstrip = field["lstrip"].Boolean(false),
          .rstrip = field["rstrip"].Boolean(false),
          .single_word = field["single_word"].Boolean(false)};
}

void AddedTokenFinder::Add(TokenId id, const AddedToken& token) {
  size_t node = 0;
  for (const char byte : token.content) {
    node = children_.try_emplace({node, byte}, children_.size() + 1).first->second;
  }
  entries_[node] = {id, token};
}

const AddedTokenFinder::Entry* AddedTokenFinder::LongestPrefix(std::string_view text) const {
  const Entry* longest = nullptr;
  size_t node = 0;
  for (const char byte : text) {
    const auto child = children_.find({node, byte});
    if (child == children_.end()) break;
    node = child->second;
    if (const auto entry = entries_.find(node); entry != entries_.end()) longest = &entry->second;
  }
  return longest;
}

void AddedTokenFinder::Split(std::string_view text, std::vector<TokenId>& out,
                             const TextSink& between) const {
  size_t done = 0;
  // Where the last run of swallowed spaces ended, so that no run is scanned twice.
  size_t spaces_end = 0;
  for (size_t at = 0; at < text.size();) {
    const Entry* entry = LongestPrefix(text.substr(at));
    if (entry == nullptr) {
      ++at;
      continue;
    }
    const auto& [id, token] = *entry;
    const size_t start = std::exchange(at, at + token.content.size());
    if (token.single_word && TouchesWord(text.substr(0, start), text.substr(at))) continue;
    // A token made of spaces can start among those that the one before swallowed.
    std::string_view before = text.substr(done, std::max(start, done) - done);
    if (token.lstrip) before = TrimEnd(before);
    if (!before.empty()) between(before, done);
    out.push_back(id);
    if (token.rstrip) spaces_end = SkipSpace(text, std::max(at, spaces_end));
    done = token.rstrip ? spaces_end : at;
  }
  if (done < text.size()) between(text.substr(done), done);
}

}  // namespace outrider
