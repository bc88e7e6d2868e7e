// The adaptive scheduler over a grid of loads and acceptance rates, against no proposer and against
// fixed lengths. One loaded model serves them all: a request's temperature picks its acceptance.
#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "outrider/error.h"
#include "tools/benchmark/dummy_server.h"
#include "tools/benchmark/statistics.h"
#include "tools/benchmark/streams.h"
#include "tools/benchmark/targets.h"

namespace outrider::benchmark {
namespace {

constexpr double kMostSlowdown = 1.07;
// From this many streams on, the P99 of times is judged, and below it the mean.
constexpr int kManyStreams = 128;

// A request at this temperature accepts at this rate.
constexpr std::array<std::pair<float, float>, 6> kRates = {
    {{0.2F, 0.2F}, {0.4F, 0.4F}, {0.6F, 0.6F}, {0.8F, 0.8F}, {1.0F, 0.82F}, {1.2F, 0.38F}}};

float Temperature(const std::string& acceptance, RequestId id) {
  if (acceptance == "mix") return id % 5 % 2 == 0 ? 1.0F : 1.2F;
  for (const auto& [temperature, rate] : std::span(kRates).first(4)) {
    if (acceptance == fmt::format("{}", rate)) return temperature;
  }
  throw Error("there is no acceptance " + acceptance);
}

// With no proposer, the server still has this verifier, so that it writes the same kind of text.
std::string Fields(const std::string& proposer = "") {
  std::string bands;
  for (const auto& [temperature, rate] : kRates) {
    bands += fmt::format("by_temperature {{ max_temperature: {} acceptance {{ alpha: {} }} }} ",
                         temperature, rate);
  }
  return fmt::format(R"({} {}
      verifier {{ [type.googleapis.com/outrider.synthetic.SyntheticConfig] {{
        acceptance {{ alpha: 0 }} {} }} }})",
                     kAdaptiveFields, proposer.empty() ? "" : "proposers {" + proposer + "}",
                     bands);
}

struct Cell {
  double rate = 0;
  double token_seconds = 0;
  double first_token_seconds = 0;

