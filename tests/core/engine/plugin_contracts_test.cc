// What the engine promises its plugins, and what it does when they break their side.
#include <array>
#include <boost/test/unit_test.hpp>
#include <cmath>
#include <set>
#include <stdexcept>

#include "core/engine/paged_allocator.h"
#include "tests/support/device_data.h"
#include "tests/support/engine_rig.h"
#include "tests/support/errors.h"
#include "tests/support/test_proposers.h"

namespace outrider::test {
namespace {

// Writes random bits where its drafts belong.
class NonsenseProposer final : public Proposer {
 public:
  explicit NonsenseProposer(Device& device) : device_(device) {}

  void Propose(const ProposeBatch& batch, const ProposeOutput& out) override {
    std::vector<Draft> drafts(batch.items.size());
    for (Draft& draft : drafts) {
      draft.size = Next(100) - 10;
      for (int node = 0; node < kMaxDraftNodes; ++node) {
        draft.token[node] = Next(110) - 7;
        draft.parent[node] = Next(node + 2) - Next(8) / 7;
        draft.confidence[node] = node % 3 == 0 ? NAN : static_cast<float>(Next(5) - 2);
      }
    }
    device_.Upload(out.drafts, drafts.data(), drafts.size() * sizeof(Draft));
  }

 private:
  int Next(int bound) { return static_cast<int>(RandomBits(1, draws_++) % bound); }

  Device& device_;
  uint64_t draws_ = 0;
};

// Checks the order of calls, and keeps the last tap of every position that it is shown.
class Watcher final : public Proposer {
 public:
  using Features = std::map<std::pair<RequestId, int>, std::vector<float>>;

  Watcher(const CreateContext& context, Features& features)
      : device_(context.device), features_(features) {}
  ~Watcher() override { BOOST_TEST(observed_.empty(), "a request began and never ended"); }

  void Begin(int slot, const Request& /*request*/) override {
    BOOST_TEST(observed_.emplace(slot, 0).second, "slot " << slot << " began twice");
  }
  void Propose(const ProposeBatch& /*batch*/, const ProposeOutput& /*out*/) override {}
  void Observe(const ObservedBatch& batch) override {
    BOOST_REQUIRE(batch.taps.size() == 2U);
    const HostMatrix tap = DownloadMatrix(device_, batch.taps[1]);
    for (const ObservedItem& item : batch.items) {
      if (item.request->trial) continue;
      int& position = observed_.at(item.slot);
      BOOST_TEST(item.first_position == position);
      for (const int32_t row : item.rows) {
        const auto values = tap[row];
        features_[{item.request->id, position++}].assign(values.begin(), values.end());
      }
      BOOST_TEST(position < std::ssize(item.tokens), "the next token is missing");
    }
  }
  void End(int slot, std::span<const TokenId> /*tokens*/, EndReason /*why*/) override {
    BOOST_TEST(observed_.erase(slot) == 1U);
  }

 private:
  Device& device_;
  Features& features_;
  // By slot, the positions seen so far.
  std::map<int, int> observed_;
};

struct Tampering {
  std::function<void(StepPlan&)> plan = [](StepPlan&) {};
  std::function<void(DraftChoice&)> trim = [](DraftChoice&) {};
  std::function<void(const StepReport&)> observe = [](const StepReport&) {};
};

class TamperedScheduler final : public Scheduler {
 public:
  TamperedScheduler(std::unique_ptr<Scheduler> inner, Tampering tampering)
      : inner_(std::move(inner)), tampering_(std::move(tampering)) {}

  StepPlan Plan(const SchedulerView& view) override {
    StepPlan plan = inner_->Plan(view);
    tampering_.plan(plan);
    return plan;
  }
  void Trim(std::span<DraftChoice> drafts) override {
    for (DraftChoice& choice : drafts) tampering_.trim(choice);
  }
  void Observe(const StepReport& report) override { tampering_.observe(report); }

 private:
  std::unique_ptr<Scheduler> inner_;
  Tampering tampering_;
};

EngineRig& WithTampering(EngineRig& rig, const Tampering& tampering) {
  return rig.WithScheduler([tampering](std::unique_ptr<Scheduler> inner) {
    return std::make_unique<TamperedScheduler>(std::move(inner), tampering);
  });
}

class ImpossibleVerifier final : public Verifier {
 public:
  explicit ImpossibleVerifier(Device& device) : device_(device) {}
  VerifierTraits Traits() const override { return {}; }
  void Verify(const VerifyBatch& /*batch*/, Verdict* out) override {
    const Verdict verdict = {3, 0};
    device_.Upload(out, &verdict, sizeof(verdict));
  }

