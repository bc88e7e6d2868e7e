// Logits that are not finite fail their own request, where it draws from them, and nothing else.
#include <fmt/format.h>

#include <boost/test/unit_test.hpp>

#include "runtime/checkpoint/dummy_checkpoint.h"
#include "tests/support/device_data.h"
#include "tests/support/engine_rig.h"
#include "tests/support/test_device.h"
#include "tests/support/test_proposers.h"

namespace outrider::test {
namespace {

// The token on which a fragile model overflows.
constexpr TokenId kPoison = 7;

using WeightEdit = std::function<void(const std::string& name, HostMatrix& values)>;

// The tiny model as files, with the dummy weights after `edit`.
class StoredModel {
 public:
  explicit StoredModel(const WeightEdit& edit = [](const std::string&, HostMatrix&) {}) {
    const TinyShape shape;
    const int64_t hidden = shape.hidden;
    const int64_t keys = int64_t{2} * shape.head_dim;
    Add("model.embed_tokens", {kVocabulary, hidden}, edit);
    Add("lm_head", {kVocabulary, hidden}, edit);
    Add("model.norm", {hidden}, edit);
    for (int index = 0; index < shape.layers; ++index) {
      const std::string layer = fmt::format("model.layers.{}.", index);
      Add(layer + "input_layernorm", {hidden}, edit);
      Add(layer + "self_attn.q_proj", {2 * keys, hidden}, edit);
      Add(layer + "self_attn.k_proj", {keys, hidden}, edit);
      Add(layer + "self_attn.v_proj", {keys, hidden}, edit);
      Add(layer + "self_attn.o_proj", {hidden, 2 * keys}, edit);
      Add(layer + "post_attention_layernorm", {hidden}, edit);
      Add(layer + "mlp.gate_proj", {2 * hidden, hidden}, edit);
      Add(layer + "mlp.up_proj", {2 * hidden, hidden}, edit);
      Add(layer + "mlp.down_proj", {hidden, 2 * hidden}, edit);
    }
    const std::string header = fmt::format("{{{}}}", fmt::join(entries_, ","));
    const auto size = std::bit_cast<std::array<char, 8>>(uint64_t{header.size()});
    folder_.Write("model.safetensors", std::string(size.begin(), size.end()) + header + data_);
    folder_.Write("config.json", TinyConfigJson(shape));
  }

  std::string Fields() const {
    return fmt::format(R"(model {{ path: "{}" }})", folder_.Path().string());
  }
  EngineRig& AsTarget(EngineRig& rig) const {
    rig.config.clear_model();
    return rig.With(Fields());
  }

 private:
  void Add(const std::string& module, const std::vector<int64_t>& shape, const WeightEdit& edit) {
    const StoredTensor dummy = dummy_->GetFloats(module + ".weight", shape);
    HostMatrix values = RandomMatrix(static_cast<int>(dummy.Elements() / shape.back()),
                                     static_cast<int>(shape.back()), *dummy.dummy);
    edit(module, values);
    const std::vector<std::byte> bytes = Encode(DType::kBFloat16, values.values);
    entries_.push_back(
        fmt::format(R"("{}": {{"dtype": "BF16", "shape": [{}], "data_offsets": [{}, {}]}})",
                    dummy.name, fmt::join(shape, ","), data_.size(), data_.size() + bytes.size()));
    data_.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }

  std::unique_ptr<Checkpoint> dummy_ = MakeDummyCheckpoint(DType::kBFloat16, /*seed=*/0);
  TempDir folder_;
  std::vector<std::string> entries_;
  std::string data_;
};

// A finite weight whose square is not.
void MakeFragile(const std::string& name, HostMatrix& values) {
  if (name == "model.embed_tokens") values[kPoison][3] = 1e30F;
}

Request WithoutPoison(Request request) {
  std::ranges::replace(request.prompt, kPoison, kPoison + 1);
  request.logit_bias = {{kPoison, -100}};
  return request;
}

// Of every three, one never meets the poison, one is likely to write it, and one has it in its
// prompt. Some ask for logprobs.
std::vector<Request> RiskyRequests() {
  std::vector<Request> requests = MixedRequests(12);
  for (Request& request : requests) {
    request = WithoutPoison(request);
    if (request.id % 3 == 0) request.logit_bias = {{kPoison, 1.5F}};
    // Long enough to be preempted.
    if (request.id % 3 == 1) request.max_tokens = 320 - static_cast<int>(request.prompt.size());
    if (request.id % 3 == 2) request.prompt[request.prompt.size() / 2] = kPoison;
    if (request.id % 2 == 0) request.top_logprobs = 2;
  }
  return requests;
}

std::string NotFiniteAt(size_t position) {
  return NotFinite(static_cast<int>(position), DType::kBFloat16).message;
}

// What a fragile model leaves of a sound one's answer.
Answer UpToPoison(const Request& request, Answer answer) {
  size_t kept = std::ranges::find(answer.tokens, kPoison) - answer.tokens.begin() + 1;
  if (std::ranges::count(request.prompt, kPoison) > 0) kept = 0;
  if (kept >= answer.tokens.size() && answer.end) return answer;
  answer.tokens.resize(kept);
  if (request.top_logprobs) answer.logprobs.resize(kept);
  answer.end.reset();
  answer.failure = NotFiniteAt(request.prompt.size() + kept);
  return answer;
}

// Gives an impossible verdict for logits that are not finite, as a careless argmax would.
class SqueamishVerifier final : public Verifier {
 public:
  SqueamishVerifier(std::unique_ptr<Verifier> inner, Device& device)
      : inner_(std::move(inner)), device_(device) {}

