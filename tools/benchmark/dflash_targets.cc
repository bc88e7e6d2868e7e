// A DFlash drafter of 5 layers and blocks of 8, for the 8B in FP8.
#include <fmt/core.h>

#include "tools/benchmark/dummy_server.h"
#include "tools/benchmark/targets.h"

namespace outrider::benchmark {
namespace {

std::string BlockDraftingFields(const std::string& proposer) {
  return fmt::format(R"({} proposers {{ {} }}
      verifier {{ [type.googleapis.com/outrider.synthetic.SyntheticConfig] {{
        acceptance {{ length: 4.5 }} }} }}
      engine {{ num_speculative_tokens: 7 }})",
                     Quantized("Fp8"), proposer);
}

// As in a server, the scheduler chooses what is verified. The goal is for the default, and the
// others show what other guesses would give if they were accepted as often.
std::vector<Result> BlockChains(const Setting& setting) {
  const auto quantized = [&](const std::string& name, const std::string& fields = "") {
    return DFlashOptions(setting, fields + " output_" + QuantizerField(name), QuantizerField(name));
  };
  const std::pair<const char*, std::string> drafters[] = {
      {"DFlash and head in FP8", DFlashOptions(setting)},
      {"The same, 32,768 tokens", quantized("Fp8", "output_tokens: 32768")},
      {"DFlash and head in INT4", quantized("Int4")},
      {"DFlash and head in BF16", DFlashOptions(setting, "keep_precision: true")}};
  const Workload workload = {
      .steps = 24, .rounds = 20, .adjust = [](Request& request) { request.fixed_drafts = false; }};
  std::vector<Result> results;
  for (const auto& [name, proposer] : drafters) {
    const Timing timing =
        DummyServer(setting, BlockDraftingFields(proposer) + kAdaptiveFields).Run(workload);
    results.push_back(
        {fmt::format("{}, 7 drafts: tok/s", name), timing.tokens_per_second,
         results.empty() ? std::optional(Goal::AtLeast(1050)) : std::nullopt,
         fmt::format("{:.3f} ms a step, {:.3f} in the target, {:.2f} tokens a step; dummy weights, "
                     "imposed acceptance",
                     timing.median_step_seconds * 1e3, timing.median_score_seconds * 1e3,
                     timing.tokens_per_step)});
  }
  return results;
}

// A dummy drafter is sure of nothing, so its trees are bushy, which costs attention the most.
std::vector<Result> BlockTrees(const Setting& setting) {
  const auto measure = [&](const std::string& fields) {
    return DummyServer(setting, BlockDraftingFields(DFlashOptions(setting, fields)))
        .Run(kShortAnswers);
  };
  const Timing chain = measure("");
  const Timing tree = measure("tree { nodes: 64 }");
  return {{"DFlash: step with 64 nodes / with its chain",
           tree.median_step_seconds / chain.median_step_seconds, Goal::AtMost(1.15),
           fmt::format("{:.3f} and {:.3f} ms a step, {:.3f} and {:.3f} in the target",
                       tree.median_step_seconds * 1e3, chain.median_step_seconds * 1e3,
                       tree.median_score_seconds * 1e3, chain.median_score_seconds * 1e3)}};
}

}  // namespace

std::vector<Target> DFlashTargets() {
  return {{"dflash-chain", BlockChains}, {"dflash-tree", BlockTrees}};
}

}  // namespace outrider::benchmark
