// The adaptive scheduler under open traffic, against a server with no proposer.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "outrider/error.h"
#include "outrider/noise.h"
#include "tools/benchmark/dummy_server.h"
#include "tools/benchmark/statistics.h"
#include "tools/benchmark/targets.h"
#include "tools/benchmark/traffic.h"

namespace outrider::benchmark {
namespace {

constexpr double kLongestTimes = 1.05;
constexpr double kLeastThroughput = 0.98;
// Far above any answer's length, as clients set it.
constexpr int kMaxTokens = 4096;
// For which capacity is measured.
constexpr int kSaturatingRequests = 300;

class EngineServer final : public TrafficServer {
 public:
  // A `fixed` length of 0 leaves drafts to the scheduler.
  explicit EngineServer(DummyServer& server, int fixed = 0)
      : engine_(server.GetEngine()), fixed_(fixed) {}

  double Now() const override { return benchmark::Now(); }

  void Arrive(int id, const Arrival& arrival) override {
    Request request = {.id = static_cast<RequestId>(id),
                       .sampling = {.temperature = arrival.temperature, .seed = RandomBits(id, 0)},
                       .seeded = true,
                       .max_tokens = kMaxTokens,
                       .fixed_drafts = fixed_ > 0,
                       .cache_salt = salt_,
                       .plugin_options = {{"synthetic.alpha", fmt::to_string(arrival.acceptance)}}};
    if (fixed_ > 0) request.max_draft_tokens = fixed_;
    for (int position = 0; position < arrival.prompt_tokens; ++position) {
      request.prompt.push_back(
          static_cast<TokenId>(RandomBits(arrival.chat + 1, position) % 30000));
    }
    engine_.Add(std::move(request));
  }

  void Stop(int id) override { engine_.Cancel(id); }

  std::vector<Tokens> Serve(const std::function<void()>& take_arrivals) override {
    std::vector<Tokens> tokens;
    for (const Progress& progress : engine_.Step(take_arrivals)) {
      if (progress.failure) throw Error(progress.failure->message);
      tokens.emplace_back(progress.id, progress.tokens.size());
    }
    return tokens;
  }

 private:
  Engine& engine_;
  int fixed_;
  std::string salt_ = FreshSalt();
};

// The scheduler is told confidences that are too high, and noisy.
std::string OpenFields(const std::string& proposer = "") {
  return fmt::format(R"({} {} engine {{ max_model_len: 20480 }}
      verifier {{ [type.googleapis.com/outrider.synthetic.SyntheticConfig] {{
        acceptance {{ alpha: 0 }} confidence_bias: 0.7 confidence_noise: 1 }} }})",
                     kAdaptiveFields, proposer.empty() ? "" : "proposers {" + proposer + "}");
}

struct OpenLoad {
  // Such as "50" or "50b".
  explicit OpenLoad(const std::string& name) : bursts(name.ends_with('b')) {
    const std::string digits = name.substr(0, name.size() - (bursts ? 1 : 0));
    if (!digits.empty() && digits.size() <= 2 && std::ranges::all_of(digits, isdigit))
      percent = std::stoi(digits);
    if (percent == 0) {
      throw Error("a load is a percentage below 100, such as 75, or in bursts, 75b; not " + name);
    }
  }

  bool bursts;
  int percent = 0;
  // What a server with no proposer made of it.
  Service off;
};

std::optional<float> AcceptanceNamed(const std::string& name) {
  if (name == "mix") return std::nullopt;
  for (const float rate : {0.3F, 0.5F, 0.7F, 0.9F}) {
    if (name == fmt::to_string(rate)) return rate;
  }
  throw Error("there is no acceptance " + name);
}

class OpenRuns {
 public:
  std::vector<Result> Measure(const Setting& setting, const std::string& proposer) {
    const OpenGrid& grid = setting.open;
    std::ranges::for_each(grid.acceptance, AcceptanceNamed);
    std::vector<Result> results;
    if (loads_.empty()) results = MeasureOff(setting);
    DummyServer server(setting, OpenFields(proposer));
    for (const std::string& acceptance : grid.acceptance) {
      for (const OpenLoad& load : loads_)
        results.push_back(Compare(server, grid, load, acceptance));
    }
    const auto least = std::ranges::min(results, {}, [](const Result& result) {
      return result.figures.contains("throughput") ? result.figures.at("throughput") : INFINITY;
    });
    results.push_back({"worst cell: tok/s / off", least.figures.at("throughput"),
                       Goal::AtLeast(kLeastThroughput), "dummy weights, imposed acceptance"});
    return results;
  }

