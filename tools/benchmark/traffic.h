// Open traffic: requests come when they come, however the server is doing. The benchmark replays it
// on a GPU, and the scheduler's tests on a simulated one.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <utility>
#include <vector>

namespace outrider::benchmark {

struct TrafficShape {
  int requests = 300;
  uint64_t seed = 1;
  // Gaps between arrivals are exponential, or in bursts, twice as varied.
  bool bursts = false;
  // Lengths are log-normal around these.
  int median_prompt = 670;
  int median_answer = 140;
  int longest_prompt = 16000;
  int longest_answer = 1000;
  // The share of requests that go on from an earlier one's prompt, and so find that cached.
  double chats = 0.2;
  // The most requests between a chat's turns. A KV pool loses the chats that pause longest.
  int longest_pause = 1000;
  // The others are sampled.
  double greedy = 0.5;
  // The chance of each guess. Without it, each request has its own, from 0.2 to 0.9.
  std::optional<float> acceptance;
};

struct Arrival {
  // Arrivals are 1 apart on average.
  double at = 0;
  // The first request of its chat. Its prompt begins with the `history` tokens of the last turn's.
  int chat = 0;
  int history = 0;
  int prompt_tokens = 0;
  // It ends there, far short of its max_tokens.
  int answer_tokens = 0;
  // These two are unrelated.
  float acceptance = 0;
  float temperature = 0;
};

// Shapes that differ only in acceptance give the same requests otherwise.
std::vector<Arrival> MakeTraffic(const TrafficShape& shape);

// What traffic is replayed on. A request's id is its index in the traffic.
class TrafficServer {
 public:
  // A request's id, and the tokens that a step gave it.
  using Tokens = std::pair<int, int>;

  virtual ~TrafficServer() = default;
  // In seconds.
  virtual double Now() const = 0;
  virtual void Arrive(int id, const Arrival& arrival) = 0;
  virtual void Stop(int id) = 0;
  // As Engine::Step.
  virtual std::vector<Tokens> Serve(const std::function<void()>& take_arrivals) = 0;
};

// Tokens a second, and seconds.
struct Service {
  Service Over(const Service& other) const;
  // The largest of the four times.
  double Worst() const;

  double tokens_per_second = 0;
  double first_token_p50 = 0;
  double first_token_p99 = 0;
  // Of each request's (last − first) ÷ (tokens − 1).
  double token_p50 = 0;
  double token_p99 = 0;
};

// What one replay measured, or several together.
struct Timings {
  void Add(const Timings& other);
  // Percentiles are Harrell and Davis's, which chance moves less than it does any one request.
  Service Summary() const;

  double tokens = 0;
  double seconds = 0;
  // For each request.
  std::vector<double> first_token;
  std::vector<double> later_token;
};

// Time in which the server would be idle is skipped.
Timings ReplayTraffic(TrafficServer& server, std::span<const Arrival> traffic, double per_second);

// The requests a second that it serves when all arrive at once. The last answers would run in an
// ever emptier batch, so they are counted at the pace of the full one.
double Capacity(TrafficServer& server, std::span<const Arrival> traffic);

}  // namespace outrider::benchmark
