#pragma once

#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "outrider/counters.h"
#include "server/api/metrics/metric_set.h"

namespace outrider {

// The counters that plugins publish. `set` must outlive it.
class PluginMetrics {
 public:
  PluginMetrics(MetricSet& set, std::shared_ptr<const Counters> counters)
      : counters_(std::move(counters)) {
    for (const auto& [name, counter] : counters_->ByName()) {
      shown_.emplace_back(&counter,
                          &set.Counter("outrider_plugin_" + name + "_total", counter.Help()));
    }
  }

  // Safe on any thread.
  void Refresh() const {
    const std::lock_guard lock(mutex_);
    for (const auto& [counter, shown] : shown_)
      shown->Increment(static_cast<double>(counter->Value()) - shown->Value());
  }

 private:
  std::shared_ptr<const Counters> counters_;
  std::vector<std::pair<const Counter*, prometheus::Counter*>> shown_;
  mutable std::mutex mutex_;
};

}  // namespace outrider
