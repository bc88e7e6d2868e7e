#include "stored_format.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <map>
#include <regex>

#include "outrider/error.h"

namespace outrider::quant {
namespace {

namespace json = boost::json;
using Packing = Scheme::Packing;
using Matcher = std::function<bool(const std::string&)>;

// A value in the config, which may be absent, with the path that names it in errors.
class Setting {
 public:
  Setting(const json::value* value, std::string path)
      : value_(value != nullptr && value->is_null() ? nullptr : value), path_(std::move(path)) {}

  bool IsSet() const { return value_ != nullptr; }
  bool Is(const json::value& value) const { return IsSet() && *value_ == value; }
  // Whether it asks for anything.
  bool IsOn() const {
    return IsSet() && *value_ != false && *value_ != json::object() && *value_ != json::array();
  }

  Setting operator[](std::string_view key) const {
    if (IsSet() && !value_->is_object()) Refuse("an object");
    return {IsSet() ? value_->get_object().if_contains(key) : nullptr,
            fmt::format("{}.{}", path_, key)};
  }
  Setting Or(const Setting& other) const { return IsSet() || !other.IsSet() ? *this : other; }

  std::vector<std::string> Keys() const {
    if (IsSet() && !value_->is_object()) Refuse("an object");
    std::vector<std::string> keys;
    for (const auto& member : IsSet() ? value_->get_object() : json::object())
      keys.emplace_back(member.key());
    return keys;
  }

  // From a list of names, or of such lists.
  std::vector<std::string> Texts() const {
    std::vector<std::string> texts;
    if (!IsSet()) return texts;
    if (!value_->is_array()) Refuse("a list of names");
    for (const json::value& item : value_->get_array()) {
      if (item.is_array()) {
        std::ranges::move(Setting(&item, path_).Texts(), std::back_inserter(texts));
        continue;
      }
      if (!item.is_string()) Refuse("a list of names");
      texts.emplace_back(item.get_string());
    }
    return texts;
  }

  // One of `choices`, in any case. If it is absent, `fallback` unless that is empty.
  std::string Choice(std::initializer_list<std::string_view> choices,
                     std::string_view fallback = "") const {
    if (!IsSet() && !fallback.empty()) return std::string(fallback);
    std::string text = IsSet() && value_->is_string()
                           ? boost::to_lower_copy(std::string(value_->get_string()))
                           : "";
    if (std::ranges::find(choices, text) == choices.end())
      Refuse(fmt::format("{}", fmt::join(choices, " or ")));
    return text;
  }

  bool Bool(bool fallback) const {
    if (IsSet() && !value_->is_bool()) Refuse("true or false");
    return IsSet() ? value_->get_bool() : fallback;
  }

  Coding Bits() const {
    const int bits = WholeNumber();
    if (bits != 4 && bits != 8) Refuse("4 or 8");
    return bits == 4 ? Coding::kInt4 : Coding::kInt8;
  }

  int GroupSize() const {
    const int size = WholeNumber();
    if (size == -1) return kWholeRow;
    if (size < 1 || size > kWholeRow || size % kLeastGroup != 0)
      Refuse(fmt::format("-1 or a multiple of {}", kLeastGroup));
    return size;
  }

  void RequireOff(std::string_view feature) const {
    if (IsOn()) throw Error(fmt::format("{} asks for {}, which is not supported", path_, feature));
  }

  [[noreturn]] void Refuse(std::string_view supported) const {
    throw Error(fmt::format("{} is {}, but only {} is supported", path_,
                            IsSet() ? json::serialize(*value_) : "absent", supported));
  }

 private:
  // However it is spelled, as in 4.0. Anything else gives 0.
  int WholeNumber() const {
    json::error_code error;
    const int number = IsSet() ? value_->to_number<int>(error) : 0;
    return error ? 0 : number;
  }

