#include "server/api/metrics/request_metrics.h"

namespace outrider {
namespace {

using Buckets = MetricSet::Buckets;

// Each list has all of vLLM's edges, so that a query for one of them finds it.

Buckets TokenGapBuckets() {
  Buckets buckets = {0.00025, 0.0005};
  for (int milliseconds = 1; milliseconds <= 20; ++milliseconds) {
    buckets.push_back(milliseconds / 1000.0);
  }
  buckets.insert(buckets.end(), {0.025, 0.03, 0.04, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4,
                                 0.5,   0.75, 1,    2.5,  5,     7.5, 10,   20,  40,  80});
  return buckets;
}

Buckets FirstTokenBuckets() {
  return {0.001, 0.0025, 0.005, 0.0075, 0.01, 0.015, 0.02, 0.03, 0.04, 0.06, 0.08, 0.1, 0.15, 0.25,
          0.5,   0.75,   1,     2.5,    5,    7.5,   10,   20,   40,   80,   160,  640, 2560};
}

Buckets DurationBuckets() {
  return {0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.2, 0.3, 0.5, 0.8, 1,   1.5, 2,    2.5,
          5,     10,    15,   20,    30,   40,  50,  60,  120, 240, 480, 960, 1920, 7680};
}

// 1, 2, 5, 10 and so on, to the first that holds `most`.
Buckets CountBuckets(int most) {
  Buckets buckets;
  for (int64_t decade = 1;; decade *= 10) {
    for (const int digit : {1, 2, 5}) {
      buckets.push_back(static_cast<double>(digit * decade));
      if (digit * decade >= most) return buckets;
    }
  }
}

prometheus::Counter* OutcomeCounter(MetricSet& set, const std::string& reason) {
  return &set.Counter("vllm:request_success_total", "Answers that have ended, by reason.",
                      {{"finished_reason", reason}});
}

double Seconds(Clock::time_point from, Clock::time_point to) {
  return std::chrono::duration<double>(to - from).count();
}

}  // namespace

RequestMetrics::RequestMetrics(MetricSet& set, const EngineFacts& facts)
    : set_(set),
      prompt_tokens_(set.Counter("vllm:prompt_tokens_total", "Tokens of prompts that were run.")),
      generated_tokens_(set.Counter("vllm:generation_tokens_total", "Tokens of answers.")),
      corrupted_(set.Counter("vllm:corrupted_requests_total",
                             "Requests that failed, since their logits were not finite.")),
      outcomes_{OutcomeCounter(set, "stop"), OutcomeCounter(set, "length"),
                OutcomeCounter(set, "abort"), OutcomeCounter(set, "error")},
      to_first_token_(set.Histogram("vllm:time_to_first_token_seconds",
                                    "From a request's arrival to its first token.",
                                    FirstTokenBuckets())),
      between_chunks_(set.Histogram("vllm:inter_token_latency_seconds",
                                    "Between steps that gave an answer tokens.",
                                    TokenGapBuckets())),
      per_token_(set.Histogram("vllm:time_per_output_token_seconds",
                               "For each token but the first, its share of its step's time.",
                               TokenGapBuckets())),
      mean_per_token_(set.Histogram("vllm:request_time_per_output_token_seconds",
                                    "An answer's mean time for each token but the first.",
                                    TokenGapBuckets())),
      whole_time_(set.Histogram("vllm:e2e_request_latency_seconds",
                                "From a request's arrival to its last token.", DurationBuckets())),
      queue_time_(set.Histogram("vllm:request_queue_time_seconds",
                                "The wait for a request's first step.", DurationBuckets())),
      queue_time_by_old_name_(set.Histogram("vllm:time_in_queue_requests",
                                            "The wait for a request's first step, in seconds.",
                                            DurationBuckets())),
      inference_time_(set.Histogram("vllm:request_inference_time_seconds",
                                    "From a request's first step to its last token.",
                                    DurationBuckets())),
      prefill_time_(set.Histogram("vllm:request_prefill_time_seconds",
                                  "From a request's first step to its first token.",
                                  DurationBuckets())),
      decode_time_(set.Histogram("vllm:request_decode_time_seconds",
                                 "From a request's first token to its last.", DurationBuckets())),
      prompt_length_(set.Histogram("vllm:request_prompt_tokens", "Tokens in a prompt.",
                                   CountBuckets(facts.limits.pass.context))),
      answer_length_(set.Histogram("vllm:request_generation_tokens", "Tokens in an answer.",
                                   CountBuckets(facts.limits.pass.context))),
      longest_answer_(set.Histogram("vllm:request_max_num_generation_tokens",
                                    "Tokens in the longest of a request's answers.",
                                    CountBuckets(facts.limits.pass.context))),
      max_tokens_(set.Histogram("vllm:request_params_max_tokens", "A request's max_tokens.",
                                CountBuckets(facts.limits.pass.context))),
      choices_(set.Histogram("vllm:request_params_n", "A request's n.", CountBuckets(20))) {
  for (const int status : {400, 401, 404, 413, 500, 503}) Refusals(status);
}

void RequestMetrics::AddTokens(AnswerTimeline& answer, int tokens, Clock::time_point time) {
  if (answer.tokens == 0) {
    answer.first_token = time;
    prompt_tokens_.Increment(answer.prompt_tokens);
    to_first_token_.Observe(Seconds(answer.arrived, time));
  } else {
    const double gap = Seconds(answer.last_token, time);
    between_chunks_.Observe(gap);
    for (int token = 0; token < tokens; ++token) per_token_.Observe(gap / tokens);
  }
  generated_tokens_.Increment(tokens);
  answer.tokens += tokens;
  answer.last_token = time;
}

void RequestMetrics::EndAnswer(const AnswerTimeline& answer, Outcome outcome) {
  outcomes_.at(static_cast<size_t>(outcome))->Increment();
  if (outcome == Outcome::kAbort || outcome == Outcome::kError) return;

  const double decoding = Seconds(answer.first_token, answer.last_token);
  whole_time_.Observe(Seconds(answer.arrived, answer.last_token));
  queue_time_.Observe(Seconds(answer.queued, answer.admitted));
  queue_time_by_old_name_.Observe(Seconds(answer.queued, answer.admitted));
  inference_time_.Observe(Seconds(answer.admitted, answer.last_token));
  prefill_time_.Observe(Seconds(answer.admitted, answer.first_token));
  decode_time_.Observe(decoding);
  if (answer.tokens > 1) mean_per_token_.Observe(decoding / static_cast<double>(answer.tokens - 1));
  prompt_length_.Observe(answer.prompt_tokens);
  answer_length_.Observe(static_cast<double>(answer.tokens));
  max_tokens_.Observe(answer.max_tokens);
}

void RequestMetrics::EndRequest(int choices, int64_t longest_answer) {
  choices_.Observe(choices);
  longest_answer_.Observe(static_cast<double>(longest_answer));
}

void RequestMetrics::CountRefusal(int status) { Refusals(status).Increment(); }

prometheus::Counter& RequestMetrics::Refusals(int status) {
  return set_.Counter("outrider_request_errors_total",
                      "Requests that got an error, by HTTP status.",
                      {{"status", std::to_string(status)}});
}

}  // namespace outrider