  VerifierTraits Traits() const override { return {}; }
  void Verify(const VerifyBatch& batch, Verdict* out) override {
    const HostMatrix logits = DownloadMatrix(device_, batch.logits);
    inner_->Verify(batch, out);
    if (std::ranges::all_of(logits.values, [](float logit) { return std::isfinite(logit); }))
      return;
    const Verdict impossible = {0, -1};
    device_.Upload(out, &impossible, sizeof(impossible));
  }

 private:
  std::unique_ptr<Verifier> inner_;
  Device& device_;
};

// Drafts one token, from a distribution in which nothing has a chance.
class OddsLessProposer final : public Proposer {
 public:
  explicit OddsLessProposer(Device& device) : device_(device), zeros_(device, kVocabulary) {}

  void Propose(const ProposeBatch& batch, const ProposeOutput& out) override {
    const Draft draft = {2, {0, kPoison}, {-1, 0}, {1, 1}};
    for (size_t i = 0; i < batch.items.size(); ++i) {
      device_.Upload(out.drafts + i, &draft, sizeof(draft));
      out.probabilities[i] = {zeros_.Data(), 0, kVocabulary};
    }
  }

 private:
  Device& device_;
  DeviceArray<float> zeros_;
};

struct Fragile {
  Fragile() {
    EngineRig rig;
    sound_answers = sound.AsTarget(rig).Run(requests);
    for (const Request& request : requests) {
      expected[request.id] = UpToPoison(request, sound_answers.at(request.id));
    }
  }

