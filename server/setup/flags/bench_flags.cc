#include "server/setup/flags/bench_flags.h"

#include <algorithm>
#include <boost/algorithm/string/split.hpp>

#include "outrider/types.h"
#include "server/setup/flags/resolve_settings.h"
#include "server/setup/flags/secrets.h"

namespace outrider {
namespace {

constexpr int kMostStreams = 16384;

// Items are parted by spaces or commas. A flag that is given again adds to its list.
template <typename T, typename Read>
void AddItems(const FlagValue& value, std::vector<T>& list, Read read) {
  for (const std::string& word : value.words) {
    std::vector<std::string> items;
    boost::split(items, word, [](char letter) { return letter == ','; });
    if (items.size() > 1 && items.back().empty()) items.pop_back();
    for (const std::string& text : items) {
      const T item = read(FlagValue{value.source, {text}});
      if (std::ranges::count(list, item) == 0) list.push_back(item);
    }
  }
}

double InRange(const FlagValue& value, double least, double most, std::string_view expected) {
  const double number = value.Real();
  if (number < least || number > most) value.Refuse(expected);
  return number;
}

void AddTemperatures(const FlagValue& value, FlagTargets& targets) {
  AddItems(value, targets.settings.bench.temperatures,
           [](const FlagValue& item) { return InRange(item, 0, 100, "from 0 to 100"); });
}

void AddConcurrencies(const FlagValue& value, FlagTargets& targets) {
  AddItems(value, targets.settings.bench.concurrencies,
           [](const FlagValue& item) { return item.Int(1, kMostStreams); });
}

void AddRates(const FlagValue& value, FlagTargets& targets) {
  AddItems(value, targets.settings.bench.request_rates, [](const FlagValue& item) {
    return InRange(item, 0.001, 10000, "from 0.001 to 10000 requests a second");
  });
}

void AddPromptFiles(const FlagValue& value, FlagTargets& targets) {
  for (const std::string& word : value.words) {
    targets.settings.bench.prompt_files.emplace_back(FlagValue{value.source, {word}}.Text());
  }
}

void SetSlo(const FlagValue& value, FlagTargets& targets) {
  targets.settings.bench.slo = value.Choice<bench::Slo>({{"ttft", bench::Slo::kTtft},
                                                         {"tpot", bench::Slo::kTpot},
                                                         {"throughput", bench::Slo::kThroughput}});
}

constexpr Flag kServerFlags[] = {
    {"help", "", "Show this help", nullptr, "-h"},
    {"base-url", "URL", "The server to measure (default: http://127.0.0.1:8000)",
     [](auto& v, auto& to) { to.settings.bench.base_url = v.Text(); }},
    {"baseline-url", "URL",
     "A server with no proposer, for the off side (default: the same server, with drafts turned "
     "off for each request)",
     [](auto& v, auto& to) { to.settings.bench.baseline_url = v.Text(); }},
    {"model", "NAME", "The served name (default: each server's first)",
     [](auto& v, auto& to) { to.settings.bench.model = v.Text(); }},
    {"api-key", "KEY", "For both servers (default: OUTRIDER_API_KEY, or VLLM_API_KEY)",
     [](auto& v, auto& to) { to.settings.bench.api_key = v.Text(); }},
    {"timeout", "SECONDS", "A request that takes longer has failed (default: 600)",
     [](auto& v, auto& to) {
       to.settings.bench.timeout_seconds = InRange(v, 0.001, 1e6, "from 0.001 to 1000000");
     }},
};

constexpr Flag kBenchRequestFlags[] = {
    {"prompts", "FILE...",
     "Plain text, OpenAI-style JSON Lines, ShareGPT or Spec-Bench (default: a small built-in set)",
     AddPromptFiles},
    {"max-tokens", "N", "Most tokens in an answer (default: a line's own, or 128)",
     [](auto& v, auto& to) { to.settings.bench.max_tokens = v.Int(2); }},
    {"ignore-eos", "", "Go on past the model's end token",
     [](auto& v, auto& to) { to.settings.bench.ignore_eos = v.Bool(); }},
    {"draft-tokens", "N", "Lowers the server's draft length",
     [](auto& v, auto& to) { to.settings.bench.draft_tokens = v.Int(1, kMaxDraftNodes - 1); }},
    {"fixed", "", "Time drafts of full length, whatever the server's scheduler would choose",
     [](auto& v, auto& to) { to.settings.bench.fixed = v.Bool(); }},
    {"seed", "N", "Picks the prompts' order, the answers and the arrivals (default: 0)",
     [](auto& v, auto& to) { to.settings.bench.seed = v.Int(0); }},
};

constexpr Flag kSweepFlags[] = {
    {"temperature", "T...",
     "Each, and then all of them mixed (default: the lines' own, or 0 0.7 1)", AddTemperatures},
    {"concurrency", "N...", "Streams that each send request after request (default: 1 16)",
     AddConcurrencies, "--max-concurrency"},
    {"request-rate", "R...", "Requests a second, which arrive at random times", AddRates},
    {"num-requests", "N",
     "In each run (default: 4 for each stream, or 20 seconds' worth; at least 8)",
     [](auto& v, auto& to) { to.settings.bench.requests = v.Int(1, 1'000'000); }, "--num-prompts"},
    {"repeats", "N", "Runs on each side of a cell (default: 3, the fewest that give a verdict)",
     [](auto& v, auto& to) { to.settings.bench.repeats = v.Int(1, 100); }},
};

constexpr Flag kReportFlags[] = {
    {"slo", "MEASURE", "What the verdicts go by: ttft, tpot (the default) or throughput", SetSlo},
    {"compare", "FILE", "An earlier result, or its folder, to compare acceptance with",
     [](auto& v, auto& to) { to.settings.bench.compare = v.Text(); }},
    {"output-dir", "FOLDER", "For the JSON and the HTML page (default: bench-results)",
     [](auto& v, auto& to) { to.settings.bench.output_dir = v.Text(); }},
};

constexpr FlagGroup kBenchFlagGroups[] = {
    {"Servers", std::nullopt, kServerFlags},
    {"Requests", std::nullopt, kBenchRequestFlags},
    {"The sweep; lists are parted by spaces or commas", std::nullopt, kSweepFlags},
    {"The report", std::nullopt, kReportFlags},
};

}  // namespace

std::span<const FlagGroup> BenchFlagGroups() { return kBenchFlagGroups; }

bench::Options ResolveBenchOptions(const CommandLine& command_line) {
  bench::Options options = ResolveClientSettings(command_line).bench;
  if (options.concurrencies.empty() && options.request_rates.empty())
    options.concurrencies = {1, 16};
  options.api_key = ChooseClientKey(options.api_key);
  return options;
}

}  // namespace outrider
