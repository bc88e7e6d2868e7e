#include "server/commands/bench/page.h"

#include <fmt/core.h>

#include "server/commands/bench/chart.h"
#include "server/commands/bench/tables.h"
#include "server/commands/bench/verdict.h"

namespace outrider::bench {
namespace {

constexpr std::string_view kHead = R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Outrider bench</title>
<style>
:root { color-scheme: light dark; --rule: #8884; --faint: #777; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1120px; margin: 24px auto; padding: 0 16px; }
h1 { font-size: 22px; margin-bottom: 8px; }
h2 { font-size: 17px; margin: 28px 0 8px; }
p { margin: 4px 0; overflow-wrap: anywhere; }
.note { color: var(--faint); font-size: 13px; }
.warning { border-left: 4px solid #e09a1b; padding-left: 8px; }
.parts { display: flex; flex-wrap: wrap; gap: 12px 24px; align-items: flex-start; margin: 8px 0; }
.scroll { overflow-x: auto; max-width: 100%; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; font-size: 14px; }
th, td { text-align: left; padding: 3px 8px; border-bottom: 1px solid var(--rule); white-space: nowrap; }
.right { text-align: right; }
.prose td:last-child { white-space: normal; overflow-wrap: anywhere; min-width: 240px; }
figure { margin: 0; flex: 1 1 320px; max-width: 480px; }
figcaption { font-size: 13px; font-weight: 600; }
svg text { font-size: 13px; fill: currentColor; }
.grid { stroke: var(--rule); }
.guide { stroke: currentColor; stroke-dasharray: 4 3; }
.mark { stroke: currentColor; }
.on { fill: #4a90d9; }
.off, .break-even, .cannot.tell, .no.verdict { fill: #a5abb3; }
.helps { fill: #3da35d; color: #2b8a4a; font-weight: 700; }
.hurts { fill: #e0625a; color: #d1453b; font-weight: 700; }
</style>
</head>
<body>
)";

std::string Paragraph(std::string_view style, std::string_view text) {
  return fmt::format("<p class=\"{}\">{}</p>\n", style, EscapeHtml(text));
}

std::string Grid(const Table& table, std::string_view style) {
  if (table.rows.empty()) return "";
  std::string html = fmt::format("<div class=\"scroll\"><table class=\"{}\">\n<tr>", style);
  const auto side = [&](size_t column) { return table.AlignsRight(column) ? "right" : ""; };
  for (size_t i = 0; i < table.headers.size(); ++i) {
    html += fmt::format("<th class=\"{}\">{}</th>", side(i), EscapeHtml(table.Header(i)));
  }
  for (const auto& row : table.rows) {
    html += "</tr>\n<tr>";
    for (size_t i = 0; i < row.size(); ++i) {
      html += fmt::format("<td class=\"{}\">{}</td>",
                          table.Header(i) == "Verdict" ? EscapeHtml(row[i]) : side(i),
                          EscapeHtml(row[i]));
    }
  }
  return html + "</tr></table></div>\n";
}

std::string Section(const Table& table, const std::vector<Chart>& charts = {},
                    std::string_view style = "") {
  if (table.IsEmpty()) return "";
  std::string html = fmt::format("<h2>{}</h2>\n<div class=\"parts\">{}", EscapeHtml(table.title),
                                 Grid(table, style));
  if (charts.size() > 1) html += "</div><div class=\"parts\">";
  for (const Chart& chart : charts) html += ToHtml(chart);
  html += "</div>\n";
  for (const std::string& warning : table.warnings) html += Paragraph("warning", warning);
  for (const std::string& note : table.notes) html += Paragraph("note", note);
  return html;
}

Chart GainChart(const Result& result) {
  Chart chart = {"Gain, with a tick for each run", {}, {1}};
  for (const Cell& cell : result.cells()) {
    const Verdict& verdict = cell.verdict();
    if (!verdict.has_gain()) continue;
    chart.bars.push_back({NameOf(cell),
                          NameOf(verdict.kind()),
                          verdict.gain(),
                          {verdict.run_gains().begin(), verdict.run_gains().end()}});
  }
  return chart;
}

Chart AcceptanceChart(const Result& result) {
  Chart chart = {"P50, with ticks at P10 and P90, and the rule of thumb",
                 {},
                 {kLosingAcceptance, kWinningAcceptance}};
  for (const Acceptance& one : result.acceptance()) {
    if (!one.has_overall()) continue;
    chart.bars.push_back(
        {fmt::format("T={}", one.temperature()), "on", one.p50(), {one.p10(), one.p90()}});
  }
  return chart;
}

// Three for each load, since loads differ too much to share an axis.
std::vector<Chart> TimingCharts(const Result& result) {
  std::vector<Chart> charts;
  std::string load;
  for (const Cell& cell : result.cells()) {
    if (load != LoadOf(cell)) {
      load = LoadOf(cell);
      charts.push_back({load + ": TTFT at P50; ticks at P95, P99"});
      charts.push_back({load + ": TPOT at P50; ticks at P95, P99"});
      charts.push_back({load + ": tokens a second; a tick for each run"});
    }
    const auto three = charts.end() - 3;
    for (const std::string style : {"on", "off"}) {
      const Side& side = style == "on" ? cell.on() : cell.off();
      const Figures& figures = side.figures();
      if (!figures.has_throughput()) continue;
      const std::string label = fmt::format("{}, {}", TemperatureOf(cell), style);
      const auto times = [&](const Figures::Percentiles& of) {
        return Bar{label, style, of.p50(), {of.p50(), of.p95(), of.p99()}};
      };
      three[0].bars.push_back(times(figures.ttft()));
      if (figures.has_tpot()) three[1].bars.push_back(times(figures.tpot()));
      Bar& rate = three[2].bars.emplace_back(Bar{label, style, figures.throughput()});
      for (const Figures& run : side.runs()) rate.marks.push_back(run.throughput());
    }
  }
  return charts;
}

}  // namespace

std::string HtmlReport(const Result& result) {
  std::string html = fmt::format("{}<h1>{}</h1>\n", kHead, EscapeHtml(Headline(result)));
  for (const std::string& line : Introduction(result)) html += Paragraph("", line);
  return html + Section(VerdictTable(result), {GainChart(result)}) +
         Section(FailureTable(result), {}, "prose") + Section(ComparisonTable(result)) +
         Section(AcceptanceTable(result), {AcceptanceChart(result)}) +
         Section(TimingTable(result), TimingCharts(result)) +
         Section(PromptTable(result), {}, "prose") + "</body>\n</html>\n";
}

}  // namespace outrider::bench
