#include <utility>

#include "outrider/error.h"
#include "runtime/float_formats.h"
#include "runtime/network/expansions.h"

namespace outrider::nn {
namespace {

int AddTable(Blueprint& net, WeightModule module, int width) {
  net.tables.push_back({{std::move(module)}, width});
  return static_cast<int>(net.tables.size()) - 1;
}

float RoundedTo(DType type, float value) {
  if (type == DType::kBFloat16) return FromBFloat16(ToBFloat16(value));
  return type == DType::kFloat16 ? FromFloat16(ToFloat16(value)) : value;
}

// The first rows of the head's own matrix, or of a copy of the target's.
int CheaperTable(Blueprint& net, const OutputHead& block, int width) {
  if (block.tied || block.dropped_rows < 0 || net.settings.shard.ranks > 1) {
    throw Error("only an untied output head on one rank can be quantized by itself, or drop rows");
  }
  const WeightModule module = {block.module, block.vocabulary, {0, block.dropped_rows}};
  net.copies_head = block.module.empty();
  net.head_quantizer = block.quantizer;
  if (!net.copies_head) BiasOf(net, {module}, /*has_bias=*/false);
  return net.own_head = AddTable(net, module, width);
}

// Each rank scores its share of the vocabulary.
int OutputTable(Blueprint& net, const OutputHead& block, int width) {
  if (net.copies_head || net.head_quantizer != nullptr) {
    throw Error("an output head that is copied or quantized by itself must be a network's last");
  }
  if (block.dropped_rows != 0 || block.quantizer != nullptr) return CheaperTable(net, block, width);
  const Embedding& embedding = net.embedding;
  if (block.tied && (embedding.vocabulary != block.vocabulary || embedding.width != width)) {
    throw Error("a tied output head needs an earlier embedding of its shape");
  }
  if (!block.module.empty()) BiasOf(net, {{block.module, block.vocabulary}}, /*has_bias=*/false);
  const std::string& module = block.tied ? embedding.module : block.module;
  if (module.empty()) return kNone;
  const Shard& shard = net.settings.shard;
  for (int table = 0; shard.ranks == 1 && table < std::ssize(net.tables); ++table) {
    if (net.tables[table].modules.front().name == module) return table;
  }
  const int share = shard.VocabularyShare(block.vocabulary);
  const int table = AddTable(net, ModulePart(module, shard.rank, share, block.vocabulary), width);
  if (!block.tied) net.own_head = table;
  return table;
}

}  // namespace

// Rank 0 has all of it, so that tokens stay on its device.
Value Expand(Blueprint& net, const Embedding& block) {
  net.embedding = block;
  net.summary.vocabulary = block.vocabulary;
  net.summary.hidden = block.width;
  const Shard& shard = net.settings.shard;
  const Value rows = net.NewValue(block.width);
  if (shard.rank == 0) {
    const int table =
        block.module.empty() ? kNone : AddTable(net, {block.module, block.vocabulary}, block.width);
    if (block.bare) net.bare_tables.push_back(table);
    net.Emit({op::LookUp{table}, {}, rows});
  }
  if (shard.ranks > 1) net.Emit({op::Broadcast{}, rows, rows});
  if (block.scale == 1) return rows;
  const float scale = RoundedTo(net.settings.activation_type, block.scale);
  return net.Emit({op::ScaleAdd{scale}, rows, net.NewValue(block.width)});
}

Value Expand(Blueprint& net, const OutputHead& block, Value in) {
  net.summary.tied_embedding = block.tied;
  const Value logits = net.NewValue(block.vocabulary);
  net.places.back().is_logits = true;
  const int table = OutputTable(net, block, in.width);
  const bool rescores = block.rescores && net.copies_head && block.quantizer != nullptr;
  return net.Emit({op::Score{table, block.scale, block.soft_cap, rescores}, in, logits});
}

}  // namespace outrider::nn
