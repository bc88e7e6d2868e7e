// The parts of readers for forms whose arguments are JSON.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "server/text/calls/call_form.h"

namespace outrider {

// Finds where one JSON value ends, by its brackets and quotes alone, or at a marker if the model
// has left one open. A raw newline or tab in a string, which models do write, is escaped.
class JsonValueReader {
 public:
  // Moves the value's next bytes to `value`. Returns whether it has ended.
  bool Read(CallText& text, std::string& value);

 private:
  void TakeInString(char byte, std::string& value);

  int depth_ = 0;
  bool begun_ = false;
  bool ended_ = false;
  bool in_string_ = false;
  bool escaped_ = false;
};

// Reads {"name": ..., "arguments": ...}, whose keys may come in any order. The arguments may be
// called "parameters", or be a string that holds JSON.
class JsonCallReader final : public CallReader {
 public:
  // With no opening before it, an object is a call only if it has arguments and no foreign key.
  explicit JsonCallReader(bool bare = false) : bare_(bare) {}

  Reading Read(CallText& text) override;

 private:
  enum class Place { kBrace, kMember, kKey, kColon, kValue, kEnded };

  // Each returns whether the object may go on as a call.
  bool ReadPunctuation(CallText& text);
  bool TakeKey();
  bool TakeName(const CallText& text, bool whole);
  void TakeArguments(bool whole);
  void Tell(CallText& text);

  bool bare_;
  Place place_ = Place::kBrace;
  JsonValueReader reader_;
  std::string key_;
  // What has come of the key or the value under way, and has not been passed on.
  std::string value_;
  std::optional<std::string> name_;
  // Until the client can be told of them.
  std::string arguments_;
  enum class Arguments { kNone, kPassing, kWhole } arguments_read_ = Arguments::kNone;
  bool begun_ = false;
};

// Reads such calls with commas between them, after a list's opening bracket and to its end.
class JsonListReader final : public CallReader {
 public:
  Reading Read(CallText& text) override;

 private:
  JsonCallReader call_;
};

// Such a call as text, with the arguments under `key`.
std::string WriteJsonCall(const NamedArguments& call, std::string_view key);
// A list of them, with "arguments".
std::string WriteJsonList(std::span<const NamedArguments> calls);
// EBNF for a list of the rule `call`.
std::string JsonListRule(bool several);
// One call in EBNF. `more` is for any further members.
std::string JsonCallRule(const NamedArguments& tool, std::string_view key,
                         std::string_view more = "");

}  // namespace outrider
