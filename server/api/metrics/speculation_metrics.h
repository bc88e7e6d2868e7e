#pragma once

#include <cstdint>
#include <deque>
#include <mutex>
#include <vector>

#include "outrider/scheduler.h"
#include "server/api/metrics/metric_set.h"
#include "server/setup/assembly/engine_facts.h"

namespace outrider {

// Over the steps that verified a draft.
struct DraftTally {
  DraftTally& operator+=(const DraftTally& other);

  int64_t steps = 0;
  int64_t verified = 0;
  int64_t accepted = 0;
  // The accepted tokens, and those of the target's that followed them.
  int64_t emitted = 0;
};

// One answer's drafting so far.
struct AnswerDrafts {
  float temperature = 0;
  // Of the prompt and the answer.
  int length = 0;
  // SpeculationMetrics keeps this.
  std::vector<DraftTally> by_proposer;
};

// Counts only what reached the client, and so agrees with `usage`. Safe on any thread; `set` must
// outlive it.
class SpeculationMetrics {
 public:
  // The gauges of acceptance and efficiency cover this many of the last answers that drafted.
  static constexpr size_t kWindow = 20;

  SpeculationMetrics(MetricSet& set, const EngineFacts& facts);

  // A step gave the client this many tokens, which may be fewer than the engine made.
  void AddTokens(AnswerDrafts& answer, const RequestReport& draft, int tokens);
  void EndAnswer(const AnswerDrafts& answer);

 private:
  struct PerProposer {
    int context;
    prometheus::Counter* outgrown;
    // By band of temperature, and by band of context length.
    std::vector<prometheus::Histogram*> acceptance;
    std::vector<prometheus::Counter*> verified;
    std::vector<prometheus::Counter*> accepted;
  };

  struct FreeDrafts {
    FreeDrafts(MetricSet& set, const std::string& source);

    prometheus::Counter& verified;
    prometheus::Counter& accepted;
  };

  static PerProposer Register(MetricSet& set, const ProposerFacts& proposer);
  void Slide(const DraftTally& answer);

  const int draft_depth_;
  prometheus::Counter& drafts_;
  prometheus::Counter& proposed_;
  prometheus::Counter& verified_;
  prometheus::Counter& accepted_;
  prometheus::Counter& emitted_;
  FreeDrafts forced_;
  FreeDrafts predicted_;
  prometheus::Gauge& acceptance_rate_;
  prometheus::Gauge& efficiency_;
  prometheus::Histogram& planned_depth_;
  std::vector<prometheus::Counter*> accepted_by_position_;
  std::vector<PerProposer> proposers_;

  std::mutex window_mutex_;
  std::deque<DraftTally> window_;
};

}  // namespace outrider
