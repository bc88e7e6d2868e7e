#include "server/commands/bench/chart.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace outrider::bench {
namespace {

// In the picture's own units.
constexpr int kWidth = 480;
constexpr int kLabelWidth = 130;
constexpr int kPlotWidth = 325;
constexpr int kRowHeight = 20;
constexpr int kAxisHeight = 22;

// Starts at 0, and has three to six round steps.
struct Axis {
  explicit Axis(const Chart& chart) {
    double most = 1e-3;
    for (const double guide : chart.guides) most = std::max(most, guide);
    for (const Bar& bar : chart.bars) {
      most = std::max(most, bar.value);
      for (const double mark : bar.marks) most = std::max(most, mark);
    }
    const double power = std::pow(10, std::floor(std::log10(most / 6)));
    for (const int factor : {10, 5, 2, 1}) {
      if (most <= 6 * factor * power) step = factor * power;
    }
    steps = static_cast<int>(std::ceil(most / step));
  }

  double X(double value) const { return kLabelWidth + kPlotWidth * value / (step * steps); }

  double step = 1;
  int steps;
};

std::string Line(std::string_view style, double x1, int y1, double x2, int y2) {
  return fmt::format(R"(<line class="{}" x1="{:.1f}" y1="{}" x2="{:.1f}" y2="{}"/>)", style, x1, y1,
                     x2, y2);
}

std::string Text(std::string_view anchor, double x, int y, std::string_view text) {
  return fmt::format(R"(<text text-anchor="{}" x="{:.1f}" y="{}">{}</text>)", anchor, x, y,
                     EscapeHtml(text));
}

std::string DrawBar(const Bar& bar, const Axis& axis, int top) {
  const int middle = top + kRowHeight / 2;
  std::string svg = Text("end", kLabelWidth - 8, middle + 4, bar.label);
  svg += fmt::format(
      R"(<rect class="{}" x="{}" y="{}" width="{:.1f}" height="14"><title>{:.4g}</title></rect>)",
      bar.style, kLabelWidth, middle - 7, axis.X(bar.value) - kLabelWidth, bar.value);
  if (bar.marks.empty()) return svg;
  const auto [least, most] = std::ranges::minmax(bar.marks);
  svg += Line("mark", axis.X(least), middle, axis.X(most), middle);
  for (const double mark : bar.marks)
    svg += Line("mark", axis.X(mark), middle - 4, axis.X(mark), middle + 4);
  return svg;
}

}  // namespace

std::string EscapeHtml(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    const bool special = std::string_view("<>&\"'").find(letter) != std::string_view::npos;
    escaped += special ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
  }
  return escaped;
}

std::string ToHtml(const Chart& chart) {
  if (chart.bars.empty()) return "";
  const Axis axis(chart);
  const int bottom = kRowHeight * static_cast<int>(chart.bars.size());
  std::string svg;
  for (int i = 0; i <= axis.steps; ++i) {
    const double x = axis.X(i * axis.step);
    svg += Line("grid", x, 0, x, bottom) +
           Text("middle", x, bottom + 15, fmt::format("{:g}", i * axis.step));
  }
  for (int top = 0; const Bar& bar : chart.bars) {
    svg += DrawBar(bar, axis, top) + '\n';
    top += kRowHeight;
  }
  for (const double guide : chart.guides)
    svg += Line("guide", axis.X(guide), 0, axis.X(guide), bottom);
  return fmt::format(
      R"(<figure><figcaption>{0}</figcaption><svg role="img" aria-label="{0}" viewBox="0 0 {1} {2}">{3}</svg></figure>)",
      EscapeHtml(chart.title), kWidth, bottom + kAxisHeight, svg);
}

}  // namespace outrider::bench
