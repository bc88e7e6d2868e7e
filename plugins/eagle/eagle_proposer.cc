#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "eagle.pb.h"
#include "head.h"
#include "outrider/plugin.h"
#include "tree_builder.h"
#include "vocabulary_map.h"

namespace outrider::eagle {
namespace {

// Trees narrow once the requests that draft would need more rows than this in a pass.
constexpr int kMostTreeRows = 256;

int InRange(const char* field, int value, int least, int most) {
  if (value < least || value > most) {
    throw Error(fmt::format("eagle: {} must be from {} to {}, not {}", field, least, most, value));
  }
  return value;
}

// All that follows from the options and the head's files, with no device.
struct Setup {
  Setup(const EagleConfig& options, const DescribeContext& context)
      : source(context.models.Open(options.model())) {
    int width = 1;
    if (options.has_tree()) {
      const EagleConfig::Tree& tree = options.tree();
      tree_nodes = InRange("tree.nodes", tree.has_nodes() ? tree.nodes() : 32, 2, kMaxDraftNodes);
      width = InRange("tree.width", tree.has_width() ? tree.width() : 8, 1, kMostWidth);
    }
    if (options.has_max_model_len())
      InRange("max_model_len", options.max_model_len(), 1, INT32_MAX);
    const std::vector<int> taps(options.taps().begin(), options.taps().end());
    spec = ReadHeadSpec(source, context.target_source, taps);
    target_ids = heads::ReadTargetIds(*source.OpenCheckpoint(), spec.draft_vocabulary,
                                      spec.shape.vocabulary, source.Name());
    const PassLimits& pass = context.limits.pass;
    const int rows = std::min({pass.requests * width, kMostTreeRows, pass.logit_rows});
    limits = {std::max(rows, pass.requests), spec.draft_vocabulary, width};
  }

  ModelSource& source;
  HeadSpec spec;
  std::vector<TokenId> target_ids;
  KernelLimits limits;
  // 0 for chains.
  int tree_nodes = 0;
};

std::unique_ptr<Kernels> MakeKernels(Device& device, [[maybe_unused]] const KernelLimits& limits) {
#ifdef OUTRIDER_HAS_CUDA
  if (device.Kind() == DeviceKind::kCuda) return MakeCudaKernels(device, limits);
#endif
  return MakeCpuKernels(device);
}

// The head follows the rows that the target computes, whoever drafts, so chunking, preemption and
// pauses leave it nothing to catch up on.
class EagleProposer final : public Proposer {
 public:
  using Options = EagleConfig;
  static constexpr const char* kMethod = "eagle";

  static bool Recognizes(ModelSource& draft, ModelSource& target) { return IsHead(draft, target); }

  static ProposerNeeds Describe(const Options& options, const DescribeContext& context) {
    const Setup setup(options, context);
    MemoryNeeds memory = Head::Needs(setup.spec, setup.source, setup.limits.rows, context);
    memory += TreeBuilder::Needs(setup.limits, setup.spec.shape.vocabulary);
    return {.memory = memory,
            .max_tree_nodes = setup.tree_nodes,
            .context = options.max_model_len(),
            .taps = setup.spec.taps,
            .lookahead_tokens = 1,
            .observes_on_demand = true};
  }

  EagleProposer(const Options& options, const CreateContext& context)
      : EagleProposer(Setup(options, context), context) {}

  void Propose(const ProposeBatch& batch, const ProposeOutput& out) override {
    trees_.Build(batch.items, out.drafts);
  }

  void Observe(const ObservedBatch& batch) override { head_.Observe(batch); }

 private:
  EagleProposer(const Setup& setup, const CreateContext& context)
      : kernels_(MakeKernels(context.device, setup.limits)),
        head_(setup.spec, setup.source, setup.limits.rows, context, *kernels_),
        trees_(head_, *kernels_, setup.limits, setup.target_ids, context) {
    spdlog::info("{} is {}", setup.source.Name(), Summarize(setup.spec));
    if (setup.tree_nodes > 0) {
      spdlog::info("It drafts trees of up to {} nodes, {} wide", setup.tree_nodes,
                   setup.limits.width);
    }
  }

  std::unique_ptr<Kernels> kernels_;
  Head head_;
  TreeBuilder trees_;
};

}  // namespace
}  // namespace outrider::eagle

OUTRIDER_PLUGIN(outrider::eagle::EagleProposer)
