// Gemma 4 31B's shape, whose KV is mostly in layers with a window.
#include <fmt/core.h>

#include <algorithm>

#include "outrider/noise.h"
#include "tools/benchmark/dummy_server.h"

namespace outrider::benchmark {
namespace {

constexpr const char* kGemmaShape = "gemma-31b";

std::vector<Result> LongRequestKv(DummyServer& server, int tokens) {
  const EngineFacts& facts = server.GetAssembly().Facts();
  Request request = {.id = 1U << 30, .max_tokens = 8};
  for (int position = 0; position < tokens - request.max_tokens; ++position)
    request.prompt.push_back(static_cast<TokenId>(RandomBits(7, position) % 30000));
  Engine& engine = server.GetEngine();
  const double began = Now();
  int least_free = facts.pages;
  for (engine.Add(request); engine.HasWork(); engine.Step())
    least_free = std::min(least_free, engine.Stats().free_pages);
  const double pool_gib = static_cast<double>(facts.memory.front().kv_bytes) / (1 << 30);
  return {{fmt::format("31B, a request of {}: GiB of KV", tokens), pool_gib, Goal::AtMost(4.5),
           fmt::format("the whole pool, of which it holds {:.2f} between passes; {:.1f} s",
                       pool_gib * (facts.pages - least_free) / facts.pages, Now() - began)}};
}

// In the smallest pool that the plan allows for the request.
std::vector<Result> GemmaKv(const Setting& setting) {
  constexpr int kTokens = 32768;
  const WindowLayout windows = DummyServer(setting, "", kGemmaShape).GetAssembly().Facts().windows;
  DummyServer server(setting,
                     fmt::format("engine {{ max_model_len: {} kv_pages: {} }}", kTokens,
                                 windows.PagesToServe(kTokens)),
                     kGemmaShape);
  return LongRequestKv(server, kTokens);
}

std::vector<Result> GemmaDecode(const Setting& setting) {
  const double began = Now();
  DummyServer server(setting, "", kGemmaShape);
  const double start_seconds = Now() - began;
  const Timing one = server.Run({.steps = 24, .rounds = 2});
  const double prefill =
      server.Run({.prompt_tokens = 2048, .steps = 0, .rounds = 3}).prefill_seconds;
  return {{"31B, decoding: bytes / read limit", server.ReadShare(one, setting.limits),
           Goal::AtLeast(0.82), Pace(one)},
          {"31B, prefill 2048: thousands of tok/s", 2.048 / prefill},
          {"31B, start to ready: s", start_seconds, Goal::AtMost(10),
           fmt::format("with a context of {}", server.GetAssembly().Context())}};
}

std::vector<Result> GemmaAssistant(const Setting& setting) {
  const std::string assistant = fmt::format(
      "[type.googleapis.com/outrider.mtp.MtpConfig] {{ model {{ path: {:?} load_format: DUMMY }} "
      "}}",
      setting.ShapeFolder("gemma-31b-assistant").string());
  const Timing timing = DummyServer(setting, ImposedFields(assistant, 4), kGemmaShape)
                            .Run({.steps = 24, .rounds = 2});
  return {{"31B, its assistant's 4 drafts: ms", timing.median_propose_seconds * 1e3, std::nullopt,
           fmt::format("of a step of {:.2f}", timing.median_step_seconds * 1e3)}};
}

}  // namespace

std::vector<Target> WindowTargets() {
  return {{.name = "gemma-decode", .measure = GemmaDecode, .limits = {.reading = true}},
          {"gemma-kv", GemmaKv},
          {"gemma-assistant", GemmaAssistant}};
}

}  // namespace outrider::benchmark
