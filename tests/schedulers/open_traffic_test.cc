// The adaptive scheduler under open traffic, on a simulated clock. The policy was not tuned on
// these seeds, nor on any lengths but the first.
#include <fmt/core.h>

#include <boost/test/unit_test.hpp>

#include "tests/schedulers/simulation.h"

namespace outrider::test {
namespace {

using benchmark::TrafficShape;

// With fewer, the 99th percentiles of two servers with no proposer differ by more than the goal.
constexpr int kArrivals = 4000;

class OpenLoad {
 public:
  OpenLoad(const Machine& machine, TrafficShape shape, int percent)
      : machine_(machine), shape_(shape) {
    shape.requests = 1000;
    Simulation saturated(machine, 0);
    per_second_ = Capacity(saturated, MakeTraffic(shape)) * percent / 100;
    shape_.requests = kArrivals;
    shape_.seed = 5000 + percent;
    Simulation off(machine, 0);
    off_ = ReplayTraffic(off, MakeTraffic(shape_), per_second_).Summary();
  }

  // The proposer's confidences are too high, and noisy.
  benchmark::Service OverOff(std::optional<float> acceptance, Client usual = {}) {
    Simulation simulation(machine_, 5);
    simulation.usual = std::move(usual);
    simulation.usual.bias = 0.7;
    simulation.usual.noise = 1;
    shape_.acceptance = acceptance;
    const auto service =
        ReplayTraffic(simulation, MakeTraffic(shape_), per_second_).Summary().Over(off_);
    BOOST_TEST_MESSAGE(fmt::format(
        "passes of {}, {:.1f} a second{}, acceptance {}: {:.3f} {:.3f}, {:.3f} {:.3f}, {:.3f}",
        machine_.pass_weights, per_second_, shape_.bursts ? " in bursts" : "",
        acceptance.value_or(0), service.first_token_p50, service.first_token_p99, service.token_p50,
        service.token_p99, service.tokens_per_second));
    return service;
  }

  benchmark::Service CheckNeverSlower(std::optional<float> acceptance, const Client& usual = {}) {
    const benchmark::Service service = OverOff(acceptance, usual);
    BOOST_TEST(service.Worst() <= 1.05);
    BOOST_TEST(service.tokens_per_second >= 0.98);
    return service;
  }

 private:
  Machine machine_;
  TrafficShape shape_;
  double per_second_;
  benchmark::Service off_;
};

BOOST_AUTO_TEST_SUITE(open_traffic)

BOOST_AUTO_TEST_CASE(RoundsArePooledBeforePercentilesAreTaken) {
  benchmark::Timings slow = {.tokens = 100, .seconds = 3};
  benchmark::Timings pooled = {.tokens = 300, .seconds = 1};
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
  for (const Machine& machine : {Machine(), Machine::WithDraftModel()}) {
    for (const auto& [percent, bursts] :
         {std::pair{20, false}, {50, true}, {75, false}, {95, true}}) {
      BOOST_TEST_INFO_SCOPE(percent << "%, passes of " << machine.pass_weights);
      OpenLoad load(machine, {.bursts = bursts}, percent);
      load.CheckNeverSlower(0.3F);
      load.CheckNeverSlower(std::nullopt, {.uneven = true});
      const double token_time = load.CheckNeverSlower(0.7F).token_p50;
      if (percent <= (machine.catches_up ? 20 : 75)) BOOST_TEST(token_time < 0.75);
    }
  }
}

// Its keys and values add 1.8% to the arithmetic of every row, which a long queue multiplies.
BOOST_AUTO_TEST_CASE(ABlockDrafterIsLateOnlyOnABusyServerWhereItGuessesBadly) {
  for (const auto& [percent, bursts] :
       {std::pair{20, false}, {50, true}, {75, false}, {95, true}}) {
    BOOST_TEST_INFO_SCOPE(percent << "%");
    OpenLoad load(Machine::WithBlockDrafter(), {.bursts = bursts}, percent);
    const double token_time = load.CheckNeverSlower(0.7F).token_p50;
    if (percent <= 75) BOOST_TEST(token_time < 0.5);
    const benchmark::Service poor = load.OverOff(0.3F);
    BOOST_TEST(poor.Worst() <= (percent <= 50 ? 1.05 : 1.2));
    BOOST_TEST(poor.tokens_per_second >= 0.98);
  }
}

BOOST_AUTO_TEST_CASE(ItIsNeverSlowerWithOtherLengths) {
  const TrafficShape documents = {.bursts = true, .median_prompt = 3000, .median_answer = 60};
  const TrafficShape stories = {.median_prompt = 100, .median_answer = 300, .chats = 0.6};
  for (const Machine& machine :
       {Machine(), Machine::WithDraftModel(), Machine::WithBlockDrafter()}) {
    for (const TrafficShape& shape : {documents, stories}) {
      BOOST_TEST_INFO_SCOPE("prompts of " << shape.median_prompt << ", passes of "
                                          << machine.pass_weights);
      OpenLoad(machine, shape, 40).CheckNeverSlower(0.7F);
    }
  }
}

BOOST_AUTO_TEST_CASE(AFixedLengthIsLateWhereItIsNot) {
  OpenLoad load(Machine::WithDraftModel(), {}, 75);
  BOOST_TEST(load.OverOff(0.7F, {.max_draft_tokens = 3, .fixed = true}).Worst() > 1.2);
}

BOOST_AUTO_TEST_CASE(WhereDraftsPayItIsCloseToTheBestFixedLength) {
  for (const Machine& machine :
       {Machine(), Machine::WithDraftModel(), Machine::WithBlockDrafter()}) {
    OpenLoad load(machine, {}, 30);
    const double adaptive = load.CheckNeverSlower(0.7F).token_p50;
    for (const int length : {1, 3, 5}) {
      const benchmark::Service fixed =
          load.OverOff(0.7F, {.max_draft_tokens = length, .fixed = true});
      if (fixed.Worst() <= 1.05) BOOST_TEST(fixed.token_p50 >= 0.95 * adaptive);
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
