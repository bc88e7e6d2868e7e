#pragma once

#include "core/engine/progress.h"
#include "server/api/metrics/metric_set.h"
#include "server/setup/assembly/engine_facts.h"

namespace outrider {

// The queue, KV use, steps and memory. For the engine's thread; `set` must outlive it.
class EngineMetrics {
 public:
  EngineMetrics(MetricSet& set, const EngineFacts& facts);

  void Observe(const EngineStats& stats);
  void Observe(const StepSummary& step);
  // Safe on any thread.
  void SetHealthy(bool healthy) { healthy_.Set(healthy ? 1 : 0); }

 private:
  MetricSet& set_;
  const int pages_;
  EngineStats last_;
  prometheus::Gauge& healthy_;
  prometheus::Gauge& running_;
  prometheus::Gauge& waiting_;
  prometheus::Gauge& waiting_for_capacity_;
  prometheus::Gauge& kv_use_;
  prometheus::Gauge& kv_use_by_old_name_;
  prometheus::Counter& preemptions_;
  prometheus::Counter& proposer_faults_;
  prometheus::Counter& steps_;
  prometheus::Counter& propose_seconds_;
  prometheus::Counter& score_seconds_;
  prometheus::Counter& verify_seconds_;
  prometheus::Histogram& rows_;
  // Null until the scheduler gives an estimate.
  prometheus::Gauge* speedup_ = nullptr;
};

}  // namespace outrider
