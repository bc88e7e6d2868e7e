// Mixtures of experts: the shapes of published ones, and a real model's routing.
#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "core/engine/prediction.h"
#include "runtime/hub/hub.h"
#include "server/text/tokenizer/tokenizer.h"
#include "tools/benchmark/dummy_server.h"
#include "tools/benchmark/statistics.h"

namespace outrider::benchmark {
namespace {

// Greedy dummy models repeat one token, which would keep its experts in the cache.
constexpr SamplingSettings kVariedTokens = {.temperature = 1};

std::vector<Result> MixtureDecode(const Setting& setting, const std::string& size,
                                  std::optional<Goal> goal) {
  const double began = Now();
  DummyServer server(setting, "engine { max_model_len: 32768 }", size);
  const double start_seconds = Now() - began;
  const Timing one = server.Run({.steps = 48, .rounds = 3, .sampling = kVariedTokens});
  const Timing many =
      server.Run({.requests = 128, .prompt_tokens = 128, .steps = 16, .sampling = kVariedTokens});
  const double prefill =
      server.Run({.prompt_tokens = 2048, .steps = 0, .rounds = 5}).prefill_seconds;
  return {{size + ", decoding: tok/s", one.tokens_per_second, goal, Pace(one)},
          {size + ", decoding 128: thousands of tok/s", many.tokens_per_second / 1e3, std::nullopt,
           Pace(many)},
          {size + ", prefill 2048: thousands of tok/s", 2.048 / prefill},
          {size + ", start to ready: s", start_seconds, Goal::AtMost(10)}};
}

constexpr int kMostVerifiedRows = 16;
constexpr std::string_view kRoutedPrompts[] = {
    "The history of the printing press begins", "def merge_sorted(left, right):\n",
    "Question: A train travels 120 km in 90 minutes. How fast is it?\nAnswer: Let us",
    "Il était une fois, dans un petit village au bord de la mer,"};

struct VerifyCost {
  std::vector<double> seconds;
  std::vector<double> expert_shares;
};

// By rows. Each answer is given again as its own prediction, so every draft is the model's real
// text.
std::map<int, VerifyCost> VerifyOwnText(Engine& engine, const Tokenizer& tokenizer) {
  std::map<int, VerifyCost> costs;
  RequestId id = 0;
  for (const std::string_view text : kRoutedPrompts) {
    Request request = {.prompt = tokenizer.Encode(text, /*add_special_tokens=*/true),
                       .sampling = {.temperature = 0.8F, .seed = id},
                       .seeded = true,
                       .max_tokens = 160,
                       .fixed_drafts = true};
    for (int rows = 1; rows <= kMostVerifiedRows; rows *= 2) {
      request.id = id++;
      request.max_draft_tokens = rows - 1;
      engine.Add(request);
      std::vector<TokenId> answer;
      while (engine.HasWork()) {
        for (const Progress& progress : engine.Step())
          answer.insert(answer.end(), progress.tokens.begin(), progress.tokens.end());
        if (engine.LastStep().rows != rows) continue;
        costs[rows].seconds.push_back(engine.LastStep().times.score_seconds);
        costs[rows].expert_shares.push_back(engine.LastStep().times.expert_share);
      }
      if (rows == 1) request.prediction = std::make_shared<Prediction>(std::move(answer));
    }
  }
  return costs;
}

std::vector<Result> RealRouting(const Setting& setting) {
  if (setting.mixture.empty()) throw Error("routing needs --mixture");
  const Tokenizer tokenizer = Tokenizer::Load(
      LocateModel(setting.mixture, "", ModelFiles::kDescription, HubSettingsFromEnvironment()));
  const auto measure = [&](const char* load_format) {
    DummyServer server(
        setting, fmt::format("model {{ path: {:?} load_format: {} }} engine {{ max_model_len: "
                             "1024 num_speculative_tokens: {} }}",
                             setting.mixture, load_format, kMostVerifiedRows - 1));
    return VerifyOwnText(server.GetEngine(), tokenizer);
  };
  const std::map<int, VerifyCost> real = measure("SAFETENSORS");
  const std::map<int, VerifyCost> dummy = measure("DUMMY");
  std::vector<Result> results;
  for (int rows = 2; rows <= kMostVerifiedRows; rows *= 2) {
    const auto cost = [&](const auto& of) {
      return Median(of.at(rows).seconds) / Median(of.at(1).seconds);
    };
    const auto share = [&](const auto& of) { return Mean(of.at(rows).expert_shares); };
    results.push_back({fmt::format("verify {} rows: pass / decoding's", rows), cost(real),
                       std::nullopt,
                       fmt::format("{:.3f} ms; {:.3f} with dummy weights",
                                   Median(real.at(rows).seconds) * 1e3, cost(dummy))});
    results.push_back({fmt::format("{} rows: experts read, dummy / real", rows),
                       share(dummy) / share(real), Goal::AtLeast(1),
                       fmt::format("{:.3f} and {:.3f} of all", share(dummy), share(real))});
  }
  return results;
}

}  // namespace

std::vector<Target> MixtureTargets() {
  const auto decoding = [](const char* name, const char* size, std::optional<Goal> goal) {
    return Target{name, [=](const Setting& setting) { return MixtureDecode(setting, size, goal); }};
  };
  return {decoding("moe-bf16", "30b-a3b", Goal::AtLeast(330)),
          decoding("moe-fp8", "30b-a3b-fp8", Goal::AtLeast(420)),
          decoding("moe-hybrid", "35b-a3b-fp8", std::nullopt),
          decoding("gpt-oss", "gpt-oss-20b", Goal::AtLeast(350))};
}

Target RoutingTarget() { return {"routing", RealRouting}; }

}  // namespace outrider::benchmark
