#include "past_answers.h"

#include <algorithm>

namespace outrider::suffix {
namespace {

// A salt's index has a least size, which this many tokens would take.
constexpr int kTokensForASalt = 512;

}  // namespace

void PastAnswers::Add(const std::string& salt, std::span<const TokenId> answer) {
  if (most_answers_ == 0 || answer.empty()) return;
  const auto [owner, is_new] = by_salt_.try_emplace(salt);
  std::vector<TokenId>& text = owner->second.text;
  text.insert(text.end(), answer.begin(), answer.end());
  text.push_back(MatchIndex::kBreak);
  answers_.push_back({owner, static_cast<int>(answer.size()) + 1});
  tokens_ += answers_.back().tokens + (is_new ? kTokensForASalt : 0);
  while (std::ssize(answers_) > most_answers_ || tokens_ > kMostTokens) DropOldest();
}

AnswersOfSalt* PastAnswers::Find(const std::string& salt) {
  const auto found = by_salt_.find(salt);
  return found == by_salt_.end() ? nullptr : &found->second;
}

void PastAnswers::DropOldest() {
  const auto [owner, tokens] = answers_.front();
  answers_.pop_front();
  tokens_ -= tokens;
  AnswersOfSalt& answers = owner->second;
  answers.first += tokens;
  if (answers.first == std::ssize(answers.text)) {
    by_salt_.erase(owner);
    tokens_ -= kTokensForASalt;
  } else if (answers.first > std::ssize(answers.text) / 2) {
    answers = {{answers.text.begin() + answers.first, answers.text.end()}};
  }
}

}  // namespace outrider::suffix
