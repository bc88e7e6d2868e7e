#include "server/commands/bench/json_records.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/stream_parser.hpp>

namespace outrider::bench {
namespace {

class Cursor {
 public:
  explicit Cursor(std::string_view text) : rest_(text) {}

  int Line() const { return line_; }

  // Both skip white space first.
  bool AtEnd() {
    Skip(std::min(rest_.find_first_not_of(" \t\n"), rest_.size()));
    return rest_.empty();
  }
  bool Take(char letter) {
    if (AtEnd() || rest_.front() != letter) return false;
    Skip(1);
    return true;
  }

  boost::json::value TakeValue() {
    boost::json::stream_parser parser({}, {.max_depth = 64});
    boost::json::error_code error;
    const size_t size = parser.write_some(rest_, error);
    if (!error && !parser.done()) parser.finish(error);
    const int first_line = line_;
    Skip(size);
    ++records_;
    if (error) {
      // A record that was cut short is only noticed on a later line.
      throw LineError(
          first_line,
          fmt::format("not valid JSON: {}, in record {}{}", error.message(), records_,
                      line_ > first_line ? fmt::format(", seen at line {}", line_) : ""));
    }
    return parser.release();
  }

 private:
  void Skip(size_t size) {
    line_ += static_cast<int>(std::ranges::count(rest_.substr(0, size), '\n'));
    rest_.remove_prefix(size);
  }

  std::string_view rest_;
  int line_ = 1;
  int records_ = 0;
};

}  // namespace

void VisitJsonRecords(std::string_view text,
                      const std::function<void(int line, boost::json::value record)>& visit) {
  Cursor cursor(text);
  // Where the open array began, or 0.
  int array_line = 0;
  while (!cursor.AtEnd()) {
    const int line = cursor.Line();
    if (array_line == 0 && cursor.Take('[')) {
      array_line = line;
    } else if (array_line != 0 && cursor.Take(']')) {
      array_line = 0;
    } else if (!cursor.Take(',')) {
      visit(line, cursor.TakeValue());
    }
  }
  if (array_line != 0) throw LineError(array_line, "the array that begins here is never closed");
}

}  // namespace outrider::bench
