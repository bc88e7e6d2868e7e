// The adaptive scheduler under open traffic, against a server with no proposer.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdio>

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
// A cold card prefills about 1% faster, and a queue multiplies that in the first baseline's favour.
constexpr double kHeatingSeconds = 45;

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
std::string OpenFields(const OpenGrid& grid, const std::string& proposer = "",
                       const std::string& engine = "") {
  return fmt::format(R"({} {} engine {{ max_model_len: 20480 {} {} }}
      verifier {{ [type.googleapis.com/outrider.synthetic.SyntheticConfig] {{
        acceptance {{ alpha: 0 }} confidence_bias: 0.7 confidence_noise: 1 }} }})",
                     kAdaptiveFields, proposer.empty() ? "" : "proposers {" + proposer + "}",
                     grid.pages > 0 ? fmt::format("kv_pages: {}", grid.pages) : "", engine);
}

// A dummy head's greedy guesses repeat a few tokens, which would spare a mixture its experts.
double GreedyShare(DummyServer& server) {
  return server.GetAssembly().Shape().experts.count > 0 ? 0 : TrafficShape().greedy;
}

double CapacityOfHotCard(DummyServer& server, const OpenGrid& grid) {
  double capacity = 0;
  for (const double start = Now(); Now() - start < kHeatingSeconds;) {
    EngineServer saturated(server);
    capacity =
        Capacity(saturated, MakeTraffic({.requests = kSaturatingRequests, .seed = grid.seed}));
  }
  return capacity;
}

// At once, so that a run that is cut short has shown what it measured.
void Show(const std::string& server, const Result& result) {
  fmt::print("  {}: {} {:.3f}  {}\n", server, result.what, result.value, result.detail);
  std::fflush(stdout);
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
  // What a server with no proposer made of each round's traffic.
  std::vector<Timings> off;
};

std::optional<float> AcceptanceNamed(const std::string& name) {
  if (name == "mix") return std::nullopt;
  for (const float rate : {0.0F, 0.3F, 0.5F, 0.7F, 0.9F}) {
    if (name == fmt::to_string(rate)) return rate;
  }
  throw Error("there is no acceptance " + name);
}

struct OpenCell {
  // Over a server with no proposer, in the same rounds.
  Service Ratios(const Timings& timings, int in_rounds) const {
    Timings off;
    for (int round = 0; round < in_rounds; ++round) off.Add(load->off[round]);
    return timings.Summary().Over(off.Summary());
  }
  bool IsMet() const { return rounds > 0 && Ratios(adaptive, rounds).Worst() <= kLongestTimes; }

  OpenLoad* load;
  std::string acceptance;
  int rounds = 0;
  Timings adaptive;
  // By length, from the first round.
  std::map<int, Timings> fixed;
};

class OpenRuns {
 public:
  explicit OpenRuns(std::string size) : size_(std::move(size)) {}

  // All proposers and acceptances are compared with the same runs of a server with none.
  std::vector<Result> Measure(const Setting& setting, const std::string& name,
                              const std::string& proposer, const std::string& engine = "") {
    const OpenGrid& grid = setting.open;
    std::ranges::for_each(grid.acceptance, AcceptanceNamed);
    if (grid.rounds < 1) throw Error("--open-rounds must be at least 1");
    if (grid.longest_pause < 30) throw Error("--open-pause must be at least 30");
    if (!(grid.capacity >= 0) || std::isinf(grid.capacity))
      throw Error("--open-capacity must be a positive number");
    if (grid.pages < 0) throw Error("--open-pages must be positive");
    const bool is_first = loads_.empty();
    if (is_first) loads_ = std::vector<OpenLoad>(grid.loads.begin(), grid.loads.end());
    std::vector<OpenCell> cells;
    for (const std::string& acceptance : grid.acceptance) {
      for (OpenLoad& load : loads_) cells.push_back({&load, acceptance});
    }
    for (int round = 0; round < grid.rounds; ++round)
      MeasureRound(setting, name, OpenFields(grid, proposer, engine), round, cells);

    std::vector<Result> results = is_first ? DescribeOff() : std::vector<Result>();
    double least = INFINITY;
    for (const OpenCell& cell : cells) {
      results.push_back(Describe(cell));
      least = std::min(least, results.back().figures.at("throughput"));
    }
    results.push_back({"worst cell: tok/s / off", least, Goal::AtLeast(kLeastThroughput),
                       "dummy weights, imposed acceptance"});
    return results;
  }

 private:
  static std::string NameOf(const OpenLoad& load) {
    return fmt::format("{}%{}", load.percent, load.bursts ? " in bursts" : "");
  }

  Timings Run(DummyServer& server, const OpenGrid& grid, const OpenLoad& load, int round,
              std::optional<float> acceptance, int fixed = 0) const {
    const double per_second = capacity_ * load.percent / 100;
    // By the load and not the capacity, so that every card gets the same requests.
    const int requests = std::max(grid.requests * load.percent / 100, grid.requests / 3);
    EngineServer engine(server, fixed);
    return ReplayTraffic(engine,
                         MakeTraffic({.requests = requests,
                                      .seed = grid.seed + load.percent + uint64_t{100} * round,
                                      .bursts = load.bursts,
                                      .longest_pause = grid.longest_pause,
                                      .greedy = GreedyShare(server),
                                      .acceptance = acceptance}),
                         per_second);
  }

