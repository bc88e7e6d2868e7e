#include "server/api/metrics/engine_metrics.h"

namespace outrider {
namespace {

const char* CacheDtypeLabel(DType type) {
  if (type == DType::kFloat8) return "fp8";
  if (type == DType::kFloat32) return "float32";
  return type == DType::kFloat16 ? "float16" : "bfloat16";
}

constexpr const char* kKvUseHelp = "The share of KV pages in use, from 0 to 1.";

prometheus::Counter& PhaseSeconds(MetricSet& set, const std::string& phase) {
  return set.Counter("outrider_step_phase_seconds_total",
                     "Time that the device spent in each phase of a step.", {{"phase", phase}});
}

void PublishFacts(MetricSet& set, const EngineFacts& facts) {
  for (const MemoryUse& memory : facts.memory) {
    for (const auto& [use, bytes] : {std::pair{"weights", memory.weight_bytes},
                                     {"kv", memory.kv_bytes + memory.state_bytes},
                                     {"buffers", memory.buffer_bytes}}) {
      set.Gauge("outrider_device_memory_bytes", "Device memory that was planned, by owner and use.",
                {{"owner", memory.owner}, {"use", use}})
          .Increment(static_cast<double>(bytes));
    }
  }
  set.Gauge("vllm:cache_config_info", "The size and the type of the KV pool, in its labels.",
            {{"block_size", std::to_string(kPageTokens)},
             {"cache_dtype", CacheDtypeLabel(facts.kv_type)},
             {"num_gpu_blocks", std::to_string(facts.pages)},
             {"enable_prefix_caching", facts.caches_prefixes ? "True" : "False"}})
      .Set(1);
  set.Gauge("vllm:num_requests_swapped", "Always 0: a preempted request waits instead.");
  set.Gauge("vllm:cpu_cache_usage_perc", "Always 0: KV is never swapped out.");
  set.Gauge("vllm:cpu_prefix_cache_hit_rate", "Always 0: KV is never swapped out.");
}

}  // namespace

EngineMetrics::EngineMetrics(MetricSet& set, const EngineFacts& facts)
    : set_(set),
      pages_(facts.pages),
      healthy_(set.Gauge("outrider_engine_healthy",
                         "0 while the engine is stalled or has failed, and else 1.")),
      running_(set.Gauge("vllm:num_requests_running", "Requests that hold a slot.")),
      waiting_(set.Gauge("vllm:num_requests_waiting", "Requests that wait for a slot.")),
      waiting_for_capacity_(set.Gauge("vllm:num_requests_waiting_by_reason",
                                      "Requests that wait for a slot, by reason.",
                                      {{"reason", "capacity"}})),
      kv_use_(set.Gauge("vllm:kv_cache_usage_perc", kKvUseHelp)),
      kv_use_by_old_name_(set.Gauge("vllm:gpu_cache_usage_perc", kKvUseHelp)),
      preemptions_(set.Counter("vllm:num_preemptions_total",
                               "Times that a request gave up its pages and waited again.")),
      proposer_faults_(set.Counter("outrider_proposer_faults_total",
                                   "Exceptions and invalid drafts from proposers.")),
      steps_(set.Counter("outrider_steps_total", "Passes of the target model.")),
      propose_seconds_(PhaseSeconds(set, "propose")),
      score_seconds_(PhaseSeconds(set, "score")),
      verify_seconds_(PhaseSeconds(set, "verify")),
      rows_(set.Histogram("vllm:iteration_tokens_total",
                          "Tokens in a pass of the target model, drafts included.",
                          {1, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384})) {
  PublishFacts(set, facts);
  SetHealthy(true);
}

void EngineMetrics::Observe(const EngineStats& stats) {
  running_.Set(stats.running);
  waiting_.Set(stats.waiting);
  waiting_for_capacity_.Set(stats.waiting);
  const double kv_use = static_cast<double>(pages_ - stats.free_pages) / pages_;
  kv_use_.Set(kv_use);
  kv_use_by_old_name_.Set(kv_use);
  preemptions_.Increment(static_cast<double>(stats.preemptions - last_.preemptions));
  proposer_faults_.Increment(static_cast<double>(stats.proposer_faults - last_.proposer_faults));
  last_ = stats;
  if (!stats.scheduler.speedup) return;
  if (speedup_ == nullptr) {
    speedup_ = &set_.Gauge("outrider_estimated_speedup",
                           "The time that recent steps would have needed with no speculation, over "
                           "the time that they took.");
  }
  speedup_->Set(*stats.scheduler.speedup);
}

void EngineMetrics::Observe(const StepSummary& step) {
  steps_.Increment();
  propose_seconds_.Increment(step.times.propose_seconds);
  score_seconds_.Increment(step.times.score_seconds);
  verify_seconds_.Increment(step.times.verify_seconds);
  rows_.Observe(step.rows);
}

}  // namespace outrider
