#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "outrider/model_shape.h"
#include "tools/benchmark/card_limits.h"
#include "tools/benchmark/traffic.h"

namespace outrider::benchmark {

struct Goal {
  static Goal AtLeast(double bound) { return {bound, true}; }
  static Goal AtMost(double bound) { return {bound, false}; }
  bool MetBy(double value) const { return at_least ? value >= bound : value <= bound; }

  double bound;
  bool at_least;
};

struct Result {
  std::string what;
  double value;
  // Absent for a figure that is only reported.
  std::optional<Goal> goal;
  // The absolute figures behind the ratio.
  std::string detail;
  // More, for the JSON file alone.
  std::map<std::string, double> figures;
};

// What the CPU is compared on, and with.
struct CpuComparison {
  // A folder or a hub name, and the same model as a 16-bit GGUF file.
  std::string model = "HuggingFaceTB/SmolLM2-135M-Instruct";
  std::string gguf;
  // llama.cpp's benchmark program.
  std::string llama_bench;
  int threads = 2;
};

struct LoadGrid {
  std::vector<int> streams = {1, 8, 32, 128, 256};
  // Of "0.2", "0.4", "0.6", "0.8" and "mix".
  std::vector<std::string> acceptance = {"0.2", "0.4", "0.6", "0.8", "mix"};
  // Whether fixed lengths are measured too, which takes three quarters of the time.
  bool fixed_lengths = true;
  // Requests for each stream.
  int rounds = 2;
};

struct OpenGrid {
  // Percentages of capacity. With a "b" after it, requests come in bursts.
  std::vector<std::string> loads = {"20", "50b", "75", "95b"};
  // Of "0.3", "0.5", "0.7", "0.9" and "mix".
  std::vector<std::string> acceptance = {"0.3", "0.7"};
  std::vector<int> fixed_lengths;
  // Of a run at full capacity. Lighter ones have fewer, down to a third.
  int requests = 450;
  // The most that a cell gets.
  int rounds = 3;
  int longest_pause = TrafficShape().longest_pause;
  uint64_t seed = 1000;
  // Requests a second, or 0 to measure them.
  double capacity = 0;
  // Of every server's KV pool, or 0 for as many as fit.
  int pages = 0;
};

struct Setting {
  // Holds bin/outrider and share/outrider/shapes.
  std::filesystem::path prefix;
  CpuComparison cpu;
  LoadGrid grid;
  OpenGrid open;
  // A folder or a hub name with the 8B's tokenizer, for the target that needs real tokens.
  std::string tokenizer;
  // The same of a mixture with real weights, for the target that needs real routing.
  std::string mixture;
  // Of the 8B, and only if a target on the GPU was chosen.
  ModelShape shape;
  CardLimits limits;

  std::filesystem::path ShapeFolder(const std::string& size) const {
    return prefix / "share/outrider/shapes" / size;
  }
};

struct Target {
  std::string name;
  std::function<std::vector<Result>(const Setting&)> measure;
  bool on_gpu = true;
  // Those that it reads from Setting::limits.
  LimitsWanted limits;
};

std::vector<Target> GpuTargets();
std::vector<Target> ContextTargets();
std::vector<Target> EagleTargets();
std::vector<Target> DFlashTargets();
std::vector<Target> HybridTargets();
std::vector<Target> MixtureTargets();
Target RoutingTarget();
std::vector<Target> WindowTargets();
std::vector<Target> LoadTargets();
std::vector<Target> OpenTargets();
Target MemoryTarget();
Target MaskTarget();
std::vector<Target> QuantTargets();
Target CpuTarget();

}  // namespace outrider::benchmark
