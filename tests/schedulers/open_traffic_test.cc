// The adaptive scheduler under open traffic, on a simulated clock. The policy was not tuned on
// these seeds, nor on any lengths but the first.
#include <fmt/core.h>

#include <boost/test/unit_test.hpp>

#include "tests/schedulers/simulation.h"

namespace outrider::test {
namespace {

using benchmark::Timings;
using benchmark::TrafficShape;

constexpr double kGoal = 1.05;
// With fewer, the 99th percentiles of two servers with no proposer differ by more than the goal.
constexpr int kArrivals = 4000;
// Near capacity and in bursts, their first tokens sometimes do so even then. So as on a GPU, a cell
// that misses gets more rounds, and is judged on all of them.
constexpr int kMostRounds = 8;
// Capacity counts on chats' hits. With longer pauses, a long run loses so many that 95% is an
// overload.
constexpr int kShortPause = 150;

// Every server has the same KV pool, since no policy can give back what a proposer's weights take.
class OpenLoad {
 public:
  OpenLoad(TrafficShape shape, int percent, const Machine& target = {})
      : shape_(shape), target_(target) {
    shape.requests = 1000;
    Simulation saturated(target_, 0);
    per_second_ = Capacity(saturated, MakeTraffic(shape)) * percent / 100;
    shape_.requests = kArrivals;
    shape_.seed = 70000 + percent;
  }

  // The proposer's confidences are too high, and noisy.
  benchmark::Service OverOff(const Machine& machine, std::optional<float> acceptance,
                             Client usual = {}, int most_rounds = 1) {
    usual.bias = 0.7;
    usual.noise = 1;
    Timings on;
    Timings off;
    benchmark::Service service;
    int round = 0;
    for (; round == 0 || (round < most_rounds && service.Worst() > kGoal); ++round) {
      if (round == std::ssize(off_)) off_.push_back(Run({target_, 0}, round, 0, {}));
      off.Add(off_[round]);
      on.Add(Run({machine, 5}, round, acceptance, usual));
      service = on.Summary().Over(off.Summary());
    }
    BOOST_TEST_MESSAGE(
        fmt::format("passes of {}, {:.1f} a second{}, acceptance {}: {:.3f} {:.3f}, {:.3f} {:.3f}, "
                    "{:.3f}, rounds {}",
                    machine.pass_weights, per_second_, shape_.bursts ? " in bursts" : "",
                    acceptance.value_or(0), service.first_token_p50, service.first_token_p99,
                    service.token_p50, service.token_p99, service.tokens_per_second, round));
    return service;
  }

  benchmark::Service CheckNeverSlower(const Machine& machine, std::optional<float> acceptance,
                                      const Client& usual = {}) {
    BOOST_TEST_INFO_SCOPE("passes of " << machine.pass_weights);
    const benchmark::Service service = OverOff(machine, acceptance, usual, kMostRounds);
    BOOST_TEST(service.Worst() <= kGoal);
    BOOST_TEST(service.tokens_per_second >= 0.98);
    return service;
  }

 private:
  Timings Run(Simulation&& simulation, int round, std::optional<float> acceptance,
              const Client& usual) const {
    TrafficShape shape = shape_;
    shape.seed += uint64_t{100} * round;
    shape.acceptance = acceptance;
    simulation.usual = usual;
    return ReplayTraffic(simulation, MakeTraffic(shape), per_second_);
  }

