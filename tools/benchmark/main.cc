// Measures the card's limits, then the engine against them, with dummy weights.
#include <fmt/core.h>
#include <spdlog/cfg/env.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <boost/program_options.hpp>
#include <fstream>
#include <iostream>

#include "outrider/error.h"
#include "runtime/models/model_blueprint.h"
#include "server/setup/assembly/assembly.h"
#include "tools/benchmark/targets.h"

namespace outrider::benchmark {
namespace {

namespace json = boost::json;
namespace po = boost::program_options;

std::vector<Target> Select(const std::vector<std::string>& names, const Setting& setting) {
  std::vector<Target> all = GpuTargets();
  std::ranges::copy(ContextTargets(), std::back_inserter(all));
  std::ranges::copy(EagleTargets(), std::back_inserter(all));
  std::ranges::copy(DFlashTargets(), std::back_inserter(all));
  std::ranges::copy(QuantTargets(), std::back_inserter(all));
  std::ranges::copy(HybridTargets(), std::back_inserter(all));
  std::ranges::copy(MixtureTargets(), std::back_inserter(all));
  std::ranges::copy(WindowTargets(), std::back_inserter(all));
  std::ranges::copy(LoadTargets(), std::back_inserter(all));
  std::ranges::copy(OpenTargets(), std::back_inserter(all));
  all.push_back(MemoryTarget());
  if (!names.empty() || !setting.tokenizer.empty()) all.push_back(MaskTarget());
  if (!names.empty() || !setting.mixture.empty()) all.push_back(RoutingTarget());
  if (names.empty()) return all;
  all.push_back(CpuTarget());
  std::vector<Target> chosen;
  for (const std::string& name : names) {
    const size_t before = chosen.size();
    std::ranges::copy_if(all, std::back_inserter(chosen), [&](const Target& target) {
      return target.name == name || target.name.starts_with(name + "-");
    });
    if (chosen.size() > before) continue;
    std::string known;
    for (const Target& target : all) known += " " + target.name;
    throw Error(fmt::format("there is no target {}; there are:{}", name, known));
  }
  return chosen;
}

LimitsWanted LimitsOf(const std::vector<Target>& targets) {
  LimitsWanted all;
  for (const Target& target : targets) {
    all.reading |= target.limits.reading;
    all.products.insert(target.limits.products.begin(), target.limits.products.end());
  }
  return all;
}

json::object Report(const CardLimits& limits) {
  fmt::print("{}, Llama-3.1-8B's shape unless stated, dummy weights\n", limits.card);
  json::object report = {{"card", limits.card}};
  if (limits.read_bytes_per_second > 0) {
    fmt::print("Read limit: {:.2f} TB/s\n", limits.read_bytes_per_second / 1e12);
    report["read_bytes_per_second"] = limits.read_bytes_per_second;
  }
  json::object& products = report["product_seconds"].emplace_object();
  for (const auto& [size, seconds] : limits.product_seconds) {
    fmt::print("Matrix products alone, {} rows, {} with logits: {:.3f} ms\n", size.rows,
               size.logit_rows, seconds * 1e3);
    products[std::to_string(size.rows)] = seconds;
  }
  return report;
}

json::object Report(const std::string& target, const Result& result) {
  json::object report = {{"target", target},
                         {"what", result.what},
                         {"value", result.value},
                         {"detail", result.detail}};
  for (const auto& [name, figure] : result.figures) report[name] = figure;
  std::string verdict;
  if (const std::optional<Goal>& goal = result.goal) {
    const bool met = goal->MetBy(result.value);
    report[goal->at_least ? "at_least" : "at_most"] = goal->bound;
    report["met"] = met;
    verdict = fmt::format("{} {:<5.2f} {}", goal->at_least ? ">=" : "<=", goal->bound,
                          met ? "met" : "MISSED");
  }
  fmt::print("{:<20}{:<48}{:>7.3f}  {:<16}{}\n", target, result.what, result.value, verdict,
             result.detail);
  std::fflush(stdout);
  return report;
}

void Main(int argc, char** argv) {
  std::vector<std::string> names;
  std::string json_file;
  Setting setting;
  po::options_description flags("Usage: outrider-benchmark [TARGET...] [flags]");
  auto add = flags.add_options();
  add("help", "Show this.");
  add("target", po::value(&names),
      "Targets to measure, such as decode. fp8 stands for fp8-decode and its like. Default: all on "
      "the GPU.");
  add("json", po::value(&json_file), "Also write the results to this file.");
  add("streams", po::value(&setting.grid.streams)->multitoken(),
      "load: the loads. Default: 1 8 32 128 256.");
  add("acceptance", po::value(&setting.grid.acceptance)->multitoken(),
      "load: some of 0.2 0.4 0.6 0.8 mix. Default: all.");
  add("rounds", po::value(&setting.grid.rounds),
      "load: requests for each stream, at least. Default: 2.");
  add("fixed-lengths", po::value(&setting.grid.fixed_lengths),
      "load: whether to measure drafts of 1, 3 and 5 too. Default: yes.");
  add("open-loads", po::value(&setting.open.loads)->multitoken(),
      "open: percentages of capacity, with a b for bursts. Default: 20 50b 75 95b.");
  add("open-acceptance", po::value(&setting.open.acceptance)->multitoken(),
      "open: some of 0.3 0.5 0.7 0.9 mix. Default: 0.3 0.7.");
  add("open-fixed", po::value(&setting.open.fixed_lengths)->multitoken(),
      "open: fixed draft lengths to measure too. Default: none.");
  add("open-requests", po::value(&setting.open.requests),
      "open: requests at full capacity. Default: 450.");
  add("open-rounds", po::value(&setting.open.rounds),
      "open: a cell that misses gets new traffic, up to so many rounds in all. Default: 3.");
  add("open-pause", po::value(&setting.open.longest_pause),
      "open: the most requests between a chat's turns. Default: 1000.");
  add("open-capacity", po::value(&setting.open.capacity),
      "open: requests a second at capacity, as an earlier run on this card printed. Default: "
      "measured.");
  add("open-pages", po::value(&setting.open.pages),
      "open: KV pages for every server, which leaves a proposer's memory out of the comparison. "
      "Default: as many as fit in each.");
  add("open-seed", po::value(&setting.open.seed), "open: of the traffic. Default: 1000.");
  add("tokenizer", po::value(&setting.tokenizer),
      "masks: a folder or hub name with Llama 3's tokenizer. Without it, that target is left out.");
  add("mixture", po::value(&setting.mixture),
      "routing: a folder or hub name with a mixture of experts. Without it, that target is left "
      "out.");
  add("cpu-model", po::value(&setting.cpu.model),
      "cpu: the model. Default: SmolLM2-135M-Instruct.");
  add("gguf", po::value(&setting.cpu.gguf), "cpu: the same model as a 16-bit GGUF file.");
  add("llama-bench", po::value(&setting.cpu.llama_bench), "cpu: llama.cpp's llama-bench program.");
  add("threads", po::value(&setting.cpu.threads), "cpu: threads for both. Default: 2.");
  po::variables_map given;
  po::store(po::command_line_parser(argc, argv)
                .options(flags)
                .positional(po::positional_options_description().add("target", -1))
                .run(),
            given);
  po::notify(given);
  if (given.count("help") > 0) {
    std::cout << flags;
    return;
  }
  const std::vector<Target> targets = Select(names, setting);

  setting.prefix = InstallPrefix();
  json::object document = {{"format", 1}};
  if (std::ranges::any_of(targets, &Target::on_gpu)) {
    setting.shape = ReadModelShape(setting.ShapeFolder("8b"));
    setting.limits = MeasureCard(setting.shape, LimitsOf(targets));
    document["limits"] = Report(setting.limits);
  }
  json::array& results = document["results"].emplace_array();
  for (const Target& target : targets) {
    for (const Result& result : target.measure(setting)) {
      results.push_back(Report(target.name, result));
    }
    // After each, so that a long run that is cut short keeps what it has.
    if (!json_file.empty() && !(std::ofstream(json_file) << json::serialize(document) << '\n'
                                                         << std::flush)) {
      throw Error(json_file + ": cannot be written");
    }
  }
}

}  // namespace
}  // namespace outrider::benchmark

int main(int argc, char** argv) {
  try {
    spdlog::set_level(spdlog::level::err);
    spdlog::cfg::load_env_levels();
    outrider::benchmark::Main(argc, argv);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "outrider-benchmark: " << error.what() << '\n';
    return 1;
  }
}
