#pragma once

#include <boost/json/object.hpp>
#include <optional>
#include <string>
#include <string_view>

namespace outrider::bench {

// How one request went.
struct Outcome {
  // Empty if it succeeded. Otherwise nothing below counts.
  std::string failure;
  double first_token_seconds = 0;
  // The mean for the later tokens. Absent if there is only one.
  std::optional<double> token_seconds;
  int prompt_tokens = 0;
  int tokens = 0;
  int drafts = 0;
  int drafted_tokens = 0;
  int accepted_tokens = 0;
  size_t text_hash = 0;
};

// Such as "HTTP 400: the prompt is too long".
std::string DescribeRefusal(int status, std::string_view body);

// Reads one streamed answer, cut anywhere. It throws nothing over what a server sends.
class AnswerReader {
 public:
  // `seconds` have passed since the request was due.
  void Take(std::string_view bytes, double seconds);
  Outcome Finish() &&;

 private:
  void TakeEvent(std::string_view data, double seconds);
  void TakeChoice(const boost::json::value& choice, double seconds);

  std::string pending_;
  std::string text_;
  Outcome outcome_;
  std::optional<double> last_token_at_;
  bool finished_ = false;
};

}  // namespace outrider::bench
