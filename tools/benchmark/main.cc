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
#include "runtime/checkpoint/model_config.h"
#include "server/assembly/assembly.h"
#include "tools/benchmark/targets.h"

namespace outrider::benchmark {
namespace {

namespace json = boost::json;
namespace po = boost::program_options;

std::vector<Target> Select(const std::vector<std::string>& names) {
  std::vector<Target> all = GpuTargets();
  std::ranges::copy(EagleTargets(), std::back_inserter(all));
  std::ranges::copy(QuantTargets(), std::back_inserter(all));
  if (names.empty()) return all;
  all.push_back(CpuTarget());
  std::vector<Target> chosen;
  for (const std::string& name : names) {
    const auto found = std::ranges::find(all, name, &Target::name);
    if (found == all.end()) throw Error("there is no target " + name);
    chosen.push_back(*found);
  }
  return chosen;
}

json::object Report(const CardLimits& limits) {
  fmt::print("{}, Llama-3.1-8B's shape, dummy weights\nRead limit: {:.2f} TB/s\n", limits.card,
             limits.read_bytes_per_second / 1e12);
  json::object products;
  for (const auto& [rows, seconds] : limits.product_seconds) {
    fmt::print("Matrix products alone, {} rows: {:.3f} ms\n", rows, seconds * 1e3);
    products[std::to_string(rows)] = seconds;
  }
  return {{"card", limits.card},
          {"read_bytes_per_second", limits.read_bytes_per_second},
          {"product_seconds", products}};
}

json::object Report(const std::string& target, const Result& result) {
  const bool met = result.goal.MetBy(result.value);
  fmt::print("{:<9}{:<48}{:>7.3f}  {} {:<5.2f} {:<7}{}\n", target, result.what, result.value,
             result.goal.at_least ? ">=" : "<=", result.goal.bound, met ? "met" : "MISSED",
             result.detail);
  std::fflush(stdout);
  return {{"target", target},
          {"what", result.what},
          {"value", result.value},
          {result.goal.at_least ? "at_least" : "at_most", result.goal.bound},
          {"met", met},
          {"detail", result.detail}};
}

void Main(int argc, char** argv) {
  std::vector<std::string> names;
  std::string json_file;
  Setting setting;
  po::options_description flags("Usage: outrider-benchmark [TARGET...] [flags]");
  auto add = flags.add_options();
  add("help", "Show this.");
  add("target", po::value(&names), "Targets to measure, such as T1. Default: all on the GPU.");
  add("json", po::value(&json_file), "Also write the results to this file.");
  add("cpu-model", po::value(&setting.cpu.model),
      "T12: the model. Default: SmolLM2-135M-Instruct.");
  add("gguf", po::value(&setting.cpu.gguf), "T12: the same model as a 16-bit GGUF file.");
  add("llama-bench", po::value(&setting.cpu.llama_bench), "T12: llama.cpp's llama-bench program.");
  add("threads", po::value(&setting.cpu.threads), "T12: threads for both. Default: 2.");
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
  const std::vector<Target> targets = Select(names);

  setting.prefix = InstallPrefix();
  json::object document = {{"format", 1}};
  if (std::ranges::any_of(targets, &Target::on_gpu)) {
    setting.shape = ReadModelShape(setting.ShapeFolder("8b"));
    setting.limits = MeasureCard(setting.shape, {1, 8, 64, 128, 2048});
    document["limits"] = Report(setting.limits);
  }
  json::array results;
  for (const Target& target : targets) {
    for (const Result& result : target.measure(setting)) {
      results.push_back(Report(target.name, result));
    }
  }
  document["results"] = results;
  if (!json_file.empty() && !(std::ofstream(json_file) << json::serialize(document) << '\n'
                                                       << std::flush)) {
    throw Error(json_file + ": cannot be written");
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
