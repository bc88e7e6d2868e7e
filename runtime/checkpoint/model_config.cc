#include "runtime/checkpoint/model_config.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <boost/json/serialize.hpp>
#include <set>

#include "runtime/checkpoint/config_file.h"
#include "runtime/checkpoint/files.h"
#include "runtime/checkpoint/json_field.h"
#include "runtime/checkpoint/json_file.h"
#include "runtime/checkpoint/rope_config.h"
#include "runtime/checkpoint/weight_files.h"

namespace outrider {
namespace {

// Far above any real model, and low enough that sums of widths fit an int.
constexpr int kMostTokens = 1 << 24;
constexpr int kWidest = 1 << 20;
constexpr int kMostLayers = 1 << 12;
constexpr int kMostHeads = 1 << 12;
constexpr int kWidestHead = 1 << 12;

enum class Biases { kNone, kQkv, kAttentionByKey, kAttentionAndMlpByKeys };
enum class Windows { kNone, kEveryLayer, kUpperLayersByKey };

// What sets an architecture apart, and the defaults that transformers gives it.
struct Family {
  std::string_view architecture;
  std::string_view model_type;
  int vocabulary;
  int intermediate;
  int context;
  // 0 where the default follows from the other sizes.
  int kv_heads;
  int head_dim;
  Biases biases;
  Windows windows;
  bool qk_norm;
};

constexpr std::array<Family, 4> kFamilies{{
    {"LlamaForCausalLM", "llama", 32000, 11008, 2048, 0, 0, Biases::kAttentionAndMlpByKeys,
     Windows::kNone, false},
    {"MistralForCausalLM", "mistral", 32000, 14336, 131072, 8, 0, Biases::kNone,
     Windows::kEveryLayer, false},
    {"Qwen2ForCausalLM", "qwen2", 151936, 22016, 32768, 32, 0, Biases::kQkv,
     Windows::kUpperLayersByKey, false},
    {"Qwen3ForCausalLM", "qwen3", 151936, 22016, 32768, 32, 128, Biases::kAttentionByKey,
     Windows::kUpperLayersByKey, true},
}};

// A config saved without its model has a model_type and no architectures.
const Family& FindFamily(const JsonField& config) {
  const JsonField architectures = config["architectures"];
  const bool by_type =
      config["model_type"].IsSet() && (!architectures.IsSet() || architectures.Items().empty());
  if (!by_type && architectures.Items().empty()) architectures.FailExpecting("a list of one name");
  const JsonField name = by_type ? config["model_type"] : architectures.Items().front();
  std::string supported;
  for (const Family& family : kFamilies) {
    const std::string_view known = by_type ? family.model_type : family.architecture;
    if (name.String() == known) return family;
    supported += fmt::format("{}{}", supported.empty() ? "" : ", ", known);
  }
  name.FailExpecting(fmt::format("a supported architecture ({})", supported));
}

void RefuseUnsupportedFeatures(const JsonField& config) {
  const std::string_view activation = config["hidden_act"].String("silu");
  if (activation != "silu" && activation != "swish") {
    config["hidden_act"].FailExpecting("silu, the one supported activation");
  }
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
  const JsonField weights = config["transformers_weights"];
  if (weights.IsSet() && std::ranges::none_of(kWeightFiles, [&](const WeightFiles& files) {
        return weights.String() == files.single || weights.String() == files.index;
      })) {
    weights.FailExpecting("model.safetensors or its index, since no other name is looked for");
  }
}

// Only an absent size takes its default: null says nothing that could be right.
int ReadSize(const JsonField& field, int most, int fallback) {
  return field.IsAbsent() ? fallback : static_cast<int>(field.Integer(1, most));
}

std::vector<int> ReadLayerTypes(const JsonField& layer_types, int layers, int window) {
  std::vector<int> windows;
  for (const JsonField& type : layer_types.Items()) {
    const bool sliding = type.String() == "sliding_attention";
    if (!sliding && type.String() != "full_attention") {
      type.FailExpecting("full_attention or sliding_attention");
    }
    if (sliding && window == 0) {
      type.Fail("is sliding_attention, but sliding_window or use_sliding_window turns windows off");
    }
    windows.push_back(sliding ? window : 0);
  }
  if (std::ssize(windows) != layers) {
    layer_types.Fail(
        fmt::format("has {} entries, but num_hidden_layers is {}", windows.size(), layers));
  }
  return windows;
}

std::vector<int> ReadWindows(const JsonField& config, const Family& family) {
  const int layers = ReadSize(config["num_hidden_layers"], kMostLayers, 32);
  std::vector<int> windows(layers, 0);
  if (family.windows == Windows::kNone) return windows;

  const bool by_key = family.windows == Windows::kUpperLayersByKey;
  const JsonField size = config["sliding_window"];
  const bool enabled =
      (!by_key || config["use_sliding_window"].Boolean(false)) && (size.IsAbsent() || size.IsSet());
  const int window = enabled ? ReadSize(size, kLongestContext, 4096) : 0;
  if (config["layer_types"].IsSet()) return ReadLayerTypes(config["layer_types"], layers, window);
  const int64_t first = by_key ? config["max_window_layers"].Integer(0, kMostLayers, 28) : 0;
  for (int64_t layer = first; layer < layers; ++layer) windows[layer] = window;
  return windows;
}

int ReadKvHeads(const JsonField& config, const Family& family, int heads) {
  const JsonField field = config["num_key_value_heads"];
  const int fallback = field.IsAbsent() && family.kv_heads > 0 ? family.kv_heads : heads;
  const auto kv_heads = static_cast<int>(field.Integer(1, kMostHeads, fallback));
  if (heads % kv_heads != 0) {
    field.Fail(fmt::format("is {}{}, which does not divide num_attention_heads, {}", kv_heads,
                           field.IsSet() ? "" : " by default", heads));
  }
  return kv_heads;
}

int ReadHeadDim(const JsonField& config, const Family& family, int hidden, int heads) {
  const JsonField field = config["head_dim"];
  const bool derived = !field.IsSet() && family.head_dim == 0;
  if (derived && hidden % heads != 0) {
    config["hidden_size"].Fail(
        fmt::format("is {}, which is not a multiple of num_attention_heads, {}", hidden, heads));
  }
  const auto head_dim =
      static_cast<int>(field.Integer(2, kWidestHead, derived ? hidden / heads : family.head_dim));
  if (head_dim % 2 != 0 || head_dim > kWidestHead) {
    field.Fail(fmt::format("{}is {}, but must be even and at most {}",
                           derived ? "(hidden_size / num_attention_heads) " : "", head_dim,
                           kWidestHead));
  }
  return head_dim;
}

void ReadBiases(const JsonField& config, Biases biases, ModelShape& shape) {
  const bool mlp_by_key = biases == Biases::kAttentionAndMlpByKeys;
  const bool attention_by_key = mlp_by_key || biases == Biases::kAttentionByKey;
  shape.output_bias = attention_by_key && config["attention_bias"].Boolean(false);
  shape.qkv_bias = shape.output_bias || biases == Biases::kQkv;
  shape.mlp_bias = mlp_by_key && config["mlp_bias"].Boolean(false);
}

DType ReadType(const JsonField& config) {
  const JsonField field = config["dtype"].Or(config["torch_dtype"]);
  const std::string_view name = field.String("float32");
  if (name == "bfloat16") return DType::kBFloat16;
  if (name == "float16") return DType::kFloat16;
  if (name == "float32") return DType::kFloat32;
  field.FailExpecting("bfloat16, float16 or float32");
}

void AddEosTokenIds(const JsonField& config, std::set<TokenId>& tokens) {
  const JsonField field = config["eos_token_id"];
  if (!field.IsSet()) return;
  for (const JsonField& id : field.IsArray() ? field.Items() : std::vector{field}) {
    tokens.insert(static_cast<TokenId>(id.Integer(0, kMostTokens - 1)));
  }
}

ModelShape ReadShape(const JsonField& config, const Family& family) {
  RefuseUnsupportedFeatures(config);

  ModelShape shape;
  shape.architecture = family.architecture;
  shape.vocabulary = ReadSize(config["vocab_size"], kMostTokens, family.vocabulary);
  shape.hidden = ReadSize(config["hidden_size"], kWidest, 4096);
  shape.intermediate = ReadSize(config["intermediate_size"], kWidest, family.intermediate);
  shape.norm_epsilon = static_cast<float>(config["rms_norm_eps"].Number(1e-30, 1, 1e-6));
  shape.tied_embedding = config["tie_word_embeddings"].Boolean(false);
  shape.qk_norm = family.qk_norm && config["qk_norm"].Boolean(true);
  ReadBiases(config, family.biases, shape);

  AttentionShape& attention = shape.attention;
  attention.heads = ReadSize(config["num_attention_heads"], kMostHeads, 32);
  attention.kv_heads = ReadKvHeads(config, family, attention.heads);
  attention.head_dim = ReadHeadDim(config, family, shape.hidden, attention.heads);
  attention.windows = ReadWindows(config, family);
  const int positions =
      ReadSize(config["max_position_embeddings"], kLongestContext, family.context);
  RopeConfig rope = ReadRopeConfig(config, attention.head_dim, positions);
  attention.rope = std::move(rope.rope);
  shape.context = rope.context;
  return shape;
}

// ModelOpt may quantize only the KV cache, whose scales 16-bit KV has no use for.
std::string ReadModelOptFormat(const std::filesystem::path& file) {
  const boost::json::value document = ReadJsonObject(file);
  const JsonField root(document, file);
  const JsonField settings = root["quantization"].Or(root);
  if (!settings["quant_algo"].IsSet()) return "";
  boost::json::object format = settings.Value()->get_object();
  format["quant_method"] = "modelopt";
  return boost::json::serialize(format);
}

}  // namespace

ModelShape ReadModelShape(const std::filesystem::path& folder, std::string_view overrides) {
  const ConfigFile file(folder, overrides);
  ModelShape shape = ReadShape(file.Root(), FindFamily(file.Root()));
  RefuseUnsupportedVariants(file.Root());
  shape.stored_type = ReadType(file.Root());
  return shape;
}

ModelShape ReadLlamaShape(const std::filesystem::path& folder, std::string_view overrides,
                          const std::string& section) {
  const ConfigFile file(folder, overrides);
  const JsonField config = section.empty() ? file.Root() : file.Root()[section];
  if (!config.IsObject()) config.FailExpecting("an object");
  ModelShape shape = ReadShape(config, kFamilies.front());
  shape.stored_type = ReadType(file.Root());
  return shape;
}

DType ReadStoredType(const std::filesystem::path& folder, std::string_view overrides) {
  return ReadType(ConfigFile(folder, overrides).Root());
}

std::string ReadConfigJson(const std::filesystem::path& folder, std::string_view overrides) {
  return boost::json::serialize(*ConfigFile(folder, overrides).Root().Value());
}

std::string ReadStoredFormat(const std::filesystem::path& folder, std::string_view overrides) {
  const ConfigFile file(folder, overrides);
  for (const char* key : {"quantization_config", "compression_config"}) {
    if (file.Root()[key].IsSet()) return boost::json::serialize(*file.Root()[key].Value());
  }
  // Where AutoGPTQ, AutoAWQ and ModelOpt wrote it before transformers had a key for it.
  for (const auto& [name, method] :
       {std::pair{"quantize_config.json", "gptq"}, {"quant_config.json", "awq"}}) {
    if (!IsListed(folder / name)) continue;
    boost::json::value format = ReadJsonObject(folder / name);
    format.as_object().emplace("quant_method", method);
    return boost::json::serialize(format);
  }
  const std::filesystem::path modelopt = folder / "hf_quant_config.json";
  return IsListed(modelopt) ? ReadModelOptFormat(modelopt) : "";
}

std::vector<TokenId> ReadEndTokens(const std::filesystem::path& folder,
                                   std::string_view overrides) {
  std::set<TokenId> tokens;
  if (const std::filesystem::path file = folder / "generation_config.json"; IsListed(file)) {
    const boost::json::value document = ReadJsonObject(file);
    AddEosTokenIds(JsonField(document, file), tokens);
  }
  if (IsListed(folder / "config.json"))
    AddEosTokenIds(ConfigFile(folder, overrides).Root(), tokens);
  return {tokens.begin(), tokens.end()};
}

}  // namespace outrider
