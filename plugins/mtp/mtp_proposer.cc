// The multi-token prediction head of Qwen3.5 and its successors: one more layer like the target's,
// between the target's own embedding and output head.
#include <fmt/core.h>
#include <google/protobuf/text_format.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "assistant.h"
#include "head_files.h"
#include "mtp.pb.h"
#include "outrider/plugin.h"
#include "stepwise/proposer.h"

namespace outrider::mtp {
namespace {

using google::protobuf::Any;

ModelSource& SourceOf(const MtpConfig& options, const DescribeContext& context) {
  const ModelConfig& model = options.model();
  if (!model.path().empty()) return context.models.Open(model);
  if (model.has_quantizer() || model.has_kv_cache_dtype() || !model.revision().empty()) {
    throw Error("mtp: a model with settings of its own needs a path, which may be the target's");
  }
  return context.target_source;
}

// The tensors decide, since fine-tunes keep the key and drop the head. Dummy weights have only the
// key.
void RequireOneHead(ModelSource& source) {
  MtpConfigFile file;
  heads::ReadConfigKeys(source, file);
  const int declared =
      std::max(file.mtp_num_hidden_layers(), file.text_config().mtp_num_hidden_layers());
  const std::vector<std::string> names = source.OpenCheckpoint()->Names();
  const auto has = [&](std::string_view prefix) {
    return std::ranges::any_of(names, [&](const auto& name) { return name.starts_with(prefix); });
  };
  if (names.empty() ? declared < 1 : !has("mtp.")) {
    throw Error(fmt::format(
        "{} has no multi-token head for the method mtp: {}. Serve it without that method, or give "
        "a checkpoint that has the head as --speculative-model",
        source.Name(),
        declared < 1 ? "config.json has no mtp_num_hidden_layers"
                     : "config.json has mtp_num_hidden_layers, but no tensor is named mtp.*"));
  }
  if (names.empty() ? declared > 1 : has("mtp.layers.1.")) {
    throw Error(
        source.Name() +
        " has a multi-token head with mtp_num_hidden_layers above 1, which is not supported");
  }
}

// Reading the target's output matrix is most of the time of a guess.
std::optional<Any> OutputQuantizer(const MtpConfig& options, const DescribeContext& context) {
  constexpr int kLeastLayersOverCopy = 16;
  if (options.has_output_quantizer()) return options.output_quantizer();
  ModelSource& target = context.target_source;
  const ModelShape& shape = target.Shape();
  const int64_t copy = int64_t{shape.vocabulary} * shape.hidden;
  if (options.keep_precision() || context.device_kind != DeviceKind::kCuda || target.Ranks() > 1 ||
      !target.IsQuantized() || target.HasQuantizedHead() ||
      kLeastLayersOverCopy * copy > shape.layer_parameters) {
    return std::nullopt;
  }
  // Rescoring makes up for the largest groups, which are the quickest to read.
  Any quantizer;
  if (!google::protobuf::TextFormat::ParseFromString(
          "[type.googleapis.com/outrider.quant.Int4Config] { group_size: 256 }", &quantizer)) {
    throw Error("mtp: its copy of the output matrix needs the plugin quant, or set keep_precision");
  }
  return quantizer;
}

// It reads the target's state after the final norm, and for deeper guesses its own.
heads::Ports BuildHead(const ModelShape& target, const Any* output_quantizer, nn::Builder& net) {
  const nn::NormStyle style = {.epsilon = target.norm_epsilon, .weight_offset = 1};
  const nn::Value feature = net.Input(target.hidden);
  const nn::Value token = net.Embed({"", target.vocabulary, target.hidden});
  const std::array normed = {net.Apply(nn::RmsNorm{"mtp.pre_fc_norm_embedding", style}, token),
                             net.Apply(nn::RmsNorm{"mtp.pre_fc_norm_hidden", style}, feature)};
  const nn::Value mixed =
      net.Apply(nn::Projection{"mtp.fc", target.hidden}, net.Concatenate(normed));
  const nn::Value state =
      net.Apply(nn::RmsNorm{"mtp.norm", style}, net.TargetLayer("mtp.layers.0.", mixed));
  return {.taps = feature,
          .feature = feature,
          .next_feature = state,
          .logits = net.Apply(
              nn::OutputHead{
                  .vocabulary = target.vocabulary, .quantizer = output_quantizer, .rescores = true},
              state)};
}

heads::HeadDesign DesignOf(const MtpConfig& options, const DescribeContext& context) {
  const auto drafts = heads::DraftOptions::Of("mtp", options);
  ModelSource& source = SourceOf(options, context);
  if (IsAssistant(source)) {
    if (options.has_output_quantizer()) throw Error("mtp: an assistant takes no output_quantizer");
    return DesignAssistant(source, context.target_source, drafts);
  }
  RequireOneHead(source);
  const ModelShape& target = context.target_source.Shape();
  const bool is_elsewhere =
      !std::filesystem::equivalent(source.Folder(), context.target_source.Folder());
  const auto build = [&target, is_elsewhere,
                      quantizer = OutputQuantizer(options, context)](nn::Builder& net) {
    // The rest of another model is of no use.
    if (is_elsewhere) net.LeaveUnused("");
    return BuildHead(target, quantizer ? &*quantizer : nullptr, net);
  };
  std::vector<TokenId> tokens(target.vocabulary);
  std::iota(tokens.begin(), tokens.end(), 0);
  return {source, drafts, build, {kFinalStateTap}, std::move(tokens)};
}

class MtpProposer final : public heads::StepwiseProposer {
 public:
  using Options = MtpConfig;
  static constexpr const char* kMethod = "mtp";

  static bool Recognizes(ModelSource& draft, ModelSource& /*target*/) { return IsAssistant(draft); }

  static ProposerNeeds Describe(const Options& options, const DescribeContext& context) {
    return Needs(DesignOf(options, context), context);
  }

  MtpProposer(const Options& options, const CreateContext& context)
      : StepwiseProposer(DesignOf(options, context), context) {
    ModelSource& source = SourceOf(options, context);
    spdlog::info("The {} {} drafts", IsAssistant(source) ? "assistant" : "multi-token head of",
                 source.Name());
  }
};

}  // namespace
}  // namespace outrider::mtp

OUTRIDER_PLUGIN(outrider::mtp::MtpProposer)
