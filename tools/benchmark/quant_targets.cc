#include <fmt/core.h>

#include "tools/benchmark/dummy_server.h"

namespace outrider::benchmark {
namespace {

std::string QuantizerField(const std::string& name) {
  return fmt::format("quantizer {{ [type.googleapis.com/outrider.quant.{}Config] {{}} }}", name);
}

std::string Quantized(const std::string& name) { return "model { " + QuantizerField(name) + " }"; }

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

std::vector<Result> VerifyAndPrefill(const Setting& setting) {
  const auto verify = [&](const std::string& fields) {
    return DummyServer(setting, fields + VerifyingFields(8)).Run(kShortAnswers).median_step_seconds;
  };
  const double plain_prefill = DummyServer(setting).Run(kPrefill).prefill_seconds;
  const double plain_verify = verify("");
  std::vector<Result> results;
  for (const std::string name : {"Int8", "Int4", "Nf4"}) {
    const double eight_rows = verify(Quantized(name));
    const std::string step = fmt::format("{:.3f} ms a step", eight_rows * 1e3);
    DummyServer server(setting, Quantized(name));
    results.push_back({name + " verify 8 rows: step / decode step",
                       eight_rows / server.Run(kShortAnswers).median_step_seconds,
                       Goal::AtMost(1.15), step});
    if (name == "Nf4")
      results.push_back({name + " verify 8 rows: rate / BF16", plain_verify / eight_rows,
                         Goal::AtLeast(1), step});
    const double prefill = server.Run(kPrefill).prefill_seconds;
    results.push_back({name + " prefill 2048: rate / BF16", plain_prefill / prefill,
                       Goal::AtLeast(0.6),
                       fmt::format("{:.1f} ms, {:.0f} tok/s", prefill * 1e3, 2048 / prefill)});
  }
  return results;
}

// Where quantizing stops paying.
std::vector<Result> Batches(const Setting& setting) {
  constexpr int kRequests[] = {16, 64, 128, 256};
  const auto run = [&](const std::string& fields) {
    DummyServer server(setting, fields);
    std::vector<Timing> timings;
    for (const int requests : kRequests)
      timings.push_back(server.Run({.requests = requests, .steps = 24}));
    return timings;
  };
  const std::vector<Timing> plain = run("");
  std::vector<Result> results;
  for (const char* name : {"Int8", "Int4"}) {
    const std::vector<Timing> timings = run(Quantized(name));
    for (size_t i = 0; i < timings.size(); ++i) {
      results.push_back({fmt::format("{}, {} requests: rate / BF16", name, kRequests[i]),
                         plain[i].median_step_seconds / timings[i].median_step_seconds,
                         Goal::AtLeast(0.6), Pace(timings[i])});
    }
  }
  return results;
}

std::vector<Result> Large(const Setting& setting) {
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
  return {{"T8", QuantizedDecode}, {"T9", VerifyAndPrefill}, {"batches", Batches}, {"70b", Large}};
}

}  // namespace outrider::benchmark
