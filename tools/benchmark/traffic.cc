#include "tools/benchmark/traffic.h"

#include <algorithm>
#include <boost/math/special_functions/beta.hpp>
#include <cmath>
#include <map>
#include <numbers>

#include "outrider/noise.h"

namespace outrider::benchmark {
namespace {

// Of the lengths' logarithms.
constexpr double kPromptDeviation = 1;
constexpr double kAnswerDeviation = 0.8;
// The shape of a Weibull distribution whose deviation is twice its mean.
constexpr double kBurstShape = 0.543;
// A chat's next turn comes at least so many requests later.
constexpr int kTurnGap = 30;

// The standard library's distributions differ between its versions.
class Draws {
 public:
  explicit Draws(uint64_t seed) : key_(RandomBits(seed, 0)) {}

  double Uniform() { return UniformFromBits(RandomBits(key_, count_++)); }
  int LogNormal(int median, double deviation, int most) {
    const double radius = std::sqrt(-2 * std::log(Uniform()));
    const double normal = radius * std::cos(2 * std::numbers::pi * Uniform());
    return static_cast<int>(std::clamp<double>(median * std::exp(deviation * normal), 4, most));
  }

 private:
  uint64_t key_;
  uint64_t count_ = 0;
};

// A mean of the sorted values, each weighed by its chance of being that percentile.
double HarrellDavis(std::vector<double> values, double share) {
  std::ranges::sort(values);
  const auto count = static_cast<double>(values.size());
  double sum = 0;
  double below = 0;
  for (double rank = 1; const double value : values) {
    const double up_to =
        boost::math::ibeta(share * (count + 1), (1 - share) * (count + 1), rank++ / count);
    sum += value * (up_to - std::exchange(below, up_to));
  }
  return sum;
}

}  // namespace

std::vector<Arrival> MakeTraffic(const TrafficShape& shape) {
  Draws draws(shape.seed);
  std::vector<Arrival> traffic;
  // By chat.
  std::map<int, int> last_turns;
  double now = 0;
  for (int index = 0; index < shape.requests; ++index) {
    now += std::pow(-std::log(draws.Uniform()), shape.bursts ? 1 / kBurstShape : 1);
    Arrival arrival = {
        .at = now,
        .chat = index,
        .prompt_tokens =
            draws.LogNormal(shape.median_prompt, kPromptDeviation, shape.longest_prompt),
        .answer_tokens =
            draws.LogNormal(shape.median_answer, kAnswerDeviation, shape.longest_answer),
        .acceptance = shape.acceptance.value_or(static_cast<float>(0.2 + 0.7 * draws.Uniform())),
        .temperature = draws.Uniform() < shape.greedy ? 0 : 0.8F};
    const int oldest = std::max(index - shape.longest_pause, 0);
    const int earlier = oldest + static_cast<int>(draws.Uniform() * (index - kTurnGap - oldest));
    if (draws.Uniform() < shape.chats && index > kTurnGap) {
      const int turn = last_turns[traffic[earlier].chat];
      const int history = traffic[turn].prompt_tokens;
      if (turn <= index - kTurnGap && history + arrival.prompt_tokens <= shape.longest_prompt) {
        arrival.chat = traffic[turn].chat;
        arrival.history = history;
        arrival.prompt_tokens += history;
      }
    }
    last_turns[arrival.chat] = index;
    traffic.push_back(arrival);
  }
  for (Arrival& arrival : traffic) arrival.at *= shape.requests / now;
  return traffic;
}

Service Service::Over(const Service& other) const {
  return {tokens_per_second / other.tokens_per_second, first_token_p50 / other.first_token_p50,
          first_token_p99 / other.first_token_p99, token_p50 / other.token_p50,
          token_p99 / other.token_p99};
}

double Service::Worst() const {
  return std::max({first_token_p50, first_token_p99, token_p50, token_p99});
}

void Timings::Add(const Timings& other) {
  tokens += other.tokens;
  seconds += other.seconds;
  std::ranges::copy(other.first_token, std::back_inserter(first_token));
  std::ranges::copy(other.later_token, std::back_inserter(later_token));
}

Service Timings::Summary() const {
  return {tokens / seconds, HarrellDavis(first_token, 0.5), HarrellDavis(first_token, 0.99),
          HarrellDavis(later_token, 0.5), HarrellDavis(later_token, 0.99)};
}

Timings ReplayTraffic(TrafficServer& server, std::span<const Arrival> traffic, double per_second) {
  double start = server.Now();
  const auto now = [&] { return server.Now() - start; };
  size_t arrived = 0;
  const auto take_arrivals = [&] {
    for (; arrived < traffic.size() && traffic[arrived].at / per_second <= now(); ++arrived) {
      server.Arrive(static_cast<int>(arrived), traffic[arrived]);
    }
  };
  std::vector<int> tokens(traffic.size());
  std::vector<double> first_token_at(traffic.size());
  Timings timings;
  while (timings.later_token.size() < traffic.size()) {
    if (timings.later_token.size() == arrived) {
      start -= std::max(traffic[arrived].at / per_second - now(), 0.0);
      server.Arrive(static_cast<int>(arrived), traffic[arrived]);
      ++arrived;
    }
    take_arrivals();
    for (const auto& [id, count] : server.Serve(take_arrivals)) {
      if (tokens[id] == 0) {
        first_token_at[id] = now();
        timings.first_token.push_back(first_token_at[id] - traffic[id].at / per_second);
      }
      const int length = traffic[id].answer_tokens;
      tokens[id] += count;
      if (tokens[id] < length) continue;
      server.Stop(id);
      timings.later_token.push_back((now() - first_token_at[id]) / (length - 1));
      timings.tokens += length;
    }
  }
  timings.seconds = now();
  return timings;
}

double Capacity(TrafficServer& server, std::span<const Arrival> traffic) {
  const double start = server.Now();
  std::vector<int> tokens(traffic.size());
  double tokens_left = 0;
  for (int id = 0; id < std::ssize(traffic); ++id) {
    // At once, a turn would find nothing cached.
    Arrival arrival = traffic[id];
    if (arrival.history > 0) arrival.prompt_tokens -= std::exchange(arrival.history, 0);
    arrival.chat = id;
    server.Arrive(id, arrival);
    tokens_left += arrival.answer_tokens;
  }
  size_t answered = 0;
  const auto step = [&] {
    const std::vector<TrafficServer::Tokens> step = server.Serve([] {});
    for (const auto& [id, count] : step) {
      answered += tokens[id] == 0 ? 1 : 0;
      tokens_left -= count;
      tokens[id] += count;
      if (tokens[id] >= traffic[id].answer_tokens) server.Stop(id);
    }
    return static_cast<double>(step.size());
  };
  while (answered < traffic.size()) step();
  const double prefilled = server.Now();
  const double decoded = step();
  const double token_seconds = (server.Now() - prefilled) / std::max(decoded, 1.0);
  const double seconds = server.Now() - start + tokens_left * token_seconds;
  for (int id = 0; id < std::ssize(traffic); ++id) server.Stop(id);
  return static_cast<double>(traffic.size()) / seconds;
}

}  // namespace outrider::benchmark
