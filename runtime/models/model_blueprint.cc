#include "runtime/models/model_blueprint.h"

#include <fmt/core.h>

#include <algorithm>
#include <string>

#include "outrider/model.h"
#include "runtime/checkpoint/config_file.h"
#include "runtime/checkpoint/model_config.h"
#include "runtime/checkpoint/weight_files.h"
#include "runtime/models/family_list.h"
#include "runtime/network/builder.h"

namespace outrider {
namespace {

using models::Family;

// A config saved without its model has a model_type and no architectures.
JsonField NameOfFamily(const JsonField& config) {
  const JsonField architectures = config["architectures"];
  if (config["model_type"].IsSet() && architectures.ItemsIfSet().empty())
    return config["model_type"];
  if (architectures.Items().empty()) architectures.FailExpecting("a list of one name");
  return architectures.Items().front();
}

const Family* FamilyNamed(const JsonField& name) {
  const auto* const found = std::ranges::find_if(models::kFamilies, [&](const Family* family) {
    return name.String() == family->architecture || name.String() == family->model_type;
  });
  return found == models::kFamilies.end() ? nullptr : *found;
}

bool Generates(const JsonField& name) {
  return name.String().ends_with("ForConditionalGeneration") ||
         name.String().ends_with("ForCausalLM");
}

const Family& FindFamily(const JsonField& config) {
  const JsonField name = NameOfFamily(config);
  if (const Family* family = FamilyNamed(name)) return *family;
  // The text of a multimodal model, saved alone, may keep the whole model's architecture.
  const JsonField type = config["model_type"];
  if (name.String().ends_with("ForConditionalGeneration") && type.IsString() &&
      type.String().ends_with("_text")) {
    if (const Family* family = FamilyNamed(type)) return *family;
  }
  std::string supported;
  for (const Family* family : models::kFamilies) {
    supported += fmt::format("{}{} or {}", supported.empty() ? "" : ", ", family->architecture,
                             family->model_type);
  }
  name.FailExpecting(fmt::format("a supported architecture ({})", supported));
}

// A multimodal model keeps its language model's keys apart. A classifier may do so too, but its
// output is no text.
JsonField TextSection(const JsonField& root) {
  const JsonField text = root["text_config"];
  if (!text.IsObject()) return root;
  const JsonField name = NameOfFamily(root);
  if (FamilyNamed(name) != nullptr) return root["hidden_size"].IsSet() ? root : text;
  return root["architectures"].ItemsIfSet().empty() || Generates(name) ? text : root;
}

// Each of these changes a whole model's results in transformers or in vLLM.
void RefuseUnsupportedVariants(const JsonField& config) {
  if (const JsonField causal = config["is_causal"]; !causal.Boolean(true)) {
    causal.FailExpecting("true, since no token may see later ones");
  }
  if (const JsonField scale = config["logit_scale"]; scale.Number(-1e30, 1e30, 1) != 1) {
    scale.FailExpecting("1, since logits are not scaled");
  }
  if (const JsonField scaling = config["llama_4_scaling"]; scaling.IsSet()) {
    scaling.Fail("scales queries by their position, which is not supported");
  }
}

void RefuseOtherWeightFiles(const JsonField& config) {
  const JsonField weights = config["transformers_weights"];
  if (weights.IsSet() && std::ranges::none_of(kWeightFiles, [&](const WeightFiles& files) {
        return weights.String() == files.single || weights.String() == files.index;
      })) {
    weights.FailExpecting("model.safetensors or its index, since no other name is looked for");
  }
}

nn::Blueprint BuildFamily(const Family& family, const JsonField& root, const JsonField& config,
                          const ModelRequest& request) {
  // A stored head that differs wins anyway, so either place may say that they are tied.
  const bool tied = config["tie_word_embeddings"].Boolean(family.usually_tied) ||
                    root["tie_word_embeddings"].Boolean(false);
  const TensorLayout layout = request.layout.value_or(TensorLayout{.tied = tied});
  int context = 0;
  const auto define = [&](nn::Builder& net) {
    models::Decoder decoder(net, layout);
    family.build(config, decoder);
    context = decoder.Context();
    nn::Pass pass = {.wanted = {decoder.Tap(kFinalStateTap)}, .max_rows = request.max_rows};
    for (const int tap : request.taps) pass.wanted.push_back(decoder.Tap(tap));
    net.AddPass(std::move(pass));
  };
  nn::Blueprint blueprint = nn::Build(define, request.settings);
  blueprint.summary.architecture = family.architecture;
  blueprint.summary.context = context;
  blueprint.summary.stored_type = ReadStoredType(root);
  return blueprint;
}

}  // namespace

nn::Blueprint ReadModelBlueprint(const std::filesystem::path& folder, std::string_view overrides,
                                 const ModelRequest& request) {
  const ConfigFile file(folder, overrides);
  const JsonField config = TextSection(file.Root());
  const Family& family = FindFamily(config);
  RefuseUnsupportedVariants(config);
  RefuseOtherWeightFiles(file.Root());
  return BuildFamily(family, file.Root(), config, request);
}

void BuildLikeLastLayer(const std::filesystem::path& folder, std::string_view overrides,
                        const nn::Layer& layer) {
  const int index = ReadModelBlueprint(folder, overrides, {}).last_attention_layer;
  const ConfigFile file(folder, overrides);
  const JsonField config = TextSection(file.Root());
  const TensorLayout layout;
  const auto define = [&](nn::Builder& discarded) {
    models::Decoder decoder(discarded, layout);
    decoder.Divert(index, layer);
    FindFamily(config).build(config, decoder);
  };
  nn::Build(define, {});
}

ModelShape ReadModelShape(const std::filesystem::path& folder, std::string_view overrides) {
  return ReadModelBlueprint(folder, overrides, {}).summary;
}

ModelShape ReadLlamaShape(const std::filesystem::path& folder, std::string_view overrides,
                          const std::string& section) {
  const ConfigFile file(folder, overrides);
  const JsonField config = section.empty() ? file.Root() : file.Root()[section];
  if (!config.IsObject()) config.FailExpecting("an object");
  if (models::CommonKeys(config, {}).mlp.activation != nn::Activation::kSilu) {
    config["hidden_act"].FailExpecting("silu, as a Llama's");
  }
  return BuildFamily(models::kLlama, file.Root(), config, {}).summary;
}

bool OverflowsFloat16(const ModelShape& shape) {
  return std::ranges::any_of(models::kFamilies, [&](const models::Family* family) {
    return family->architecture == shape.architecture && family->overflows_float16;
  });
}

}  // namespace outrider
