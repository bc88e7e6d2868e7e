#pragma once

#include <utility>
#include <vector>

#include "server/api/http/memory_budget.h"
#include "server/api/metrics/metric_set.h"

namespace outrider {

// How full the budgets of host memory are. `set` must outlive it.
class MemoryMetrics {
 public:
  explicit MemoryMetrics(MetricSet& set) : set_(set) {}

  // Before any Refresh.
  void Watch(const std::string& name, const MemoryBudget& budget) {
    const prometheus::Labels labels = {{"budget", name}};
    set_.Gauge("outrider_host_memory_limit_bytes", "The size of a budget of host memory.", labels)
        .Set(static_cast<double>(budget.Limit()));
    budgets_.emplace_back(budget, &set_.Gauge("outrider_host_memory_used_bytes",
                                              "What requests have claimed of it.", labels));
  }

  // Safe on any thread.
  void Refresh() const {
    for (const auto& [budget, gauge] : budgets_) gauge->Set(static_cast<double>(budget.Used()));
  }

 private:
  MetricSet& set_;
  std::vector<std::pair<MemoryBudget, prometheus::Gauge*>> budgets_;
};

}  // namespace outrider
