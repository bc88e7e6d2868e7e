#pragma once

#include <array>
#include <chrono>
#include <cstdint>

#include "server/api/metrics/metric_set.h"
#include "server/setup/assembly/engine_facts.h"

namespace outrider {

using Clock = std::chrono::steady_clock;

enum class Outcome { kStop, kLength, kAbort, kError };

// One answer so far.
struct AnswerTimeline {
  int prompt_tokens = 0;
  int max_tokens = 0;
  // When its HTTP request had been read, when the engine got it, and when it first ran.
  Clock::time_point arrived;
  Clock::time_point queued;
  Clock::time_point admitted;
  // RequestMetrics keeps the rest.
  int64_t tokens = 0;
  Clock::time_point first_token;
  Clock::time_point last_token;
};

// Latencies and token counts. Safe on any thread; `set` must outlive it.
class RequestMetrics {
 public:
  RequestMetrics(MetricSet& set, const EngineFacts& facts);

  // A step that ended at `time` gave the client this many tokens.
  void AddTokens(AnswerTimeline& answer, int tokens, Clock::time_point time);
  void EndAnswer(const AnswerTimeline& answer, Outcome outcome);
  // All of an HTTP request's answers have finished.
  void EndRequest(int choices, int64_t longest_answer);
  void CountRefusal(int status);
  // A request has failed, since its logits were not finite.
  void CountCorrupted() { corrupted_.Increment(); }

 private:
  prometheus::Counter& Refusals(int status);

  MetricSet& set_;
  prometheus::Counter& prompt_tokens_;
  prometheus::Counter& generated_tokens_;
  prometheus::Counter& corrupted_;
  // By Outcome.
  std::array<prometheus::Counter*, 4> outcomes_;

  prometheus::Histogram& to_first_token_;
  prometheus::Histogram& between_chunks_;
  prometheus::Histogram& per_token_;
  prometheus::Histogram& mean_per_token_;
  prometheus::Histogram& whole_time_;
  prometheus::Histogram& queue_time_;
  prometheus::Histogram& queue_time_by_old_name_;
  prometheus::Histogram& inference_time_;
  prometheus::Histogram& prefill_time_;
  prometheus::Histogram& decode_time_;

  prometheus::Histogram& prompt_length_;
  prometheus::Histogram& answer_length_;
  prometheus::Histogram& longest_answer_;
  prometheus::Histogram& max_tokens_;
  prometheus::Histogram& choices_;
};

}  // namespace outrider
