#include "server/commands/bench/answer_reader.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/parse.hpp>
#include <limits>

#include "server/commands/bench/text.h"

namespace outrider::bench {
namespace {

namespace json = boost::json;

// Keeps sums over a run within an int.
constexpr int64_t kMostTokens = 1 << 20;

const json::value* Find(const json::value& root, std::string_view pointer) {
  json::error_code ignored;
  return root.find_pointer(pointer, ignored);
}

std::string_view TextAt(const json::value& root, std::string_view pointer) {
  const json::value* found = Find(root, pointer);
  if (found == nullptr || !found->is_string()) return "";
  return found->get_string();
}

int CountAt(const json::value& root, std::string_view pointer) {
  const json::value* found = Find(root, pointer);
  if (found == nullptr || !found->is_int64()) return 0;
  return static_cast<int>(std::clamp<int64_t>(found->get_int64(), 0, kMostTokens));
}

std::string MessageIn(std::string_view body) {
  json::error_code ignored;
  const json::value root = json::parse(body, ignored);
  const std::string_view message = TextAt(root, "/error/message");
  return OneLine(message.empty() ? body : message);
}

}  // namespace

std::string DescribeRefusal(int status, std::string_view body) {
  return fmt::format("HTTP {}: {}", status, MessageIn(body));
}

void AnswerReader::Take(std::string_view bytes, double seconds) {
  pending_ += bytes;
  std::string_view rest = pending_;
  for (size_t end = 0; (end = rest.find('\n')) != rest.npos; rest.remove_prefix(end + 1)) {
    if (rest.starts_with("data:")) TakeEvent(rest.substr(5, end - 5), seconds);
  }
  pending_.erase(0, pending_.size() - rest.size());
}

void AnswerReader::TakeEvent(std::string_view data, double seconds) {
  if (!outcome_.failure.empty()) return;
  json::error_code error;
  const json::value event = json::parse(data, error);
  if (error) {
    if (data.find("[DONE]") == data.npos)
      outcome_.failure = "an event is not JSON: " + OneLine(data);
    return;
  }
  if (const json::value* fault = Find(event, "/error"); fault != nullptr && !fault->is_null()) {
    outcome_.failure = "in the stream: " + MessageIn(data);
    return;
  }
  if (const json::value* choices = Find(event, "/choices"); choices && choices->is_array()) {
    for (const json::value& choice : choices->get_array()) TakeChoice(choice, seconds);
  }
  if (const json::value* usage = Find(event, "/usage"); usage != nullptr && usage->is_object()) {
    outcome_.prompt_tokens = CountAt(*usage, "/prompt_tokens");
    outcome_.tokens = CountAt(*usage, "/completion_tokens");
    const json::value* counts = Find(*usage, "/speculation");
    outcome_.counts_drafts = counts != nullptr && counts->is_object();
    outcome_.drafts = CountAt(*usage, "/speculation/steps");
    outcome_.drafted_tokens = CountAt(*usage, "/speculation/drafted_tokens");
    outcome_.accepted_tokens = CountAt(*usage, "/speculation/accepted_tokens");
  }
}

void AnswerReader::TakeChoice(const json::value& choice, double seconds) {
  Choice& seen = choices_[CountAt(choice, "/index")];
  for (const char* part :
       {"/text", "/delta/reasoning", "/delta/reasoning_content", "/delta/content",
        "/delta/tool_calls/0/function/name", "/delta/tool_calls/0/function/arguments"}) {
    seen.text += TextAt(choice, part);
  }
  if (!seen.first_event_at) seen.first_event_at = seconds;
  if (!seen.first_text_at && !seen.text.empty()) seen.first_text_at = seconds;
  seen.last_event_at = seconds;
  const std::string_view finish_reason = TextAt(choice, "/finish_reason");
  seen.finished = seen.finished || !finish_reason.empty();
  outcome_.ran_out = outcome_.ran_out || finish_reason == "length";
  if (!on_text_) return;
  // A server may send the thinking under both names.
  const std::string_view thinking = TextAt(choice, "/delta/reasoning");
  on_text_(thinking.empty() ? TextAt(choice, "/delta/reasoning_content") : thinking,
           TextAt(choice, "/delta/content"));
}

Outcome AnswerReader::Finish() && {
  if (!outcome_.failure.empty()) return {outcome_.failure};
  const auto is_open = [](const auto& entry) { return !entry.second.finished; };
  if (choices_.empty() || std::ranges::any_of(choices_, is_open))
    return {"the stream ended before the answer did"};
  if (outcome_.tokens == 0) return {"the stream has no usage, so its tokens cannot be counted"};
  outcome_.first_token_seconds = std::numeric_limits<double>::infinity();
  double writing_seconds = 0;
  std::string texts;
  for (const auto& [index, choice] : choices_) {
    // Outrider's events all follow a token. Other servers may send the role before there is one.
    const double first = (outcome_.counts_drafts ? choice.first_event_at : choice.first_text_at)
                             .value_or(choice.last_event_at);
    outcome_.first_token_seconds = std::min(outcome_.first_token_seconds, first);
    writing_seconds += choice.last_event_at - first;
    texts += choice.text;
  }
  const int later_tokens = outcome_.tokens - static_cast<int>(choices_.size());
  if (later_tokens > 0 && writing_seconds > 0)
    outcome_.token_seconds = writing_seconds / later_tokens;
  outcome_.text_hash = std::hash<std::string>()(texts);
  return outcome_;
}

}  // namespace outrider::bench
