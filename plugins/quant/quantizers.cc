#include <fmt/core.h>

#include <vector>

#include "loader.h"
#include "outrider/plugin.h"
#include "quant.pb.h"
#include "stored_module.h"

namespace outrider::quant {
namespace {

Grouping GroupingOf(const Int8Config& /*options*/) { return {Coding::kInt8, kWholeRow}; }
Grouping GroupingOf(const Nf4Config& /*options*/) { return {Coding::kNf4, 64}; }

Grouping GroupingOf(const Int4Config& options) {
  const int size = options.has_group_size() ? options.group_size() : 64;
  if (size != 32 && size != 64 && size != 128 && size != 256) {
    throw Error(fmt::format("group_size must be 32, 64, 128 or 256, not {}", size));
  }
  return {Coding::kInt4, size};
}

// Quantizes float weights as they load.
template <typename OptionsT>
class LoadTimeQuantizer final : public Quantizer {
 public:
  using Options = OptionsT;

  static QuantizerNeeds Describe(const Options& options, const QuantizerDescribeContext& context) {
    if (!context.stored_format.empty()) {
      throw Error(
          fmt::format("the checkpoint is already quantized with {}, and cannot be quantized again",
                      StoredFormat(context.stored_format).method));
    }
    return Loader::Needs(
        context, [&](const WeightModule&) { return GroupingOf(options); }, /*reorders=*/false);
  }

  LoadTimeQuantizer(const Options& options, const QuantizerContext& context)
      : grouping_(GroupingOf(options)), loader_(context) {}

  std::unique_ptr<Linear> Load(const WeightRequest& request) override {
    std::vector<Module> modules;
    modules.reserve(request.stack.modules.size());
    for (const WeightModule& module : request.stack.modules) {
      modules.push_back(ReadFloatModule(request, module, grouping_));
    }
    return loader_.Load(modules, request.stack.inputs);
  }

 private:
  Grouping grouping_;
  Loader loader_;
};

class CheckpointQuantizer final : public Quantizer {
 public:
  using Options = CheckpointConfig;

  static QuantizerNeeds Describe(const Options& options, const QuantizerDescribeContext& context) {
    const StoredFormat format = ReadFormat(options, context);
    const auto grouping_of = [&](const WeightModule& module) {
      const std::optional<Scheme> scheme = format.SchemeOf(module.name);
      return scheme ? std::optional(scheme->grouping) : std::nullopt;
    };
    return Loader::Needs(context, grouping_of, format.reorders);
  }

  CheckpointQuantizer(const Options& options, const QuantizerContext& context)
      : format_(ReadFormat(options, context)), loader_(context) {}

  std::unique_ptr<Linear> Load(const WeightRequest& request) override {
    std::vector<Module> modules;
    modules.reserve(request.stack.modules.size());
    for (const WeightModule& module : request.stack.modules) {
      modules.push_back(ReadStoredModule(format_, request, module));
    }
    return loader_.Load(modules, request.stack.inputs);
  }

 private:
  static StoredFormat ReadFormat(const Options& options, const QuantizerDescribeContext& context) {
    const std::string& wanted = options.method();
    if (context.stored_format.empty()) {
      throw Error(fmt::format(
          "the checkpoint is not quantized{}{}: config.json has no quantization_config. "
          "int8, int4 and nf4 quantize a model as it loads",
          wanted.empty() ? "" : " with ", wanted));
    }
    StoredFormat format(context.stored_format);
    if (!wanted.empty() && wanted != format.method) {
      throw Error(
          fmt::format("the checkpoint is quantized with {}, not {}", format.method, wanted));
    }
    return format;
  }

  StoredFormat format_;
  Loader loader_;
};

}  // namespace
}  // namespace outrider::quant

OUTRIDER_PLUGIN(outrider::quant::LoadTimeQuantizer<outrider::quant::Int8Config>,
                outrider::quant::LoadTimeQuantizer<outrider::quant::Int4Config>,
                outrider::quant::LoadTimeQuantizer<outrider::quant::Nf4Config>,
                outrider::quant::CheckpointQuantizer)
