// Values as Gemma 4 writes them: JSON with no spaces, but that keys are bare, and that a string
// stands between two quote tokens with no escapes.
#pragma once

#include <boost/json/value.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "server/text/calls/json_readers.h"

namespace outrider {

inline constexpr std::string_view kQuoteToken = R"(<|"|>)";

// Regular expressions for what the reader would not take as a part of either.
inline constexpr std::string_view kBarredInQuotes = R"(<\|"\|>)";
inline constexpr std::string_view kBarredInBareKeys = R"([:,{}\[\]<"\t\r\n])";

// As the template sorts them, and so as the model expects to write them.
std::vector<std::string_view> SortedKeys(const boost::json::object& object);
// In quotes, if it would not be read back without.
std::string WriteQuotedKey(std::string_view key);
std::string WriteQuotedValue(const boost::json::value& value);

// Turns one object into JSON as it comes. It also takes keys in quotes, JSON's strings, Python's
// words, and strings with no quotes.
class QuotedObjectReader {
 public:
  // Reads from the opening brace. Returns whether the object has ended, which it also does at
  // `end`, or where the model ends its text outside a string.
  bool Read(CallText& text, std::string_view end, std::string& json);

 private:
  enum class Place { kBetween, kQuoted, kJsonString, kBare };

  // Each returns whether it has moved on.
  bool ReadBetween(CallText& text, std::string_view end, std::string& json);
  bool ReadQuoted(CallText& text, std::string& json);
  bool ReadJsonString(CallText& text, std::string& json);
  bool ReadBare(CallText& text, std::string_view end, std::string& json);
  bool IsAtKey() const { return closers_.ends_with('}') && !has_key_; }
  void EndScalar(std::string& json);
  void Close(std::string& json);

  Place place_ = Place::kBetween;
  // Of the brackets that are open.
  std::string closers_;
  bool has_ended_ = false;
  // Within the innermost: whether a key awaits its value, and whether a comma is due.
  bool has_key_ = false;
  bool has_item_ = false;
  std::string bare_;
  JsonValueReader json_string_;
};

}  // namespace outrider