 private:
  Device& device_;
};

// Serves one request at a time from fixed pages, so the last one's KV is there for the next.
class LastRequestCache final : public KVAllocator {
 public:
  explicit LastRequestCache(const HostContext& context) {
    for (PageId page = context.page_count - 1; page > kNullPage; --page) pages_.push_back(page);
  }

  int FreePages() const override { return static_cast<int>(pages_.size()) - held_; }
  std::span<const PageId> Pages(int /*slot*/) const override {
    return std::span(pages_).first(held_);
  }
  void Reserve(int /*slot*/, int entries) override { held_ = std::max(held_, PagesFor(entries)); }
  void Release(int /*slot*/) override { held_ = 0; }
  PrefixMatch FindPrefix(const Request& /*request*/,
                         std::span<const TokenId> tokens) const override {
    const auto same =
        std::ranges::mismatch(tokens.first(tokens.size() - 1), cached_).in1 - tokens.begin();
    return {static_cast<int>(same) / kPageTokens * kPageTokens};
  }
  void ReusePrefix(int /*slot*/, const Request& /*request*/, std::span<const TokenId> /*tokens*/,
                   int count) override {
    held_ = count / kPageTokens;
  }
  void Publish(int /*slot*/, const Request& /*request*/, std::span<const TokenId> tokens,
               int computed) override {
    cached_.assign(tokens.begin(), tokens.begin() + computed);
  }

