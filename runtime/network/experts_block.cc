#include <fmt/core.h>

#include <tuple>
#include <utility>

#include "outrider/error.h"
#include "runtime/network/expansions.h"
#include "runtime/network/expert_tensors.h"
#include "runtime/routing.h"

namespace outrider::nn {
namespace {

void CheckExpertSizes(const Experts& block, const ExpertShape& earlier) {
  if (block.count < 1 || block.count > kMostExperts) {
    throw Error(fmt::format("{}: a layer must have 1 to {} experts, not {}", block.module,
                            kMostExperts, block.count));
  }
  if (const int most = std::min(block.count, kMostChoices);
      block.choices < 1 || block.choices > most) {
    throw Error(fmt::format("{}: a token must choose 1 to {} experts, not {}", block.module, most,
                            block.choices));
  }
  if (earlier.layers > 0 && std::tie(block.count, block.choices, block.intermediate) !=
                                std::tie(earlier.count, earlier.choices, earlier.intermediate)) {
    throw Error(block.module + ": all of a network's Experts blocks must have the same sizes");
  }
}

// Cutting every expert loads the ranks evenly, however few rows there are.
bool CutsEachExpert(const Shard& shard, const Experts& block) {
  return shard.ranks == 1 ||
         (!shard.expert_parallel && block.intermediate % (shard.ranks * kColumnStep) == 0 &&
          shard.CutsInputs(block.intermediate / shard.ranks));
}

// Sets which are this rank's, and returns the stacks of their gate and up, and of their down.
std::pair<WeightStack, WeightStack> OwnExperts(Blueprint& net, const Experts& block, int width) {
  const Shard& shard = net.settings.shard;
  const bool cuts = CutsEachExpert(shard, block);
  const int count = cuts ? block.count : shard.Share(block.module + "'s experts", block.count);
  net.own_experts = {cuts ? 0 : shard.rank * count, count};
  const int own = block.intermediate / (cuts ? shard.ranks : 1);
  const Cut cut = cuts ? CutAround(shard.rank, own, block.intermediate) : Cut();
  WeightStack gate_up = {.inputs = width, .experts = count, .choices = block.choices};
  WeightStack down = {.inputs = own, .input_cut = cut, .experts = count, .choices = block.choices};
  for (int expert = 0; expert < count; ++expert) {
    const std::string prefix =
        fmt::format("{}.experts.{}.", block.module, net.own_experts.first + expert);
    if (block.clamped_swiglu) {
      gate_up.modules.push_back(
          {prefix + kInterleavedGateUp, 2 * own, {2 * cut.before, 2 * cut.after}});
    } else {
      gate_up.modules.push_back({prefix + block.gate, own, cut});
      gate_up.modules.push_back({prefix + block.up, own, cut});
    }
    down.modules.push_back({prefix + block.down, width});
  }
  return {std::move(gate_up), std::move(down)};
}

Value MultiplyRouted(Blueprint& net, WeightStack stack, Value in, Value logits) {
  const int outputs = OutputsOf(stack) / stack.experts;
  const Value out = net.Emit({op::Multiply{static_cast<int>(net.matrices.size())}, in,
                              net.NewValue(outputs, stack.choices), logits});
  net.matrices.push_back(std::move(stack));
  return out;
}

Value WithExpertBias(Blueprint& net, int bias, Value pairs) {
  return bias == kNone ? pairs : net.Emit({op::AddExpertBias{bias}, pairs, pairs});
}

// Returns each pair's result, or this rank's term of it.
Value ApplyExperts(Blueprint& net, const Experts& block, Value in, Value logits) {
  auto [gate_up, down] = OwnExperts(net, block, in.width);
  const int first_bias = BiasOf(net, gate_up.modules, block.bias);
  // Of the ranks that cut an expert, the first adds it.
  const int last_bias =
      block.bias && down.input_cut.before > 0 ? kNone : BiasOf(net, down.modules, block.bias);
  const Value both = MultiplyRouted(net, std::move(gate_up), in, logits);
  const Value gated = net.NewValue(down.inputs, block.choices);
  if (block.clamped_swiglu) {
    net.Emit({op::ClampedSwiglu{first_bias}, both, gated});
  } else {
    net.Emit({op::Gate{block.activation}, WithExpertBias(net, first_bias, both), gated});
  }
  return WithExpertBias(net, last_bias, MultiplyRouted(net, std::move(down), gated, logits));
}

struct SharedExpert {
  Value result;
  // Whether it goes into this rank's term of the sum.
  bool counts_here = false;
};

SharedExpert AddSharedExpert(Blueprint& net, const Experts& block, Value in) {
  if (block.shared_intermediate == 0) return {};
  const GatedMlp mlp = {block.module + ".shared_expert", block.shared_intermediate,
                        block.activation};
  const Value gated = GatedShare(net, mlp, in);
  const Projection down = {mlp.module + ".down_proj", in.width};
  const Shard& shard = net.settings.shard;
  if (!shard.CutsInputs(gated.width)) return {Merge(net, down, gated), shard.rank == 0};
  BiasOf(net, {{down.module, down.outputs}}, /*has_bias=*/false);
  return {MultiplyOwnInputs(net, down, gated), true};
}

}  // namespace

Value Expand(Blueprint& net, const Experts& block, Value in, Value routed) {
  ExpertShape& shape = net.summary.experts;
  CheckExpertSizes(block, shape);
  const SharedExpert shared = AddSharedExpert(net, block, in);

  WeightStack router = {{{block.module + "." + block.router, block.count}}, routed.width};
  op::Route route = {shape.layers, shared.counts_here, BiasOf(net, router.modules, block.bias)};
  if (!block.scales.empty())
    route.scales = net.AddVector({{{block.module, block.count}}, "." + block.scales});
  if (block.shared_intermediate > 0) {
    router.modules.push_back({block.module + ".shared_expert_gate", 1});
    BiasOf(net, {router.modules.back()}, /*has_bias=*/false);
  }
  const Value logits = net.NewValue(OutputsOf(router));
  net.places.back().is_logits = true;
  net.Emit({route, routed, logits});
  net.mixtures.push_back({block, std::move(router), static_cast<int>(net.matrices.size())});

  const Value parts = ApplyExperts(net, block, in, logits);
  const Value out = net.Emit({op::SumExperts{}, parts, net.NewValue(in.width), shared.result});
  if (net.settings.shard.ranks > 1) net.Emit({op::SumOverRanks{}, out, out});

  const int64_t parameters = int64_t{3} * block.count * block.intermediate * in.width;
  shape = {block.count, block.choices, block.intermediate, shape.layers + 1,
           shape.parameters + parameters};
  net.summary.layer_parameters += parameters + int64_t{logits.width} * routed.width;
  return out;
}

}  // namespace outrider::nn
