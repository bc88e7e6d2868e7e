// The gauges of acceptance under scripted schedulers, against runs with fixed drafts.
#include <algorithm>
#include <boost/test/unit_test.hpp>
#include <cmath>

#include "server/api/metrics/speculation_metrics.h"
#include "tests/support/engine_rig.h"
#include "tests/support/test_proposers.h"

namespace outrider::test {
namespace {

constexpr TinyShape kShape = {.hidden = 32, .layers = 1};
constexpr int kDepth = 5;
constexpr int kAnswers = AcceptanceWindow::kAnswers;
constexpr int kAll = kMaxDraftNodes;

struct Script {
  // The depth to plan, by the request and its step.
  std::function<int(RequestId, int)> depth = [](RequestId, int) { return kDepth; };
  // Tokens to verify: at most this many, and none that is less confident.
  int keep = kAll;
  float least_confidence = 0;
};

Script AtDepth(int depth) {
  return {.depth = [depth](RequestId, int) { return depth; }};
}

class ScriptedScheduler final : public Scheduler {
 public:
  ScriptedScheduler(std::unique_ptr<Scheduler> fcfs, Script script)
      : fcfs_(std::move(fcfs)), script_(std::move(script)) {}

  StepPlan Plan(const SchedulerView& view) override {
    StepPlan plan = fcfs_->Plan(view);
    for (Assignment& assignment : plan.run) {
      const int depth = script_.depth(assignment.id, steps_[assignment.id]++);
      if (depth < assignment.depth) assignment = {assignment.id, 1, depth, depth + 1};
    }
    return plan;
  }
  void Trim(std::span<DraftChoice> choices) override {
    for (DraftChoice& choice : choices) {
      choice.keep = std::min(choice.keep, script_.keep + 1);
      while (choice.draft->confidence[choice.keep - 1] < script_.least_confidence) --choice.keep;
    }
  }

 private:
  std::unique_ptr<Scheduler> fcfs_;
  Script script_;
  std::map<RequestId, int> steps_;
};

struct Reading {
  double rate = 0;
  double efficiency = 0;
  // The histogram's mean, and the share of full drafts that begin right.
  double mean_of_answers = 0;
  double begun_right = 0;
  // By the counters.
  double accepted_of_verified = 0;
  double tokens_a_draft = 0;
};

using SetUp = std::function<void(EngineRig&)>;

Reading Measure(const SetUp& set_up, const std::vector<Request>& requests,
                const Script& script = {}) {
  EngineRig rig(kShape);
  set_up(rig);
  rig.With("engine { max_num_batched_tokens: 512 max_num_seqs: 10 }");
  rig.WithScheduler(
      [&](auto fcfs) { return std::make_unique<ScriptedScheduler>(std::move(fcfs), script); });
  MetricSet set("model");
  SpeculationMetrics metrics(set, rig.Facts());
  std::map<RequestId, AnswerDrafts> answers;
  for (const Request& request : requests) answers[request.id] = {request.sampling.temperature};
  double from_drafts = 0;
  rig.after_step = [&](Engine& /*engine*/, std::span<const Progress> progress) {
    for (const Progress& one : progress) {
      const auto tokens = static_cast<int>(one.tokens.size());
      metrics.AddTokens(answers[one.id], one, tokens);
      if (one.draft.verified > 0) from_drafts += tokens;
      if (one.end) metrics.EndAnswer(answers[one.id]);
    }
  };
  rig.RunOneByOne(requests);

  const auto count = [&](const std::string& name) {
    return set.Counter("vllm:spec_decode_num_" + name + "_total", "").Value();
  };
  const auto begun = [&](const std::string& how) {
    return set.Counter("outrider_full_drafts_total", "", {{"first_token", how}}).Value();
  };
  const prometheus::Labels labels = {{"proposer", rig.Facts().proposers[0].name},
                                     {"temperature", "0"}};
  const auto histogram =
      set.Histogram("outrider_request_acceptance_ratio", "", {}, labels).Collect().histogram;
  return {set.Gauge("vllm:spec_decode_draft_acceptance_rate", "").Value(),
          set.Gauge("vllm:spec_decode_efficiency", "").Value(),
          histogram.sample_sum / static_cast<double>(histogram.sample_count),
          begun("right") / (begun("right") + begun("wrong")),
          count("accepted_tokens") / count("verified_tokens"),
          from_drafts / count("drafts")};
}

void CheckNear(const Reading& found, const Reading& fixed, double tolerance) {
  BOOST_TEST(std::abs(found.rate - fixed.rate) <= tolerance);
  BOOST_TEST(std::abs(found.efficiency - fixed.efficiency) <= tolerance);
}

void CheckSame(const Reading& found, const Reading& fixed) {
  CheckNear(found, fixed, 0);
  BOOST_TEST(found.mean_of_answers == fixed.mean_of_answers);
  BOOST_TEST(found.begun_right == fixed.begun_right);
}

// A window's worth of greedy requests, and proposers that know their answers.
struct KnownAnswers {
  explicit KnownAnswers(int count = kAnswers) {
    for (int id = 0; id < count; ++id) requests.push_back(GreedyRequest(id, 4, 150 + id));
    answers = EngineRig(kShape).Run(requests);
  }

