#pragma once

#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/labels.h>
#include <prometheus/registry.h>

#include <string>
#include <vector>

namespace outrider {

// One model's metrics, all labelled as vLLM labels them. Safe on any thread. What it returns lasts
// as long as it does, and asking again with the same name and labels gives the same metric.
class MetricSet {
 public:
  using Buckets = prometheus::Histogram::BucketBoundaries;

  explicit MetricSet(const std::string& model_name);

  prometheus::Counter& Counter(const std::string& name, const std::string& help,
                               const prometheus::Labels& labels = {});
  prometheus::Gauge& Gauge(const std::string& name, const std::string& help,
                           const prometheus::Labels& labels = {});
  prometheus::Histogram& Histogram(const std::string& name, const std::string& help,
                                   const Buckets& buckets, const prometheus::Labels& labels = {});

  // In Prometheus's text format.
  std::string Render() const;

 private:
  const prometheus::Labels common_labels_;
  prometheus::Registry registry_;
};

}  // namespace outrider
