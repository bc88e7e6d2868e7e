// Reads the JSON that clients and models write, with its numbers exact.
#pragma once

#include <boost/json/value.hpp>
#include <cstddef>
#include <string>
#include <string_view>

namespace outrider {

struct JsonOptions {
  size_t max_depth = 64;
  // An integer past 64 bits becomes a stand-in that keeps its digits, and not the nearest double.
  bool keep_long_integers = false;
};

// As Boost.JSON's parse, but a fraction becomes the nearest double, and the escape for half of a
// surrogate pair becomes U+FFFD. Throws Error, naming the line and the column.
boost::json::value ParseJson(std::string_view text, const JsonOptions& options = {});

// The same, with null for what is not JSON.
boost::json::value ParseJsonOrNull(std::string_view text, const JsonOptions& options = {});

// `text` in quotes, with its escapes.
std::string JsonString(std::string_view text);
// The same without the quotes.
std::string WithinJsonString(std::string_view text);

// Its digits, or null if `value` is no such stand-in.
const boost::json::string* IfLongInteger(const boost::json::value& value);

// Puts the nearest double in the place of each stand-in.
boost::json::value RoundLongIntegers(boost::json::value value);

}  // namespace outrider
