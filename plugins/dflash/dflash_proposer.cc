#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <functional>

#include "backbone.h"
#include "dflash.pb.h"
#include "guesser.h"
#include "outrider/plugin.h"

namespace outrider::dflash {
namespace {

// More blocks than fit take turns. By then a pass costs about as much for each row as a larger one.
constexpr int kMostBlockRows = 256;

template <typename T>
T InRange(const char* field, T value, T least, T most) {
  if (value >= least && value <= most) return value;
  throw Error(fmt::format("dflash: {} must be from {} to {}, not {}", field, least, most, value));
}

// Whether its layers save as much memory in 8 bits as a copy of the target's head would take.
bool AffordsHead(const DrafterSpec& spec) {
  // In bytes for each column of the hidden state.
  const ModelShape& shape = spec.shape;
  const int layer =
      3 * shape.intermediate + 2 * (shape.attention.QueryWidth() + shape.attention.KvWidth());
  const int quantizer_scratch = 4 * shape.intermediate;
  return spec.own_output || shape.Layers() * layer - quantizer_scratch >= spec.DraftVocabulary();
}

// In 16 bits, a drafter's pass would take over a third as long as a quantized target's.
DFlashConfig WithDefaultQuantizers(DFlashConfig options, const DrafterSpec& spec,
                                   const DescribeContext& context) {
  ModelSource& target = context.target_source;
  if (options.keep_precision() || !target.IsQuantized() ||
      context.models.Open(options.model()).IsQuantized()) {
    return options;
  }
  google::protobuf::Any& quantizer = *options.mutable_model()->mutable_quantizer();
  quantizer.set_type_url(fmt::format("type.googleapis.com/outrider.quant.{}Config",
                                     context.device_kind == DeviceKind::kCuda ? "Fp8" : "Int8"));
  if (!options.has_output_quantizer() && !target.HasQuantizedHead() && AffordsHead(spec))
    *options.mutable_output_quantizer() = quantizer;
  return options;
}

Setup MakeSetup(const DFlashConfig& given, const DescribeContext& context) {
  DrafterSpec spec = ReadDrafterSpec(context.models.Open(given.model()), context.target_source,
                                     std::vector<int>(given.taps().begin(), given.taps().end()));
  const DFlashConfig options = WithDefaultQuantizers(given, spec, context);
  Setup setup = {context.models.Open(options.model())};
  if (options.has_output_quantizer()) setup.output_quantizer = options.output_quantizer();
  if (options.has_tree()) {
    const DFlashConfig::Tree& tree = options.tree();
    setup.tree_nodes =
        InRange("tree.nodes", tree.has_nodes() ? tree.nodes() : 32, 2, kMaxDraftNodes);
    setup.width = InRange("tree.width", tree.has_width() ? tree.width() : 8, 1, kMostWidth);
  }
  if (options.has_noise_weight())
    setup.noise_weight = InRange("noise_weight", options.noise_weight(), 0.0F, 1.0F);
  if (options.has_max_model_len()) InRange("max_model_len", options.max_model_len(), 1, INT32_MAX);

  if (options.has_output_tokens()) {
    const int tokens = options.output_tokens();
    if (tokens < 8 || tokens % 8 != 0)
      throw Error(
          fmt::format("dflash: output_tokens must be a positive multiple of 8, not {}", tokens));
    spec.DraftAmong(tokens);
  }
  const PassLimits& pass = context.limits.pass;
  const int blocks = std::min(pass.requests, kMostBlockRows / spec.block);
  const int depth = std::min(spec.Depth(), context.limits.draft_depth);
  setup.rows = {pass.rows, blocks, std::min(blocks * depth, pass.logit_rows)};
  setup.spec = std::move(spec);
  return setup;
}

// It follows the rows that the target computes, whoever drafts, so chunking, preemption and pauses
// leave it nothing to catch up on.
class DFlashProposer final : public Proposer {
 public:
  using Options = DFlashConfig;
  static constexpr const char* kMethod = "dflash";

  static bool Recognizes(ModelSource& draft, ModelSource& /*target*/) {
    return IsBlockDrafter(draft);
  }

  static ProposerNeeds Describe(const Options& options, const DescribeContext& context) {
    const Setup setup = MakeSetup(options, context);
    MemoryNeeds memory = Backbone::Needs(setup, context);
    memory += Guesser::Needs(setup, context);
    return {.memory = memory,
            .max_depth = setup.spec.Depth(),
            .max_tree_nodes = setup.tree_nodes,
            .context = options.max_model_len(),
            .taps = setup.spec.taps,
            .observes_on_demand = true,
            .borrows_pages = true,
            .spare_pages = setup.rows.blocks * PagesFor(setup.spec.block)};
  }

  DFlashProposer(const Options& options, const CreateContext& context)
      : setup_(MakeSetup(options, context)), backbone_(setup_, context), guesser_(setup_, context) {
    spdlog::info("{} is {}", setup_.source.Name(), Summarize(setup_.spec));
    if (const int depth = context.limits.draft_depth; depth < setup_.spec.Depth()) {
      spdlog::info(
          "Drafts stop at {} tokens, though its pass gives more: see --num-speculative-tokens",
          depth);
    }
  }

  void Propose(const ProposeBatch& batch, const ProposeOutput& out) override {
    std::vector<const ProposeItem*> items;
    for (const ProposeItem& item : batch.items) items.push_back(&item);
    std::ranges::stable_sort(items, std::greater(), &ProposeItem::depth);
    const size_t most = setup_.rows.blocks;
    for (std::span rest(items); !rest.empty();) {
      const auto turn = rest.first(std::min(rest.size(), most));
      guesser_.Guess(batch, turn, backbone_.Draft(turn), out.drafts);
      rest = rest.subspan(turn.size());
    }
  }

  void Observe(const ObservedBatch& batch) override { backbone_.Observe(batch); }

 private:
  Setup setup_;
  Backbone backbone_;
  Guesser guesser_;
};

}  // namespace
}  // namespace outrider::dflash

OUTRIDER_PLUGIN(outrider::dflash::DFlashProposer)