 private:
  static std::string NameOf(const OpenLoad& load) {
    return fmt::format("{}%{}", load.percent, load.bursts ? " in bursts" : "");
  }

  Service Run(DummyServer& server, const OpenGrid& grid, const OpenLoad& load,
              std::optional<float> acceptance, int fixed = 0) const {
    const double per_second = capacity_ * load.percent / 100;
    // By the load and not the capacity, so that every card gets the same requests.
    const int requests = std::max(grid.requests * load.percent / 100, grid.requests / 3);
    EngineServer engine(server, fixed);
    return ReplayTraffic(engine,
                         MakeTraffic({.requests = requests,
                                      .seed = grid.seed + load.percent,
                                      .bursts = load.bursts,
                                      .acceptance = acceptance}),
                         per_second);
  }

  std::vector<Result> MeasureOff(const Setting& setting) {
    for (const std::string& name : setting.open.loads) loads_.emplace_back(name);
    DummyServer plain(setting, OpenFields());
    EngineServer saturated(plain);
    capacity_ = Capacity(saturated,
                         MakeTraffic({.requests = kSaturatingRequests, .seed = setting.open.seed}));
    std::vector<Result> results = {{"off: requests a second at capacity", capacity_}};
    for (OpenLoad& load : loads_) {
      const Service& off = load.off = Run(plain, setting.open, load, 0);
      results.push_back(
          {fmt::format("off, {}: tok/s", NameOf(load)), off.tokens_per_second, std::nullopt,
           fmt::format("first token {:.1f} and {:.0f} ms, each later {:.2f} and {:.1f}",
                       off.first_token_p50 * 1e3, off.first_token_p99 * 1e3, off.token_p50 * 1e3,
                       off.token_p99 * 1e3)});
    }
    return results;
  }

  Result Compare(DummyServer& server, const OpenGrid& grid, const OpenLoad& load,
                 const std::string& acceptance) const {
    const Service ratios = Run(server, grid, load, AcceptanceNamed(acceptance)).Over(load.off);
    Result result = {
        fmt::format("{}, acceptance {}: times / off", NameOf(load), acceptance),
        ratios.Worst(),
        Goal::AtMost(kLongestTimes),
        fmt::format("first token {:.3f} {:.3f}, each later {:.3f} {:.3f}, tok/s {:.3f}",
                    ratios.first_token_p50, ratios.first_token_p99, ratios.token_p50,
                    ratios.token_p99, ratios.tokens_per_second),
        {{"first_token_p50", ratios.first_token_p50},
         {"first_token_p99", ratios.first_token_p99},
         {"token_p50", ratios.token_p50},
         {"token_p99", ratios.token_p99},
         {"throughput", ratios.tokens_per_second}}};
    for (const int length : grid.fixed_lengths) {
      const Service fixed =
          Run(server, grid, load, AcceptanceNamed(acceptance), length).Over(load.off);
      result.figures[fmt::format("fixed_{}_token_p50", length)] = fixed.token_p50;
      result.figures[fmt::format("fixed_{}_worst", length)] = fixed.Worst();
      result.detail += fmt::format("; fixed at {}: {:.3f}, worst {:.3f}", length, fixed.token_p50,
                                   fixed.Worst());
    }
    return result;
  }

  double capacity_ = 0;
  std::vector<OpenLoad> loads_;
};

}  // namespace

std::vector<Target> OpenTargets() {
  const auto runs = std::make_shared<OpenRuns>();
  return {{"open-draft",
           [runs](const Setting& setting) {
             return runs->Measure(setting, DraftModelOptions(setting, "1b"));
           }},
          {"open-eagle", [runs](const Setting& setting) {
             return runs->Measure(setting, EagleOptions(setting));
           }}};
}

}  // namespace outrider::benchmark
