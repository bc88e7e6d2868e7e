#pragma once

#include <memory>
#include <set>
#include <string>
#include <string_view>

#include "server/text/answer/message_event.h"
#include "server/text/calls/call_form.h"

namespace outrider {

using ToolNames = std::set<std::string, std::less<>>;

struct CallOptions {
  const CallForm* form = &HermesForm();
  // A call of any other name is content.
  std::shared_ptr<const ToolNames> names;
  // If not, calls after the first are dropped.
  bool several = true;
  // Whether a call may follow content, which a bare form never allows.
  bool after_content = true;
  // Each tool's schema by its name, for a form with tags. Without one, values tell their own types.
  std::shared_ptr<const boost::json::object> parameters;
};

// Finds where calls open in an answer's text, and has their form read them. A call begins once it
// names a tool. Until then its text is held: it becomes content if it turns out to be no call, and
// is dropped if the answer is cut off. Space around calls is dropped, and a newline parts the
// content before them from that after.
class CallParser final : private CallText {
 public:
  explicit CallParser(CallOptions options) : options_(std::move(options)) {}

  // After one whole text, another may follow, as the next part of the same answer.
  void Push(std::string_view text, TextEnd end, MessageEvents& events);
  // Before a text whose header has named a tool. Returns false if there is no such tool.
  bool OpenCall(std::string_view name, MessageEvents& events);

  std::string_view Opening() const { return options_.form->Markup().opening; }

 private:
  // Each returns whether it has moved on to another place.
  bool FindOpening();
  bool FindLeadingOpening();
  bool ReadCalls();
  // Of the opening that the held text begins with, or 0.
  size_t OpeningBytes() const;
  void Open(size_t opening_bytes);
  void Release(size_t bytes);
  void HoldSpaces(size_t bytes);
  void EndText(bool may_be_markup);

  std::string_view Rest() const override { return std::string_view(held_).substr(next_); }
  bool IsLast() const override { return end_ != TextEnd::kNotYet; }
  bool IsWhole() const override { return end_ == TextEnd::kWhole; }
  void Skip(size_t bytes) override;
  Match AtMarker() const override;
  bool IsTool(std::string_view name) const override { return options_.names->contains(name); }
  bool BeginsATool(std::string_view name) const override;
  const boost::json::value& ParametersOf(std::string_view name) const override;
  void BeginCall(std::string name) override;
  void AddArguments(std::string_view text) override;
  void EndCall() override;
  bool IsTold() const { return calls_ == 1 || options_.several; }

  CallOptions options_;
  // Those of the Push under way.
  TextEnd end_ = TextEnd::kNotYet;
  MessageEvents* events_ = nullptr;

  // What is held comes after `spaces_`, which wait to see whether a call follows.
  std::string spaces_;
  std::string held_;
  // In held_: the end of what has gone into calls, and the reader's place.
  size_t settled_ = 0;
  size_t next_ = 0;
  // From an opening to the end of its calls.
  std::unique_ptr<CallReader> reader_;
  int calls_ = 0;
  int calls_at_opening_ = 0;
  bool in_call_ = false;
  bool has_arguments_ = false;
  // With nothing but space since.
  bool follows_call_ = false;
  bool has_content_ = false;
};

}  // namespace outrider
