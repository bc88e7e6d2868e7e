#include "runtime/network/builder.h"

#include <fmt/core.h>

#include <utility>

#include "outrider/error.h"
#include "runtime/network/expansions.h"

namespace outrider::nn {
namespace {

void RequirePositive(std::string_view owner, std::string_view size, int value) {
  if (value < 1) throw Error(fmt::format("{}: {} must be at least 1, not {}", owner, size, value));
}

// Checks what a Definition asks for, which may be a plugin's, and leaves the blocks to Expand.
class BlueprintBuilder final : public Builder {
 public:
  BlueprintBuilder(Blueprint& net, const TargetLayers& target) : net_(net), target_(target) {}

  Value Input(int width) override {
    RequirePositive("an input", "width", width);
    const Value input = net_.NewValue(width);
    net_.places.back().is_input = true;
    return input;
  }

  Value Embed(const Embedding& block) override {
    RequirePositive("an embedding", "vocabulary", block.vocabulary);
    RequirePositive("an embedding", "width", block.width);
    return Expand(net_, block);
  }

  Value Apply(const RmsNorm& block, Value in) override {
    if (net_.summary.norm_epsilon == 0) net_.summary.norm_epsilon = block.style.epsilon;
    const int weight = net_.AddVector({.modules = {{block.module, in.width}},
                                       .ending = "." + block.tensor,
                                       .offset = block.style.weight_offset,
                                       .factor = block.factor});
    return Transform(op::Normalize{weight, block.style.epsilon}, in);
  }

  Value Apply(const Projection& block, Value in) override {
    RequirePositive(block.module, "outputs", block.outputs);
    return Expand(net_, block, Readable(in));
  }

  Value Apply(const Attention& block, Value in) override {
    RequirePositive(block.module, "heads", block.heads);
    RequirePositive(block.module, "kv_heads", block.kv_heads);
    RequirePositive(block.module, "head_dim", block.head_dim);
    RequirePositive(block.module, "outputs", block.outputs);
    const size_t pairs = block.rope.frequencies.size();
    if (block.head_dim % 2 != 0 || std::cmp_greater(2 * pairs, block.head_dim)) {
      throw Error(
          fmt::format("{}: a head_dim of {} must be even, and hold the {} pairs that RoPE turns",
                      block.module, block.head_dim, pairs));
    }
    if (block.value_norm && !block.qk_norm)
      throw Error(block.module + ": value_norm needs qk_norm");
    Attention adjusted = block;
    adjusted.separate_queries |= in_target_layer_;
    return Expand(net_, adjusted, Readable(in));
  }

  Value Apply(const TargetAttention& block, Value in) override {
    RequirePositive(block.module, "heads", block.heads);
    RequirePositive(block.module, "outputs", block.outputs);
    if (!target_.last_attention)
      throw Error(block.module + " cannot read a target's KV, with no target");
    return Expand(net_, block, target_.last_attention(block.has_window), Readable(in));
  }

  Value Apply(const DeltaNet& block, Value in) override {
    return Expand(net_, block, Readable(in));
  }

  Value Apply(const GatedMlp& block, Value in) override {
    RequirePositive(block.module, "intermediate", block.intermediate);
    return Expand(net_, block, Readable(in));
  }

  Value Apply(const Experts& block, Value in, Value routed) override {
    RequirePositive(block.module, "intermediate", block.intermediate);
    if (block.shared_intermediate != 0)
      RequirePositive(block.module, "shared_intermediate", block.shared_intermediate);
    return Expand(net_, block, Readable(in), Readable(routed));
  }

  Value Apply(const Scale& block, Value in) override {
    return block.factor == 1 ? Readable(in) : Transform(op::ScaleAdd{block.factor}, in);
  }

  Value Apply(const StoredScale& block, Value in) override {
    net_.scalars.push_back(block.module);
    return Transform(op::ScaleAdd{.stored = static_cast<int>(net_.scalars.size()) - 1}, in);
  }

  Value Apply(const OutputHead& block, Value in) override {
    RequirePositive("an output head", "vocabulary", block.vocabulary);
    return Expand(net_, block, Readable(in));
  }

