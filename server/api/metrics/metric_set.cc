#include "server/api/metrics/metric_set.h"

#include <fmt/core.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <cmath>
#include <sstream>

namespace outrider {
namespace {

using prometheus::MetricFamily;
using prometheus::MetricType;

// Prometheus reserves the ending _total for counters, but vLLM has a histogram with it. As three
// untyped families it has the same series, and breaks no rule.
void AddAsUntyped(const MetricFamily& histogram, std::vector<MetricFamily>& families) {
  MetricFamily buckets = {histogram.name + "_bucket", histogram.help, MetricType::Untyped};
  MetricFamily sums = {histogram.name + "_sum", histogram.help, MetricType::Untyped};
  MetricFamily counts = {histogram.name + "_count", histogram.help, MetricType::Untyped};
  for (const prometheus::ClientMetric& metric : histogram.metric) {
    const auto add = [&](MetricFamily& family, double value) -> prometheus::ClientMetric& {
      prometheus::ClientMetric& series = family.metric.emplace_back();
      series.label = metric.label;
      series.untyped.value = value;
      return series;
    };
    for (const auto& [count, bound] : metric.histogram.bucket) {
      add(buckets, static_cast<double>(count))
          .label.push_back({"le", std::isinf(bound) ? "+Inf" : fmt::format("{}", bound)});
    }
    add(sums, metric.histogram.sample_sum);
    add(counts, static_cast<double>(metric.histogram.sample_count));
  }
  families.insert(families.end(), {buckets, sums, counts});
}

// Prometheus 2 compares labels as text, so an alert on vLLM's le="1.0" would miss le="1".
std::string SpellEdgesAsVllmDoes(const std::string& text) {
  constexpr std::string_view kLabel = "le=\"";
  std::string result;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line); result += line + '\n') {
    if (!std::string_view(line).substr(0, line.find('{')).ends_with("_bucket")) continue;
    const size_t start = line.rfind(kLabel) + kLabel.size();
    const double edge = std::strtod(&line[start], nullptr);
    if (std::isinf(edge)) continue;
    std::string spelled = fmt::format("{:g}", edge);
    if (spelled.find_first_of(".e") == std::string::npos) spelled += ".0";
    line.replace(start, line.find('"', start) - start, spelled);
  }
  return result;
}

}  // namespace

MetricSet::MetricSet(const std::string& model_name)
    : common_labels_{{"model_name", model_name}, {"engine", "0"}} {}

prometheus::Counter& MetricSet::Counter(const std::string& name, const std::string& help,
                                        const prometheus::Labels& labels) {
  return prometheus::BuildCounter()
      .Name(name)
      .Help(help)
      .Labels(common_labels_)
      .Register(registry_)
      .Add(labels);
}

prometheus::Gauge& MetricSet::Gauge(const std::string& name, const std::string& help,
                                    const prometheus::Labels& labels) {
  return prometheus::BuildGauge()
      .Name(name)
      .Help(help)
      .Labels(common_labels_)
      .Register(registry_)
      .Add(labels);
}

prometheus::Histogram& MetricSet::Histogram(const std::string& name, const std::string& help,
                                            const Buckets& buckets,
                                            const prometheus::Labels& labels) {
  return prometheus::BuildHistogram()
      .Name(name)
      .Help(help)
      .Labels(common_labels_)
      .Register(registry_)
      .Add(labels, buckets);
}

std::string MetricSet::Render() const {
  std::vector<MetricFamily> families;
  for (MetricFamily& family : registry_.Collect()) {
    if (family.type == MetricType::Histogram && family.name.ends_with("_total")) {
      AddAsUntyped(family, families);
    } else {
      families.push_back(std::move(family));
    }
  }
  return SpellEdgesAsVllmDoes(prometheus::TextSerializer().Serialize(families));
}

}  // namespace outrider