  // One round is noisy, so the cells that miss get more traffic, and are judged on all that they
  // had.
  void MeasureRound(const Setting& setting, const std::string& name, const std::string& fields,
                    int round, std::vector<OpenCell>& cells) {
    const OpenGrid& grid = setting.open;
    std::optional<DummyServer> server;
    const auto start = [&](const std::string& label, const std::string& options) {
      if (server) return;
      const int pages = server.emplace(setting, options, size_).GetAssembly().Facts().pages;
      if (round == 0) Show(label, {"KV pool, thousands of tokens", pages * kPageTokens / 1e3});
    };
    for (const OpenCell& cell : cells) {
      if (cell.IsMet() || std::ssize(cell.load->off) > round) continue;
      start("off", OpenFields(grid));
      if (capacity_ == 0) {
        const double measured = CapacityOfHotCard(*server, grid);
        Show("off", {"requests a second at capacity", measured});
        capacity_ = grid.capacity > 0 ? grid.capacity : measured;
      }
      cell.load->off.push_back(Run(*server, grid, *cell.load, round, 0));
    }
    server.reset();
    for (OpenCell& cell : cells) {
      if (cell.IsMet()) continue;
      start(name, fields);
      const std::optional<float> acceptance = AcceptanceNamed(cell.acceptance);
      cell.adaptive.Add(Run(*server, grid, *cell.load, round, acceptance));
      ++cell.rounds;
      for (const int length : grid.fixed_lengths) {
        if (round == 0) cell.fixed[length] = Run(*server, grid, *cell.load, 0, acceptance, length);
      }
      Show(name, Describe(cell));
    }
  }

  std::vector<Result> DescribeOff() const {
    std::vector<Result> results = {{"off: requests a second at capacity", capacity_}};
    for (const OpenLoad& load : loads_) {
      const Service off = load.off.front().Summary();
      results.push_back(
          {fmt::format("off, {}: tok/s", NameOf(load)), off.tokens_per_second, std::nullopt,
           fmt::format("first token {:.1f} and {:.0f} ms, each later {:.2f} and {:.1f}",
                       off.first_token_p50 * 1e3, off.first_token_p99 * 1e3, off.token_p50 * 1e3,
                       off.token_p99 * 1e3)});
    }
    return results;
  }

  static Result Describe(const OpenCell& cell) {
    const Service ratios = cell.Ratios(cell.adaptive, cell.rounds);
    Result result = {
        fmt::format("{}, acceptance {}: times / off", NameOf(*cell.load), cell.acceptance),
        ratios.Worst(),
        Goal::AtMost(kLongestTimes),
        fmt::format("first token {:.3f} {:.3f}, each later {:.3f} {:.3f}, tok/s {:.3f}, rounds {}",
                    ratios.first_token_p50, ratios.first_token_p99, ratios.token_p50,
                    ratios.token_p99, ratios.tokens_per_second, cell.rounds),
        {{"first_token_p50", ratios.first_token_p50},
         {"first_token_p99", ratios.first_token_p99},
         {"token_p50", ratios.token_p50},
         {"token_p99", ratios.token_p99},
         {"throughput", ratios.tokens_per_second},
         {"rounds", cell.rounds}}};
    for (const auto& [length, timings] : cell.fixed) {
      const Service fixed = cell.Ratios(timings, 1);
      result.figures[fmt::format("fixed_{}_token_p50", length)] = fixed.token_p50;
      result.figures[fmt::format("fixed_{}_worst", length)] = fixed.Worst();
      result.detail += fmt::format("; fixed at {}: {:.3f}, worst {:.3f}", length, fixed.token_p50,
                                   fixed.Worst());
    }
    return result;
  }

  std::string size_;
  double capacity_ = 0;
  std::vector<OpenLoad> loads_;
};

}  // namespace

std::vector<Target> OpenTargets() {
  const auto runs = std::make_shared<OpenRuns>("8b");
  return {{"open-draft",
           [runs](const Setting& setting) {
             return runs->Measure(setting, "draft", DraftModelOptions(setting, "1b"));
           }},
          {"open-eagle",
           [runs](const Setting& setting) {
             return runs->Measure(setting, "eagle", EagleOptions(setting));
           }},
          {"open-dflash",
           [runs](const Setting& setting) {
             return runs->Measure(setting, "dflash", DFlashOptions(setting));
           }},
          {"open-default",
           [runs](Setting setting) {
             // The verifier then draws every token at random, so the text never repeats.
             setting.open.acceptance = {"0"};
             return runs->Measure(setting, "suffix",
                                  "[type.googleapis.com/outrider.suffix.SuffixConfig] {}",
                                  "max_logit_rows: 256");
           }},
          {"open-moe", [](const Setting& setting) {
             return OpenRuns("30b-a3b").Measure(setting, "eagle",
                                                EagleOptions(setting, "", "30b-a3b"));
           }}};
}

}  // namespace outrider::benchmark
