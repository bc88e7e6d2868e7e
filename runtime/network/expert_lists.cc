#include "runtime/network/expert_lists.h"

namespace outrider::nn {
namespace {

enum WordOfPass { kRealRows, kReadShare, kFirstTileCount };

}  // namespace

ExpertLists::Layout::Layout(const Blueprint& blueprint, int rows) {
  const ExpertShape& shape = blueprint.summary.experts;
  if (shape.layers == 0) return;
  const ExpertRouting routing = {blueprint.own_experts.count, shape.count, shape.choices};
  const size_t pairs = static_cast<size_t>(rows) * shape.choices;
  // Each expert's last tile may have a single pair, and fewer rows have lower tiles.
  tile_experts = pairs + size_t{1} * routing.experts * routing.TileRows(static_cast<int>(pairs));
  pair_experts = tile_experts + pairs;
  weights = pair_experts + pairs;
  relay = weights + pairs + rows;
  of_pass = relay + RouterArgs::kRelayWords;
  end = of_pass + kFirstTileCount + shape.layers;
}

size_t ExpertLists::Bytes(const Blueprint& blueprint, int rows) {
  return Layout(blueprint, rows).end * sizeof(int32_t);
}

ExpertLists::ExpertLists(Device& device, const Blueprint& blueprint, int rows)
    : shape_(blueprint.summary.experts),
      own_(blueprint.own_experts),
      layout_(blueprint, rows),
      words_(device, layout_.end),
      start_of_pass_(layout_.end - layout_.of_pass) {
  for (const Mixture& mixture : blueprint.mixtures)
    renormalizes_.push_back(mixture.block.renormalize);
}

void ExpertLists::Prepare(int real_rows) {
  start_of_pass_[kRealRows] = real_rows;
  words_.Upload(start_of_pass_, layout_.of_pass);
}

ExpertRouting ExpertLists::Routing(int mixture) const {
  int32_t* const words = words_.Data();
  return {.experts = own_.count,
          .all_experts = shape_.count,
          .choices = shape_.choices,
          .pair_experts = words + layout_.pair_experts,
          .tile_experts = words + layout_.tile_experts,
          .tile_pairs = words + layout_.tile_pairs,
          .tiles_and_one = words + layout_.of_pass + kFirstTileCount + mixture};
}

RouterArgs ExpertLists::RouterOf(const op::Route& route, const Matrix& in, const Matrix& router,
                                 const Matrix& logits) const {
  return {.in = in,
          .router = router,
          .logits = logits,
          .relay = reinterpret_cast<uint32_t*>(words_.Data() + layout_.relay),
          .routing = Routing(route.mixture),
          .first_expert = own_.first,
          .renormalize = renormalizes_[route.mixture],
          .weighs_shared = route.weighs_shared,
          .real_rows = words_.Data() + layout_.of_pass + kRealRows,
          .weights = reinterpret_cast<float*>(words_.Data() + layout_.weights),
          .read_share = ReadShare(),
          .share_of_expert = 1.0F / static_cast<float>(own_.count * shape_.layers)};
}

ExpertSum ExpertLists::SumOf(const Matrix& parts, const Matrix& shared) const {
  return {parts, shared, reinterpret_cast<const float*>(words_.Data() + layout_.weights),
          shape_.choices};
}

float* ExpertLists::ReadShare() const {
  if (shape_.layers == 0) return nullptr;
  return reinterpret_cast<float*>(words_.Data() + layout_.of_pass + kReadShare);
}

}  // namespace outrider::nn