  const json::value* value_;
  std::string path_;
};

bool MatchesAll(const std::string& /*name*/) { return true; }

// As Python's re.match, from the start of a name.
Matcher MatchPattern(const std::string& pattern) {
  // std::regex recurses once for each character.
  constexpr size_t kLongest = 4096;
  if (pattern.size() > kLongest) {
    throw Error(fmt::format("quantization_config has a pattern of over {} characters", kLongest));
  }
  try {
    return [regex = std::regex(pattern)](const std::string& name) {
      return std::regex_search(name, regex, std::regex_constants::match_continuous);
    };
  } catch (const std::regex_error&) {
    throw Error(
        fmt::format("quantization_config has the pattern \"{}\", which cannot be read", pattern));
  }
}

void ReadAwq(const Setting& config, StoredFormat& format) {
  // As AutoAWQ, transformers and GPTQModel name the layout.
  for (const char* key : {"version", "format", "checkpoint_format"}) {
    config[key].Choice({"gemm"}, "gemm");
  }
  // Other backends are kernels. This one has a layout of its own, whatever the version says.
  if (config["backend"].Is("llm-awq")) config["backend"].Refuse("AutoAWQ's layout");
  // "zero_point": false needs nothing, since this layout stores them all the same.
  const Setting bits = config["bits"].Or(config["w_bit"]);
  if (bits.Bits() != Coding::kInt4) bits.Refuse("4");
  for (const std::string& part : config["modules_to_not_convert"].Texts()) {
    format.rules.push_back(
        {[part](const std::string& name) { return name.find(part) != std::string::npos; }});
  }
  format.rules.push_back(
      {MatchesAll,
       Scheme{Packing::kAwq,
              {Coding::kInt4, config["group_size"].Or(config["q_group_size"]).GroupSize()}}});
}

void ReadGptq(const Setting& config, StoredFormat& format) {
  config["is_marlin_format"].RequireOff("Marlin's layout");
  const bool is_v2 =
      config["checkpoint_format"].Or(config["format"]).Choice({"gptq", "gptq_v2"}, "gptq") ==
      "gptq_v2";
  const auto scheme_of = [&](const Setting& own) {
    const auto setting = [&](std::string_view key) { return own[key].Or(config[key]); };
    const bool act_order = setting("desc_act").Bool(false);
    format.reorders |= act_order;
    return Scheme{.packing = is_v2 ? Packing::kGptqV2 : Packing::kGptq,
                  .grouping = {setting("bits").Bits(), setting("group_size").GroupSize()},
                  .scattered = act_order && !setting("static_groups").Bool(false)};
  };
  if (const auto ends = config["modules_in_block_to_quantize"].Texts(); !ends.empty()) {
    format.rules.push_back({[ends](const std::string& name) {
      return std::ranges::none_of(ends, [&](const auto& end) { return name.ends_with(end); });
    }});
  }
  // GPTQModel's settings for single modules. A minus leaves them unquantized.
  for (const std::string& key : config["dynamic"].Keys()) {
    const bool skips = key.starts_with("-:");
    format.rules.push_back(
        {MatchPattern(key.substr(skips || key.starts_with("+:") ? 2 : 0)),
         skips ? std::nullopt : std::optional(scheme_of(config["dynamic"][key]))});
  }
  format.rules.push_back({MatchesAll, scheme_of(config)});
}

Matcher MatchTarget(const std::string& target) {
  if (target.starts_with("re:")) return MatchPattern(target.substr(3));
  return [target](const std::string& name) { return name == target || target == "Linear"; };
}

Scheme ReadCompressedGroup(const Setting& group, const Setting& packing) {
  group["input_activations"].RequireOff("quantized activations");
  group["output_activations"].RequireOff("quantized activations");
  const Setting weights = group["weights"];
  weights["type"].Choice({"int"}, "int");
  weights["dynamic"].RequireOff("scales that are found at run time");
  const Setting size = weights["group_size"];
  const std::string strategy =
      weights["strategy"].Choice({"group", "channel", "tensor"}, size.IsSet() ? "group" : "tensor");
  const bool in_bytes =
      packing.Choice({"pack-quantized", "int-quantized", "naive-quantized"}) != "pack-quantized";
  const Setting order = weights["actorder"];
  const Scheme scheme = {
      .packing = in_bytes ? Packing::kCompressedBytes : Packing::kCompressedWords,
      .grouping = {weights["num_bits"].Bits(), strategy == "group" ? size.GroupSize() : kWholeRow},
      .has_zeros = !weights["symmetric"].Bool(true),
      .one_scale = strategy == "tensor",
      // The other orders matter only during calibration.
      .scattered = order.Is(true) || order.Is("group") || order.Is("dynamic")};
  if (in_bytes && scheme.grouping.coding != Coding::kInt8) weights["num_bits"].Refuse("8");
  if (scheme.has_zeros && (in_bytes || scheme.one_scale)) weights["symmetric"].Refuse("true");
  return scheme;
}

void ReadCompressedTensors(const Setting& config, StoredFormat& format) {
  config["kv_cache_scheme"].RequireOff("a quantized KV cache");
  config["transform_config"].RequireOff("transformed weights");
  config["sparsity_config"]["format"].Choice({"dense"}, "dense");
  for (const std::string& target : config["ignore"].Texts())
    format.rules.push_back({MatchTarget(target)});
  const Setting groups = config["config_groups"];
  if (!groups.IsOn()) groups.Refuse("an object with at least one group");
  // A module's name wins over a pattern, and that over its class. Patterns go alphabetically.
  std::map<std::pair<int, std::string>, Scheme> by_rank;
  for (const std::string& key : groups.Keys()) {
    const Setting group = groups[key];
    const Scheme scheme = ReadCompressedGroup(group, group["format"].Or(config["format"]));
    format.reorders |= scheme.scattered;
    for (const std::string& target : group["targets"].Texts()) {
      const int rank = target == "Linear" ? 2 : static_cast<int>(target.starts_with("re:"));
      by_rank[{rank, target}] = scheme;
    }
  }
  for (const auto& [key, scheme] : by_rank)
    format.rules.push_back({MatchTarget(key.second), scheme});
}

}  // namespace

StoredFormat::StoredFormat(std::string_view text) {
  json::error_code error;
  const json::value document = json::parse(text, error);
  if (error) throw Error("quantization_config cannot be read: " + error.message());
  const Setting config(&document, "quantization_config");
  if (config["quant_method"].Is("modelopt") && config["quant_algo"].IsSet()) {
    throw Error(fmt::format(
        "the checkpoint is quantized to {} by modelopt, as hf_quant_config.json or "
        "quantization_config says, but only awq, gptq and compressed-tensors are supported",
        json::serialize(document.at("quant_algo"))));
  }
  method = config["quant_method"].Choice({"awq", "gptq", "compressed-tensors"});
  config["lm_head"].RequireOff("a quantized output head");
  // GPTQModel writes these for AWQ too.
  config["activation"].RequireOff("quantized activations");
  config["adapter"].RequireOff("an adapter");
  config["rotation"].RequireOff("rotated weights");
  config["pack_dtype"].Choice({"int32"}, "int32");
  if (method == "awq") ReadAwq(config, *this);
  if (method == "gptq") ReadGptq(config, *this);
  if (method == "compressed-tensors") ReadCompressedTensors(config, *this);
}

std::optional<Scheme> StoredFormat::SchemeOf(const std::string& module) const {
  const auto rule =
      std::ranges::find_if(rules, [&](const Rule& one) { return one.matches(module); });
  return rule == rules.end() ? std::nullopt : rule->scheme;
}

}  // namespace outrider::quant