 private:
  std::vector<PageId> pages_;
  int held_ = 0;
  std::vector<TokenId> cached_;
};

struct PlainAnswers {
  std::vector<Request> requests = MixedRequests(8);
  Answers expected = EngineRig().Run(requests);
};

BOOST_AUTO_TEST_SUITE(plugin_contracts)

BOOST_FIXTURE_TEST_CASE(NonsenseDraftsCostOnlyAFault, PlainAnswers) {
  EngineRig rig;
  rig.WithProposer({.max_tree_nodes = 20}, [](const CreateContext& context) {
    return std::make_unique<NonsenseProposer>(context.device);
  });
  const Answers answers = rig.Run(requests);
  CheckSameTokens(answers, expected);
  BOOST_TEST(Total(answers).drafted_tokens > 0);
  BOOST_TEST(rig.Start().Stats().proposer_faults > 0);
}

BOOST_FIXTURE_TEST_CASE(AProposerThatThrowsYieldsToTheNext, PlainAnswers) {
  EngineRig rig;
  WithDrafting(rig, [](auto&&...) { throw std::runtime_error("broken"); });
  const Answers answers = WithDrafting(rig, Shifted(expected, 0)).Run(requests);
  CheckSameTokens(answers, expected);
  BOOST_TEST(Total(answers).accepted_tokens > 0);
  BOOST_TEST(rig.Start().Stats().proposer_faults > 0);
}

BOOST_FIXTURE_TEST_CASE(AnExceptionForOneRequestCostsNoOtherItsDraft, PlainAnswers) {
  EngineRig rig;
  WithDrafting(rig, [&](const Request& request, auto history, DraftBuilder& draft) {
    Shifted(expected, 0)(request, history, draft);
    if (request.id == 0) throw std::runtime_error("broken");
  });
  const Answers answers = rig.Run(requests);
  EngineRig sound;
  const Answers undisturbed = WithDrafting(sound, Shifted(expected, 0)).Run(requests);
  CheckSameTokens(answers, expected);
  BOOST_TEST(answers.at(0).speculation.drafted_tokens == 0);
  BOOST_TEST(answers.at(1).speculation.steps == undisturbed.at(1).speculation.steps);
  BOOST_TEST(rig.Start().Stats().proposer_faults > 0);
}

BOOST_FIXTURE_TEST_CASE(TheFirstConfidentDraftIsUsedOrElseTheLast, PlainAnswers) {
  // A negative confidence stands for no draft.
  const auto users = [&](std::initializer_list<float> confidences) {
    EngineRig rig;
    for (const float confidence : confidences) {
      WithDrafting(rig, [=, this](const Request& request, auto history, DraftBuilder& draft) {
        if (confidence >= 0) draft.Append(Future(expected, request, history).front(), confidence);
      });
    }
    std::set<int> used;
    rig.after_step = [&](Engine& /*engine*/, std::span<const Progress> progress) {
      for (const Progress& one : progress) {
        BOOST_TEST(one.draft.first_token == one.tokens.front());
        if (one.draft.verified > 0) used.insert(one.draft.proposer);
      }
    };
    CheckSameTokens(rig.Run(requests), expected);
    return used;
  };
  BOOST_TEST(users({0.6F, 0.9F}) == std::set{0});
  BOOST_TEST(users({0.4F, 0.1F}) == std::set{1});
  BOOST_TEST(users({0.4F, 0.6F, 0.9F}) == std::set{1});
  BOOST_TEST(users({0.4F, -1, -1}) == std::set{0});
}

BOOST_FIXTURE_TEST_CASE(LeadingProposersCanBeAskedAlone, PlainAnswers) {
  EngineRig rig;
  WithDrafting(rig, Shifted(expected, 0));
  WithDrafting(rig, [](auto&&...) { BOOST_ERROR("the last one was asked"); });
  WithTampering(rig, {[](StepPlan& plan) {
                  for (Assignment& one : plan.run) one.lead_depth = std::exchange(one.depth, 0);
                }});
  const Answers answers = rig.Run(requests);
  CheckSameTokens(answers, expected);
  BOOST_TEST(Total(answers).accepted_tokens > 2 * Total(answers).steps);
}

BOOST_FIXTURE_TEST_CASE(ADeviceFailureIsNotSwallowed, PlainAnswers) {
  EngineRig rig;
  WithDrafting(rig, [](auto&&...) { throw DeviceError("the card fell off the bus"); });
  CheckError([&] { rig.Run(requests); }, {"fell off the bus"});
}

BOOST_FIXTURE_TEST_CASE(ARequestCanLimitOrRefuseDrafts, PlainAnswers) {
  EngineRig rig;
  WithDrafting(rig, Shifted(expected, 0));
  for (const int limit : {0, 2}) {
    requests[0].max_draft_tokens = limit;
    const SpeculationCounts counts = rig.RunOne(requests[0]).speculation;
    BOOST_TEST(counts.drafted_tokens <= limit * counts.steps);
    BOOST_TEST((counts.steps > 0) == (limit > 0));
  }
}

BOOST_FIXTURE_TEST_CASE(ProposersSeeEachKeptRowOnceWithItsTaps, PlainAnswers) {
  const auto watch = [&](EngineRig& rig, Watcher::Features& features) {
    rig.WithProposer({.taps = {0, 2}}, [&](const CreateContext& context) {
      return std::make_unique<Watcher>(context, features);
    });
    CheckSameTokens(rig.Run(requests), expected);
  };
  // In this order they outgrow the pages.
  for (Request& request : requests) request.priority = static_cast<int>(request.id);
  Watcher::Features plain;
  Watcher::Features busy;
  EngineRig plain_rig;
  watch(plain_rig, plain);
  EngineRig busy_rig;
  busy_rig.With("engine { kv_pages: 23 max_num_batched_tokens: 70 disable_prefix_caching: true }");
  watch(WithDrafting(busy_rig, HiddenPath(expected, 2), 16), busy);

  size_t positions = 0;
  for (const Request& request : requests)
    positions += request.prompt.size() + request.max_tokens - 1;
  BOOST_TEST(busy_rig.Start().Stats().preemptions > 0);
  BOOST_TEST(plain.size() == positions);
  BOOST_TEST((plain.at({1, 0}) != plain.at({1, 1})));
  BOOST_TEST((busy == plain));
}

BOOST_FIXTURE_TEST_CASE(OnlyALastProposerThatOptsInIsSparedRows, PlainAnswers) {
  const auto watch = [&](bool opts_in, const Tampering& tampering) {
    std::array<Watcher::Features, 2> features;
    EngineRig rig;
    for (size_t i = 0; i < features.size(); ++i) {
      rig.WithProposer({.taps = {0, 2}, .observes_on_demand = opts_in || i == 0},
                       [&, i](const CreateContext& context) {
                         return std::make_unique<Watcher>(context, features[i]);
                       });
    }
    WithTampering(rig.With("engine { disable_prefix_caching: true }"), tampering);
    CheckSameTokens(rig.Run(requests), expected);
    return features;
  };
  const auto all = watch(false, {})[0];
  const Tampering never = {[](StepPlan& plan) {
    for (Assignment& one : plan.run) {
      one.observed = false;
      one.replay = 0;
    }
  }};
  BOOST_TEST((watch(false, never) == std::array{all, all}));
  BOOST_TEST((watch(true, never) == std::array{all, Watcher::Features()}));
  const Tampering later = {[](StepPlan& plan) {
    for (Assignment& one : plan.run) {
      one.observed = one.tokens == 1;
      one.replay = std::min(one.replay, 50);
    }
  }};
  BOOST_TEST((watch(true, later) == std::array{all, all}));
}

BOOST_AUTO_TEST_CASE(AReplayNeedsAFreeSlot) {
  const auto run = [](int replay) {
    EngineRig rig;
    rig.With("engine { max_num_seqs: 1 }").WithEagle(kEagle3);
    WithTampering(rig, {[&](StepPlan& plan) {
                    plan.run[0].observed = false;
                    if (plan.run[0].tokens == 1) plan.run[0].replay += replay;
                  }});
    return rig.RunOne(GreedyRequest(0, 20, 5)).tokens.size();
  };
  BOOST_TEST(run(0) == 5U);
  CheckError([&] { run(1); }, {"scheduler", "too many requests"});
}

BOOST_FIXTURE_TEST_CASE(TrimmingChangesNoAnswerAndIsReported, PlainAnswers) {
  RequestReport sum = {.proposer = 0};
  EngineRig rig;
  WithTampering(rig.WithDraftModel({}),
                {.trim = [](DraftChoice& choice) { choice.keep = std::min(choice.keep, 3); },
                 .observe =
                     [&](const StepReport& report) {
                       BOOST_TEST(report.rows >= report.logit_rows);
                       for (const RequestReport& request : report.requests) {
                         BOOST_TEST(request.verified == std::min(request.proposed, 2));
                         sum.proposed += request.proposed;
                         sum.accepted += request.accepted;
                       }
                     }});
  int proposed = 0;
  rig.after_step = [&](Engine& /*engine*/, std::span<const Progress> progress) {
    for (const Progress& one : progress) proposed += one.draft.proposed;
  };
  const Answers answers = rig.Run(requests);
  BOOST_TEST(proposed == sum.proposed);
  CheckSameTokens(answers, expected);
  BOOST_TEST(sum.accepted == Total(answers).accepted_tokens);
  BOOST_TEST(sum.proposed > Total(answers).drafted_tokens);
}

BOOST_AUTO_TEST_CASE(AnInvalidPlanStopsTheEngineWithItsFault) {
  const auto refused = [](const Tampering& tampering, std::string_view part) {
    EngineRig rig;
    rig.With("engine { max_num_seqs: 2 max_num_batched_tokens: 100 kv_pages: 6 }").WithNgram();
    WithTampering(rig, tampering);
    const std::vector<Request> requests = {GreedyRequest(0, 60, 30, 4), GreedyRequest(1, 60, 30),
                                           GreedyRequest(2, 2, 30)};
    CheckError([&] { rig.Run(requests); }, {"scheduler", part});
  };
  refused({[](StepPlan& plan) { plan.run.clear(); }}, "runs nothing");
  refused({[](StepPlan& plan) { plan.run[0].id = 9; }}, "unknown request");
  refused({[](StepPlan& plan) { plan.preempt = {1}; }}, "not running");
  refused({[](StepPlan& plan) { plan.run[0].tokens = 61; }}, "longer than its request");
  refused({[](StepPlan& plan) { plan.run[0].nodes = 2; }}, "draft is larger");
  refused({[](StepPlan& plan) { plan.run[0].catch_up = 1; }}, "backlog");
  refused({[](StepPlan& plan) { plan.run[0].replay = 1; }}, "unobserved");
  refused({[](StepPlan& plan) { plan.run = {{0, 1}, {0, 1}}; }}, "twice");
  refused({[](StepPlan& plan) { plan.run = {{0, 60}, {1, 60}}; }}, "too many rows");
  refused({[](StepPlan& plan) { plan.run = {{0, 60}, {1, 40}}; }}, "more pages");
  refused({[](StepPlan& plan) { plan.run = {{0, 1}, {1, 1}, {2, 1}}; }}, "slots");
  refused({.trim = [](DraftChoice& choice) { ++choice.keep; }}, "kept");
}

BOOST_AUTO_TEST_CASE(AnImpossibleVerdictStopsTheEngine) {
  EngineRig rig;
  rig.WithVerifier([](std::unique_ptr<Verifier> /*shipped*/, Device& device) {
    return std::make_unique<ImpossibleVerifier>(device);
  });
  CheckError([&] { rig.RunOne(GreedyRequest(0, 4, 4)); }, {"verifier", "node 3 of 1"});
}

BOOST_FIXTURE_TEST_CASE(APluginAllocatorCanReuseAPrefix, PlainAnswers) {
  EngineRig rig;
  rig.plugins.Add(KVAllocatorFactory{"test.Cache", [](auto&&...) { return MemoryNeeds{}; },
                                     [](const auto& /*options*/, const HostContext& context) {
                                       return std::make_unique<LastRequestCache>(context);
                                     }},
                  "the test");
  rig.config.mutable_kv_allocator()->set_type_url("type.googleapis.com/test.Cache");
  rig.WithDraftModel({});
  for (const int expected_match : {0, 224}) {
    const Answer answer = rig.RunOne(requests[1]);
    BOOST_TEST(answer.cached_tokens == expected_match);
    BOOST_TEST(answer.tokens == expected.at(1).tokens);
    BOOST_TEST(answer.speculation.accepted_tokens == answer.speculation.drafted_tokens);
  }
  // A cached row has no logits.
  requests[1].prompt_logprobs = 0;
  const Answer scored = rig.RunOne(requests[1]);
  BOOST_TEST(scored.prompt_logprobs.size() == requests[1].prompt.size() - 1);
  BOOST_TEST(scored.cached_tokens == 0);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
