// A grammar holds at every position of a chain or a tree, and drafts what it forces.
#include "core/engine/constraint.h"

#include <boost/test/unit_test.hpp>

#include "core/engine/prediction.h"
#include "tests/support/engine_rig.h"
#include "tests/support/test_proposers.h"
#include "tests/support/wait_until.h"

namespace outrider::test {
namespace {

constexpr TokenId kStop = 0;
constexpr size_t kLength = 36;

// What may follow depends on the last token, so a mask in the wrong row shows. Three tokens in
// every seven are forced.
bool Allowed(std::span<const TokenId> answer, TokenId token) {
  if (answer.size() >= kLength) return answer.size() == kLength && token == kStop;
  const TokenId last = answer.empty() ? 1 : answer.back();
  if (answer.size() % 7 >= 4) return token == 1 + last * 5 % (kVocabulary - 1);
  return token != kStop && (token + last) % 3 == 0;
}

class Matcher : public ConstraintMatcher {
 public:
  explicit Matcher(bool misspells) : misspells_(misspells) {}

  bool Accept(TokenId token) override {
    if (!Allowed(answer_, token)) return false;
    answer_.push_back(token);
    return true;
  }
  void Undo() override { answer_.pop_back(); }
  bool FillMask(std::span<uint32_t> mask, const GiveUp& /*give_up*/) override {
    std::ranges::fill(mask, 0);
    for (TokenId token = 0; token < kVocabulary; ++token) {
      if (Allowed(answer_, token)) mask[token / 32] |= 1U << token % 32;
    }
    return true;
  }
  std::vector<TokenId> Forced(const GiveUp& /*give_up*/) override {
    std::vector<TokenId> forced;
    for (TokenId last = answer_.back(); (answer_.size() + forced.size()) % 7 >= 4;) {
      forced.push_back(last = 1 + last * 5 % (kVocabulary - 1));
    }
    if (misspells_ && !forced.empty()) forced.back() = kStop;
    return forced;
  }

