#include <fmt/core.h>

#include "tools/benchmark/dummy_server.h"
#include "tools/benchmark/server_process.h"
#include "tools/benchmark/statistics.h"
#include "tools/benchmark/streams.h"
#include "tools/benchmark/targets.h"
#include "tools/benchmark/workload.h"

namespace outrider::benchmark {
namespace {

double ShareOfReadLimit(const Setting& setting, const Timing& timing) {
  const double bytes =
      WeightBytes(setting.shape) + timing.mean_context_tokens * KvBytesPerToken(setting.shape);
  return bytes / timing.median_step_seconds / setting.limits.read_bytes_per_second;
}

std::vector<Result> Decode(const Setting& setting) {
  const Timing timing = Plain(setting);
  const double step = timing.median_step_seconds;
  const double reading = WeightBytes(setting.shape) / setting.limits.read_bytes_per_second;
  return {{"decode: step / products", step / setting.limits.product_seconds.at(1),
           Goal::AtMost(1.12), Pace(timing)},
          {"decode: weights read / read limit", reading / step, Goal::AtLeast(0.70), Pace(timing)}};
}

std::vector<Result> Verify(const Setting& setting) {
  const double plain = Plain(setting).median_step_seconds;
  std::vector<Result> results;
  for (const auto& [rows, bound] : {std::pair{8, 1.05}, {64, 1.20}}) {
    const double step =
        DummyServer(setting, VerifyingFields(rows)).Run(kShortAnswers).median_step_seconds;
    results.push_back({fmt::format("verify {} rows: step / decode step", rows), step / plain,
                       Goal::AtMost(bound), fmt::format("{:.3f} ms a step", step * 1e3)});
  }
  return results;
}

std::vector<Result> Prefill(const Setting& setting) {
  const double seconds = DummyServer(setting).Run(kPrefill).prefill_seconds;
  return {{"prefill 2048: rate / products' rate", setting.limits.product_seconds.at(2048) / seconds,
           Goal::AtLeast(0.80),
           fmt::format("{:.1f} ms, {:.0f} tok/s", seconds * 1e3, 2048 / seconds)}};
}

std::vector<Result> LargeKv(const Setting& setting) {
  DummyServer server(setting);
  // Early requests decode while later ones prefill, which brings the mean length to 1024.
  const Timing wide = server.Run({.requests = 128, .prompt_tokens = 960});
  const Timing deep = server.Run({.prompt_tokens = 32768});
  return {{"128 x 1024 tokens: bytes / read limit", ShareOfReadLimit(setting, wide),
           Goal::AtLeast(0.70), Pace(wide)},
          {"1 x 32768 tokens: bytes / read limit", ShareOfReadLimit(setting, deep),
           Goal::AtLeast(0.70), Pace(deep)}};
}

struct Speculation {
  std::string what;
  double least_gain;
  // Text format.
  std::string proposer;
  int depth;
  int repeat_period = 0;
};

Result Speculate(const Setting& setting, const Timing& plain, const Speculation& speculation) {
  DummyServer server(
      setting, ImposedFields(speculation.proposer, speculation.depth, speculation.repeat_period));
  const Timing timing = server.Run(
      {.steps = kShortAnswers.steps, .rounds = 40, .repeat_period = speculation.repeat_period});
  return {speculation.what + ": tok/s / plain", timing.tokens_per_second / plain.tokens_per_second,
          Goal::AtLeast(speculation.least_gain),
          fmt::format("{}, {:.2f} tokens a step; dummy weights, imposed acceptance", Pace(timing),
                      timing.tokens_per_step)};
}

std::vector<Result> DraftModel(const Setting& setting) {
  const std::string proposer = DraftModelOptions(setting, "1b");
  return {Speculate(setting, Plain(setting), {"1B draft, 4 drafts, alpha 0.8", 1.6, proposer, 4})};
}

std::vector<Result> Ngram(const Setting& setting) {
  const std::string proposer = "[type.googleapis.com/outrider.ngram.NgramConfig] {}";
  const Timing plain = Plain(setting);
  return {Speculate(setting, plain, {"n-gram, 7 drafts, alpha 0.8", 3.7, proposer, 7, 100}),
          Speculate(setting, plain, {"n-gram with no match", 0.98, proposer, 7})};
}

ServerProcess Serve(const Setting& setting) {
  return {setting.prefix / "bin/outrider", setting.ShapeFolder("8b")};
}

std::vector<Result> Start(const Setting& setting) {
  const double start = Now();
  const ServerProcess server = Serve(setting);
  return {{"seconds from start to ready", Now() - start, Goal::AtMost(10), "outrider serve"}};
}

std::vector<Result> Http(const Setting& setting) {
  std::vector<Result> results;
  // In the second, hardly any prefill hides what streaming costs.
  for (const Streams& load : {Streams(), Streams{.prompt_tokens = 16, .answer_tokens = 256}}) {
    const double alone =
        StreamThroughEngine(DummyServer(setting).GetEngine(), load).tokens_per_second;
    const double served = StreamThroughHttp(Serve(setting).Url(), load);
    results.push_back({fmt::format("{} streams, {} in, {} out: HTTP / engine", load.streams,
                                   load.prompt_tokens, load.answer_tokens),
                       served / alone, Goal::AtLeast(0.95),
                       fmt::format("{:.0f} tok/s; engine {:.0f}", served, alone)});
  }
  return results;
}

std::vector<Result> Sampling(const Setting& setting) {
  DummyServer server(setting);
  Workload workload = {.requests = 128};
  const Timing greedy = server.Run(workload);
  workload.sampling = {.temperature = 1,
                       .top_p = 0.9F,
                       .repetition_penalty = 1.1F,
                       .frequency_penalty = 0.5F,
                       .presence_penalty = 0.5F};
  workload.top_logprobs = kMaxTopLogprobs;
  const Timing full = server.Run(workload);
  return {{"128 x top-p, penalties, logprobs: step / greedy",
           full.median_step_seconds / greedy.median_step_seconds, Goal::AtMost(1.10),
           fmt::format("{}; greedy {}", Pace(full), Pace(greedy))}};
}

}  // namespace

std::vector<Target> GpuTargets() {
  return {{"T1", Decode},  {"T2", Verify},         {"T3", Prefill},
          {"T4", LargeKv}, {"T5", DraftModel},     {"T6", Ngram},
          {"T11", Start},  {"sampling", Sampling}, {"http", Http}};
}

}  // namespace outrider::benchmark