  StoredModel sound;
  StoredModel fragile{MakeFragile};
  std::vector<Request> requests = RiskyRequests();
  Answers sound_answers;
  Answers expected;
};

BOOST_FIXTURE_TEST_SUITE(overflow, Fragile)

BOOST_AUTO_TEST_CASE(ItFailsItsOwnRequestInEverySituation) {
  BOOST_TEST(std::ranges::any_of(expected, [](const auto& entry) {
    return entry.second.tokens.size() > 2 && !entry.second.failure.empty();
  }));
  CheckEverySituation(requests, expected, [&](EngineRig& rig) { fragile.AsTarget(rig); });
}

BOOST_AUTO_TEST_CASE(OnlyRowsOnTheAcceptedPathCount) {
  // At each depth it offers the poison, and the known answer.
  const Drafting forking = [&](const Request& request, auto history, DraftBuilder& draft) {
    int tip = 0;
    for (const TokenId token : Future(sound_answers, request, history)) {
      if (token != kPoison && !draft.Add(tip, kPoison, 0.5F)) break;
      const std::optional<int> next = draft.Add(tip, token, 0.5F);
      if (!next) break;
      tip = *next;
    }
  };
  const Drafting wrong_end = [&](const Request& request, auto history, DraftBuilder& draft) {
    draft.Append(Future(sound_answers, request, history).front(), 0.5F);
    while (draft.Append(kPoison, 0.5F)) {
    }
  };
  for (const auto& drafting :
       {std::pair{Shifted(sound_answers, 0), 0}, {wrong_end, 0}, {forking, 16}}) {
    const SpeculationCounts counts = CheckEverySituation(requests, expected, [&](EngineRig& rig) {
      WithDrafting(fragile.AsTarget(rig), drafting.first, drafting.second);
    });
    BOOST_TEST(counts.accepted_tokens > 0);
  }
}

BOOST_AUTO_TEST_CASE(ShippedProposersAndAnOutsideVerifierChangeNothing) {
  const auto check = [&](const char* name, const std::function<void(EngineRig&)>& set_up) {
    BOOST_TEST_INFO_SCOPE(name);
    EngineRig rig;
    set_up(fragile.AsTarget(rig));
    CheckSameTokens(rig.Run(requests, 1), expected);
    BOOST_TEST(rig.Start().Stats().proposer_faults == 0);
  };
  check("EAGLE", [](EngineRig& rig) { rig.WithEagle(kEagle3); });
  check("adaptive", [](EngineRig& rig) { rig.WithNgram().WithDraftModel({}).WithAdaptive(); });
  check("verifier", [](EngineRig& rig) {
    rig.WithDraftModel({}).WithVerifier([](std::unique_ptr<Verifier> inner, Device& device) {
      return std::make_unique<SqueamishVerifier>(std::move(inner), device);
    });
  });
}

BOOST_AUTO_TEST_CASE(EveryVerifierStopsAtIt) {
  for (Request& request : requests) {
    request.seeded = false;
    request.sampling = {};
  }
  for (const char* verifier : {"rejection.RejectionConfig] {}", "typical.TypicalConfig] {}",
                               "synthetic.SyntheticConfig] { acceptance { alpha: 0.8 } }"}) {
    BOOST_TEST_INFO_SCOPE(verifier);
    EngineRig rig;
    fragile.AsTarget(rig)
        .WithDraftModel({}, "sampling: INDEPENDENT")
        .With(fmt::format("verifier {{ [type.googleapis.com/outrider.{} }}", verifier));
    const Answers answers = rig.Run(requests);
    Answers cut;
    for (const Request& request : requests) {
      cut[request.id] = UpToPoison(request, answers.at(request.id));
    }
    CheckSameTokens(answers, cut);
  }
}

BOOST_AUTO_TEST_CASE(AScoredPromptFailsAtItsFirstBadRow) {
  Request request = WithoutPoison(GreedyRequest(0, 100, 4));
  request.prompt[40] = kPoison;
  request.prompt_logprobs = 1;
  for (const int rows : {17, 256}) {
    EngineRig rig;
    fragile.AsTarget(rig).With(fmt::format("engine {{ max_num_batched_tokens: {} }}", rows));
    const Answer answer = rig.RunOne(request);
    BOOST_TEST(answer.failure == NotFiniteAt(41));
    BOOST_TEST(answer.tokens.empty());
  }
}

BOOST_AUTO_TEST_CASE(OnlyThePagesBeforeItAreCached) {
  Request request = WithoutPoison(GreedyRequest(0, 100, 4));
  request.prompt[40] = kPoison;
  EngineRig rig;
  fragile.AsTarget(rig).With("engine { max_num_batched_tokens: 30 }");
  BOOST_TEST(rig.RunOne(request).failure == NotFiniteAt(100));
  const Answer again = rig.RunOne(request);
  BOOST_TEST(again.failure == NotFiniteAt(100));
  BOOST_TEST(again.cached_tokens == 2 * kPageTokens);
}

BOOST_AUTO_TEST_CASE(AFragileDraftModelOnlyLosesItsDrafts) {
  const auto drafted_by_fragile = [&](const std::vector<Request>& asked) {
    EngineRig rig;
    sound.AsTarget(rig).With(
        fmt::format("proposers {{ [type.googleapis.com/outrider.draft_model.DraftModelConfig] "
                    "{{ {} sampling: INDEPENDENT }} }}",
                    fragile.Fields()));
    return rig.Run(asked);
  };
  CheckSameTokens(drafted_by_fragile(requests), sound_answers);
  const Answers unseeded = drafted_by_fragile({{.prompt = {1, kPoison, 2}, .max_tokens = 30}});
  BOOST_TEST(unseeded.at(0).tokens.size() == 30);
  BOOST_TEST(Total(unseeded).drafted_tokens == 0);
}

BOOST_AUTO_TEST_CASE(AGuessWithNoOddsIsNeverAccepted) {
  EngineRig rig;
  rig.WithProposer({}, [](const CreateContext& context) {
    return std::make_unique<OddsLessProposer>(context.device);
  });
  const SpeculationCounts counts = rig.RunOne({.prompt = {1}, .max_tokens = 30}).speculation;
  BOOST_TEST(counts.drafted_tokens > 0);
  BOOST_TEST(counts.accepted_tokens == 0);
}

// Only the poison has the first feature, and only a value is made from it.
BOOST_AUTO_TEST_CASE(AValueThatOverflowsFloat16FailsThere) {
  const StoredModel model([](const std::string& name, HostMatrix& values) {
    if (name == "model.layers.0.self_attn.v_proj") values[5][0] = 30'000;
    if (name != "model.embed_tokens") return;
    for (TokenId token = 0; token < kVocabulary; ++token) values[token][0] = token == kPoison;
  });
  Request spoilt = WithoutPoison(GreedyRequest(0, 20, 4));
  spoilt.prompt[5] = kPoison;
  EngineRig rig;
  if (TestingOnGpu()) rig.With("engine { dtype: FLOAT16 }");
  const Answers answers = model.AsTarget(rig).Run({spoilt, WithoutPoison(GreedyRequest(1, 9, 4))});
  BOOST_TEST(answers.at(0).failure ==
             (TestingOnGpu() ? NotFinite(20, DType::kFloat16).message : ""));
  BOOST_TEST(answers.at(1).tokens.size() == 4);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
