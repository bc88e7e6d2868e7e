#pragma once

#include <boost/json/object.hpp>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace outrider::bench {

// How one request went.
struct Outcome {
  // Empty if it succeeded. Otherwise nothing below counts.
  std::string failure;
  double first_token_seconds = 0;
  // The mean for the later tokens. Absent if they came with the first.
  std::optional<double> token_seconds;
  int prompt_tokens = 0;
  int tokens = 0;
  int drafts = 0;
  int drafted_tokens = 0;
  int accepted_tokens = 0;
  size_t text_hash = 0;
  // Whether the server gave the counts of drafts, as only Outrider does.
  bool counts_drafts = false;
  // Whether an answer ended at a limit on its length.
  bool ran_out = false;
};

// Such as "HTTP 400: the prompt is too long".
std::string DescribeRefusal(int status, std::string_view body);

// Is told each piece of a chat's answer as it arrives. It must not throw.
using TextListener = std::function<void(std::string_view thinking, std::string_view content)>;

// Reads the stream of one request, cut anywhere. It throws nothing over what a server sends.
class AnswerReader {
 public:
  explicit AnswerReader(TextListener on_text = {}) : on_text_(std::move(on_text)) {}

  // `seconds` have passed since the request was due.
  void Take(std::string_view bytes, double seconds);
  Outcome Finish() &&;

 private:
  void TakeEvent(std::string_view data, double seconds);
  void TakeChoice(const boost::json::value& choice, double seconds);

  struct Choice {
    std::optional<double> first_event_at;
    std::optional<double> first_text_at;
    double last_event_at = 0;
    std::string text;
    bool finished = false;
  };

  TextListener on_text_;
  std::string pending_;
  Outcome outcome_;
  // By index.
  std::map<int, Choice> choices_;
};

}  // namespace outrider::bench
