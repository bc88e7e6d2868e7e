// The CPU device beside llama.cpp. The two take turns, and each is judged by its best round, since
// other work on the machine only ever slows a round.
#include <fmt/core.h>
#include <google/protobuf/empty.pb.h>

#include <algorithm>
#include <boost/json/parse.hpp>
#include <boost/json/value.hpp>
#include <boost/process/args.hpp>
#include <boost/process/io.hpp>
#include <boost/process/system.hpp>
#include <cmath>
#include <ctime>
#include <future>

#include "server/setup/assembly/assembly.h"
#include "tools/benchmark/full_drafts.h"
#include "tools/benchmark/targets.h"
#include "tools/benchmark/workload.h"

namespace outrider::benchmark {
namespace {

constexpr int kRounds = 3;
constexpr int kDrafts = 4;
const Workload kCpuPrefill = {.prompt_tokens = 512, .steps = 0};
const Workload kDecode = {.prompt_tokens = 128, .steps = 64};

void CheckFlags(const CpuComparison& cpu) {
  const auto check_file = [](const char* flag, const std::string& path, const char* what) {
    if (path.empty()) throw Error(fmt::format("the cpu target needs {}: {}", flag, what));
    if (!std::filesystem::is_regular_file(path)) {
      throw Error(fmt::format("{}: there is no file {}", flag, path));
    }
  };
  check_file("--llama-bench", cpu.llama_bench, "the path of llama.cpp's llama-bench program");
  check_file("--gguf", cpu.gguf, "the model as a 16-bit GGUF file");
  if (cpu.threads < 1) {
    throw Error(fmt::format("--threads is {}, but must be at least 1", cpu.threads));
  }
}

// llama.cpp's tokens a second on the CPU, with or without flash attention, whichever is faster.
double RunLlamaBench(const CpuComparison& cpu, int context, int prompt, int steps) {
  namespace process = boost::process;
  using std::to_string;
  // clang-format off
  const std::vector<std::string> arguments = {
      "-m", cpu.gguf, "-t", to_string(cpu.threads), "-dev", "none", "-fa", "0,1",
      "-d", to_string(context), "-p", to_string(prompt), "-n", to_string(steps),
      "-r", "1", "-o", "json"};
  // clang-format on
  std::future<std::string> output;
  std::future<std::string> errors;
  try {
    const int status = process::system(cpu.llama_bench, process::args = arguments,
                                       process::std_out > output, process::std_err > errors);
    if (status != 0) throw Error(fmt::format("it ended with status {}:\n{}", status, errors.get()));
    const boost::json::value tests = boost::json::parse(output.get());
    return std::max(tests.at(0).at("avg_ts").to_number<double>(),
                    tests.at(1).at("avg_ts").to_number<double>());
  } catch (const std::exception& error) {
    throw Error(fmt::format("{} gave no results: {}", cpu.llama_bench, error.what()));
  }
}

Config PlainConfig(const CpuComparison& cpu) {
  Config config;
  config.mutable_model()->set_path(cpu.model);
  config.mutable_engine()->set_device(EngineConfig::CPU);
  config.mutable_engine()->set_cpu_threads(cpu.threads);
  return config;
}

Config DraftingConfig(const CpuComparison& cpu) {
  Config config = PlainConfig(cpu);
  config.add_proposers()->PackFrom(FullDrafts::Options());
  config.mutable_engine()->set_num_speculative_tokens(kDrafts);
  return config;
}

// A scheduler that trims drafts would make verifying look cheap.
void CheckDraftsAreVerified(Engine& engine) {
  engine.Add({.id = 0, .prompt = {1, 2, 3}});
  engine.Step();
  const int64_t verified = engine.Step().at(0).speculation.drafted_tokens;
  engine.Cancel(0);
  if (verified != kDrafts) {
    throw Error(fmt::format("a step verified {} drafts instead of {}", verified, kDrafts));
  }
}

// A prefill's seconds, from a moment when every thread had a core. llama.cpp's threads spin for
// each other, so on a busy machine it is many times slower, and the comparison would flatter us.
double PrefillWhenQuiet(Engine& engine, int threads) {
  constexpr int kAttempts = 20;
  constexpr double kLeastShare = 0.9;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const std::clock_t start = std::clock();
    const double seconds = Run(engine, kCpuPrefill).prefill_seconds;
    const double busy_seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
    if (busy_seconds >= kLeastShare * threads * seconds) return seconds;
  }
  throw Error(fmt::format("--threads is {}, but the machine has fewer idle cores", threads));
}

// The best tokens a second so far.
struct Race {
  void Add(double our_rate, double their_rate) {
    ours = std::max(ours, our_rate);
    theirs = std::max(theirs, their_rate);
  }
  Result Judge(const std::string& what, const std::string& device) const {
    return {what + ": rate / llama.cpp's", ours / theirs, Goal::AtLeast(0.9),
            fmt::format("{:.1f} and {:.1f} tok/s, {}", ours, theirs, device)};
  }

  double ours = 0;
  double theirs = 0;
};

std::vector<Result> CompareWithLlamaCpp(const Setting& setting) {
  const CpuComparison& cpu = setting.cpu;
  CheckFlags(cpu);
  PluginRegistry plugins = LoadShippedPlugins();
  FullDrafts::AddTo(plugins);
  Assembly plain(PlainConfig(cpu), plugins);
  Assembly drafting(DraftingConfig(cpu), plugins);
  CheckDraftsAreVerified(drafting.GetEngine());

  Race decode;
  Race prefill;
  double plain_step = INFINITY;
  double verifying_step = INFINITY;
  for (int round = 0; round < kRounds; ++round) {
    const double prefill_seconds = PrefillWhenQuiet(plain.GetEngine(), cpu.threads);
    prefill.Add(kCpuPrefill.prompt_tokens / prefill_seconds,
                RunLlamaBench(cpu, 0, kCpuPrefill.prompt_tokens, 0));
    verifying_step =
        std::min(verifying_step, Run(drafting.GetEngine(), kDecode).median_step_seconds);
    const Timing timing = Run(plain.GetEngine(), kDecode);
    plain_step = std::min(plain_step, timing.median_step_seconds);
    decode.Add(timing.tokens_per_second,
               RunLlamaBench(cpu, kDecode.prompt_tokens, 0, kDecode.steps));
  }
  const std::string device = plain.GetDevice().Name();
  return {decode.Judge("decode", device),
          prefill.Judge(fmt::format("prefill {}", kCpuPrefill.prompt_tokens), device),
          {fmt::format("verify {} rows: step / plain step", kDrafts + 1),
           verifying_step / plain_step, Goal::AtMost(1.6),
           fmt::format("{:.2f} and {:.2f} ms", verifying_step * 1e3, plain_step * 1e3)}};
}

}  // namespace

Target CpuTarget() { return {"cpu", CompareWithLlamaCpp, false}; }

}  // namespace outrider::benchmark
