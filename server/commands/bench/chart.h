#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace outrider::bench {

// Safe in an element and in a quoted attribute.
std::string EscapeHtml(std::string_view text);

// A bar up to `value`, and a line over the range of `marks`, with a tick at each.
struct Bar {
  std::string label;
  // A class of the page's style sheet.
  std::string style;
  double value = 0;
  std::vector<double> marks;
};

struct Chart {
  std::string title;
  std::vector<Bar> bars;
  // Values that get a dashed line.
  std::vector<double> guides;
};

// A <figure> with inline SVG, or nothing if there is no bar.
std::string ToHtml(const Chart& chart);

}  // namespace outrider::bench