  TrafficShape shape_;
  Machine target_;
  double per_second_;
  // By round.
  std::vector<Timings> off_;
};

std::vector<Machine> Proposers() {
  return {Machine(), Machine::WithDraftModel(), Machine::WithBlockDrafter()};
}

BOOST_AUTO_TEST_SUITE(open_traffic)

BOOST_AUTO_TEST_CASE(RoundsArePooledBeforePercentilesAreTaken) {
  Timings slow = {.tokens = 100, .seconds = 3};
  Timings pooled = {.tokens = 300, .seconds = 1};
  for (int rank = 1; rank <= 1000; ++rank) {
    (rank > 900 ? slow : pooled).first_token.push_back(rank);
    (rank > 900 ? slow : pooled).later_token.push_back(2 * rank);
  }
  pooled.Add(slow);
  const benchmark::Service service = pooled.Summary();
  BOOST_TEST(service.tokens_per_second == 100);
  BOOST_TEST(std::abs(service.first_token_p50 - 500.5) < 0.01);
  BOOST_TEST(std::abs(service.first_token_p99 - 990.5) < 0.01);
  BOOST_TEST(std::abs(service.token_p99 - 1981) < 0.02);
}

BOOST_AUTO_TEST_CASE(ItIsNeverSlowerFromAFifthOfCapacityToNearlyAll) {
  for (const auto& [percent, bursts] :
       {std::pair{20, false}, {50, true}, {75, false}, {95, true}}) {
    BOOST_TEST_INFO_SCOPE(percent << "%");
    OpenLoad load({.bursts = bursts, .longest_pause = kShortPause}, percent);
    for (const Machine& machine : Proposers()) {
      load.CheckNeverSlower(machine, 0.3F);
      load.CheckNeverSlower(machine, std::nullopt, {.uneven = true});
      const double token_time = load.CheckNeverSlower(machine, 0.7F).token_p50;
      if (percent <= (machine.catches_up ? 20 : 75))
        BOOST_TEST(token_time < (machine.has_one_pass ? 0.5 : 0.75));
    }
  }
}

// The benchmark's busiest rounds, with one of the pools that an H100 has.
benchmark::Service ServeBursts(Machine machine, int depth, int pool_tokens, int pages_in_a_loan,
                               float acceptance, double per_second) {
  machine.pages = pool_tokens / kPageTokens;
  machine.pages_in_a_loan = pages_in_a_loan;
  Timings timings;
  for (uint64_t seed = 80000; seed < 80032; ++seed) {
    Simulation simulation(machine, depth);
    const TrafficShape shape = {
        .requests = 427, .seed = seed, .bursts = true, .acceptance = acceptance};
    timings.Add(ReplayTraffic(simulation, MakeTraffic(shape), per_second));
  }
  return timings.Summary();
}

BOOST_AUTO_TEST_CASE(ADrafterThatPaysLeavesACrowdedPoolToThePrompts) {
  const benchmark::Service service =
      ServeBursts(Machine::WithBlockDrafter(), 5, 417000, 6, 0.7F, 22.8)
          .Over(ServeBursts({}, 0, 448000, 0, 0.7F, 22.8));
  BOOST_TEST_MESSAGE(fmt::format("{:.3f} {:.3f}", service.Worst(), service.token_p50));
  BOOST_TEST(service.Worst() <= 1.01);
  BOOST_TEST(service.token_p50 < 0.95);
}

// Its steps are long for their experts, and not for a queue, so observing loses little there.
BOOST_AUTO_TEST_CASE(ABusyMixtureGoesOnObservingThoughDraftsGainLittle) {
  Machine machine = Machine::WithExperts();
  machine.limits.rows = 8192;
  machine.limits.logit_rows = 256;
  machine.row = 0.015;
  machine.observed_row = 4e-4;
  const benchmark::Service service = ServeBursts(machine, 5, 124000, 0, 0.3F, 14.5)
                                         .Over(ServeBursts(machine, 0, 133000, 0, 0.3F, 14.5));
  BOOST_TEST_MESSAGE(fmt::format("{:.3f} {:.3f}", service.Worst(), service.tokens_per_second));
  // Its smaller pool would put it far past the goal if it stopped observing.
  BOOST_TEST(service.Worst() <= kGoal);
  BOOST_TEST(service.tokens_per_second > 1.03);
}

BOOST_AUTO_TEST_CASE(BorrowedPagesSpareTheChatsThatASecondPoolWouldCost) {
  const auto serve = [](const Machine& machine, int depth, int pool_tokens,
                        int pages_in_a_loan = 0) {
    return ServeBursts(machine, depth, pool_tokens, pages_in_a_loan, 0.3F, 21.5);
  };
  const benchmark::Service off = serve({}, 0, 448000);
  const double own = serve(Machine::WithDraftModel(), 5, 331000).Over(off).Worst();
  const double draft = serve(Machine::WithDraftModel(), 5, 414000, 4).Over(off).Worst();
  const double block = serve(Machine::WithBlockDrafter(), 5, 417000, 6).Over(off).Worst();
  BOOST_TEST_MESSAGE(
      fmt::format("own pool {:.3f}, borrowed {:.3f}, a block drafter's {:.3f}", own, draft, block));
  BOOST_TEST(own > draft + 0.02);
  BOOST_TEST(draft <= kGoal);
  BOOST_TEST(block <= kGoal);
}

// Each drafted row wakes more experts, so it lengthens the pass in which a newcomer arrives.
BOOST_AUTO_TEST_CASE(DraftsForAMixtureKeepNoNewcomerWaiting) {
  for (const double novelty : {1.0, 0.5}) {
    Machine machine = Machine::WithExperts();
    machine.expert_novelty = novelty;
    for (const int percent : {10, 30}) {
      BOOST_TEST_INFO_SCOPE(percent << "%, novelty " << novelty);
      OpenLoad load({.longest_pause = kShortPause}, percent, machine);
      load.CheckNeverSlower(machine, 0.3F);
      BOOST_TEST(load.CheckNeverSlower(machine, 0.7F).token_p50 < (novelty < 1 ? 0.7 : 0.97));
    }
  }
}

BOOST_AUTO_TEST_CASE(ItIsNeverSlowerWithOtherLengths) {
  const TrafficShape documents = {.bursts = true, .median_prompt = 3000, .median_answer = 60};
  const TrafficShape stories = {.median_prompt = 100, .median_answer = 300, .chats = 0.6};
  for (const TrafficShape& shape : {documents, stories}) {
    BOOST_TEST_INFO_SCOPE("prompts of " << shape.median_prompt);
    OpenLoad load(shape, 40);
    for (const Machine& machine : Proposers()) load.CheckNeverSlower(machine, 0.7F);
  }
}

BOOST_AUTO_TEST_CASE(AFixedLengthIsLateWhereItIsNot) {
  OpenLoad load({.longest_pause = kShortPause}, 75);
  BOOST_TEST(load.OverOff(Machine::WithDraftModel(), 0.7F, {.max_draft_tokens = 3, .fixed = true})
                 .Worst() > 1.2);
}

BOOST_AUTO_TEST_CASE(WhereDraftsPayItIsCloseToTheBestFixedLength) {
  OpenLoad load({}, 30);
  for (const Machine& machine : Proposers()) {
    const double adaptive = load.CheckNeverSlower(machine, 0.7F).token_p50;
    for (const int length : {1, 3, 5}) {
      const benchmark::Service fixed =
          load.OverOff(machine, 0.7F, {.max_draft_tokens = length, .fixed = true});
      if (fixed.Worst() <= kGoal) BOOST_TEST(fixed.token_p50 >= 0.95 * adaptive);
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
