#include "server/commands/text_table.h"

#include <algorithm>
#include <sstream>

namespace outrider {
namespace {

constexpr size_t kLineWidth = 100;

size_t Width(std::string_view text) {
  return std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
}

}  // namespace

std::string ToText(const Table& table) {
  std::vector<std::vector<std::string>> rows = table.rows;
  if (!rows.empty()) {
    std::vector<std::string>& top = *rows.emplace(rows.begin());
    for (size_t i = 0; i < table.headers.size(); ++i) top.emplace_back(table.Header(i));
  }
  std::vector<size_t> widths(table.headers.size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], Width(row[i]));
  }
  std::string text = table.title + '\n';
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string gap(widths[i] - Width(row[i]), ' ');
      line += "  " + (table.AlignsRight(i) ? gap + row[i] : row[i] + gap);
    }
    text += line.substr(0, line.find_last_not_of(' ') + 1) + '\n';
  }
  for (const std::string& warning : table.warnings) text += Wrap(warning, "  ! ");
  for (const std::string& note : table.notes) text += Wrap(note, "  ");
  return text;
}

std::string Wrap(std::string_view text, std::string_view first) {
  std::string lines;
  std::string line(first);
  std::istringstream words{std::string(text)};
  for (std::string word; words >> word;) {
    if (line.size() > first.size() && Width(line) + 1 + Width(word) > kLineWidth) {
      lines += line + '\n';
      line.assign(first.size(), ' ');
    }
    line += line.size() > first.size() ? ' ' + word : word;
  }
  return lines + line + '\n';
}

}  // namespace outrider