 private:
  bool misspells_;
  std::vector<TokenId> answer_;
};

struct Grammar final : Constraint {
  explicit Grammar(bool misspelling) : misspells(misspelling) {}
  std::unique_ptr<ConstraintMatcher> Start() const override {
    return std::make_unique<Matcher>(misspells);
  }
  bool misspells;
};

// Two masks in every five are not done in time, wherever they are asked for.
struct Laggard final : Constraint {
  struct LateMatcher final : Matcher {
    LateMatcher() : Matcher(false) {}
    bool FillMask(std::span<uint32_t> mask, const GiveUp& give_up) override {
      return RandomBits(5, masks++) % 5 >= 2 && Matcher::FillMask(mask, give_up);
    }
    int masks = 0;
  };
  std::unique_ptr<ConstraintMatcher> Start() const override {
    return std::make_unique<LateMatcher>();
  }
};

// A mask takes for ever, until the test opens it.
struct Gate final : Constraint {
  struct GatedMatcher final : Matcher {
    explicit GatedMatcher(const Gate& owner) : Matcher(false), gate(owner) {}
    bool FillMask(std::span<uint32_t> mask, const GiveUp& give_up) override {
      ++gate.waiting;
      while (!gate.open && !give_up()) continue;
      --gate.waiting;
      return gate.open && Matcher::FillMask(mask, give_up);
    }
    const Gate& gate;
  };
  std::unique_ptr<ConstraintMatcher> Start() const override {
    return std::make_unique<GatedMatcher>(*this);
  }
  std::atomic<bool> open = false;
  mutable std::atomic<int> waiting = 0;
};

// One in four is left free.
std::vector<Request> Requests(std::optional<int> max_draft_tokens = {}) {
  std::vector<Request> requests = MixedRequests(12);
  for (Request& request : requests) {
    request.max_draft_tokens = max_draft_tokens;
    if (request.id % 4 == 3) continue;
    request.constraint = std::make_shared<Grammar>(request.id % 4 == 2);
    request.stop_tokens = {kStop};
    request.max_tokens = 50;
  }
  return requests;
}

void CheckObeyed(const std::vector<Request>& requests, const Answers& answers) {
  for (const Request& request : requests) {
    if (!request.constraint) continue;
    const Answer& answer = answers.at(request.id);
    const auto matcher = request.constraint->Start();
    BOOST_TEST(
        std::ranges::all_of(answer.tokens, [&](TokenId token) { return matcher->Accept(token); }));
    BOOST_TEST((answer.end == EndReason::kStopToken));
  }
}

struct Constrained {
  std::vector<Request> requests = Requests();
  Answers expected = EngineRig().RunOneByOne(Requests(0));
};

BOOST_FIXTURE_TEST_SUITE(constraints, Constrained)

BOOST_AUTO_TEST_CASE(ForcedTokensAreDraftedWithNoProposer) {
  CheckObeyed(requests, expected);
  BOOST_TEST(Total(expected).drafted_tokens == 0);
  CheckEverySituation(requests, expected, [](EngineRig&) {});
  for (const bool adaptive : {false, true}) {
    EngineRig rig;
    if (adaptive) rig.WithAdaptive();
    BOOST_TEST(rig.RunOne(requests[0]).speculation.accepted_tokens == 15);
    BOOST_TEST(rig.RunOne(requests[2]).speculation.accepted_tokens == 10);
  }
}

BOOST_AUTO_TEST_CASE(NoProposerChangesTheAnswer) {
  const auto accepted = [&](const char* name, const std::function<void(EngineRig&)>& set_up) {
    BOOST_TEST_INFO_SCOPE(name);
    return CheckEverySituation(requests, expected, set_up).accepted_tokens;
  };
  const int64_t forced =
      accepted("wrong", [&](EngineRig& rig) { WithDrafting(rig, Shifted(expected, 1)); });
  BOOST_TEST(forced > 0);
  BOOST_TEST(accepted("right", [&](EngineRig& rig) { WithDrafting(rig, Shifted(expected, 0)); }) >
             2 * forced);
  BOOST_TEST(accepted("tree", [&](EngineRig& rig) {
               WithDrafting(rig, HiddenPath(expected, 3), 32);
             }) > forced);
  accepted("itself", [](EngineRig& rig) { rig.WithDraftModel({}); });
  EngineRig rig;
  CheckSameTokens(rig.WithNgram().WithAdaptive().Run(requests, 1), expected);
}

BOOST_AUTO_TEST_CASE(APredictionIsDraftedOnlyAsFarAsItAllows) {
  Request& request = requests[0];
  const Answer unpredicted = EngineRig().RunOne(request);
  std::vector<TokenId> prediction = unpredicted.tokens;
  prediction[22] = kStop;
  request.prediction = std::make_shared<Prediction>(prediction);
  const Answer answer = EngineRig().RunOne(request);
  BOOST_TEST(answer.tokens == unpredicted.tokens);
  BOOST_TEST(answer.speculation.accepted_tokens > unpredicted.speculation.accepted_tokens);
  BOOST_TEST(answer.speculation.accepted_tokens == answer.speculation.drafted_tokens);
}

BOOST_AUTO_TEST_CASE(TheClassicTestAndALossyVerifierKeepToIt) {
  for (Request& request : requests) {
    request.seeded = false;
    request.sampling.temperature = 1;
  }
  for (const char* verifier : {"rejection.RejectionConfig", "typical.TypicalConfig"}) {
    EngineRig rig;
    rig.WithDraftModel({}, "sampling: INDEPENDENT")
        .With(std::string("verifier { [type.googleapis.com/outrider.") + verifier + "] {} }");
    CheckObeyed(requests, rig.Run(requests));
  }
}

BOOST_AUTO_TEST_CASE(ADeadEndFailsItsRequestAlone) {
  requests[0].stop_tokens.clear();
  const Answers plain = EngineRig().Run(requests);
  BOOST_TEST(plain.at(0).failure.ends_with("its grammar allows no token there"));
  const Answers known = expected;
  expected[0].end.reset();
  expected[0].failure = plain.at(0).failure;
  CheckSameTokens(plain, expected);
  EngineRig rig;
  CheckSameTokens(WithDrafting(rig, HiddenPath(known, 3), 32).Run(requests), expected);
}

BOOST_AUTO_TEST_CASE(AVerifierThatBreaksItFailsTheRequest) {
  EngineRig rig;
  rig.With(R"(verifier { [type.googleapis.com/outrider.synthetic.SyntheticConfig]
              { acceptance { alpha: 0.8 } } })");
  const Answers answers = rig.Run({requests[0], requests[3]});
  BOOST_TEST(answers.at(0).failure.ends_with("a token that its grammar forbids"));
  BOOST_TEST(!answers.at(0).end.has_value());
  BOOST_TEST(answers.at(3).end.has_value());
}

BOOST_AUTO_TEST_CASE(AMatcherThatFailsGivesItsCause) {
  struct Broken final : Constraint, ConstraintMatcher {
    std::unique_ptr<ConstraintMatcher> Start() const override { return std::make_unique<Broken>(); }
    bool Accept(TokenId /*token*/) override { return false; }
    void Undo() override {}
    bool FillMask(std::span<uint32_t> mask, const GiveUp& /*give_up*/) override {
      std::ranges::fill(mask, 0);
      return true;
    }
    std::vector<TokenId> Forced(const GiveUp& /*give_up*/) override { return {}; }
    std::string Fault() const override { return "it broke"; }
  };
  requests[0].constraint = std::make_shared<Broken>();
  const Answer answer = EngineRig().RunOne(requests[0]);
  BOOST_TEST(answer.failure.ends_with("it broke"));
  BOOST_TEST(answer.tokens.empty());
}

BOOST_AUTO_TEST_CASE(LateMasksChangeNoAnswer) {
  for (Request& request : requests) {
    request.top_logprobs = request.prompt_logprobs = 1;
  }
  expected = EngineRig().RunOneByOne(requests);
  for (Request& request : requests) {
    if (request.constraint) request.constraint = std::make_shared<Laggard>();
  }
  CheckEverySituation(requests, expected,
                      [&](EngineRig& rig) { WithDrafting(rig, HiddenPath(expected, 3), 32); });
  CheckEverySituation(requests, expected, [](EngineRig& rig) { rig.WithDraftModel({}); });
  CheckEverySituation(requests, expected,
                      [](EngineRig& rig) { rig.WithEagle(kEagle3).WithAdaptive(); });
}

// A root that sits out is computed again, so it must not have entered the state.
BOOST_AUTO_TEST_CASE(LateMasksLeaveARecurrentStateAlone) {
  for (Request& request : requests) request.top_logprobs = 1;
  expected = EngineRig({.hybrid = true}).RunOneByOne(requests);
  for (Request& request : requests) {
    if (request.constraint) request.constraint = std::make_shared<Laggard>();
  }
  for (const auto& [id, answer] : EngineRig({.hybrid = true}).Run(requests))
    BOOST_TEST(SameLogprobs(answer.logprobs, expected.at(id).logprobs));
}

BOOST_AUTO_TEST_CASE(AMaskThatNeverComesCostsOnlyItsOwnRequest) {
  const auto gate = std::make_shared<Gate>();
  RequestGroup slow = RequestGroup::Of(requests[0]);
  slow.n = 64;
  slow.prompts.resize(20, slow.prompts.front());
  slow.common.id = 1000;
  slow.common.constraint = gate;
  EngineRig rig;
  Engine& engine = rig.Start();
  const int free_pages = engine.Stats().free_pages;
  engine.AddGroup(slow);
  BOOST_TEST((engine.Step().empty() && engine.LastStep().rows == 16));
  BOOST_TEST((engine.Step().empty() && engine.LastStep().rows == 0));
  WaitUntil([&] { return gate->waiting == 1; });

  // After the step that frees a slot for it, the newcomer has every step to itself.
  engine.Add(requests[3]);
  BOOST_TEST(engine.Step().empty());
  for (const TokenId token : expected.at(3).tokens) {
    const std::vector<Progress> step = engine.Step();
    BOOST_TEST_REQUIRE((step.size() == 1 && step[0].tokens == std::vector{token}));
    BOOST_TEST(gate->waiting == 1);
  }
  for (int index = 0; index < slow.Size(); ++index) engine.Cancel(1000 + index);
  BOOST_TEST((gate->waiting == 0 && !engine.HasWork()));
  BOOST_TEST(engine.Stats().free_pages == free_pages);
}

BOOST_AUTO_TEST_CASE(DraftsComeBackWithQuickMasksUnderASchedulerThatKnowsOfNoPause) {
  struct Unaware final : Scheduler {
    explicit Unaware(std::unique_ptr<Scheduler> fcfs) : inner(std::move(fcfs)) {}
    StepPlan Plan(const SchedulerView& view) override {
      std::vector<RequestView> running(view.running.begin(), view.running.end());
      for (RequestView& request : running) request.paused = false;
      return plan = inner->Plan({running, view.waiting, view.free_pages, view.free_slots});
    }
    void Observe(const StepReport& report) override {
      BOOST_TEST(
          std::ranges::equal(report.requests, plan.run, {}, &RequestReport::id, &Assignment::id));
    }
    std::unique_ptr<Scheduler> inner;
    StepPlan plan;
  };
  const auto gate = std::make_shared<Gate>();
  requests[0].constraint = gate;
  EngineRig rig;
  rig.WithScheduler([](auto fcfs) { return std::make_unique<Unaware>(std::move(fcfs)); });
  rig.after_step = [&](Engine& /*engine*/, std::span<const Progress> step) {
    if (std::ranges::any_of(step, [](const Progress& one) { return one.end.has_value(); }))
      gate->open = true;
  };
  const Answers answers = rig.Run({requests[0], requests[3]});
  CheckSameTokens(answers, expected);
  BOOST_TEST(answers.at(0).speculation.accepted_tokens == 15);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
