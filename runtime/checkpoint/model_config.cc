#include "runtime/checkpoint/model_config.h"

#include <boost/json/serialize.hpp>
#include <set>

#include "runtime/checkpoint/config_file.h"
#include "runtime/checkpoint/files.h"
#include "runtime/checkpoint/json_file.h"
#include "runtime/checkpoint/kv_scheme.h"

namespace outrider {
namespace {

void AddEosTokenIds(const JsonField& config, std::set<TokenId>& tokens) {
  const JsonField field = config["eos_token_id"];
  if (!field.IsSet()) return;
  for (const JsonField& id : field.IsArray() ? field.Items() : std::vector{field}) {
    tokens.insert(static_cast<TokenId>(id.Integer(0, kMostTokens - 1)));
  }
}

// ModelOpt may quantize only the KV cache.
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

DType ReadStoredType(const JsonField& config) {
  const JsonField text = config["text_config"];
  JsonField field = config["dtype"].Or(config["torch_dtype"]);
  if (text.IsObject()) field = field.Or(text["dtype"]).Or(text["torch_dtype"]);
  const std::string_view name = field.String("float32");
  if (name == "bfloat16") return DType::kBFloat16;
  if (name == "float16") return DType::kFloat16;
  if (name == "float32") return DType::kFloat32;
  field.FailExpecting("bfloat16, float16 or float32");
}

DType ReadStoredType(const std::filesystem::path& folder, std::string_view overrides) {
  return ReadStoredType(ConfigFile(folder, overrides).Root());
}

std::string ReadConfigJson(const std::filesystem::path& folder, std::string_view overrides) {
  return boost::json::serialize(*ConfigFile(folder, overrides).Root().Value());
}

std::string ReadStoredFormat(const std::filesystem::path& folder, std::string_view overrides) {
  const ConfigFile file(folder, overrides);
  for (const JsonField& section : file.Sections()) {
    const JsonField format = section["quantization_config"].Or(section["compression_config"]);
    if (QuantizesOnlyKv(format)) return "";
    if (format.IsSet()) return boost::json::serialize(*format.Value());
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
  if (IsListed(folder / "config.json")) {
    const ConfigFile file(folder, overrides);
    for (const JsonField& section : file.Sections()) AddEosTokenIds(section, tokens);
  }
  return {tokens.begin(), tokens.end()};
}

}  // namespace outrider
