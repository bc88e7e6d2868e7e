// Long prompts, and large KV caches.
#include <fmt/core.h>

#include "tools/benchmark/copied_prompts.h"
#include "tools/benchmark/dummy_server.h"
#include "tools/benchmark/targets.h"

namespace outrider::benchmark {
namespace {

std::vector<Result> LargeKv(const Setting& setting) {
  DummyServer server(setting);
  // Early requests decode while later ones prefill, which brings the mean length to 1024.
  const Timing wide = server.Run({.requests = 128, .prompt_tokens = 960});
  const Timing deep = server.Run({.prompt_tokens = 32768});
  return {{"128 x 1024 tokens: bytes / read limit", server.ReadShare(wide, setting.limits),
           Goal::AtLeast(0.70), Pace(wide)},
          {"1 x 32768 tokens: bytes / read limit", server.ReadShare(deep, setting.limits),
           Goal::AtLeast(0.70), Pace(deep)}};
}

std::vector<Result> LongPrefill(const Setting& setting, const std::string& fields) {
  DummyServer server(setting, fields);
  std::vector<Result> results;
  for (const auto& [tokens, rounds] : {std::pair{8192, 3}, {32000, 1}}) {
    const double seconds =
        server.Run({.prompt_tokens = tokens, .steps = 0, .rounds = rounds}).prefill_seconds;
    results.push_back({fmt::format("prefill {}: thousands of tok/s", tokens),
                       tokens / seconds / 1e3, std::nullopt,
                       fmt::format("{:.1f} ms", seconds * 1e3)});
  }
  return results;
}

struct LongDecode {
  Timing timing;
  double read_share;
};

LongDecode DecodeEightLongRequests(const Setting& setting, const std::string& kv_dtype) {
  const Workload workload = {.requests = 8, .prompt_tokens = 32768, .steps = 32};
  Model* target = nullptr;
  const auto add_allocator = [&](PluginRegistry& plugins) {
    using google::protobuf::Any;
    plugins.Add(KVAllocatorFactory{"google.protobuf.Empty",
                                   [](const Any&, const DescribeContext&) { return MemoryNeeds(); },
                                   [&](const Any&, const HostContext& context) {
                                     return std::make_unique<CopiedPrompts>(context, target);
                                   }},
                "outrider-benchmark");
  };
  // With fewer pages, the requests would never all run, and the workload would not end.
  const int pages = workload.requests * PagesFor(workload.prompt_tokens + 256);
  const std::string fields = fmt::format(R"(
      kv_allocator {{ [type.googleapis.com/google.protobuf.Empty] {{}} }}
      engine {{ kv_cache_dtype: {} kv_pages: {} }})",
                                         kv_dtype, pages);
  DummyServer server(setting, fields, "8b", add_allocator);
  target = &server.GetAssembly().GetTarget();
  const Timing timing = server.Run(workload);
  return {timing, server.ReadShare(timing, setting.limits)};
}

std::vector<Result> Fp8Kv(const Setting& setting) {
  const LongDecode plain = DecodeEightLongRequests(setting, "BFLOAT16");
  const LongDecode fp8 = DecodeEightLongRequests(setting, "FP8");
  return {{"8 x 32768 tokens: rate / 16-bit KV",
           plain.timing.median_step_seconds / fp8.timing.median_step_seconds, Goal::AtLeast(1.35),
           fmt::format("{}, read {:.2f}; 16-bit {}, read {:.2f}", Pace(fp8.timing), fp8.read_share,
                       Pace(plain.timing), plain.read_share)}};
}

}  // namespace

std::vector<Target> ContextTargets() {
  return {{.name = "large-kv", .measure = LargeKv, .limits = {.reading = true}},
          {"long-prefill-bf16", [](const Setting& setting) { return LongPrefill(setting, ""); }},
          {"long-prefill-fp8",
           [](const Setting& setting) { return LongPrefill(setting, Quantized("Fp8")); }},
          {.name = "fp8-kv", .measure = Fp8Kv, .limits = {.reading = true}}};
}

}  // namespace outrider::benchmark