  Value Apply(const Squash& block, Value in, Value factor) override {
    if (factor.id != kNone && Readable(factor).width != in.width) {
      throw Error(fmt::format("cannot multiply {} columns by {}", in.width, factor.width));
    }
    return Transform(op::Squash{block.curve}, in, factor);
  }

  Value Apply(const Convolution& block, Value in, Value shifts) override {
    RequirePositive(block.module, "taps", block.taps);
    RequirePositive(block.module, "group", block.group);
    RequirePositive(block.module, "period", block.period);
    if (block.set < 0 || block.set >= block.sets)
      throw Error(
          fmt::format("{}: there is no set {} among {}", block.module, block.set, block.sets));
    const int weights = block.sets * block.taps * in.width;
    if (in.width % block.group != 0 || Readable(shifts).width != weights / block.group) {
      throw Error(fmt::format("{}: {} shifts are not one for each tap and each {} of {} columns",
                              block.module, shifts.width, block.group, in.width));
    }
    const int kernel = net_.AddVector(
        {{{block.module, weights}}, ".base_kernel", 0, {block.sets, block.taps, in.width}});
    return Transform(op::Convolve{kernel, block.set, block.taps, block.group, block.period}, in,
                     shifts);
  }

  Value Add(Value stream, Value update) override {
    if (stream.width != update.width) {
      throw Error(fmt::format("cannot add {} columns to {}", update.width, stream.width));
    }
    return Transform(op::ScaleAdd{}, update, Readable(stream));
  }

  Value Concatenate(std::span<const Value> parts) override {
    // The collectives need matrices with no gaps between their rows.
    if (net_.settings.shard.ranks > 1) throw Error("values cannot be joined on several ranks");
    int width = 0;
    for (const Value part : parts) width += Readable(part).width;
    RequirePositive("a concatenation", "width", width);
    const Value whole = net_.NewValue(width);
    int first = 0;
    for (Value part : parts) {
      if (net_.places[part.id].whole != kNone) part = Transform(op::ScaleAdd{}, part);
      net_.places[part.id].whole = whole.id;
      net_.places[part.id].first_column = std::exchange(first, first + part.width);
    }
    return whole;
  }

  Value Columns(Value whole, int first, int count) override {
    if (first < 0 || first % 8 != 0 || count < 1 || count > Readable(whole).width - first) {
      throw Error(fmt::format("cannot take {} columns from number {} on, of {}", count, first,
                              whole.width));
    }
    return net_.Columns(whole, first, count);
  }

  int AddPass(Pass pass) override {
    RequirePositive("a pass", "max_rows", pass.max_rows);
    for (const Value value : pass.given) Readable(value);
    for (const Value value : pass.wanted) PlaceOf(value);
    // As a wanted value, it lasts until the last block has read it.
    if (pass.kv_source.id != kNone) pass.wanted.push_back(Readable(pass.kv_source));
    net_.passes.push_back(std::move(pass));
    return static_cast<int>(net_.passes.size()) - 1;
  }

  void LeaveUnused(std::string prefix) override {
    net_.unused_prefixes.push_back(std::move(prefix));
  }

  Value TargetLayer(const std::string& prefix, Value stream) override {
    if (!target_.build_last)
      throw Error(prefix + " cannot be like a target's layer, with no target");
    in_target_layer_ = true;
    target_.build_last(Layer(*this, prefix, stream));
    in_target_layer_ = false;
    return stream;
  }

 private:
  const Place& PlaceOf(Value value) const {
    if (value.id < 0 || value.id >= std::ssize(net_.places) ||
        net_.places[value.id].width != value.width) {
      throw Error("a value is unset, or belongs to another network");
    }
    return net_.places[value.id];
  }

  Value Readable(Value value) const {
    if (PlaceOf(value).is_logits) throw Error("logits can only be wanted by a pass");
    return value;
  }

  Value Transform(const auto& kind, Value in, Value addend = {}) {
    return net_.Emit({kind, Readable(in), net_.NewValue(in.width), addend});
  }

  Blueprint& net_;
  const TargetLayers& target_;
  bool in_target_layer_ = false;
};

}  // namespace

Blueprint Build(const Definition& define, const BuildSettings& settings,
                const TargetLayers& target) {
  Blueprint blueprint = {.settings = settings};
  BlueprintBuilder builder(blueprint, target);
  define(builder);
  return blueprint;
}

}  // namespace outrider::nn
