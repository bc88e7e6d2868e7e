#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace outrider {

// Plain text, in UTF-8.
struct Table {
  bool IsEmpty() const { return rows.empty() && warnings.empty() && notes.empty(); }
  bool AlignsRight(size_t column) const { return headers[column].starts_with('>'); }
  std::string_view Header(size_t column) const {
    return std::string_view(headers[column]).substr(AlignsRight(column) ? 1 : 0);
  }

  std::string title;
  // A ">" before one aligns its column to the right.
  std::vector<std::string> headers;
  // Each is as long as `headers`.
  std::vector<std::vector<std::string>> rows;
  // Sentences below the rows.
  std::vector<std::string> warnings;
  std::vector<std::string> notes;
};

// These end each line with "\n".
std::string ToText(const Table& table);
// Breaks a paragraph at spaces, for a terminal. Later lines are indented as far as `first` is long.
std::string Wrap(std::string_view text, std::string_view first = "");

}  // namespace outrider
