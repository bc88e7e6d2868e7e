#include <fmt/core.h>

#include <optional>
#include <vector>

#include "loader.h"
#include "outrider/plugin.h"
#include "quant.pb.h"
#include "stored/stored_module.h"

namespace outrider::quant {
namespace {

// Either float weights are quantized as they load, or a checkpoint is read as it is stored.
struct Recipe {
  std::optional<Grouping> GroupingOf(const WeightModule& module) const {
    if (!stored) return at_load;
    const std::optional<Scheme> scheme = stored->SchemeOf(module.name);
    return scheme ? std::optional(scheme->grouping) : std::nullopt;
  }

  Module Read(const WeightRequest& request, const WeightModule& module) const {
    return stored ? ReadStoredModule(*stored, request, module)
                  : ReadFloatModule(request, module, at_load);
  }

  Grouping at_load;
  std::optional<StoredFormat> stored;
};

Recipe AtLoad(const Grouping& grouping, std::string_view stored_format) {
  if (stored_format.empty()) return {grouping};
  throw Error(
      fmt::format("the checkpoint is already quantized with {}, and cannot be quantized again",
                  StoredFormat(stored_format).method));
}

Recipe RecipeOf(const Int8Config& /*options*/, std::string_view stored_format) {
  return AtLoad({Coding::kInt8, kWholeRow}, stored_format);
}

Recipe RecipeOf(const Nf4Config& /*options*/, std::string_view stored_format) {
  return AtLoad({Coding::kNf4, 64}, stored_format);
}

Recipe RecipeOf(const Int4Config& options, std::string_view stored_format) {
  const int size = options.has_group_size() ? options.group_size() : 64;
  if (size != 32 && size != 64 && size != 128 && size != 256) {
    throw Error(fmt::format("group_size must be 32, 64, 128 or 256, not {}", size));
  }
  return AtLoad({Coding::kInt4, size}, stored_format);
}

Recipe RecipeOf(const Fp8Config& options, std::string_view stored_format) {
  const int size = options.has_group_size() ? options.group_size() : kWholeRow;
  if (size < 1 || size > kWholeRow || size % kLeastFp8Group != 0) {
    throw Error(fmt::format("group_size must be a multiple of {}, not {}", kLeastFp8Group, size));
  }
  if (stored_format.empty()) return {{Coding::kFp8, size, !options.weights_only()}};
  StoredFormat format(stored_format);
  format.RequireMethod("fp8");
  for (Rule& rule : format.rules) {
    if (rule.scheme && options.weights_only()) rule.scheme->grouping.fp8_activations = false;
  }
  return {.stored = std::move(format)};
}

Recipe RecipeOf(const CheckpointConfig& options, std::string_view stored_format) {
  const std::string& wanted = options.method();
  if (stored_format.empty()) {
    throw Error(
        fmt::format("the checkpoint is not quantized{}{}: config.json has no quantization_config. "
                    "fp8, int8, int4 and nf4 quantize a model as it loads",
                    wanted.empty() ? "" : " with ", wanted));
  }
  StoredFormat format(stored_format);
  if (!wanted.empty()) format.RequireMethod(wanted);
  return {.stored = std::move(format)};
}

template <typename OptionsT>
class RecipeQuantizer final : public Quantizer {
 public:
  using Options = OptionsT;

  static QuantizerNeeds Describe(const Options& options, const QuantizerDescribeContext& context) {
    const Recipe recipe = RecipeOf(options, context.stored_format);
    return Loader::Needs(
        context, [&](const WeightModule& module) { return recipe.GroupingOf(module); },
        recipe.stored && recipe.stored->Reorders());
  }

  RecipeQuantizer(const Options& options, const QuantizerContext& context)
      : recipe_(RecipeOf(options, context.stored_format)), loader_(context) {}

  std::unique_ptr<Linear> Load(const WeightRequest& request) override {
    std::vector<Module> modules;
    modules.reserve(request.stack.modules.size());
    for (const WeightModule& module : request.stack.modules) {
      modules.push_back(recipe_.Read(request, module));
    }
    return loader_.Load(request, modules);
  }

 private:
  Recipe recipe_;
  Loader loader_;
};

}  // namespace
}  // namespace outrider::quant

OUTRIDER_PLUGIN(outrider::quant::RecipeQuantizer<outrider::quant::Fp8Config>,
                outrider::quant::RecipeQuantizer<outrider::quant::Int8Config>,
                outrider::quant::RecipeQuantizer<outrider::quant::Int4Config>,
                outrider::quant::RecipeQuantizer<outrider::quant::Nf4Config>,
                outrider::quant::RecipeQuantizer<outrider::quant::CheckpointConfig>)
