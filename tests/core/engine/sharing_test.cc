// What one client's request may cost the others, counted in steps and rows.
#include <boost/test/unit_test.hpp>
#include <random>

#include "tests/support/engine_rig.h"
#include "tests/support/errors.h"

namespace outrider::test {
namespace {

// Seeded, so that each choice has an answer of its own.
RequestGroup Group(int id, int prompts, int prompt_tokens, int n, int max_tokens) {
  const auto first = static_cast<RequestId>(id);
  RequestGroup group = {.common = {.id = first,
                                   .sampling = {.seed = first},
                                   .seeded = true,
                                   .max_tokens = max_tokens},
                        .n = n};
  for (int i = 0; i < prompts; ++i) {
    group.prompts.push_back(GreedyRequest(id + i, prompt_tokens, 1).prompt);
  }
  return group;
}

Answers EachAlone(const std::vector<RequestGroup>& groups) {
  std::vector<Request> requests;
  for (const RequestGroup& group : groups) {
    for (int index = 0; index < group.Size(); ++index) requests.push_back(group.Choice(index));
  }
  return EngineRig().With("engine { disable_prefix_caching: true }").RunOneByOne(requests);
}

// Gives up after 1000.
int StepsUntilEnded(Engine& engine, RequestId id) {
  for (int steps = 1; steps < 1000; ++steps) {
    for (const Progress& progress : engine.Step()) {
      if (progress.id == id && progress.end) return steps;
    }
  }
  return 1000;
}

void Step(Engine& engine, int steps) {
  for (int i = 0; i < steps; ++i) engine.Step();
}

BOOST_AUTO_TEST_SUITE(sharing)

BOOST_AUTO_TEST_CASE(ChoicesComputeAndScoreTheirPromptOnce) {
  RequestGroup group = Group(0, 2, 30 * kPageTokens + 1, 24, 3);
  group.common.prompt_logprobs = 2;
  EngineRig rig;
  int rows = 0;
  rig.after_step = [&](Engine& engine, auto /*progress*/) { rows += engine.LastStep().rows; };
  const Answers answers = rig.RunGroups({group});
  BOOST_TEST(rows == 2 * (30 * kPageTokens + 24 * 3));
  const Answers expected = EachAlone({group});
  CheckSameTokens(answers, expected);
  for (const auto& [id, answer] : answers) {
    BOOST_TEST(answer.prompt_logprobs.size() == (id % 24 == 0 ? 30U * kPageTokens : 0U));
    BOOST_TEST(SameLogprobs(answer.prompt_logprobs, expected.at(id).prompt_logprobs));
  }
}

BOOST_AUTO_TEST_CASE(ChoicesWithNoSeedAllDiffer) {
  RequestGroup group = Group(0, 1, 5, 4, 12);
  group.common.seeded = false;
  group.prompts.push_back(group.prompts.front());
  std::set<std::vector<TokenId>> distinct;
  for (const auto& [id, answer] : EngineRig().RunGroups({group})) distinct.insert(answer.tokens);
  BOOST_TEST(distinct.size() == 8U);
}

BOOST_AUTO_TEST_CASE(OnlyChoicesThatCouldStartSoonHaveACopyOfThePrompt) {
  struct Counting final : Scheduler {
    Counting(std::unique_ptr<Scheduler> fcfs, size_t& seen) : inner(std::move(fcfs)), most(seen) {}
    StepPlan Plan(const SchedulerView& view) override {
      most = std::max(most, view.waiting.size());
      return inner->Plan(view);
    }
    std::unique_ptr<Scheduler> inner;
    size_t& most;
  };
  size_t most = 0;
  EngineRig rig;
  rig.WithScheduler([&](auto fcfs) { return std::make_unique<Counting>(std::move(fcfs), most); });
  Engine& engine = rig.Start();
  // Each is smaller than the last, and so takes the front from it.
  for (int i = 0; i < 6; ++i) {
    engine.AddGroup(Group(10'000 * i, 16 - 2 * i, 20, 128, 4));
    Step(engine, 3);
  }
  BOOST_TEST(engine.Stats().waiting > 8000);
  BOOST_TEST(most <= 2 * 16 + 6U);
}

BOOST_AUTO_TEST_CASE(ANewcomerTakesASlotFromThousandsOfAnswers) {
  for (const char* shortage : {"", "kv_pages: 40 max_model_len: 600"}) {
    EngineRig rig;
    Engine& engine = rig.With(std::string("engine {") + shortage + "}").Start();
    engine.AddGroup(Group(0, 16, 20, 128, 500));
    Step(engine, 40);
    engine.Add(GreedyRequest(5000, 100, 4));
    BOOST_TEST(StepsUntilEnded(engine, 5000) <= 1 + 4, shortage);
  }
}

BOOST_AUTO_TEST_CASE(TwoLargeRequestsShareTheSlotsAndThenPreemptNoMore) {
  EngineRig rig;
  Engine& engine = rig.Start();
  engine.AddGroup(Group(0, 1, 20, 128, 500));
  Step(engine, 5);
  engine.AddGroup(Group(1000, 1, 20, 128, 500));
  Step(engine, 40);
  const std::vector<Progress> step = engine.Step();
  BOOST_TEST(std::ranges::count_if(step, [](const Progress& one) { return one.id >= 1000; }) == 8);
  BOOST_TEST(engine.Stats().preemptions == 8);
}

BOOST_AUTO_TEST_CASE(RequestsOfAUsualSizeKeepTheirOrderAndTheirSlots) {
  std::vector<RequestGroup> groups;
  groups.reserve(30);
  for (int i = 0; i < 30; ++i) groups.push_back(Group(2 * i, 1, 250 - 8 * i, 2, 20));
  EngineRig rig;
  std::vector<RequestId> firsts;
  rig.after_step = [&](Engine& engine, auto /*progress*/) {
    for (const RequestId id : engine.LastStep().admitted) {
      if (id % 2 == 0) firsts.push_back(id);
    }
  };
  rig.RunGroups(groups);
  BOOST_TEST((firsts.size() == 30 && std::ranges::is_sorted(firsts)));
  BOOST_TEST(rig.Start().Stats().preemptions == 0);
}

BOOST_AUTO_TEST_CASE(ShortPromptsPassLongOnesButCannotStarveThem) {
  EngineRig rig;
  Engine& engine = rig.With("engine { max_num_batched_tokens: 16 }").Start();
  for (int i = 0; i < 3; ++i) engine.Add(GreedyRequest(i, 50 * 16, 1));
  Step(engine, 110);
  engine.Add(GreedyRequest(10, 10, 4));
  BOOST_TEST(StepsUntilEnded(engine, 10) == 4);

  // One that fills a step arrives at every step.
  int steps = 0;
  for (bool ended = false; !ended && steps < 1000; ++steps) {
    engine.Add(GreedyRequest(100 + steps, 16, 1));
    ended = std::ranges::count(engine.Step(), 2U, &Progress::id) > 0;
  }
  BOOST_TEST((steps > 36 && steps <= 2 * 38), steps);
}

BOOST_AUTO_TEST_CASE(ALongPromptThatIsCachedCountsAsShort) {
  EngineRig rig;
  rig.With("engine { max_num_batched_tokens: 16 }");
  Request chat = GreedyRequest(0, 900, 1);
  rig.RunOne(chat);
  Engine& engine = rig.Start();
  engine.Add(GreedyRequest(1, 400, 1));
  engine.Add(chat);
  BOOST_TEST(StepsUntilEnded(engine, 0) == 1);
}

BOOST_AUTO_TEST_CASE(ALowerPriorityComesFirstAndPreempts) {
  std::vector<Request> requests;
  for (const int priority : {0, 5, 2, -1}) {
    requests.push_back(GreedyRequest(requests.size(), 20, 30));
    requests.back().priority = priority;
  }
  EngineRig rig;
  std::vector<RequestId> admitted;
  rig.after_step = [&](Engine& engine, auto /*progress*/) {
    std::ranges::copy(engine.LastStep().admitted, std::back_inserter(admitted));
  };
  CheckSameTokens(rig.With("engine { max_num_seqs: 1 }").Run(requests, 3),
                  EngineRig().Run(requests));
  BOOST_TEST(admitted == (std::vector<RequestId>{0, 3, 0, 2, 1}));
}

BOOST_AUTO_TEST_CASE(ChoicesCanBeCancelledBeforeTheyStart) {
  const RequestGroup group = Group(10, 2, 40, 3, 5);
  EngineRig rig;
  Engine& engine = rig.Start();
  engine.AddGroup(group);
  for (const int taken : {8, 10, 15}) {
    CheckError([&] { engine.AddGroup(Group(taken, 1, 5, 3, 1)); }, {"already in use"});
  }
  for (const RequestId id : {10, 14, 14, 16}) engine.Cancel(id);
  BOOST_TEST(engine.Stats().waiting == 4);
  std::set<RequestId> answered;
  while (engine.HasWork()) {
    for (const Progress& progress : engine.Step()) answered.insert(progress.id);
  }
  BOOST_TEST((answered == std::set<RequestId>{11, 12, 13, 15}));
}

BOOST_AUTO_TEST_CASE(NoMixOfGroupsChangesAnAnswer) {
  std::mt19937 random(7);
  const auto from = [&](int least, int most) {
    return std::uniform_int_distribution(least, most)(random);
  };
  std::vector<RequestGroup> groups;
  for (int i = 0; i < 24; ++i) {
    groups.push_back(Group(100 * i, from(1, 2), from(1, 150), from(1, 6), from(1, 20)));
    groups.back().common.priority = from(0, 3) / 3;
  }
  const Answers expected = EachAlone(groups);
  for (const char* settings : {"max_num_seqs: 5", "kv_pages: 24 max_model_len: 200",
                               "max_num_seqs: 3 disable_prefix_caching: true"}) {
    for (const bool adaptive : {false, true}) {
      BOOST_TEST_INFO_SCOPE(settings);
      EngineRig rig;
      rig.WithDraftModel({}).With(std::string("engine { max_num_batched_tokens: 32 ") + settings +
                                  "}");
      if (adaptive) rig.WithAdaptive();
      CheckSameTokens(rig.RunGroups(groups, 6), expected);
      BOOST_TEST(rig.Start().Stats().preemptions > 0);
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
