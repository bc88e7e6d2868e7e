#pragma once

#include <string>

#include "server/api/metrics/cache_metrics.h"
#include "server/api/metrics/engine_metrics.h"
#include "server/api/metrics/memory_metrics.h"
#include "server/api/metrics/metric_set.h"
#include "server/api/metrics/plugin_metrics.h"
#include "server/api/metrics/request_metrics.h"
#include "server/api/metrics/speculation_metrics.h"

namespace outrider {

// All that /metrics shows.
struct Metrics {
  Metrics(const std::string& model_name, const EngineFacts& facts)
      : set(model_name),
        engine(set, facts),
        requests(set, facts),
        speculation(set, facts),
        cache(set, facts),
        memory(set),
        plugins(set, facts.counters) {}

  // In Prometheus's text format.
  std::string Render() const {
    memory.Refresh();
    plugins.Refresh();
    return set.Render();
  }

  MetricSet set;
  EngineMetrics engine;
  RequestMetrics requests;
  SpeculationMetrics speculation;
  CacheMetrics cache;
  MemoryMetrics memory;
  PluginMetrics plugins;
};

}  // namespace outrider
