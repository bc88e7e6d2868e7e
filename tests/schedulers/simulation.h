// Runs a real scheduler against a made-up machine, whose clock moves only by what steps cost.
#pragma once

#include <climits>
#include <functional>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "outrider/scheduler.h"
#include "runtime/model/device_spec.h"

namespace outrider::test {

// Milliseconds. The defaults are like an 8B model with an EAGLE head on a GPU.
struct Machine {
  static Machine WithDraftModel();
  static Machine WithNgram();
  // Rows cost from the first, and the draft model is a third of the target.
  static Machine Cpu();

  double Target(int rows, int logit_rows, double keys) const;

  DeviceKind kind = DeviceKind::kCuda;
  PassLimits limits = {2048, 1536, 256, 16384};
  double weights = 5.6;
  double row = 0.0215;
  double logit_row = 0.002;
  double key = 4.5e-5;
  // Of each pass of the proposer.
  double pass_weights = 0.32;
  double pass_row = 0.0012;
  double pass_key = 1.5e-6;
  bool catches_up = false;
  // Whether another proposer, which costs next to nothing, comes before it.
  bool has_leader = false;
  // The proposer does nothing for a longer text.
  int draft_context = INT_MAX;
  // Multiplies all of them, and the share by which each step's time varies.
  double slowness = 1;
  double noise = 0.01;
};

struct Client {
  // By the tokens that it has: the chance of each guess given those before it.
  std::function<double(int)> rate;
  int prompt_tokens = 256;
  int answer_tokens = 128;
  float temperature = 0;
  // The same for the chance that the proposer offers a draft at all.
  std::function<double(int)> offers = [](int) { return 1.0; };
  // What the proposer says of each guess. Negative for the truth.
  double stated_rate = -1;
  std::optional<int> max_draft_tokens;
  bool fixed = false;
  // For the leader: the chance that it offers a draft, and that of each guess.
  double lead_offers = 0;
  double lead_rate = 0;
};

inline Client Accepting(double rate) {
  return {[rate](int) { return rate; }};
}

struct Outcome {
  float temperature;
  double first_token_ms;
  double token_ms;
};

struct StepRecord {
  int requests = 0;
  int drafting = 0;
  int deepest = 0;
  int verified = 0;
  int tokens = 0;
  bool has_prompt = false;
  double ms = 0;
};

class Simulation final : private StepTimer {
 public:
  // `options` are in text format. A `depth` of 0 means no proposer.
  Simulation(const Machine& the_machine, int depth,
             const std::string& type = "adaptive.AdaptiveConfig", const std::string& options = "");

  void Add(const Client& client);
  void CancelNewest(int count) { requests_.resize(requests_.size() - count); }
  const StepRecord& Step();
  void Finish();
  // Each stream sends its next request when its last ends. Returns tokens a millisecond.
  double RunStreams(int streams, int requests, const std::function<Client(int)>& client);

  double Now() const { return now_; }
  SchedulerStats Stats() const { return scheduler_->Stats(); }

  Machine machine;
  // Caps every draft, as the engine's draft_limits do.
  int load_limit = kMaxDraftNodes;
  std::vector<Outcome> outcomes;
  std::vector<StepRecord> steps;
  double calibration_ms = 0;

 private:
  struct Simulated {
    Client client;
    Request request;
    int length = 0;
    int computed = 0;
    int caught_up = 0;
    bool running = false;
    double added = 0;
    double first_token = 0;

    int Answered() const { return length - client.prompt_tokens; }
  };

  std::optional<StepTimes> Time(std::span<const TrialRequest> requests) override;
  StepTimes Cost(std::span<const TrialRequest> work, bool leads = false);
  RequestView View(const Simulated& one) const;
  bool Propose(Simulated& one, const Assignment& assignment, DraftChoice& choice, Draft& draft,
               RequestReport& report);
  double Uniform(const Simulated& one, int position, int use) const;

  int depth_;
  DeviceSpec device_;
  std::unique_ptr<Scheduler> scheduler_;
  std::vector<std::unique_ptr<Simulated>> requests_;
  RequestId next_id_ = 0;
  std::mt19937 random_{1};
  double now_ = 0;
};

}  // namespace outrider::test
