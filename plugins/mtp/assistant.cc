#include "assistant.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <string>
#include <vector>

#include "head_files.h"
#include "mtp.pb.h"
#include "outrider/error.h"

namespace outrider::mtp {
namespace {

struct Assistant {
  int vocabulary;
  int target_hidden;
  int hidden;
  int intermediate;
  int heads;
  nn::NormStyle norm;
  // For each layer.
  std::vector<bool> has_window;
  std::string output_head;
};

// Absent keys have transformers' defaults.
Assistant ReadAssistant(ModelSource& source, ModelSource& target) {
  AssistantConfigFile file;
  file.set_backbone_hidden_size(1536);
  file.set_tie_word_embeddings(true);
  AssistantConfigFile::Text& text = *file.mutable_text_config();
  text.set_vocab_size(262144);
  text.set_hidden_size(2304);
  text.set_intermediate_size(9216);
  text.set_num_hidden_layers(30);
  text.set_num_attention_heads(8);
  text.set_rms_norm_eps(1e-6F);
  text.set_hidden_activation("gelu_pytorch_tanh");
  AssistantConfigFile stated;
  heads::ReadConfigKeys(source, stated);
  file.MergeFrom(stated);

  const auto require = [&](bool holds, const std::string& problem) {
    if (!holds) throw Error((source.Folder() / "config.json").string() + ": " + problem);
  };
  const auto require_targets = [&](const char* key, int own, int theirs) {
    require(own == theirs,
            fmt::format("{} is {}, but {} has {}, so this assistant is for another model", key, own,
                        target.Name(), theirs));
  };
  const ModelShape& shape = target.Shape();
  require_targets("backbone_hidden_size", file.backbone_hidden_size(), shape.hidden);
  require_targets("vocab_size", text.vocab_size(), shape.vocabulary);
  if (text.has_sliding_window())
    require_targets("sliding_window", text.sliding_window(),
                    std::ranges::max(shape.attention.windows));
  require(!file.use_ordered_embeddings(),
          "use_ordered_embeddings is not supported, nor are the E2B and E4B sizes that have it");
  require(text.hidden_activation() == "gelu_pytorch_tanh",
          "hidden_activation must be gelu_pytorch_tanh");
  const int layers = text.num_hidden_layers();
  require(layers >= 1 && layers <= 4096, "num_hidden_layers must be from 1 to 4096");
  require(text.layer_types().empty() || text.layer_types_size() == layers,
          "layer_types must have an entry for each of num_hidden_layers");
  std::vector<bool> has_window;
  for (int layer = 0; layer < layers; ++layer) {
    const bool is_listed = layer < text.layer_types_size();
    const bool slides =
        is_listed ? text.layer_types(layer) == "sliding_attention" : (layer + 1) % 6 != 0;
    require(!is_listed || slides || text.layer_types(layer) == "full_attention",
            "layer_types may only list full_attention and sliding_attention");
    has_window.push_back(slides && layer + 1 < layers);
  }
  const bool has_head =
      !file.tie_word_embeddings() || source.OpenCheckpoint()->Has("lm_head.weight");
  return {shape.vocabulary,           shape.hidden,
          text.hidden_size(),         text.intermediate_size(),
          text.num_attention_heads(), {text.rms_norm_eps()},
          std::move(has_window),      has_head ? "lm_head" : "model.embed_tokens"};
}

heads::Ports BuildAssistant(const Assistant& spec, nn::Builder& net) {
  const auto norm = [&](const char* module) { return nn::RmsNorm{module, spec.norm}; };
  const nn::Value feature = net.Input(spec.target_hidden);
  const nn::Value token = net.Embed(
      {"", spec.vocabulary, spec.target_hidden, std::sqrt(static_cast<float>(spec.target_hidden))});
  nn::Value stream = net.Apply(nn::Projection{"pre_projection", spec.hidden},
                               net.Concatenate(std::array{token, feature}));
  for (size_t index = 0; index < spec.has_window.size(); ++index) {
    nn::Layer layer(net, fmt::format("model.layers.{}.", index), stream);
    layer.Residual(norm("input_layernorm"),
                   nn::TargetAttention{.module = "self_attn",
                                       .heads = spec.heads,
                                       .outputs = spec.hidden,
                                       .has_window = spec.has_window[index],
                                       .scale = 1,
                                       .query_norm = spec.norm},
                   norm("post_attention_layernorm"));
    layer.Residual(norm("pre_feedforward_layernorm"),
                   nn::GatedMlp{"mlp", spec.intermediate, nn::Activation::kGeluTanh},
                   norm("post_feedforward_layernorm"));
    stream = layer.Apply(nn::StoredScale{"layer_scalar"}, stream);
  }
  const nn::Value state = net.Apply(norm("model.norm"), stream);
  // It embeds with the target's table.
  net.LeaveUnused("model.embed_tokens.");
  return {.taps = feature,
          .feature = feature,
          .next_feature = net.Apply(nn::Projection{"post_projection", spec.target_hidden}, state),
          .logits = net.Apply(nn::OutputHead{spec.output_head, spec.vocabulary}, state)};
}

}  // namespace

bool IsAssistant(ModelSource& source) {
  ModelTypeFile file;
  heads::ReadConfigKeys(source, file);
  return file.model_type() == "gemma4_assistant" || file.model_type() == "gemma4_unified_assistant";
}

heads::HeadDesign DesignAssistant(ModelSource& source, ModelSource& target,
                                  const heads::DraftOptions& drafts) {
  const Assistant spec = ReadAssistant(source, target);
  std::vector<TokenId> tokens(spec.vocabulary);
  std::iota(tokens.begin(), tokens.end(), 0);
  return {.source = source,
          .options = drafts,
          .build = [spec](nn::Builder& net) { return BuildAssistant(spec, net); },
          .taps = {kFinalStateTap},
          .target_ids = std::move(tokens),
          .reads_target_kv = true};
}

}  // namespace outrider::mtp
