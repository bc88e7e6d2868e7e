// Parses an answer whole, byte by byte and cut at each place, and checks that all agree.
#pragma once

#include <boost/test/unit_test.hpp>

#include "server/text/answer/message_parser.h"
#include "tests/support/whole_message.h"

namespace outrider::test {

inline MessageOptions Calls(const CallForm& form, Thinking thinking = Thinking::kNone) {
  const ThoughtForm* own = form.Markup().thoughts;
  return {thinking,
          CallOptions{&form, std::make_shared<const ToolNames>(ToolNames{"f", "g", "get"})},
          own != nullptr ? own : &kThinkTags};
}

inline void AddUp(const MessageEvents& events, WholeMessage& whole) {
  using enum MessageEvent::Kind;
  for (const auto& [kind, text] : events) {
    if (text.empty() != (kind == kCallEnd)) BOOST_ERROR("an event is empty");
    if (whole.ends_in_call != (kind == kArguments || kind == kCallEnd)) BOOST_FAIL("out of order");
    whole.ends_in_call = kind == kCall || kind == kArguments;
    if (kind == kReasoning) whole.reasoning += text;
    if (kind == kContent) whole.content += text;
    if (kind == kCall) whole.calls.push_back({text});
    if (kind == kArguments) whole.calls.back().arguments += text;
  }
}

inline WholeMessage Parse(const MessageOptions& options, std::string_view text, TextEnd end,
                          size_t first, size_t rest) {
  MessageParser parser(options);
  WholeMessage whole;
  for (size_t size = first;; size = rest) {
    AddUp(parser.Push(text.substr(0, size), size > text.size() ? end : TextEnd::kNotYet), whole);
    if (size > text.size()) return whole;
    text.remove_prefix(size);
  }
}

inline WholeMessage ParseEveryWay(const MessageOptions& options, std::string_view text,
                                  TextEnd end) {
  BOOST_TEST_INFO_SCOPE(text);
  WholeMessage whole = Parse(options, text, end, SIZE_MAX, 0);
  BOOST_TEST(Parse(options, text, end, 1, 1) == whole);
  for (size_t cut = 0; cut <= text.size(); ++cut) {
    BOOST_TEST(Parse(options, text, end, cut, SIZE_MAX) == whole, "cut at " << cut);
  }
  return whole;
}

inline void Check(const MessageOptions& options, std::string_view text,
                  const WholeMessage& expected, TextEnd end = TextEnd::kWhole) {
  BOOST_TEST_INFO_SCOPE(text);
  BOOST_TEST(ParseEveryWay(options, text, end) == expected);
}

inline void CheckIsContent(const MessageOptions& options, const std::string& text) {
  Check(options, text, {.content = text});
}

}  // namespace outrider::test
