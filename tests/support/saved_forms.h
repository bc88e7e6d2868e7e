#pragma once

#include <boost/algorithm/string/replace.hpp>
#include <string>
#include <vector>

namespace outrider::test {

// `text` as editors save it: as it is, with CRLF, with a byte-order mark, and with both.
inline std::vector<std::string> SavedForms(const std::string& text) {
  const std::string crlf = boost::replace_all_copy(text, "\n", "\r\n");
  return {text, crlf, "\uFEFF" + text, "\uFEFF" + crlf};
}

// The same for a JSON object, with blank lines around and within it.
inline std::vector<std::string> SavedJsonForms(const std::string& json) {
  return SavedForms("\n \n{\n\n\t\n" + json.substr(1) + "\n\n \n");
}

}  // namespace outrider::test
