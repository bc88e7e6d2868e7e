#pragma once

#include <deque>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "match_index.h"

namespace outrider::suffix {

// The answers of one cache salt, end to end.
struct AnswersOfSalt {
  std::vector<TokenId> text;
  MatchIndex index;
  // The tokens before this are forgotten.
  int first = 0;
};

// The latest answers, of all salts together. The oldest goes first.
class PastAnswers {
 public:
  static constexpr int kMostTokens = 1 << 20;

  explicit PastAnswers(int most_answers) : most_answers_(most_answers) {}

  void Add(const std::string& salt, std::span<const TokenId> answer);
  // Null if there are none. Valid until the next Add. The caller extends its index.
  AnswersOfSalt* Find(const std::string& salt);

 private:
  using BySalt = std::map<std::string, AnswersOfSalt>;
  struct Answer {
    BySalt::iterator owner;
    int tokens;
  };

  void DropOldest();

  int most_answers_;
  BySalt by_salt_;
  std::deque<Answer> answers_;
  int tokens_ = 0;
};

}  // namespace outrider::suffix