  // Whether the guess for a request's position, at a depth, is right.
  using IsRight = std::function<bool(RequestId, int, int)>;

  static IsRight WithChance(const std::function<double(RequestId)>& chance) {
    return [chance](RequestId id, int position, int /*depth*/) {
      return UniformFromBits(RandomBits(id, position)) < chance(id);
    };
  }

  // Chains, which are sure of right guesses and unsure of wrong ones.
  Drafting Chain(const IsRight& is_right, int most = kDepth) const {
    return [=, this](const Request& request, auto history, DraftBuilder& draft) {
      const std::span<const TokenId> future = Future(answers, request, history);
      float confidence = 1;
      for (int depth = 0; depth < std::min(most, draft.MaxDepth()); ++depth) {
        const bool right = is_right(request.id, static_cast<int>(history.size()) + depth, depth);
        confidence *= right ? 0.9F : 0.3F;
        draft.Append((future[depth] + (right ? 0 : 1)) % kVocabulary, confidence);
      }
    };
  }

  static SetUp With(const Drafting& drafting, int tree_nodes = 0) {
    return [=](EngineRig& rig) { WithDrafting(rig, drafting, tree_nodes); };
  }

  const IsRight mostly = WithChance([](RequestId) { return 0.7; });
  std::vector<Request> requests;
  Answers answers;
};

BOOST_FIXTURE_TEST_SUITE(acceptance, KnownAnswers)

BOOST_AUTO_TEST_CASE(FixedDraftsReadExactlyAcceptedOverVerified) {
  // Some answers end inside a draft.
  for (int id = 0; id < kAnswers; id += 2) requests[id].stop_tokens = {answers[id].tokens[40]};
  const SetUp ngram = [](EngineRig& rig) { rig.WithNgram("min_length: 2"); };
  const SetUp list = [&](EngineRig& rig) { WithDrafting(rig.WithNgram(), Chain(mostly)); };
  const SetUp capped = [&](EngineRig& rig) {
    WithDrafting(rig, Chain(mostly));
    rig.With("engine { draft_limits { from_running_requests: 1 max_draft_tokens: 2 } }");
  };
  for (const SetUp& set_up : {With(Chain(mostly)), With(Chain(mostly, 2)),
                              With(HiddenPath(answers, 3), 16), ngram, list, capped}) {
    const Reading fixed = Measure(set_up, requests);
    BOOST_TEST(fixed.rate > 0);
    BOOST_TEST(fixed.rate == fixed.accepted_of_verified);
    BOOST_TEST(fixed.efficiency * (kDepth + 1) == fixed.tokens_a_draft,
               boost::test_tools::tolerance(1e-12));
  }
}

BOOST_AUTO_TEST_CASE(TrimmedChainsAreScoredByTheAnswerAndTheCountersStayReal) {
  const SetUp chain = With(Chain(mostly));
  const Reading fixed = Measure(chain, requests);
  const Reading trimmed = Measure(chain, requests, {.least_confidence = 0.5F});
  CheckNear(trimmed, fixed, 0.01);
  BOOST_TEST(trimmed.accepted_of_verified == 1);
  CheckSame(Measure(chain, requests, {.keep = 0}), fixed);
}

BOOST_AUTO_TEST_CASE(ATrimmedTreeIsFollowedAlongTheBranchThatTheAnswerTakes) {
  const SetUp tree = With(HiddenPath(answers, 3), 16);
  const Reading fixed = Measure(tree, requests);
  CheckSame(Measure(tree, requests, {.keep = 0}), fixed);
  CheckNear(Measure(tree, requests, {.keep = 4}), fixed, 0.01);
}

BOOST_AUTO_TEST_CASE(DraftsCountFromWhereFixedOnesWouldStart) {
  // Right in runs, as a copy is, and never past the third guess, as a weak head is.
  const SetUp runs = With(Chain(
      [](RequestId /*id*/, int position, int depth) { return position % 16 < 8 && depth < 3; }));
  CheckSame(Measure(runs, requests, {.keep = 0}), Measure(runs, requests));
}

BOOST_AUTO_TEST_CASE(ShallowPlansAreContinuedToFullLength) {
  const SetUp chain = With(Chain(mostly));
  const Reading fixed = Measure(chain, requests);
  for (const int depth : {1, 2, 4}) {
    const Reading shallow = Measure(chain, requests, AtDepth(depth));
    CheckNear(shallow, fixed, 0.03);
    BOOST_TEST(std::abs(shallow.mean_of_answers - fixed.mean_of_answers) < 0.03);
    BOOST_TEST(shallow.accepted_of_verified > fixed.rate + 0.04);
  }
}

BOOST_AUTO_TEST_CASE(ADraftThatIsShortByItselfStaysShort) {
  const SetUp pairs = With(Chain(mostly, 2));
  CheckSame(Measure(pairs, requests, AtDepth(3)), Measure(pairs, requests));
}

BOOST_AUTO_TEST_CASE(AnAnswerWithOnlyProbesCountsForItsWholeLength) {
  const SetUp uneven = With(Chain(WithChance([](RequestId id) { return id % 2 ? 0.5 : 0.85; })));
  const Script probing = {
      .depth = [](RequestId id, int step) { return id % 2 ? (step % 4 == 0 ? 1 : 0) : kDepth; },
      .keep = 0};
  CheckNear(Measure(uneven, requests, probing), Measure(uneven, requests), 0.05);
}

BOOST_AUTO_TEST_CASE(AnswersWithNoDraftsCountAsOthersAtTheirTemperature) {
  for (int id = 1; id < kAnswers; id += 2) {
    requests[id].sampling.temperature = 1;
    requests[id].seeded = true;
  }
  answers = EngineRig(kShape).Run(requests);
  const SetUp uneven = With(Chain(WithChance([](RequestId id) { return id % 2 ? 0.3 : 0.9; })));
  const Script one_is_tried = {
      .depth = [](RequestId id, int /*step*/) { return id % 2 == 0 || id == 1 ? kDepth : 0; }};
  const Reading fixed = Measure(uneven, requests);
  const Reading found = Measure(uneven, requests, one_is_tried);
  CheckNear(found, fixed, 0.03);
  BOOST_TEST(found.accepted_of_verified > fixed.rate + 0.2);
}

BOOST_AUTO_TEST_CASE(TheRateFallsWithAcceptanceAlthoughDraftingAllButStops) {
  const KnownAnswers two_windows(2 * kAnswers);
  const SetUp falling =
      With(two_windows.Chain(WithChance([](RequestId id) { return id < kAnswers ? 0.95 : 0.3; })));
  const Script giving_up = {.depth = [](RequestId id, int step) {
    if (id < kAnswers) return kDepth;
    return id % 4 == 0 && step % 10 == 1 ? 1 : 0;
  }};
  CheckNear(Measure(falling, two_windows.requests, giving_up),
            Measure(falling, two_windows.requests), 0.05);
}

BOOST_AUTO_TEST_CASE(WhenDraftingStopsTheLastAnswerAloneDoesNotSetTheRate) {
  AcceptanceWindow window;
  const auto add = [&](double accepted) {
    window.Add({.tally = {.drafts = 30,
                          .drafted = 150,
                          .accepted = accepted,
                          .rejected = 25,
                          .emitted = accepted + 30,
                          .scored = accepted + 30}});
  };
  for (int answer = 1; answer < kAnswers; ++answer) add(45);
  add(135);
  const auto rate = [&] { return window.Total().accepted / window.Total().drafted; };
  const double before = rate();
  for (int answer = 0; answer < 3 * kAnswers; ++answer) window.Add({.unknown = 75});
  BOOST_TEST(std::abs(rate() - before) < 0.05);
}

BOOST_AUTO_TEST_CASE(WithNoGuessAtAllTheGaugesStayAtZero) {
  CheckNear(Measure(With(Chain(mostly)), requests, AtDepth(0)), {}, 0);
}

BOOST_AUTO_TEST_CASE(UnderALossyVerifierTrimmedGuessesCountByTheirConfidences) {
  // The answer's own tokens are random here, so they would prove nearly every guess wrong.
  const SetUp imposed = [&](EngineRig& rig) {
    WithDrafting(rig, Shifted(answers, 0));
    rig.With(R"(verifier { [type.googleapis.com/outrider.synthetic.SyntheticConfig]
                           { acceptance { alpha: 0.8 } } })");
  };
  const Reading fixed = Measure(imposed, requests);
  CheckNear(Measure(imposed, requests, {.keep = 1}), fixed, 0.05);
  CheckNear(Measure(imposed, requests, {.keep = 0}), fixed, 0.05);
}

BOOST_AUTO_TEST_CASE(UnderTheClassicTestConfidencesAreCorrectedByVerifiedGuesses) {
  // A model that drafts for itself is always accepted, although it is unsure and draws other
  // tokens.
  const SetUp itself = [](EngineRig& rig) { rig.WithDraftModel(kShape, "sampling: INDEPENDENT"); };
  for (Request& request : requests) request.sampling.temperature = 1;
  const Reading fixed = Measure(itself, requests);
  BOOST_TEST(fixed.rate > 0.99);
  CheckNear(Measure(itself, requests, {.keep = 1}), fixed, 0.05);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
