#include "proposer.h"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "outrider/error.h"

namespace outrider::heads {
namespace {

// Trees narrow once the requests that draft would need more rows than this in a pass.
constexpr int kMostTreeRows = 256;

KernelLimits LimitsOf(const HeadDesign& design, const PassLimits& pass) {
  const int width = design.options.width;
  const int rows = std::min({pass.requests * width, kMostTreeRows, pass.logit_rows});
  return {std::max(rows, pass.requests), static_cast<int>(design.target_ids.size()), width};
}

std::unique_ptr<Kernels> MakeKernels(Device& device, [[maybe_unused]] const KernelLimits& limits) {
#ifdef OUTRIDER_HAS_CUDA
  if (device.Kind() == DeviceKind::kCuda) return MakeCudaKernels(device, limits);
#endif
  return MakeCpuKernels(device);
}

}  // namespace

int DraftOptions::InRange(std::string_view plugin, std::string_view field, int value, int least,
                          int most) {
  if (value >= least && value <= most) return value;
  throw Error(
      fmt::format("{}: {} must be from {} to {}, not {}", plugin, field, least, most, value));
}

ProposerNeeds StepwiseProposer::Needs(const HeadDesign& design, const DescribeContext& context) {
  const KernelLimits limits = LimitsOf(design, context.limits.pass);
  MemoryNeeds memory = Head::Needs(design, limits.rows, context);
  memory += TreeBuilder::Needs(limits, context.target_source.Shape().vocabulary);
  return {.memory = memory,
          .max_tree_nodes = design.options.tree_nodes,
          .context = design.options.max_model_len,
          .taps = design.taps,
          .lookahead_tokens = design.reads_target_kv ? 0 : 1,
          .observes_on_demand = !design.reads_target_kv};
}

StepwiseProposer::StepwiseProposer(const HeadDesign& design, const CreateContext& context)
    : limits_(LimitsOf(design, context.limits.pass)),
      kernels_(MakeKernels(context.device, limits_)),
      head_(design, limits_.rows, context, *kernels_),
      trees_(head_, *kernels_, limits_, design, context) {
  if (const int nodes = design.options.tree_nodes; nodes > 0)
    spdlog::info("The head drafts trees of up to {} nodes, {} wide", nodes, limits_.width);
}

}  // namespace outrider::heads
