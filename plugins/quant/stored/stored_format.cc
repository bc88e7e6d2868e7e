#include "stored/stored_format.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <boost/json/parse.hpp>

#include "outrider/error.h"
#include "stored/awq_gptq.h"
#include "stored/compressed_tensors.h"
#include "stored/fp4.h"
#include "stored/fp8.h"
#include "stored/modelopt.h"

namespace outrider::quant {
namespace {

// A multimodal model's rules may name its modules as another version of transformers did.
std::vector<std::string> SpellingsOf(const std::string& module) {
  if (module == "lm_head" || module == "language_model.lm_head")
    return {"lm_head", "language_model.lm_head"};
  constexpr std::array<std::string_view, 3> kBodies = {"model.language_model.",
                                                       "language_model.model.", "model."};
  const auto own =
      std::ranges::find_if(kBodies, [&](auto body) { return module.starts_with(body); });
  if (own == kBodies.end()) return {module};
  std::vector<std::string> spellings(kBodies.begin(), kBodies.end());
  for (std::string& spelling : spellings) spelling += module.substr(own->size());
  return spellings;
}

}  // namespace

StoredFormat::StoredFormat(std::string_view text) {
  boost::json::error_code error;
  const boost::json::value document = boost::json::parse(text, error);
  if (error) throw Error("quantization_config cannot be read: " + error.message());
  const Setting config(&document, "quantization_config");
  method = IsModelOpt(config) ? "modelopt"
                              : config["quant_method"].Choice({"awq", "gptq", "compressed-tensors",
                                                               "fp8", "modelopt", "mxfp4"});
  // GPTQModel writes these for AWQ too.
  config["activation"].RequireOff("quantized activations");
  config["adapter"].RequireOff("an adapter");
  config["rotation"].RequireOff("rotated weights");
  config["pack_dtype"].Choice({"int32"}, "int32");
  if (method == "awq") rules = AwqRules(config);
  if (method == "gptq") rules = GptqRules(config);
  if (method == "compressed-tensors") rules = CompressedRules(config);
  if (method == "fp8") rules = Fp8Rules(config);
  if (method == "mxfp4") rules = MxFp4Rules();
  if (method == "modelopt") {
    rules = ModelOptRules({&document, "hf_quant_config.json or quantization_config"});
  }
}

void StoredFormat::RequireMethod(const std::string& wanted) const {
  // vLLM takes a checkpoint of ModelOpt's under these names too.
  const bool stands_in =
      method == "modelopt" && (wanted == "fp8" || wanted == "compressed-tensors");
  if (wanted == method || stands_in) return;
  throw Error(
      fmt::format("the checkpoint is quantized with {}, not {}: it is read without naming a method",
                  method, wanted));
}

std::optional<Scheme> StoredFormat::SchemeOf(const std::string& module) const {
  const std::vector<std::string> spellings = SpellingsOf(module);
  const auto rule = std::ranges::find_if(rules, [&](const Rule& one) {
    return std::ranges::any_of(spellings, std::cref(one.matches));
  });
  return rule == rules.end() ? std::nullopt : rule->scheme;
}

std::optional<Scheme> StoredFormat::Fp8SchemeOf(const std::string& module) const {
  const auto rule = std::ranges::find_if(rules, [&](const Rule& one) {
    return one.scheme && one.scheme->packing == Scheme::Packing::kFp8 &&
           std::ranges::any_of(SpellingsOf(module), std::cref(one.matches));
  });
  return rule == rules.end() ? std::nullopt : rule->scheme;
}

bool StoredFormat::Reorders() const {
  return std::ranges::any_of(rules,
                             [](const Rule& one) { return one.scheme && one.scheme->reorders; });
}

}  // namespace outrider::quant
