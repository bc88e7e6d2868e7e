// The adaptive scheduler's policy, on a simulated clock.
#include <algorithm>
#include <boost/test/unit_test.hpp>
#include <numeric>

#include "tests/schedulers/simulation.h"

namespace outrider::test {
namespace {

constexpr int kDepth = 5;
constexpr const char* kAdaptive = "adaptive.AdaptiveConfig";
constexpr const char* kFcfs = "fcfs.FcfsConfig";

using Traffic = std::function<Client(int)>;

Traffic All(double rate) {
  return [rate](int /*index*/) { return Accepting(rate); };
}

// Two of five are hot, and accept less.
Traffic Mix(double cool_rate, double hot_rate) {
  return [=](int index) {
    const bool hot = index % 5 % 2 == 1;
    Client client = Accepting(hot ? hot_rate : cool_rate);
    client.temperature = hot ? 1 : 0;
    return client;
  };
}

Client Endless(Client client) {
  client.answer_tokens = 15000;
  client.prompt_tokens = 32;
  return client;
}

struct Service {
  double rate;
  double token_ms;
  double first_token_ms;
};

// Times are the mean, or the P99 under a heavy load. The server has run at a light load before.
Service Serve(Simulation&& simulation, int streams, const Traffic& traffic) {
  simulation.RunStreams(std::min(streams, 8), 8, traffic);
  simulation.outcomes.clear();
  const double rate = simulation.RunStreams(streams, std::max(2 * streams, 32), traffic);
  const auto judged = [&](double Outcome::* time) {
    std::vector<double> times(simulation.outcomes.size());
    std::ranges::transform(simulation.outcomes, times.begin(), time);
    std::ranges::sort(times);
    if (streams >= 128) return times[times.size() * 99 / 100];
    return std::reduce(times.begin(), times.end()) / static_cast<double>(times.size());
  };
  return {rate, judged(&Outcome::token_ms), judged(&Outcome::first_token_ms)};
}

// Totals of some further steps.
struct Stretch {
  Stretch(Simulation& simulation, int count) : steps(count) {
    for (bool drafted = false; count > 0; --count) {
      const StepRecord& step = simulation.Step();
      tokens += step.tokens;
      ms += step.ms;
      drafts += step.drafting;
      deepest = std::max(deepest, step.deepest);
      // Probes are for a few.
      if (std::exchange(drafted, 2 * step.drafting > step.requests) != drafted) ++switches;
    }
  }
  double Rate() const { return tokens / ms; }

