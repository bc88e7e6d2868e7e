#include "runtime/checkpoint/kv_scheme.h"

#include <boost/algorithm/string/predicate.hpp>

#include "runtime/checkpoint/config_file.h"
#include "runtime/checkpoint/files.h"
#include "runtime/checkpoint/json_file.h"

namespace outrider {
namespace {

// ModelOpt may nest its settings.
JsonField InnerSettings(const JsonField& settings) { return settings["quantization"].Or(settings); }

KvScheme KvSchemeIn(const JsonField& settings) {
  if (!settings.IsObject()) return KvScheme::kNone;
  const JsonField inner = InnerSettings(settings);
  const JsonField scheme = inner["kv_cache_scheme"].Or(inner["kv_cache_quant_algo"]);
  if (!scheme.IsSet()) return KvScheme::kNone;
  // AutoFP8's "static" says only that scales are stored.
  if (scheme.IsString() && (boost::iequals(scheme.String(), "none") || scheme.String() == "static"))
    return KvScheme::kNone;
  const bool fp8 = scheme.IsString()
                       ? boost::iequals(scheme.String(), "fp8")
                       : scheme["type"].String("int") == "float" &&
                             scheme["num_bits"].Integer(1, 64, 8) == 8 &&
                             scheme["strategy"].String("tensor") == "tensor" &&
                             scheme["symmetric"].Boolean(true) && !scheme["dynamic"].IsString() &&
                             !scheme["dynamic"].Boolean(false);
  return fp8 ? KvScheme::kFp8 : KvScheme::kUnsupported;
}

}  // namespace

KvScheme ReadKvScheme(const std::filesystem::path& folder, std::string_view overrides) {
  const ConfigFile file(folder, overrides);
  for (const JsonField& section : file.Sections()) {
    const KvScheme scheme =
        KvSchemeIn(section["quantization_config"].Or(section["compression_config"]));
    if (scheme != KvScheme::kNone) return scheme;
  }
  const std::filesystem::path modelopt = folder / "hf_quant_config.json";
  if (!IsListed(modelopt)) return KvScheme::kNone;
  const boost::json::value document = ReadJsonObject(modelopt);
  return KvSchemeIn(JsonField(document, modelopt));
}

bool QuantizesOnlyKv(const JsonField& settings) {
  if (KvSchemeIn(settings) == KvScheme::kNone) return false;
  const std::string_view method = settings["quant_method"].String("");
  if (method != "compressed-tensors" && method != "modelopt") return false;
  const JsonField inner = InnerSettings(settings);
  for (const char* key : {"quant_algo", "config_groups", "transform_config", "sparsity_config"}) {
    const JsonField field = inner[key];
    if (field.IsObject() ? !field.Keys().empty() : field.IsSet()) return false;
  }
  return true;
}

}  // namespace outrider
