#include <fmt/core.h>

#include <map>
#include <memory>

#include "tools/benchmark/dummy_server.h"

namespace outrider::benchmark {
namespace {

std::vector<Result> QuantizedDecode(const Setting& setting) {
  const Timing plain = Plain(setting);
  std::vector<Result> results;
  for (const auto& [name, gain] : {std::pair{"Int8", 1.5}, {"Int4", 2.0}, {"Nf4", 1.0}}) {
    const Timing timing = DummyServer(setting, Quantized(name)).Run(kShortAnswers);
    results.push_back({fmt::format("{} decode: tok/s / BF16", name),
                       timing.tokens_per_second / plain.tokens_per_second, Goal::AtLeast(gain),
                       fmt::format("{}; BF16 {}", Pace(timing), Pace(plain))});
  }
  return results;
}

std::vector<Result> Fp8Decode(const Setting& setting) {
  DummyServer server(setting, Quantized("Fp8"));
  const Timing timing = server.Run(kShortAnswers);
  return {{"decode: bytes / read limit", server.ReadShare(timing, setting.limits), std::nullopt,
           Pace(timing)}};
}

std::vector<Result> QuantizedVerify(const Setting& setting) {
  const auto step_seconds = [&](const std::string& fields) {
    return DummyServer(setting, fields).Run(kShortAnswers).median_step_seconds;
  };
  std::vector<Result> results;
  for (const std::string name : {"Int8", "Int4", "Nf4"}) {
    const double eight_rows = step_seconds(Quantized(name) + VerifyingFields(8));
    const std::string step = fmt::format("{:.3f} ms a step", eight_rows * 1e3);
    results.push_back({name + " verify 8 rows: step / decode step",
                       eight_rows / step_seconds(Quantized(name)), Goal::AtMost(1.15), step});
    if (name != "Nf4") continue;
    results.push_back({name + " verify 8 rows: rate / BF16",
                       step_seconds(VerifyingFields(8)) / eight_rows, Goal::AtLeast(1), step});
  }
  return results;
}

std::vector<Result> QuantizedPrefill(const Setting& setting) {
  const double plain = DummyServer(setting).Run(kPrefill).prefill_seconds;
  std::vector<Result> results;
  for (const std::string name : {"Int8", "Int4", "Nf4"}) {
    const double seconds = DummyServer(setting, Quantized(name)).Run(kPrefill).prefill_seconds;
    results.push_back({name + " prefill 2048: rate / BF16", plain / seconds, Goal::AtLeast(0.6),
                       fmt::format("{:.1f} ms, {:.0f} tok/s", seconds * 1e3, 2048 / seconds)});
  }
  return results;
}

// By the number of requests.
using BatchTimings = std::map<int, Timing>;

BatchTimings TimeBatches(const Setting& setting, const std::string& fields) {
  DummyServer server(setting, fields);
  BatchTimings timings;
  for (const int requests : {16, 64, 128, 256})
    timings[requests] = server.Run({.requests = requests, .steps = 24});
  return timings;
}

// Whether quantizing costs throughput. `plain` is measured only if it is empty.
std::vector<Result> Batches(const Setting& setting, const std::string& name, BatchTimings& plain) {
  if (plain.empty()) plain = TimeBatches(setting, "");
  std::vector<Result> results;
  for (const auto& [requests, timing] : TimeBatches(setting, Quantized(name))) {
    const Timing& baseline = plain.at(requests);
    results.push_back({fmt::format("{}, {} requests: rate / BF16", name, requests),
                       baseline.median_step_seconds / timing.median_step_seconds,
                       Goal::AtLeast(0.95),
                       fmt::format("{}; BF16 {}", Pace(timing), Pace(baseline))});
  }
  return results;
}

std::vector<Result> LargeDecode(const Setting& setting) {
  DummyServer server(setting, Quantized("Int4"), "70b");
  const Timing timing = server.Run({.steps = 24, .rounds = 2});
  return {{"70B in Int4: bytes / read limit", server.ReadShare(timing, setting.limits),
           Goal::AtLeast(0.75), Pace(timing)}};
}

std::vector<Result> LargeWithDrafts(const Setting& setting) {
  constexpr int kDrafts = 4;
  std::vector<Result> results;
  for (const std::string name : {"Int8", "Int4"}) {
    if (name == "Int8" && setting.limits.memory_bytes < 110e9) continue;
    const Timing plain =
        DummyServer(setting, Quantized(name), "70b").Run({.steps = 24, .rounds = 3});
    for (const bool quantized_draft : {false, true}) {
      const std::string draft =
          DraftModelOptions(setting, "8b", quantized_draft ? QuantizerField("Int4") : "");
      const Timing timing =
          DummyServer(setting, Quantized(name) + ImposedFields(draft, kDrafts), "70b")
              .Run({.steps = 24, .rounds = 10});
      results.push_back({fmt::format("{} with the 8B in {}: tok/s / plain", name,
                                     quantized_draft ? "Int4" : "BF16"),
                         timing.tokens_per_second / plain.tokens_per_second, Goal::AtLeast(1),
                         fmt::format("{}; plain {}; dummy weights, imposed acceptance",
                                     Pace(timing), Pace(plain))});
    }
  }
  return results;
}

}  // namespace

std::vector<Target> QuantTargets() {
  const auto batches = [plain = std::make_shared<BatchTimings>()](const char* name) {
    return [plain, name](const Setting& setting) { return Batches(setting, name, *plain); };
  };
  return {{"quantized-decode", QuantizedDecode},
          {"quantized-verify", QuantizedVerify},
          {"quantized-prefill", QuantizedPrefill},
          {.name = "fp8-decode", .measure = Fp8Decode, .limits = {.reading = true}},
          {"batches-int8", batches("Int8")},
          {"batches-int4", batches("Int4")},
          {"batches-fp8", batches("Fp8")},
          {.name = "70b-decode", .measure = LargeDecode, .limits = {.reading = true}},
          {"70b-drafts", LargeWithDrafts}};
}

}  // namespace outrider::benchmark
