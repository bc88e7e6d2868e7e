#include <fmt/core.h>

#include "tools/benchmark/dummy_server.h"
#include "tools/benchmark/server_process.h"
#include "tools/benchmark/statistics.h"
#include "tools/benchmark/streams.h"
#include "tools/benchmark/targets.h"
#include "tools/benchmark/workload.h"

namespace outrider::benchmark {
namespace {

std::vector<Result> Decode(const Setting& setting) {
  DummyServer server(setting);
  const Timing timing = server.Run(kShortAnswers);
  return {{"decode: step / products",
           timing.median_step_seconds / setting.limits.product_seconds.at(kDecodeRows),
           Goal::AtMost(1.12), Pace(timing)},
          {"decode: bytes / read limit", server.ReadShare(timing, setting.limits),
           Goal::AtLeast(0.70), Pace(timing)}};
}

std::vector<Result> Verify(const Setting& setting, const std::string& fields, double most_for_64) {
  const auto step_seconds = [&](const std::string& more) {
    return DummyServer(setting, fields + more).Run(kShortAnswers).median_step_seconds;
  };
  const double plain = step_seconds("");
  std::vector<Result> results;
  for (const auto& [rows, bound] : {std::pair{8, 1.05}, {64, most_for_64}}) {
    const double step = step_seconds(VerifyingFields(rows));
    results.push_back({fmt::format("verify {} rows: step / decode step", rows), step / plain,
                       Goal::AtMost(bound),
                       fmt::format("{:.3f} ms a step; decode {:.3f}", step * 1e3, plain * 1e3)});
  }
  return results;
}

std::vector<Result> Prefill(const Setting& setting) {
  const double seconds = DummyServer(setting).Run(kPrefill).prefill_seconds;
  return {{"prefill 2048: rate / products' rate",
           setting.limits.product_seconds.at(kPrefillRows) / seconds, Goal::AtLeast(0.80),
           fmt::format("{:.1f} ms, {:.0f} tok/s", seconds * 1e3, 2048 / seconds)}};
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
  return {
      speculation.what + ": tok/s / plain", timing.tokens_per_second / plain.tokens_per_second,
      Goal::AtLeast(speculation.least_gain),
      fmt::format("{}, {:.2f} tokens a step; dummy weights, imposed acceptance{}", Pace(timing),
                  timing.tokens_per_step, speculation.repeat_period > 0 ? ", repeating text" : "")};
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
  return {{.name = "limits",
           .measure = [](const Setting&) { return std::vector<Result>(); },
           .limits = {true, {kDecodeRows, {8, 8}, {64, 64}, {128, 128}, kPrefillRows}}},
          {.name = "decode", .measure = Decode, .limits = {true, {kDecodeRows}}},
          {"verify", [](const Setting& setting) { return Verify(setting, "", 1.20); }},
          {"fp8-verify",
           [](const Setting& setting) { return Verify(setting, Quantized("Fp8"), 1.15); }},
          {.name = "prefill", .measure = Prefill, .limits = {.products = {kPrefillRows}}},
          {"draft-model", DraftModel},
          {"ngram", Ngram},
          {"start", Start},
          {"sampling", Sampling},
          {"http", Http}};
}

}  // namespace outrider::benchmark
