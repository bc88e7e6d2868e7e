// Runs the real engine on tiny models with dummy weights, on the device under test.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/parallel/job.h"
#include "server/setup/assembly/assembly.h"
#include "tests/support/temp_dir.h"

namespace outrider::test {

struct TinyShape {
  int vocabulary = 96;
  int hidden = 128;
  int layers = 2;
  int context = 1024;
  int head_dim = 64;
  // A Qwen3.5, whose even layers are recurrent, and which has a multi-token head.
  bool hybrid = false;
  // Unless 0, a Gemma 4 with this window in all of its layers but the last.
  int window = 0;
};

inline constexpr int kVocabulary = TinyShape().vocabulary;
// What makes a tiny head's config an EAGLE-3 one.
inline constexpr const char* kEagle3 =
    R"("draft_vocab_size": 64, "eagle_aux_hidden_state_layer_ids": [1])";

// The config.json of a Llama, a hybrid or a Gemma, with 4 heads and 2 KV heads.
std::string TinyConfigJson(const TinyShape& shape);

struct Answer {
  std::vector<TokenId> tokens;
  std::optional<EndReason> end;
  // Its message, or empty.
  std::string failure;
  SpeculationCounts speculation;
  int cached_tokens = 0;
  std::vector<TokenLogprobs> logprobs;
  std::vector<TokenLogprobs> prompt_logprobs;
};
using Answers = std::map<RequestId, Answer>;

// A draft as the scheduler was offered it.
struct SeenDraft {
  RequestId id;
  // Of the request, at the time.
  int length;
  // What the plan allowed.
  int depth;
  int nodes;
  Draft draft;
};

// Set up `config` and plugins, then call Start, or anything that needs the engine.
class EngineRig {
 public:
  explicit EngineRig(const TinyShape& shape = {});

  // Two dummy models of the same shape have the same weights.
  std::string WriteModel(const TinyShape& shape);
  const TempDir& Folder() const { return folder_; }

  // Merges text-format fields into the config.
  EngineRig& With(const std::string& fields);
  // The others are real processes. They share the GPU if there are too few.
  EngineRig& WithRanks(int ranks);
  EngineRig& WithNgram(const std::string& options = "min_length: 1");
  EngineRig& WithDraftModel(const TinyShape& shape, const std::string& options = "");
  // A dummy head, whose config.json is TinyConfigJson's with `keys` added.
  EngineRig& WithEagle(const std::string& keys, const std::string& options = "",
                       const TinyShape& shape = {});
  // A hybrid's own head.
  EngineRig& WithMtp(const std::string& options = "");
  // A dummy assistant for a Gemma of this shape.
  EngineRig& WithAssistant(const TinyShape& target, const std::string& options = "");
  EngineRig& WithProposer(
      const ProposerNeeds& needs,
      const std::function<std::unique_ptr<Proposer>(const CreateContext&)>& make);
  // These are given fcfs, and the config's verifier, to wrap or to drop.
  EngineRig& WithScheduler(
      const std::function<std::unique_ptr<Scheduler>(std::unique_ptr<Scheduler>)>& wrap);
  EngineRig& WithVerifier(
      const std::function<std::unique_ptr<Verifier>(std::unique_ptr<Verifier>, Device&)>& wrap);
  // Records every draft in `drafts`, which must outlive the rig. `amend` may change what fcfs
  // plans.
  EngineRig& Recording(std::vector<SeenDraft>& drafts,
                       const std::function<void(Assignment&)>& amend = {});
  // In place of fcfs.
  EngineRig& WithAdaptive(const std::string& options = "calibration_seconds: 0.02");

  Engine& Start();
  // These start it.
  Device& GetDevice();
  const EngineFacts& Facts();

  // Adds a request every `stagger` steps, or all at once for 0, and runs until all have ended.
  // Checks the counts in each Progress, and that every page is free afterwards.
  Answers Run(const std::vector<Request>& requests, int stagger = 0);
  Answers RunGroups(const std::vector<RequestGroup>& groups, int stagger = 0);
  Answers RunOneByOne(const std::vector<Request>& requests);
  Answer RunOne(const Request& request) { return Run({request}).at(request.id); }

  PluginRegistry plugins;
  Config config;
  // Run calls it after each step.
  std::function<void(Engine&, std::span<const Progress>)> after_step;

 private:
  TempDir folder_;
  int models_ = 0;
  std::unique_ptr<Job> job_;
  std::unique_ptr<Assembly> assembly_;
};

// A dummy block drafter, whose config.json is TinyConfigJson's with `keys` added.
EngineRig& WithBlockDrafter(EngineRig& rig, const std::string& keys,
                            const std::string& options = "", const std::string& model = "");

// Greedy and seeded requests, with and without filters and penalties, from 1 to about 300 tokens
// long.
std::vector<Request> MixedRequests(int count, int vocabulary = 96);
Request GreedyRequest(RequestId id, int prompt_tokens, int max_tokens, int vocabulary = 96);

SpeculationCounts Total(const Answers& answers);
void CheckSameTokens(const Answers& answers, const Answers& expected);
// Tokens, ranks and values, with no tolerance.
bool SameLogprobs(std::span<const TokenLogprobs> a, std::span<const TokenLogprobs> b);

// The rig's device must hold nearly all that its plan has, and no more. Returns what it holds.
size_t CheckPlannedMemory(EngineRig& rig);

// Runs `requests` alone, together, staggered, in small chunks and with preemption, each time on a
// new rig that `set_up` is given. Their tokens and logprobs must be those expected.
// Returns the counts of all situations together.
SpeculationCounts CheckEverySituation(const std::vector<Request>& requests, const Answers& expected,
                                      const std::function<void(EngineRig&)>& set_up,
                                      const TinyShape& shape = {});

}  // namespace outrider::test
