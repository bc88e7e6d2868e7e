#include "tests/support/engine_rig.h"

#include <fmt/core.h>
#include <google/protobuf/text_format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <boost/test/unit_test.hpp>

#include "outrider/noise.h"
#include "server/setup/assembly/ranks.h"
#include "tests/support/test_device.h"

namespace outrider::test {
namespace {

using google::protobuf::Any;

Any OptionsOfType(const std::string& type) {
  Any options;
  options.set_type_url("type.googleapis.com/" + type);
  return options;
}

// Offers a copy of a shipped factory under a new name, with `create` wrapped.
template <typename FactoryT, typename Wrap>
Any AddWrapped(PluginRegistry& plugins, const Any& options, const Wrap& wrap) {
  const FactoryT inner = plugins.Find<FactoryT>(options, "test");
  FactoryT outer = {
      "test.Wrapped." + inner.options_type,
      [=](const Any&, const auto& context) { return inner.describe(options, context); },
      [=](const Any&, const auto& context) {
        return wrap(inner.create(options, context), context);
      }};
  outer.counts_returned_pages = inner.counts_returned_pages;
  plugins.Add(outer, "the test");
  return OptionsOfType(outer.options_type);
}

class RecordingScheduler final : public Scheduler {
 public:
  RecordingScheduler(std::unique_ptr<Scheduler> inner, std::vector<SeenDraft>& drafts,
                     std::function<void(Assignment&)> amend)
      : inner_(std::move(inner)), drafts_(drafts), amend_(std::move(amend)) {}

  StepPlan Plan(const SchedulerView& view) override {
    for (const RequestView& running : view.running) {
      planned_[running.request->id] = {running.request->id, running.length};
    }
    StepPlan plan = inner_->Plan(view);
    for (Assignment& assignment : plan.run) {
      if (amend_) amend_(assignment);
      planned_[assignment.id].depth = assignment.depth;
      planned_[assignment.id].nodes = assignment.nodes;
    }
    return plan;
  }
  void Trim(std::span<DraftChoice> choices) override {
    for (const DraftChoice& choice : choices) {
      drafts_.emplace_back(planned_.at(choice.id)).draft = *choice.draft;
    }
  }

 private:
  std::unique_ptr<Scheduler> inner_;
  std::vector<SeenDraft>& drafts_;
  std::function<void(Assignment&)> amend_;
  std::map<RequestId, SeenDraft> planned_;
};

bool CountsAddUp(const SpeculationCounts& before, const Progress& progress) {
  const RequestReport& draft = progress.draft;
  const SpeculationCounts& after = progress.speculation;
  // The target adds a token of its own, unless a drafted one ends the answer or it fails.
  const int64_t own_tokens = std::ssize(progress.tokens) - draft.accepted;
  return draft.id == progress.id && draft.accepted <= draft.verified &&
         draft.verified <= draft.proposed &&
         (draft.proposer >= 0) == (draft.proposed > 0 && draft.source == DraftSource::kProposer) &&
         (own_tokens == 1 || (own_tokens == 0 && (progress.end || progress.failure))) &&
         after.steps == before.steps + (draft.verified > 0 ? 1 : 0) &&
         after.drafted_tokens == before.drafted_tokens + draft.verified &&
         after.accepted_tokens == before.accepted_tokens + draft.accepted;
}

void Extend(Answer& answer, const Progress& progress) {
  if (answer.end || !answer.failure.empty()) BOOST_FAIL("progress comes after the end");
  if (progress.tokens.empty() && !progress.failure) BOOST_FAIL("progress is empty");
  if (!CountsAddUp(answer.speculation, progress)) BOOST_FAIL("a step's counts do not add up");
  if (answer.tokens.empty()) {
    answer.prompt_logprobs = progress.prompt_logprobs;
  } else if (!progress.prompt_logprobs.empty()) {
    BOOST_FAIL("the prompt's logprobs come after the first token");
  }
  answer.tokens.insert(answer.tokens.end(), progress.tokens.begin(), progress.tokens.end());
  answer.logprobs.insert(answer.logprobs.end(), progress.logprobs.begin(), progress.logprobs.end());
  answer.end = progress.end;
  if (progress.failure) answer.failure = progress.failure->message;
  answer.speculation = progress.speculation;
  answer.cached_tokens = progress.cached_tokens;
}

std::unique_ptr<Job> StartOtherRanks(const Config& config) {
  const Placement placement = FindPlacement(config, [](const char*) { return ""; });
  if (placement.ranks == 1) return nullptr;
  ChildCommand children = ChildCommandFor(config, InstallPrefix().parent_path() / "bin/outrider");
  if (TestingOnGpu() && CudaDeviceCount() < placement.ranks) {
    // NCCL lets ranks share a GPU if it takes them to be on different machines.
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    setenv("NCCL_IB_DISABLE", "1", 1);
    children.words.insert(children.words.begin(),
                          {"/bin/sh", "-c", R"(NCCL_HOSTID=$$ exec "$@")", "sh"});
  }
  return std::make_unique<Job>(placement, children);
}

}  // namespace

std::string TinyConfigJson(const TinyShape& shape) {
  constexpr const char* kHybrid = R"("architectures": ["Qwen3_5ForCausalLM"],
      "full_attention_interval": 2, "linear_num_key_heads": 2, "linear_num_value_heads": 4,
      "mtp_num_hidden_layers": 1)";
  std::string family = shape.hybrid ? kHybrid : R"("architectures": ["LlamaForCausalLM"])";
  if (shape.window > 0) {
    family = fmt::format(R"("architectures": ["Gemma4ForCausalLM"], "sliding_window": {},
        "hidden_size_per_layer_input": 0, "attention_k_eq_v": true, "global_head_dim": 128,
        "num_global_key_value_heads": 1)",
                         shape.window);
  }
  return fmt::format(
      R"({{{}, "vocab_size": {}, "hidden_size": {},
      "intermediate_size": {}, "num_hidden_layers": {}, "max_position_embeddings": {},
      "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": {},
      "tie_word_embeddings": false, "torch_dtype": "bfloat16"}})",
      family, shape.vocabulary, shape.hidden, 2 * shape.hidden, shape.layers, shape.context,
      shape.head_dim);
}

