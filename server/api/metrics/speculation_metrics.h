#pragma once

#include <mutex>
#include <span>
#include <vector>

#include "core/engine/progress.h"
#include "server/api/metrics/acceptance_window.h"
#include "server/api/metrics/metric_set.h"
#include "server/setup/assembly/engine_facts.h"

namespace outrider {

// One answer's drafting so far.
struct AnswerDrafts {
  float temperature = 0;
  // Of the prompt and the answer.
  int length = 0;
  // SpeculationMetrics keeps this.
  std::vector<AcceptanceWindow::Answer> by_proposer;
};

// Counts only what reached the client, and so agrees with `usage`. Safe on any thread; `set` must
// outlive it.
class SpeculationMetrics {
 public:
  SpeculationMetrics(MetricSet& set, const EngineFacts& facts);

  // A step gave the client this many tokens, which may be fewer than the engine made.
  void AddTokens(AnswerDrafts& answer, const Progress& progress, int tokens);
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
  void AddScores(AnswerDrafts& answer, std::span<const TokenScore> scores);
  void Slide(const AnswerDrafts& answer);

  const int draft_depth_;
  prometheus::Counter& drafts_;
  prometheus::Counter& proposed_;
  prometheus::Counter& verified_;
  prometheus::Counter& accepted_;
  prometheus::Counter& emitted_;
  FreeDrafts forced_;
  FreeDrafts predicted_;
  prometheus::Counter& begun_right_;
  prometheus::Counter& begun_wrong_;
  prometheus::Gauge& acceptance_rate_;
  prometheus::Gauge& efficiency_;
  prometheus::Histogram& planned_depth_;
  std::vector<prometheus::Counter*> accepted_by_position_;
  std::vector<PerProposer> proposers_;

  std::mutex window_mutex_;
  // One for each proposer.
  std::vector<AcceptanceWindow> windows_;
};

}  // namespace outrider
