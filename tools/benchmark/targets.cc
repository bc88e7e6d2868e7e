#include "tools/benchmark/targets.h"

#include <fmt/core.h>

#include "server/assembly/assembly.h"
#include "tools/benchmark/statistics.h"
#include "tools/benchmark/workload.h"

namespace outrider::benchmark {
namespace {

Config PlainConfig(const Setting& setting) {
  Config config;
  config.mutable_model()->set_path(setting.shapes / "8b");
  config.mutable_model()->set_load_format(ModelConfig::DUMMY);
  config.mutable_engine()->set_device(EngineConfig::CUDA);
  return config;
}

std::string Pace(const Timing& timing) {
  return fmt::format("{:.3f} ms a step, {:.0f} tok/s", timing.median_step_seconds * 1e3,
                     timing.tokens_per_second);
}

double ShareOfReadLimit(const Setting& setting, const Timing& timing) {
  const double bytes =
      WeightBytes(setting.shape) + timing.mean_context_tokens * KvBytesPerToken(setting.shape);
  return bytes / timing.median_step_seconds / setting.limits.read_bytes_per_second;
}

std::vector<Result> Decode(const Setting& setting) {
  Assembly server(PlainConfig(setting), LoadShippedPlugins());
  const Timing timing = Run(server.GetEngine(), {});
  const double weights_seconds = WeightBytes(setting.shape) / setting.limits.read_bytes_per_second;
  return {
      {"decode: weights read / read limit", weights_seconds / timing.median_step_seconds,
       Goal::AtLeast(0.70), Pace(timing)},
      {"decode: step / products", timing.median_step_seconds / setting.limits.product_seconds.at(1),
       Goal::AtMost(1.12), Pace(timing)}};
}

std::vector<Result> Prefill(const Setting& setting) {
  Assembly server(PlainConfig(setting), LoadShippedPlugins());
  std::vector<double> runs(21);
  for (double& run : runs) {
    run = Run(server.GetEngine(), {.prompt_tokens = 2048, .steps = 0}).prefill_seconds;
  }
  const double seconds = Median(runs);
  return {{"prefill 2048: rate / products' rate", setting.limits.product_seconds.at(2048) / seconds,
           Goal::AtLeast(0.80),
           fmt::format("{:.1f} ms, {:.0f} tok/s", seconds * 1e3, 2048 / seconds)}};
}

std::vector<Result> LargeKv(const Setting& setting) {
  Assembly server(PlainConfig(setting), LoadShippedPlugins());
  // Early requests decode while later ones prefill, which brings the mean length to 1024.
  const Timing wide = Run(server.GetEngine(), {.requests = 128, .prompt_tokens = 960});
  const Timing deep = Run(server.GetEngine(), {.prompt_tokens = 32768});
  return {{"128 x 1024 tokens: bytes / read limit", ShareOfReadLimit(setting, wide),
           Goal::AtLeast(0.70), Pace(wide)},
          {"1 x 32768 tokens: bytes / read limit", ShareOfReadLimit(setting, deep),
           Goal::AtLeast(0.70), Pace(deep)}};
}

}  // namespace

std::vector<Target> AllTargets() { return {{"T1", Decode}, {"T3", Prefill}, {"T4", LargeKv}}; }

}  // namespace outrider::benchmark