  int steps;
  int tokens = 0;
  double ms = 0;
  int drafts = 0;
  int deepest = 0;
  int switches = 0;
};

void AddMany(Simulation& simulation, int count, const Client& client) {
  for (int i = 0; i < count; ++i) simulation.Add(client);
}

double Sum(const std::vector<StepRecord>& steps, int StepRecord::* count) {
  return std::transform_reduce(steps.begin(), steps.end(), 0.0, std::plus(), std::mem_fn(count));
}

double MeanTokenMs(const Simulation& simulation, float temperature) {
  double total = 0;
  int count = 0;
  for (const Outcome& outcome : simulation.outcomes) {
    if (outcome.temperature != temperature) continue;
    total += outcome.token_ms;
    ++count;
  }
  return total / count;
}

BOOST_AUTO_TEST_SUITE(adaptive_policy)

BOOST_AUTO_TEST_CASE(ItIsNeverSlowerThanOffAndCloseToTheBestFixedLength) {
  int losses_of_a_fixed_length = 0;
  for (const Machine& machine :
       {Machine(), Machine::WithDraftModel(), Machine::WithBlockDrafter(), Machine::Cpu()}) {
    for (const int streams : {1, 8, 32, 128, 256}) {
      if (streams > machine.limits.requests) continue;
      const Service off = Serve({machine, 0}, streams, All(0));
      const auto in_time = [&](const Service& service) {
        return service.token_ms <= 1.07 * off.token_ms &&
               service.first_token_ms <= 1.07 * off.first_token_ms;
      };
      for (const double rate : {0.2, 0.4, 0.6, 0.8, 0.0}) {
        BOOST_TEST_INFO_SCOPE(streams << " streams at " << rate << ", passes of "
                                      << machine.pass_weights);
        const Traffic traffic = rate > 0 ? All(rate) : Mix(0.82, 0.38);
        const Service adaptive = Serve({machine, kDepth}, streams, traffic);
        BOOST_TEST(adaptive.rate >= 0.97 * off.rate);
        BOOST_TEST(adaptive.token_ms <= 1.07 * off.token_ms);
        BOOST_TEST(adaptive.first_token_ms <= 1.07 * off.first_token_ms);
        for (const int length : {1, 3, 5}) {
          const Service fixed = Serve({machine, length, kFcfs}, streams, traffic);
          if (in_time(fixed)) BOOST_TEST(adaptive.rate >= 0.95 * fixed.rate);
          if (fixed.rate < 0.9 * off.rate) ++losses_of_a_fixed_length;
        }
      }
    }
  }
  BOOST_TEST(losses_of_a_fixed_length > 20, "or the grid would prove little");
}

BOOST_AUTO_TEST_CASE(DraftingStopsUnderABurstAndResumesAfterIt) {
  Simulation simulation(Machine::WithDraftModel(), kDepth);
  Simulation off(simulation.machine, 0);
  const Client client = Endless(Accepting(0.6));
  for (Simulation* each : {&simulation, &off}) AddMany(*each, 2, client);
  const double plain = Stretch(off, 100).Rate();
  BOOST_TEST(Stretch(simulation, 200).Rate() > 1.15 * plain);
  for (int swing = 0; swing < 3; ++swing) {
    for (Simulation* each : {&simulation, &off}) AddMany(*each, 250, Endless(Accepting(0.3)));
    BOOST_TEST(Stretch(simulation, 150).Rate() > 0.97 * Stretch(off, 150).Rate());
    const Stretch busy(simulation, 50);
    BOOST_TEST(busy.drafts < busy.tokens / 20);
    for (Simulation* each : {&simulation, &off}) each->CancelNewest(250);
    BOOST_TEST(Stretch(simulation, 40).Rate() > 0.97 * plain, "no cliff");
    BOOST_TEST(Stretch(simulation, 200).Rate() > 1.1 * plain);
  }
}

BOOST_AUTO_TEST_CASE(AHeadIsSparedABusyServersRequestsUntilTheyAcceptMore) {
  for (const int system_tokens : {0, 500}) {
    BOOST_TEST_INFO_SCOPE("a system prompt of " << system_tokens);
    Simulation simulation(Machine::WithBlockDrafter(), kDepth);
    // The share of the rows that it sees. Answers of many lengths keep the load steady.
    const auto observed = [&](double rate, int shared_tokens, int requests) {
      simulation.steps.clear();
      double rows = 0;
      simulation.RunStreams(128, requests, [&](int index) {
        Client client = Accepting(rate);
        client.answer_tokens = 50 + index * 37 % 200;
        client.max_tokens = 4096;
        rows += client.prompt_tokens + client.answer_tokens;
        client.prompt_tokens += client.system_tokens = shared_tokens;
        return client;
      });
      return Sum(simulation.steps, &StepRecord::observed) / rows;
    };
    BOOST_TEST(observed(0.1, 0, 1000) < 0.2);
    BOOST_TEST(observed(0.9, system_tokens, 3000) > 0.2);
    BOOST_TEST(observed(0.9, system_tokens, 500) > 0.95);
  }
}

// No draft pays while the wave's prompts are coming in, and one request that went unobserved would
// keep all the others from drafting afterwards.
BOOST_AUTO_TEST_CASE(AHeadObservesAWaveOfLongPromptsThatWillDraftLater) {
  const auto rate = [](int depth) {
    return Simulation({.pair = 1e-6}, depth).RunStreams(24, 24, [](int /*index*/) {
      Client client = Accepting(0.8);
      client.prompt_tokens = 7936;
      client.answer_tokens = 256;
      return client;
    });
  };
  BOOST_TEST(rate(kDepth) / rate(0) > 1.2);
}

BOOST_AUTO_TEST_CASE(AChatThatBeganInABurstIsAsQuickToAnswerAndDraftsAgain) {
  for (const Machine& machine : {Machine(), Machine::WithBlockDrafter()}) {
    for (const int neighbours : {0, 3}) {
      BOOST_TEST_INFO_SCOPE("passes of " << machine.pass_weights << ", beside " << neighbours);
      Simulation simulation(machine, kDepth);
      Simulation off(machine, 0);
      for (Simulation* each : {&simulation, &off}) {
        Client crowd = Accepting(0.1);
        crowd.prompt_tokens = crowd.answer_tokens = 800;
        AddMany(*each, 250, crowd);
        const Stretch burst(*each, 400);
        Client turn = Accepting(0.8);
        turn.temperature = 1;
        turn.chat = 0;
        turn.prompt_tokens = 3000;
        each->Add(turn);
        while (each->outcomes.empty()) each->Step();
        each->CancelNewest(250);
        each->steps.clear();
        AddMany(*each, neighbours, Endless(Accepting(0.8)));
        for (size_t turns = 2; turns <= 4; ++turns) {
          turn.prompt_tokens += 200;
          const Stretch pause(*each, neighbours > 0 ? 20 : 0);
          each->Add(turn);
          while (each->outcomes.size() < turns) each->Step();
        }
      }
      BOOST_TEST(Sum(simulation.steps, &StepRecord::replayed) > 2900);
      BOOST_TEST(Sum(simulation.steps, &StepRecord::replayed) < 4000, "once is enough");
      for (int turn = 1; turn < 4; ++turn) {
        const Outcome& plain = off.outcomes[turn];
        BOOST_TEST(simulation.outcomes[turn].first_token_ms < 1.05 * plain.first_token_ms);
        BOOST_TEST(simulation.outcomes[turn].token_ms < (turn == 1 ? 1 : 0.5) * plain.token_ms);
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(ItDoesNotOscillateAroundBreakEven) {
  for (const double rate : {0.2, 0.24, 0.28, 0.32}) {
    BOOST_TEST_INFO_SCOPE(rate);
    Simulation simulation(Machine::WithDraftModel(), kDepth);
    Simulation off(simulation.machine, 0);
    for (Simulation* each : {&simulation, &off}) AddMany(*each, 32, Endless(Accepting(rate)));
    const Stretch stretch(simulation, 1000);
    BOOST_TEST(stretch.switches <= 25);
    BOOST_TEST(stretch.Rate() > 0.98 * Stretch(off, 1000).Rate());
  }
}

BOOST_AUTO_TEST_CASE(ThoseWhoAcceptLittlePayNoMoreThanTheMargin) {
  const auto slowdowns = [](const char* type, const char* options) {
    Simulation simulation(Machine::WithDraftModel(), kDepth, type, options);
    Simulation off(simulation.machine, 0);
    for (Simulation* each : {&simulation, &off}) each->RunStreams(16, 160, Mix(0.9, 0.15));
    return std::pair(MeanTokenMs(simulation, 0) / MeanTokenMs(off, 0),
                     MeanTokenMs(simulation, 1) / MeanTokenMs(off, 1));
  };
  BOOST_TEST(slowdowns(kFcfs, "").second > 1.5);
  BOOST_TEST(slowdowns(kAdaptive, "").second < 1.06);
  const auto [cool, hot] = slowdowns(kAdaptive, "slowdown_margin: 0.5");
  BOOST_TEST(cool < 0.7);
  BOOST_TEST(hot < 1.52);
}

BOOST_AUTO_TEST_CASE(ARequestThatTurnsPredictableGetsDraftsAndLosesThemAgain) {
  for (const Machine& machine : {Machine(), Machine::WithDraftModel()}) {
    BOOST_TEST_INFO_SCOPE("passes of " << machine.pass_weights);
    double rate = 0.02;
    Simulation simulation(machine, kDepth);
    Simulation off(machine, 0);
    for (Simulation* each : {&simulation, &off}) each->Add(Endless({[&](int) { return rate; }}));
    const auto speedup = [&](int steps) {
      const Stretch stretch(simulation, steps);
      return stretch.Rate() / Stretch(off, stretch.tokens).Rate();
    };
    BOOST_TEST(speedup(600) > 0.97);
    rate = 0.95;
    BOOST_TEST(speedup(400) > 1.1);
    BOOST_TEST(speedup(200) > 1.5);
    BOOST_TEST(simulation.Stats().speedup.value_or(0) > 1.4);
    rate = 0.02;
    BOOST_TEST(speedup(600) > 0.96);
  }
}

// To keep this draft model up with a text would cost more than probes may, so they wait for a short
// one.
BOOST_AUTO_TEST_CASE(ACostlyDraftModelComesBackWithLaterRequests) {
  Simulation simulation(Machine::Cpu(), kDepth);
  Simulation off(simulation.machine, 0);
  const auto speedup = [&](double rate, int requests) {
    const Traffic traffic = [rate](int /*index*/) {
      Client client = Accepting(rate);
      client.prompt_tokens = 40;
      return client;
    };
    return simulation.RunStreams(1, requests, traffic) / off.RunStreams(1, requests, traffic);
  };
  BOOST_TEST(speedup(0.1, 20) > 0.97);
  BOOST_TEST(speedup(0.9, 60) > 1.1);
  BOOST_TEST(speedup(0.9, 5) > 1.3);
}

BOOST_AUTO_TEST_CASE(TheEstimateOfTheSpeedUpIsCloseToTheTruth) {
  for (const double rate : {0.1, 0.5, 0.8}) {
    Simulation simulation(Machine::WithDraftModel(), kDepth);
    Simulation off(simulation.machine, 0);
    const double truth = simulation.RunStreams(4, 40, All(rate)) / off.RunStreams(4, 40, All(rate));
    BOOST_TEST(simulation.Stats().speedup.value_or(0) == truth, boost::test_tools::tolerance(0.1));
  }
}

BOOST_AUTO_TEST_CASE(ANewRequestStartsFromOthersAtItsTemperature) {
  Simulation simulation(Machine::WithDraftModel(), kDepth);
  const Traffic traffic = Mix(0.9, 0.1);
  simulation.RunStreams(1, 30, traffic);
  const auto first_depth = [&](int index) {
    simulation.Add(traffic(index));
    const int depth = Stretch(simulation, 2).deepest;
    simulation.CancelNewest(1);
    return depth;
  };
  BOOST_TEST(first_depth(0) >= 3);
  BOOST_TEST(first_depth(1) <= 1);
}

BOOST_AUTO_TEST_CASE(AProposersConfidenceIsCorrected) {
  // N-grams cost nothing to propose, so only trimming stands between them and the target.
  for (const auto& [rate, stated] : {std::pair{0.05, 0.95}, {0.9, 0.1}}) {
    const auto serve = [&, rate = rate](double stated_rate) {
      return Serve({Machine::WithNgram(), kDepth}, 128, [&](int /*index*/) {
        Client client = Accepting(rate);
        client.stated_rate = stated_rate;
        return client;
      });
    };
    BOOST_TEST(serve(stated).rate > 0.97 * serve(rate).rate);
  }
}

BOOST_AUTO_TEST_CASE(AListIsAsFastAsTheBetterOfItsProposers) {
  for (const Machine& model : {Machine::WithDraftModel(), Machine::Cpu()}) {
    Machine list = model;
    list.has_leader = true;
    Machine leader = model;
    leader.pass_weights = leader.pass_row = leader.pass_key = 0;
    leader.catches_up = false;
    for (const int streams : {1, 8, std::min(64, model.limits.requests)}) {
      for (const auto& [rate, lead_rate] :
           {std::pair{0.2, 0.9}, {0.8, 0.9}, {0.8, 0.3}, {0.2, 0.2}}) {
        Client both = Accepting(rate);
        both.lead_offers = 0.4;
        both.lead_rate = lead_rate;
        Client led = Accepting(lead_rate);
        led.offers = [](int /*tokens*/) { return 0.4; };
        const auto serve = [&](const Machine& machine, const Client& client) {
          return Serve({machine, kDepth}, streams, [&](int /*index*/) { return client; }).rate;
        };
        BOOST_TEST_INFO_SCOPE(streams << " streams, rates " << lead_rate << " and " << rate);
        BOOST_TEST(serve(list, both) > 0.97 * std::max(serve(model, both), serve(leader, led)));
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(NobodyStarves) {
  Machine machine = Machine::WithDraftModel();
  machine.limits = {.rows = 128, .logit_rows = 128, .requests = 40, .context = 16384};
  Simulation simulation(machine, kDepth);
  Client greedy_for_rows = Endless(Accepting(0.98));
  AddMany(simulation, 15, greedy_for_rows);
  greedy_for_rows.fixed = true;
  AddMany(simulation, 15, greedy_for_rows);
  const Stretch settling(simulation, 50);
  Client late = Accepting(0.02);
  late.prompt_tokens = 1000;
  late.answer_tokens = 20;
  AddMany(simulation, 3, late);
  // Prompts get at least a quarter of the rows that decoding leaves, less a few for the oldest.
  for (int step = 0; step < 3 * 1000 / 18 + 20; ++step) {
    BOOST_REQUIRE(simulation.Step().requests >= 30);
  }
  BOOST_TEST(simulation.outcomes.size() == 3U);
}

BOOST_AUTO_TEST_CASE(AFixedRequestAndALimitOnLoadOverruleIt) {
  Simulation simulation(Machine::WithDraftModel(), kDepth);
  Client hopeless = Endless(Accepting(0));
  hopeless.fixed = true;
  simulation.Add(hopeless);
  simulation.Step();
  for (int step = 0; step < 100; ++step) BOOST_REQUIRE(simulation.Step().verified == kDepth);

  simulation.CancelNewest(1);
  AddMany(simulation, 4, Endless(Accepting(0.9)));
  simulation.load_limit = 0;
  BOOST_TEST(Stretch(simulation, 300).drafts == 0);
  simulation.load_limit = kDepth;
  BOOST_TEST(Stretch(simulation, 200).tokens > 2 * 4 * 200);
}

BOOST_AUTO_TEST_CASE(CostsFollowAMachineThatChanges) {
  Simulation simulation({}, kDepth);
  simulation.Add(Endless(Accepting(0.6)));
  BOOST_TEST(Stretch(simulation, 200).drafts > 190);
  simulation.machine.slowness = 3;
  BOOST_TEST(Stretch(simulation, 200).drafts > 190, "what slows all alike changes no choice");
  simulation.machine.pass_weights = 6;
  const Stretch learning(simulation, 300);
  BOOST_TEST(Stretch(simulation, 200).drafts < 20);
}

BOOST_AUTO_TEST_CASE(CatchingUpIsWeighedAgainstTheAnswer) {
  const auto speedup = [](const Machine& machine, int prompt_tokens, int answer_tokens) {
    const Traffic traffic = [&](int /*index*/) {
      Client client = Accepting(0.7);
      client.prompt_tokens = prompt_tokens;
      client.answer_tokens = answer_tokens;
      return client;
    };
    return Serve({machine, 0}, 1, traffic).token_ms / Serve({machine, kDepth}, 1, traffic).token_ms;
  };
  Machine machine = Machine::WithDraftModel();
  machine.limits.rows = machine.limits.logit_rows = 512;
  BOOST_TEST(speedup(machine, 12000, 200) > 1.15, "in many pieces, none of which gives a draft");
  machine = Machine::WithDraftModel();
  machine.pass_row *= 2;
  machine.draft_context = 2048;
  BOOST_TEST(speedup(machine, 1900, 4) > 0.97, "the longest trial step is past its context");
}

BOOST_AUTO_TEST_CASE(ADrafterWithOnePassIsAskedForEveryDepth) {
  Simulation simulation(Machine::WithBlockDrafter(), kDepth);
  AddMany(simulation, 48, Endless(Accepting(0.7)));
  const Stretch settling(simulation, 50);
  const StepRecord& step = simulation.Step();
  BOOST_TEST(step.deepest == kDepth);
  BOOST_TEST((step.verified >= 48 && step.verified < 48 * kDepth), step.verified);
}

void CheckAgainstFixedLengths(const Machine& machine, std::initializer_list<int> loads) {
  for (const int streams : loads) {
    const Service off = Serve({machine, 0}, streams, All(0));
    for (const double rate : {0.15, 0.8}) {
      BOOST_TEST_INFO_SCOPE(streams << " streams at " << rate);
      double best = off.rate;
      for (const int length : {1, 3, 5}) {
        best = std::max(best, Serve({machine, length, kFcfs}, streams, All(rate)).rate);
      }
      const double adaptive = Serve({machine, kDepth}, streams, All(rate)).rate;
      BOOST_TEST(adaptive >= std::max(0.97 * off.rate, 0.95 * best));
    }
  }
}

BOOST_AUTO_TEST_CASE(RowsThatTouchMoreExpertsAreNotTakenForFree) {
  CheckAgainstFixedLengths(Machine::WithExperts(), {1, 5, 32});
}

BOOST_AUTO_TEST_CASE(DraftsThatShareTheirExpertsGoDeeperThanTrialsSuggest) {
  const auto verified = [](double novelty) {
    Machine machine = Machine::WithExperts();
    machine.expert_novelty = novelty;
    CheckAgainstFixedLengths(machine, {1, 5});
    Simulation simulation(machine, kDepth);
    AddMany(simulation, 1, Endless(Accepting(0.6)));
    const Stretch learning(simulation, 150);
    int count = 0;
    for (int step = 0; step < 50; ++step) count += simulation.Step().verified;
    return count;
  };
  BOOST_TEST(verified(0.2) >= 1.4 * verified(1));
}

BOOST_AUTO_TEST_CASE(ADraftedRowIsNotPricedAsAWholeState) {
  CheckAgainstFixedLengths(Machine::WithStates(), {1, 32, 128});
}

BOOST_AUTO_TEST_CASE(TrialStepsKeepToTheirTime) {
  BOOST_TEST(Simulation({}, kDepth).calibration_ms < 2200);
  BOOST_TEST(Simulation(Machine::Cpu(), kDepth).calibration_ms < 2500);
  BOOST_TEST(Simulation({}, kDepth, kAdaptive, "calibration_seconds: 0").calibration_ms < 200);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