EngineRig::EngineRig(const TinyShape& shape) : plugins(LoadShippedPlugins()) {
  spdlog::set_level(spdlog::level::err);
  With(fmt::format(R"(model {{ path: "{}" load_format: DUMMY }}
      engine {{ device: {} max_num_seqs: 16 max_num_batched_tokens: 256 cpu_threads: 1 seed: 1 }})",
                   WriteModel(shape), TestingOnGpu() ? "CUDA" : "CPU"));
  // So that drafts do not depend on the clock.
  *config.mutable_scheduler() = OptionsOfType("outrider.fcfs.FcfsConfig");
}

std::string EngineRig::WriteModel(const TinyShape& shape) {
  return folder_.Write(fmt::format("model{}/config.json", models_++), TinyConfigJson(shape))
      .parent_path();
}

EngineRig& EngineRig::With(const std::string& fields) {
  BOOST_REQUIRE(google::protobuf::TextFormat::MergeFromString(fields, &config));
  return *this;
}

EngineRig& EngineRig::WithRanks(int ranks) {
  config.mutable_model()->set_tensor_parallel_size(ranks);
  return *this;
}

EngineRig& EngineRig::WithNgram(const std::string& options) {
  return With("proposers { [type.googleapis.com/outrider.ngram.NgramConfig] {" + options + "} }");
}

EngineRig& EngineRig::WithDraftModel(const TinyShape& shape, const std::string& options) {
  return With(
      fmt::format(R"(proposers {{ [type.googleapis.com/outrider.draft_model.DraftModelConfig]
      {{ model {{ path: "{}" load_format: DUMMY }} {} }} }})",
                  WriteModel(shape), options));
}

EngineRig& EngineRig::WithEagle(const std::string& keys, const std::string& options,
                                const TinyShape& shape) {
  const std::string json = TinyConfigJson(shape).insert(1, keys.empty() ? "" : keys + ", ");
  const auto file = folder_.Write(fmt::format("model{}/config.json", models_++), json);
  return With(fmt::format(R"(proposers {{ [type.googleapis.com/outrider.eagle.EagleConfig]
      {{ model {{ path: "{}" load_format: DUMMY }} {} }} }})",
                          file.parent_path().string(), options));
}

EngineRig& EngineRig::WithMtp(const std::string& options) {
  return With("proposers { [type.googleapis.com/outrider.mtp.MtpConfig] {" + options + "} }");
}

EngineRig& EngineRig::WithAssistant(const TinyShape& target, const std::string& options) {
  const auto file =
      folder_.Write(fmt::format("model{}/config.json", models_++),
                    fmt::format(R"({{"model_type": "gemma4_assistant", "backbone_hidden_size": {},
          "text_config": {{"vocab_size": {}, "hidden_size": 64, "intermediate_size": 128,
          "num_hidden_layers": 3, "num_attention_heads": 2}}}})",
                                target.hidden, target.vocabulary));
  return WithMtp(fmt::format(R"(model {{ path: "{}" load_format: DUMMY }} {})",
                             file.parent_path().string(), options));
}