  Cell Over(const Cell& off) const {
    return {rate / off.rate, token_seconds / off.token_seconds,
            first_token_seconds / off.first_token_seconds};
  }
};

// A `fixed` length of 0 leaves drafts to the scheduler.
Cell Measure(DummyServer& server, const Streams& load, const std::string& acceptance,
             int fixed = 0) {
  const StreamTimes times = StreamThroughEngine(server.GetEngine(), load, [&](Request& request) {
    request.sampling = {.temperature = Temperature(acceptance, request.id), .seed = request.id};
    request.seeded = true;
    request.fixed_drafts = fixed > 0;
    if (fixed > 0) request.max_draft_tokens = fixed;
  });
  const auto judged = [&](const std::vector<double>& seconds) {
    return load.streams >= kManyStreams ? Quantile(seconds, 0.99) : Mean(seconds);
  };
  return {times.tokens_per_second, judged(times.token_seconds), judged(times.first_token_seconds)};
}

Result Compare(DummyServer& server, const Streams& load, const std::string& acceptance,
               const Cell& off, bool fixed_lengths) {
  const Cell adaptive = Measure(server, load, acceptance).Over(off);
  Result result = {fmt::format("{} streams, acceptance {}: tok/s / off", load.streams, acceptance),
                   adaptive.rate, Goal::AtLeast(0.97)};
  result.figures = {{"streams", load.streams},
                    {"off_tokens_per_second", off.rate},
                    {"token_time", adaptive.token_seconds},
                    {"first_token_time", adaptive.first_token_seconds}};
  result.detail =
      fmt::format("times {:.3f}, {:.3f}", adaptive.token_seconds, adaptive.first_token_seconds);
  if (!fixed_lengths) return result;
  result.detail += "; fixed";
  double best = 0;
  for (const int length : {1, 3, 5}) {
    const Cell fixed = Measure(server, load, acceptance, length).Over(off);
    const bool in_time = std::max(fixed.token_seconds, fixed.first_token_seconds) <= kMostSlowdown;
    if (in_time) best = std::max(best, fixed.rate);
    result.figures[fmt::format("fixed_{}", length)] = fixed.rate;
    result.detail += fmt::format(" {:.2f}{}", fixed.rate, in_time ? "" : " (late)");
  }
  if (best > 0) result.figures["over_best_fixed"] = adaptive.rate / best;
  return result;
}

void AddWorst(std::vector<Result>& results, size_t cells, const std::string& figure,
              const Goal& goal) {
  std::optional<Result> worst;
  for (const Result& cell : std::span(results).first(cells)) {
    const auto found = cell.figures.find(figure);
    if (found == cell.figures.end()) continue;
    if (worst && (found->second < worst->value) != goal.at_least) continue;
    worst = {"worst cell: " + figure, found->second, goal,
             cell.what.substr(0, cell.what.find(':')) + "; dummy weights, imposed acceptance"};
  }
  if (worst) results.push_back(*worst);
}

// In a mix, the last slow requests run on alone, which would outweigh a short run.
Streams LoadFor(const LoadGrid& grid, int streams, const std::string& acceptance) {
  if (streams < 1 || grid.rounds < 1) throw Error("streams and rounds must be at least 1");
  const int least =
      acceptance == "mix" && streams < kManyStreams ? std::min(5 * streams, kManyStreams) : 3;
  return {streams, std::max(streams * grid.rounds, least)};
}

// With no proposer, by streams and requests. The first grid fills it.
using OffCells = std::map<std::pair<int, int>, Cell>;

std::vector<Result> Grid(const Setting& setting, const std::string& proposer, OffCells& off) {
  const LoadGrid& grid = setting.grid;
  std::vector<std::pair<std::string, Streams>> loads;
  for (const std::string& acceptance : grid.acceptance) {
    Temperature(acceptance, 0);  // Refuses a wrong name before anything is loaded.
    for (const int streams : grid.streams)
      loads.emplace_back(acceptance, LoadFor(grid, streams, acceptance));
  }
  if (off.empty()) {
    DummyServer plain(setting, Fields());
    for (const auto& [acceptance, load] : loads) {
      const auto [cell, is_new] = off.try_emplace({load.streams, load.requests});
      if (is_new) cell->second = Measure(plain, load, acceptance);
    }
  }
  DummyServer server(setting, Fields(proposer));
  std::vector<Result> results;
  results.reserve(loads.size());
  for (const auto& [acceptance, load] : loads) {
    results.push_back(Compare(server, load, acceptance, off.at({load.streams, load.requests}),
                              grid.fixed_lengths));
  }
  const size_t cells = results.size();
  AddWorst(results, cells, "token_time", Goal::AtMost(kMostSlowdown));
  AddWorst(results, cells, "first_token_time", Goal::AtMost(kMostSlowdown));
  AddWorst(results, cells, "over_best_fixed", Goal::AtLeast(0.95));
  return results;
}

// On part of the card, which keeps the run short.
std::vector<Result> FullPool(const Setting& setting) {
  const std::string limits = " engine { gpu_memory_utilization: 0.4 max_model_len: 8192 }";
  const Streams load = {24, 24, 7936, 256};
  const auto measure = [&](const std::string& fields) {
    DummyServer server(setting, fields + limits);
    return std::pair(Measure(server, load, "0.6").rate,
                     server.GetAssembly().Facts().pages * kPageTokens);
  };
  const auto [off_rate, off_tokens] = measure(Fields());
  std::vector<Result> results;
  for (const auto& [name, proposer] : {std::pair{"1B draft", DraftModelOptions(setting, "1b")},
                                       {"EAGLE-3", EagleOptions(setting)},
                                       {"DFlash", DFlashOptions(setting)}}) {
    const auto [rate, tokens] = measure(Fields(proposer));
    results.push_back({fmt::format("{}, full pool, acceptance 0.6: tok/s / off", name),
                       rate / off_rate, std::nullopt,
                       fmt::format("KV for {} tokens; off {}", tokens, off_tokens)});
  }
  return results;
}

}  // namespace

std::vector<Target> LoadTargets() {
  const auto off = std::make_shared<OffCells>();
  return {{"load-draft",
           [off](const Setting& setting) {
             return Grid(setting, DraftModelOptions(setting, "1b"), *off);
           }},
          {"load-eagle",
           [off](const Setting& setting) { return Grid(setting, EagleOptions(setting), *off); }},
          {"load-dflash",
           [off](const Setting& setting) { return Grid(setting, DFlashOptions(setting), *off); }},
          {"load-pool", FullPool}};
}

}  // namespace outrider::benchmark
