#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "outrider/noise.h"
#include "tools/benchmark/dummy_server.h"
#include "tools/benchmark/targets.h"

namespace outrider::benchmark {
namespace {

constexpr double kShare = 0.95;

// Lengths differ, so that the batch shrinks through every size and the last drafts are the largest.
Request WithEveryOption(RequestId id) {
  Request request = {.id = id,
                     .sampling = {0.8F, 0.01F, 500, 0.9F, 0, 1.1F, 0.1F, 0.1F},
                     .max_tokens = id < 4 ? 80 : 36 + static_cast<int>(id % 8),
                     .stop_tokens = {1},
                     .min_tokens = 30,
                     .logit_bias = {{2, 1}},
                     .top_logprobs = kMaxTopLogprobs,
                     .fixed_drafts = true};
  if (id % 8 == 0) request.prompt_logprobs = kMaxTopLogprobs;
  for (int position = 0; position < 20; ++position) {
    request.prompt.push_back(static_cast<TokenId>(RandomBits(id, position % 8) % 32000));
  }
  return request;
}

void Watch(const Setting& setting, const std::string& name, const std::string& fields,
           std::vector<Result>& results) {
  DummyServer server(setting, fmt::format("{} {} engine {{ gpu_memory_utilization: {} }}",
                                          kAdaptiveFields, fields, kShare));
  Engine& engine = server.GetEngine();
  Device& device = server.GetAssembly().GetDevice();
  const MemoryInfo start = device.Memory();
  const int batch = server.GetAssembly().Facts().limits.pass.requests;
  for (int id = 0; id < batch; ++id) engine.Add(WithEveryOption(id));
  double moved = 0;
  int most_running = 0;
  int most_rows = 0;
  while (engine.HasWork()) {
    engine.Step();
    moved = std::max(moved, std::abs(static_cast<double>(device.Memory().free_bytes) -
                                     static_cast<double>(start.free_bytes)));
    most_running = std::max(most_running, engine.Stats().running);
    most_rows = std::max(most_rows, engine.LastStep().rows);
  }
  const auto used = static_cast<double>(start.total_bytes - start.free_bytes);
  results.push_back({name + ": MiB that memory moved", moved / (1 << 20), Goal::AtMost(0),
                     fmt::format("up to {} requests and {} rows", most_running, most_rows)});
  results.push_back({name + ": share of the card in use",
                     used / static_cast<double>(start.total_bytes), Goal::AtMost(kShare),
                     fmt::format("{:.0f} MiB of it CUDA's own",
                                 (used - static_cast<double>(start.allocated_bytes)) / (1 << 20))});
}

std::vector<Result> Memory(const Setting& setting) {
  std::string draft = DraftModelOptions(setting, "1b");
  draft.insert(draft.rfind('}'), "sampling: INDEPENDENT");
  std::vector<Result> results;
  Watch(setting, "1B draft, 7 deep",
        "proposers {" + draft + "} engine { num_speculative_tokens: 7 }", results);
  Watch(setting, "n-gram, EAGLE trees",
        "proposers { [type.googleapis.com/outrider.ngram.NgramConfig] { min_length: 1 } } "
        "proposers {" +
            EagleOptions(setting, "tree { nodes: 64 width: 16 }") +
            "} engine { num_speculative_tokens: 63 }",
        results);
  return results;
}

}  // namespace

Target MemoryTarget() { return {"memory", Memory}; }

}  // namespace outrider::benchmark