EngineRig& EngineRig::WithProposer(
    const ProposerNeeds& needs,
    const std::function<std::unique_ptr<Proposer>(const CreateContext&)>& make) {
  const std::string type = fmt::format("test.Proposer{}", config.proposers_size());
  plugins.Add(
      ProposerFactory{type, [needs](const Any&, const DescribeContext&) { return needs; },
                      [make](const Any&, const CreateContext& context) { return make(context); }},
      "the test");
  *config.add_proposers() = OptionsOfType(type);
  return *this;
}

EngineRig& EngineRig::WithScheduler(
    const std::function<std::unique_ptr<Scheduler>(std::unique_ptr<Scheduler>)>& wrap) {
  *config.mutable_scheduler() = AddWrapped<SchedulerFactory>(
      plugins, OptionsOfType("outrider.fcfs.FcfsConfig"),
      [wrap](auto inner, const HostContext&) { return wrap(std::move(inner)); });
  return *this;
}

EngineRig& EngineRig::WithVerifier(
    const std::function<std::unique_ptr<Verifier>(std::unique_ptr<Verifier>, Device&)>& wrap) {
  const Any options = config.has_verifier() ? config.verifier()
                                            : OptionsOfType("outrider.rejection.RejectionConfig");
  *config.mutable_verifier() = AddWrapped<VerifierFactory>(
      plugins, options, [wrap](auto inner, const CreateContext& context) {
        return wrap(std::move(inner), context.device);
      });
  return *this;
}

EngineRig& EngineRig::Recording(std::vector<SeenDraft>& drafts,
                                const std::function<void(Assignment&)>& amend) {
  return WithScheduler([&drafts, amend](std::unique_ptr<Scheduler> inner) {
    return std::make_unique<RecordingScheduler>(std::move(inner), drafts, amend);
  });
}

EngineRig& EngineRig::WithAdaptive(const std::string& options) {
  config.clear_scheduler();
  return With("scheduler { [type.googleapis.com/outrider.adaptive.AdaptiveConfig] {" + options +
              "} }");
}

Device& EngineRig::GetDevice() {
  Start();
  return assembly_->GetDevice();
}

const EngineFacts& EngineRig::Facts() {
  Start();
  return assembly_->Facts();
}

Engine& EngineRig::Start() {
  if (!assembly_) {
    job_ = StartOtherRanks(config);
    assembly_ = std::make_unique<Assembly>(config, plugins, job_.get());
  }
  return assembly_->GetEngine();
}

Answers EngineRig::Run(const std::vector<Request>& requests, int stagger) {
  std::vector<RequestGroup> groups(requests.size());
  std::ranges::transform(requests, groups.begin(), RequestGroup::Of);
  return RunGroups(groups, stagger);
}

Answers EngineRig::RunGroups(const std::vector<RequestGroup>& groups, int stagger) {
  Engine& engine = Start();
  const int free_pages = engine.Stats().free_pages;
  Answers answers;
  size_t added = 0;
  int choices = 0;
  for (size_t step = 0; added < groups.size() || engine.HasWork(); ++step) {
    for (; added < groups.size() && added * stagger <= step; ++added) {
      engine.AddGroup(groups[added]);
      choices += groups[added].Size();
    }
    const std::vector<Progress> progress = engine.Step();
    for (const Progress& one : progress) Extend(answers[one.id], one);
    if (after_step) after_step(engine, progress);
  }
  BOOST_TEST(std::ssize(answers) == choices);
  BOOST_TEST(engine.Stats().free_pages == free_pages);
  return answers;
}

Answers EngineRig::RunOneByOne(const std::vector<Request>& requests) {
  Answers answers;
  for (const Request& request : requests) answers.merge(Run({request}));
  return answers;
}

EngineRig& WithBlockDrafter(EngineRig& rig, const std::string& keys, const std::string& options,
                            const std::string& model) {
  // Of a key that is there twice, the last counts.
  std::string json = TinyConfigJson({});
  json.insert(json.rfind('}'), ", " + keys);
  return rig.With(fmt::format(
      R"(proposers {{ [type.googleapis.com/outrider.dflash.DFlashConfig]
      {{ model {{ path: "{}" load_format: DUMMY {} }} {} }} }})",
      rig.Folder().Write("drafter/config.json", json).parent_path().string(), model, options));
}

Request GreedyRequest(RequestId id, int prompt_tokens, int max_tokens, int vocabulary) {
  Request request = {.id = id, .sampling = {.temperature = 0}, .max_tokens = max_tokens};
  for (int position = 0; position < prompt_tokens; ++position) {
    request.prompt.push_back(static_cast<TokenId>(RandomBits(id, position) % vocabulary));
  }
  return request;
}

