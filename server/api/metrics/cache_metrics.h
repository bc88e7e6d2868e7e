#pragma once

#include "server/api/metrics/metric_set.h"
#include "server/setup/assembly/engine_facts.h"

namespace outrider {

// The prefix cache's hits, in tokens. Safe on any thread; `set` must outlive it.
class CacheMetrics {
 public:
  CacheMetrics(MetricSet& set, const EngineFacts& facts)
      : caches_prefixes_(facts.caches_prefixes),
        queries_(set.Counter("vllm:prefix_cache_queries_total",
                             "Tokens of prompts that were looked up in the prefix cache.")),
        hits_(set.Counter("vllm:prefix_cache_hits_total", "Those of them that were found.")),
        cached_(set.Counter("vllm:prompt_tokens_cached_total",
                            "Tokens of prompts that did not have to be computed.")),
        hit_rate_(set.Gauge("vllm:gpu_prefix_cache_hit_rate",
                            "The share of prompts' tokens that were found, since the start.")) {}

  // An answer has its first token.
  void AddPrompt(int tokens, int cached_tokens) {
    if (!caches_prefixes_) return;
    queries_.Increment(tokens);
    hits_.Increment(cached_tokens);
    cached_.Increment(cached_tokens);
    hit_rate_.Set(hits_.Value() / queries_.Value());
  }

 private:
  const bool caches_prefixes_;
  prometheus::Counter& queries_;
  prometheus::Counter& hits_;
  prometheus::Counter& cached_;
  prometheus::Gauge& hit_rate_;
};

}  // namespace outrider
