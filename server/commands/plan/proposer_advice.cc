#include "server/commands/plan/proposer_advice.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "runtime/parallel/shard.h"
#include "server/commands/plan/variants.h"
#include "server/setup/flags/plugin_options.h"
#include "server/setup/flags/speculation_flags.h"

namespace outrider::plan {
namespace {

// The usual sizes of a target, in draft models.
constexpr double kLeastRatio = 8;
constexpr double kMostRatio = 12;
constexpr double kBytesPerDenseWeight = 2;

double TableParameters(const ModelShape& shape) {
  return static_cast<double>(shape.vocabulary) * shape.hidden;
}

double EmbeddingParameters(const ModelShape& shape) {
  return shape.tied_embedding ? 0 : TableParameters(shape);
}

double Parameters(const ModelShape& shape) {
  return TableParameters(shape) + EmbeddingParameters(shape) +
         static_cast<double>(shape.layer_parameters);
}

// `cost` has layers like those of `shape` and nothing else, all in one format.
PassCost WithExperts(PassCost cost, const ModelShape& shape) {
  const double share =
      static_cast<double>(shape.experts.parameters) / static_cast<double>(shape.layer_parameters);
  cost.expert_bytes = share * cost.weight_bytes;
  cost.expert_parameters = share * cost.parameters;
  cost.experts = shape.experts;
  return cost;
}

PassCost WithOutputHead(PassCost cost, const ModelShape& shape, int gpus) {
  cost.weight_bytes += kBytesPerDenseWeight * TableParameters(shape) / gpus;
  cost.parameters += TableParameters(shape) / gpus;
  return cost;
}

PassCost CostOfModel(const ModelShape& shape, const Footprint& part, int ranks) {
  const int gpus = part.is_spread ? ranks : 1;
  const double tables = TableParameters(shape) + EmbeddingParameters(shape);
  const PassCost layers = {.weight_bytes = (part.weights - kBytesPerDenseWeight * tables) / gpus,
                           .parameters = static_cast<double>(shape.layer_parameters) / gpus,
                           .kv_bytes_per_token = part.kv_per_token_on_one_gpu,
                           .layers = shape.Layers(),
                           .state_bytes = part.state};
  return WithOutputHead(WithExperts(layers, shape), shape, gpus);
}

std::string DescribeSize(const ModelShape& draft, const ModelShape& target) {
  const double ratio = std::round(10 * Parameters(target) / Parameters(draft)) / 10;
  return fmt::format(
      "Size: 1:{:.1f} of the target, {:.2f}B to {:.2f}B parameters. The usual is 1:{} to 1:{}{}.",
      ratio, Parameters(draft) / 1e9, Parameters(target) / 1e9, kLeastRatio, kMostRatio,
      ratio < kLeastRatio  ? "; a larger draft costs more for each guess"
      : ratio > kMostRatio ? "; a smaller draft tends to be accepted less"
                           : "");
}

// The proposer has compared them by now, and would have thrown.
std::string DescribeTokenizers(ModelSource& draft, ModelSource& target) {
  for (ModelSource* source : {&target, &draft}) {
    if (!source->GetVocabulary().empty()) continue;
    const int ours = draft.Shape().vocabulary;
    const int theirs = target.Shape().vocabulary;
    return fmt::format(
        "Tokenizers: not checked, since {} has no tokenizer.json. {}", source->Name(),
        ours == theirs
            ? "Their vocabularies are of one size."
            : fmt::format("The sizes of their vocabularies differ, {} in the draft and {} in "
                          "the target, so they may not agree.",
                          ours, theirs));
  }
  return "Tokenizers: they agree.";
}

PassCost CostOfTarget(const Planned& planned) {
  const ModelConfig& model = planned.config.model();
  PassCost cost = CostOfModel(planned.models.Open(model).Shape(), planned.capacity.parts.front(),
                              model.tensor_parallel_size());
  cost.kv_bytes_per_token *= planned.capacity.facts.windows.KeptShare(planned.request_tokens);
  return cost;
}

BreakEvenAt EstimateAt(const Planned& planned, const PassCost& draft, int requests, int depth) {
  const Load load = {requests, planned.request_tokens, depth};
  return {load, EstimateBreakEven(CostOfTarget(planned), draft, planned.card, load)};
}

std::vector<BreakEvenAt> EstimateByLoad(const Planned& planned, const PassCost& draft) {
  const Limits& limits = planned.capacity.facts.limits;
  const int most =
      std::clamp(planned.capacity.Requests(planned.request_tokens), 1, limits.pass.requests);
  std::vector<BreakEvenAt> estimates;
  for (const int requests : std::set{1, std::min(16, most), std::min(64, most), most}) {
    for (const int depth : std::set{1, (limits.draft_depth + 1) / 2, limits.draft_depth})
      estimates.push_back(EstimateAt(planned, draft, requests, depth));
  }
  return estimates;
}

// Each guess also reads the target's output matrix, or the head's copy of it. `cost` is of all that
// the head has loaded.
PassCost CostOfOwnHead(const Planned& planned, int index, PassCost cost) {
  const ModelShape& target = planned.models.Open(planned.config.model()).Shape();
  const int ranks = planned.config.model().tensor_parallel_size();
  Config borrowing = planned.config;
  google::protobuf::Any& options = *borrowing.mutable_proposers(index);
  SetOption(options, "keep_precision", "true");
  SetInnerOptions(options, "output_quantizer", {});
  const Capacity bare =
      PlanCapacity(borrowing, planned.plugins, planned.models, planned.card, ranks);
  const double copy = cost.weight_bytes - bare.parts[index + 1].weights_on_one_gpu;
  cost.weight_bytes -= copy;
  cost.parameters = cost.weight_bytes / kBytesPerDenseWeight;
  cost = WithOutputHead(WithExperts(cost, target), target, copy > 0 ? 1 : std::max(ranks, 1));
  if (copy > 0) cost.weight_bytes += copy - kBytesPerDenseWeight * TableParameters(target);
  return cost;
}

std::vector<DraftPlacement> ComparePlacements(const Planned& planned, int index,
                                              const ModelShape& draft) {
  const int all = planned.config.model().tensor_parallel_size();
  if (all == 1) return {};
  std::vector<DraftPlacement> placements;
  for (const int ranks : {1, all}) {
    if (!Divides(ranks, draft)) continue;
    Config config = planned.config;
    SetOption(*config.mutable_proposers(index), "model.tensor_parallel_size",
              fmt::to_string(ranks));
    const Capacity capacity =
        PlanCapacity(config, planned.plugins, planned.models, planned.card, all);
    const Footprint& part = capacity.parts[index + 1];
    placements.push_back(
        {ranks, part.is_spread == planned.capacity.parts[index + 1].is_spread,
         part.weights_on_one_gpu, capacity,
         EstimateAt(planned, CostOfModel(draft, part, all), 1, capacity.facts.limits.draft_depth)});
  }
  return placements;
}

}  // namespace

std::string DescribeExperts(const ModelShape& shape, const Footprint& part) {
  const ExpertShape& experts = shape.experts;
  const double idle = 1 - experts.ShareChosenBy(1);
  const PassCost cost = CostOfModel(shape, part, /*ranks=*/1);
  return fmt::format(
      "A token has {} of each layer's {} experts: {:.1f}B of the {:.1f}B parameters are active, "
      "and "
      "one row reads about {:.1f} GB. More rows read more, drafts too.",
      experts.choices, experts.count,
      (Parameters(shape) - idle * static_cast<double>(experts.parameters)) / 1e9,
      Parameters(shape) / 1e9, (cost.weight_bytes - idle * cost.expert_bytes) / 1e9);
}

ProposerAdvice AdviseOnProposer(const Planned& planned, int index) {
  const int ranks = planned.config.model().tensor_parallel_size();
  ModelSource& target = planned.models.Open(planned.config.model());
  const Footprint& part = planned.capacity.parts[index + 1];
  const std::optional<ModelConfig> model = ModelOf(planned.config.proposers(index));
  ProposerAdvice advice = {part.owner, model ? model->path() : ""};

  PassCost cost = {part.weights_on_one_gpu, part.weights_on_one_gpu / kBytesPerDenseWeight,
                   part.kv_per_token_on_one_gpu, part.weights > 0 ? 1 : 0,
                   HasType(planned.config.proposers(index), kDFlash)};
  // An assistant has no KV, and an output matrix of its own.
  if (HasType(planned.config.proposers(index), kMtp) && part.kv_per_token_on_one_gpu > 0) {
    cost = CostOfOwnHead(planned, index, cost);
  } else if (model && HasType(planned.config.proposers(index), kDraftModel)) {
    ModelSource& draft = planned.models.Open(*model);
    cost = CostOfModel(draft.Shape(), part, ranks);
    advice.notes = {DescribeSize(draft.Shape(), target.Shape()), DescribeTokenizers(draft, target)};
    advice.placements = ComparePlacements(planned, index, draft.Shape());
  } else if (model && planned.capacity.facts.proposers[index].reads_hidden_states) {
    advice.notes = {
        fmt::format(
            "Size: 1:{:.0f} of the target's weights. The usual 1:{} to 1:{} is for draft models.",
            planned.capacity.parts.front().weights / part.weights, kLeastRatio, kMostRatio),
        "Tokenizers: a head uses the target's, and its shape suits the target."};
    if (model->load_format() == ModelConfig::DUMMY) {
      advice.notes.emplace_back(
          "Its tensors were not read. If they include an embedding of its own, it takes more.");
    }
  }
  advice.break_even = EstimateByLoad(planned, cost);
  return advice;
}

}  // namespace outrider::plan