std::vector<Request> MixedRequests(int count, int vocabulary) {
  const std::vector<int> lengths = {1, 240, 15, 16, 17, 50, 2, 300, 63, 5, 130};
  const std::vector<SamplingSettings> settings = {
      {.temperature = 0},
      {.temperature = 1},
      {.temperature = 0.7F, .top_p = 0.8F},
      {.temperature = 1.3F, .min_p = 0.02F, .top_k = 20},
      {.temperature = 0, .frequency_penalty = -0.1F, .presence_penalty = 1},
      {.temperature = 0.8F, .repetition_penalty = 1.5F, .frequency_penalty = 0.5F}};
  std::vector<Request> requests;
  for (int i = 0; i < count; ++i) {
    Request request = GreedyRequest(i, lengths[i % lengths.size()], 30 + i * 7 % 23, vocabulary);
    request.sampling = settings[i % settings.size()];
    request.sampling.seed = 100 + i;
    request.seeded = !request.sampling.Greedy();
    requests.push_back(request);
  }
  return requests;
}

SpeculationCounts Total(const Answers& answers) {
  SpeculationCounts total;
  for (const auto& [id, answer] : answers) {
    total.steps += answer.speculation.steps;
    total.drafted_tokens += answer.speculation.drafted_tokens;
    total.accepted_tokens += answer.speculation.accepted_tokens;
  }
  return total;
}

void CheckSameTokens(const Answers& answers, const Answers& expected) {
  BOOST_REQUIRE(!answers.empty());
  for (const auto& [id, answer] : answers) {
    BOOST_TEST(answer.tokens == expected.at(id).tokens, "request " << id << " differs");
    BOOST_TEST((answer.end == expected.at(id).end), "request " << id << " ends differently");
    BOOST_TEST(answer.failure == expected.at(id).failure);
  }
}

bool SameLogprobs(std::span<const TokenLogprobs> a, std::span<const TokenLogprobs> b) {
  const auto same = [](TokenLogprobs::Entry x, TokenLogprobs::Entry y) {
    return x.token == y.token && x.logprob == y.logprob;
  };
  return std::ranges::equal(a, b, [&](const TokenLogprobs& x, const TokenLogprobs& y) {
    return same(x.chosen, y.chosen) && x.rank == y.rank &&
           std::equal(x.top, x.top + x.top_count, y.top, y.top + y.top_count, same);
  });
}

size_t CheckPlannedMemory(EngineRig& rig) {
  size_t planned = 0;
  for (const MemoryUse& use : rig.Facts().memory) {
    planned += use.weight_bytes + use.kv_bytes + use.state_bytes + use.buffer_bytes;
  }
  const DeviceSpec spec(rig.GetDevice().Kind(), rig.GetDevice().ActivationType());
  planned -= spec.ReserveBytes(rig.config.model().tensor_parallel_size());
  const size_t allocated = rig.GetDevice().Memory().allocated_bytes;
  BOOST_TEST(allocated <= planned);
  BOOST_TEST(allocated >= planned * 9 / 10);
  return allocated;
}

SpeculationCounts CheckEverySituation(const std::vector<Request>& requests, const Answers& expected,
                                      const std::function<void(EngineRig&)>& set_up,
                                      const TinyShape& shape) {
  Answers all;
  bool has_windows = false;
  const auto check = [&](const char* situation, const std::string& settings, int stagger) {
    BOOST_TEST_INFO_SCOPE(situation);
    EngineRig rig(shape);
    set_up(rig.With("engine {" + settings + "}"));
    const Answers answers = stagger < 0 ? rig.RunOneByOne(requests) : rig.Run(requests, stagger);
    CheckSameTokens(answers, expected);
    BOOST_TEST(rig.Start().Stats().proposer_faults == 0);
    for (const auto& [id, answer] : answers) {
      BOOST_TEST_INFO_SCOPE("request " << id);
      BOOST_TEST(SameLogprobs(answer.logprobs, expected.at(id).logprobs));
      BOOST_TEST(SameLogprobs(answer.prompt_logprobs, expected.at(id).prompt_logprobs));
      all[all.size()] = answer;
    }
    has_windows = rig.Facts().windows.parts > 0;
    return rig.Start().Stats();
  };
  check("alone", "", -1);
  check("together", "num_speculative_tokens: 7", 0);
  check("staggered, without graphs", "num_speculative_tokens: 3 enforce_eager: true", 2);
  check("chunked", "max_num_seqs: 3 max_num_batched_tokens: 17", 1);
  // Where masks are late, the clock decides who needs pages at the same time.
  bool preempted = false;
  for (int tries = 0; tries < 20 && !preempted; ++tries) {
    // Requests whose windows give pages back need a smaller pool to outgrow.
    const std::string pool =
        has_windows ? fmt::format("kv_pages: {} max_num_batched_tokens: 48", 18 - tries)
                    : "kv_pages: 24";
    preempted = check("preempted", pool + " num_speculative_tokens: 2", 0).preemptions > 0;
  }
  BOOST_TEST(preempted);
  return Total(all);
}

}  // namespace outrider::test
