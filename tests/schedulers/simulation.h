// Runs a real scheduler against a made-up machine, whose clock moves only by what steps cost.
#pragma once

#include <climits>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <string>
#include <vector>

#include "core/engine/filled_pages.h"
#include "core/engine/page_loans.h"
#include "core/engine/paged_allocator.h"
#include "core/engine/request_queue.h"
#include "outrider/scheduler.h"
#include "runtime/library/device_spec.h"
#include "tools/benchmark/traffic.h"

namespace outrider::test {

// Milliseconds. The defaults are like an 8B model with an EAGLE head on a GPU.
struct Machine {
  static Machine WithDraftModel();
  static Machine WithNgram();
  // Rows cost from the first, and the draft model is a third of the target.
  static Machine Cpu();
  // One pass gives every depth.
  static Machine WithBlockDrafter();
  // A row uses 8 of 128 experts, and a pass reads all that its rows use.
  static Machine WithExperts();

  // Each request has a large state, as in a hybrid of 27B.
  static Machine WithStates();

  double Target(int padded_rows, int logit_rows, double expert_share) const;

  DeviceKind kind = DeviceKind::kCuda;
  PassLimits limits = {2048, 1536, 256, 20480};
  // Of the KV pool. An H100 has so many with no proposer.
  int pages = 28000;
  // Of the proposer's pages, in one that it borrows. 0 if it has its own.
  int pages_in_a_loan = 0;
  double weights = 5.6;
  double expert_weights = 0;
  // What a request's further rows count as among the experts. In a trial they count in full.
  double expert_novelty = 1;
  // To read and write one request's recurrent state.
  double state = 0;
  double row = 0.0225;
  double logit_row = 0.002;
  // Attention reads a request's keys, and scores them for each of its rows.
  double key = 4.2e-5;
  double pair = 3e-6;
  // Of each pass of the proposer.
  double pass_weights = 0.32;
  double pass_row = 0.0012;
  double pass_key = 1.5e-6;
  // What a head takes to store keys and values for the target's rows, whether or not it drafts.
  double observing_weights = 0.045;
  double observed_row = 2.2e-4;
  bool catches_up = false;
  bool has_one_pass = false;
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
  // Whether some tokens are easy to guess and some hard, which the proposer can tell.
  bool uneven = false;
  // What the proposer says of each guess. Negative for the truth.
  double stated_rate = -1;
  // These two are added to the log-odds of that. The noise is logistic, with this deviation.
  double bias = 0;
  double noise = 0;
  std::optional<int> max_draft_tokens;
  bool fixed = false;
  // For the leader: the chance that it offers a draft, and that of each guess.
  double lead_offers = 0;
  double lead_rate = 0;
  // If set, the answer ends sooner than it may.
  std::optional<int> max_tokens;
  // Prompts of one chat have the same tokens, as far as they go.
  std::optional<int> chat;
  // So many first tokens are the same in every prompt.
  int system_tokens = 0;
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
  int observed = 0;
  int replayed = 0;
  double ms = 0;
};

// It has the engine's queue and allocator, and a real scheduler.
class Simulation final : public benchmark::TrafficServer, private StepTimer {
 public:
  // `options` are in text format. A `depth` of 0 means no proposer.
  Simulation(const Machine& the_machine, int depth,
             const std::string& type = "adaptive.AdaptiveConfig", const std::string& options = "");

  void Add(const Client& client);
  void CancelNewest(int count);
  const StepRecord& Step(const std::function<void()>& take_arrivals = {});
  void Finish();
  // Each stream sends its next request when its last ends. Returns tokens a millisecond.
  double RunStreams(int streams, int requests, const std::function<Client(int)>& client);

  double Now() const override { return now_ / 1e3; }
  // The client is `usual`, but for what the arrival says.
  void Arrive(int id, const benchmark::Arrival& arrival) override;
  void Stop(int id) override;
  std::vector<Tokens> Serve(const std::function<void()>& take_arrivals) override;

  SchedulerStats Stats() const { return scheduler_->Stats(); }

  Machine machine;
  Client usual;
  // Caps every draft, as the engine's draft_limits do.
  int load_limit = kMaxDraftNodes;
  std::vector<Outcome> outcomes;
  std::vector<StepRecord> steps;
  double calibration_ms = 0;
  int64_t cached_tokens = 0;

 private:
  struct Simulated {
    Client client;
    Sequence* sequence = nullptr;
    // The tokens that the proposer has caught up on, or observed.
    int covered = 0;
    double added = 0;
    double first_token = 0;

    int Length() const { return sequence->Length(); }
    int Answered() const { return Length() - client.prompt_tokens; }
  };

  std::optional<StepTimes> Time(std::span<const TrialRequest> requests) override;

  double Noisy(double ms);
  double ProposingMs(std::span<const TrialRequest> work, bool leads);
  double ObservingMs(int rows) const;
  StepTimes TimesOf(double proposing, std::span<const TrialRequest> work, double novelty);
  void Remove(RequestId id);
  void Vacate(Sequence& sequence);
  RequestView View(const Simulated& one) const;
  SchedulerView View();
  void Start(std::span<const Assignment> run, std::deque<Task>& tasks);
  void Admit(Simulated& one);
  std::span<const PageId> PagesWithState(const Sequence& sequence);
  bool Cover(const Task& task, int entries);
  bool Propose(Task& task, DraftChoice& choice);
  void Commit(Task& task, StepRecord& record);
  void Observe(const Task& task, StepRecord& record);
  static double Uniform(const Simulated& one, int position, int use);
  static double Chance(const Simulated& one, int position, bool led);
  static void MakeChain(const Simulated& one, int depth, bool led, Draft& draft);

  int depth_;
  DeviceSpec device_;
  std::unique_ptr<Scheduler> scheduler_;
  PagedAllocator allocator_;
  FilledPages filled_;
  std::optional<PageLoans> loans_;
  RequestQueue queue_;
  std::vector<int> free_slots_;
  std::map<RequestId, Simulated> requests_;
  std::vector<Sequence*> running_;
  std::vector<RequestView> views_;
  std::vector<Tokens> last_tokens_;
  RequestId next_id_ = 0;
  RequestId first_arrival_ = 0;
  std::mt19937 random_{1};
  double now_ = 0;
};

}  // namespace outrider::test
