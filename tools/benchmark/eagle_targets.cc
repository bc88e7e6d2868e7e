#include <fmt/core.h>

#include <map>

#include "tools/benchmark/dummy_server.h"
#include "tools/benchmark/targets.h"

namespace outrider::benchmark {
namespace {

std::vector<Result> Chains(const Setting& setting) {
  const Timing plain = Plain(setting);
  const std::string fields = fmt::format(R"(
      proposers {{ {} }}
      verifier {{ [type.googleapis.com/outrider.synthetic.SyntheticConfig] {{
        acceptance {{ length: 3.55 }} }} }}
      engine {{ num_speculative_tokens: 5 }})",
                                         EagleOptions(setting));
  const Timing timing = DummyServer(setting, fields).Run({.steps = 24, .rounds = 40});
  return {{"EAGLE-3, 5 drafts: tok/s / plain", timing.tokens_per_second / plain.tokens_per_second,
           Goal::AtLeast(2.65),
           fmt::format("{}, {:.2f} tokens a step; dummy weights, imposed acceptance", Pace(timing),
                       timing.tokens_per_step)}};
}

// Rows of a chain share their tiles of keys, as those of a tree would if it gave up the order of
// each path. So the difference bounds what the same answer costs.
std::vector<Result> Trees(const Setting& setting) {
  std::vector<Result> results;
  for (const int nodes : {32, 64}) {
    DummyServer chain(setting, VerifyingFields(nodes) + "engine { gpu_memory_utilization: 0.4 }");
    DummyServer tree(
        setting, fmt::format("proposers {{ {} }} engine {{ gpu_memory_utilization: 0.4 }}",
                             EagleOptions(setting, fmt::format("tree {{ nodes: {} }}", nodes))));
    // The keys that a node reads by itself grow up to each multiple of 256.
    for (const int prompt : {200, 1100}) {
      const Workload workload = {.prompt_tokens = prompt, .steps = 24, .rounds = 4};
      const Timing timing = tree.Run(workload);
      const double extra = timing.median_score_seconds - chain.Run(workload).median_score_seconds;
      results.push_back(
          {fmt::format("{} nodes after {} tokens: exactness / step", nodes, prompt),
           extra / timing.median_step_seconds, Goal::AtMost(0.05),
           fmt::format("{:.3f} ms a step, {:.3f} in the target", timing.median_step_seconds * 1e3,
                       timing.median_score_seconds * 1e3)});
    }
  }
  return results;
}

// A scheduler can trim a tree's rows, but not the time that it took to grow. So that much is lost
// on text that a chain would have guessed.
std::vector<Result> TreeDrafting(const Setting& setting) {
  const auto measure = [&](const std::string& proposer) {
    DummyServer server(setting, fmt::format("proposers {{ {} }}", proposer));
    return std::map<int, Timing>{{1, server.Run({.steps = 24, .rounds = 3})},
                                 {8, server.Run({.requests = 8, .steps = 24, .rounds = 3})}};
  };
  std::vector<Result> results;
  const auto compare = [&](const char* name, const std::string& chains, const std::string& trees) {
    const std::map<int, Timing> with_trees = measure(trees);
    for (const auto& [requests, chain] : measure(chains)) {
      const double tree_seconds = with_trees.at(requests).median_propose_seconds;
      results.push_back(
          {fmt::format("{}, {} at once: growing trees / a step with chains", name, requests),
           (tree_seconds - chain.median_propose_seconds) / chain.median_step_seconds, std::nullopt,
           fmt::format("drafting takes {:.3f} and {:.3f} ms", tree_seconds * 1e3,
                       chain.median_propose_seconds * 1e3)});
    }
  };
  compare("EAGLE-3", EagleOptions(setting), EagleOptions(setting, "tree {}"));
  compare("DFlash", DFlashOptions(setting), DFlashOptions(setting, "tree {}"));
  return results;
}

}  // namespace

std::vector<Target> EagleTargets() {
  return {{"eagle", Chains}, {"trees", Trees}, {"tree-drafting", TreeDrafting}};
}

}  // namespace outrider::benchmark
