#pragma once

#include <boost/json/value.hpp>
#include <functional>
#include <string_view>

#include "outrider/error.h"

namespace outrider::bench {

class LineError : public Error {
 public:
  LineError(int line_number, const std::string& problem) : Error(problem), line(line_number) {}

  int line;
};

// Visits JSON values that follow each other, as in JSON Lines, with the line on which each begins.
// An array stands for its items. Throws LineError.
void VisitJsonRecords(std::string_view text,
                      const std::function<void(int line, boost::json::value record)>& visit);

}  // namespace outrider::bench
