#include "runtime/checkpoint/model_config.h"

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "runtime/models/model_blueprint.h"
#include "tests/support/errors.h"
#include "tests/support/saved_forms.h"
#include "tests/support/temp_dir.h"

namespace outrider::test {
namespace {

// Reads a small Qwen2 config with these members added or replaced.
ModelShape ReadWith(const std::string& members, std::string_view overrides = {}) {
  boost::json::value config = boost::json::parse(R"({"architectures": ["Qwen2ForCausalLM"],
      "hidden_size": 64, "num_attention_heads": 4, "num_key_value_heads": 2,
      "num_hidden_layers": 2, "max_position_embeddings": 1000})");
  const boost::json::value changes = boost::json::parse("{" + members + "}");
  for (const auto& change : changes.as_object()) config.as_object()[change.key()] = change.value();
  const TempDir folder;
  folder.Write("config.json", boost::json::serialize(config));
  return ReadModelShape(folder.Path(), overrides);
}

void CheckRefused(const std::string& members, std::string_view key, std::string_view cause) {
  CheckError([&] { ReadWith(members); }, {"config.json", key, cause});
}

BOOST_AUTO_TEST_SUITE(model_config)

BOOST_AUTO_TEST_CASE(ReadsTheStoredTypeUnderEitherKey) {
  BOOST_CHECK(ReadWith("").stored_type == DType::kFloat32);
  BOOST_CHECK(ReadWith(R"("torch_dtype": "float16")").stored_type == DType::kFloat16);
  BOOST_CHECK(ReadWith(R"("torch_dtype": "float16", "dtype": "bfloat16")").stored_type ==
              DType::kBFloat16);
}

BOOST_AUTO_TEST_CASE(LinearAndYarnScalingStretchTheContext) {
  BOOST_TEST(ReadWith("").context == 1000);
  BOOST_TEST(ReadWith(R"("rope_scaling": {"type": "linear", "factor": 2})").context == 2000);
  const std::string yarn =
      R"("rope_scaling": {"type": "yarn", "original_max_position_embeddings": 500,)";
  BOOST_TEST(ReadWith(yarn + R"("factor": 8})").context == 4000);
  BOOST_TEST(ReadWith(yarn + R"("factor": 1.5})").context == 1000);
}

BOOST_AUTO_TEST_CASE(ScalingAddedByHandKeepsTheBaseOfRopeParameters) {
  const std::string base = R"("rope_parameters": {"rope_theta": 1e6})";
  const ModelShape scaled = ReadWith(base + R"(, "rope_scaling": {"type": "linear", "factor": 2})");
  BOOST_TEST(2 * scaled.attention.rope.frequencies[3] ==
             ReadWith(base).attention.rope.frequencies[3]);
}

BOOST_AUTO_TEST_CASE(OverridesWinUnderEitherSpelling) {
  const auto rope = [](const std::string& members, std::string_view overrides = {}) {
    return ReadWith(members, overrides).attention.rope.frequencies;
  };
  const std::string old_keys =
      R"("rope_theta": 1e6, "rope_scaling": {"type": "linear", "factor": 2})";
  const std::string new_keys =
      R"("rope_parameters": {"rope_theta": 1e6, "rope_type": "linear", "factor": 2})";
  const std::string yarn = R"({"rope_type": "yarn", "factor": 4})";
  for (const std::string& file : {old_keys, new_keys}) {
    for (const std::string key : {R"({"rope_scaling": )", R"({"rope_parameters": )"}) {
      BOOST_TEST(rope(file, key + yarn + "}") ==
                 rope(R"("rope_theta": 1e6, "rope_scaling": )" + yarn));
      BOOST_TEST(rope(file, key + "null}") == rope(R"("rope_theta": 1e6)"));
    }
    BOOST_TEST(rope(file, R"({"rope_theta": 50})") == rope(old_keys + R"(, "rope_theta": 50)"));
  }
  BOOST_CHECK(ReadWith(R"("dtype": "bfloat16")", R"({"torch_dtype": "float16"})").stored_type ==
              DType::kFloat16);
  const std::string types = R"("layer_types": ["full_attention", "full_attention"])";
  BOOST_TEST(ReadWith(types, R"({"num_hidden_layers": 1})").Layers() == 1);
  CheckError([] { ReadWith("", R"({"vocab_size": 0})"); }, {"hf_overrides: vocab_size"});
  CheckError([] { ReadWith("", "[]"); }, {"hf_overrides must be a JSON object"});
}

BOOST_AUTO_TEST_CASE(Qwen3MayTurnItsNormsOff) {
  const std::string qwen3 = R"("architectures": ["Qwen3ForCausalLM"])";
  BOOST_TEST(ReadWith(qwen3).qk_norm);
  BOOST_TEST(!ReadWith(qwen3 + R"(, "qk_norm": false)").qk_norm);
}

// As Gemma 3's files have it: with the older keys, and only those that differ from the defaults.
constexpr const char* kMultimodal = R"({"architectures": ["Gemma3ForConditionalGeneration"],
    "torch_dtype": "bfloat16", "eos_token_id": [1, 106], "text_config": {"model_type": "gemma3_text",
    "num_hidden_layers": 7, "sliding_window": 1024, "eos_token_id": 5,
    "rope_scaling": {"rope_type": "linear", "factor": 8}}})";

BOOST_AUTO_TEST_CASE(AMultimodalConfigGivesItsTextModel) {
  const TempDir folder;
  folder.Write("config.json", kMultimodal);
  const ModelShape shape = ReadModelShape(folder.Path());
  BOOST_TEST(shape.attention.windows == (std::vector{1024, 1024, 1024, 1024, 1024, 0, 1024}));
  BOOST_TEST(shape.context == 131072);
  BOOST_TEST((shape.tied_embedding && shape.stored_type == DType::kBFloat16));
  BOOST_TEST(ReadEndTokens(folder.Path()) == (std::vector<TokenId>{1, 5, 106}));
  for (const char* overrides :
       {R"({"num_hidden_layers": 2})", R"({"text_config": {"num_hidden_layers": 2}})"}) {
    BOOST_TEST(ReadModelShape(folder.Path(), overrides).attention.windows ==
               (std::vector{1024, 1024}));
  }
  const auto refused = [&](const char* overrides, std::string_view cause) {
    CheckError([&] { ReadModelShape(folder.Path(), overrides); }, {cause});
  };
  refused(R"({"hidden_activation": "relu"})", "text_config.hidden_activation");
  refused(R"({"final_logit_softcapping": 30})", "text_config.final_logit_softcapping would change");
  refused(R"({"attn_logit_softcapping": 50})", "attn_logit_softcapping");
  refused(R"({"use_bidirectional_attention": true})", "use_bidirectional_attention");
  refused(R"({"sliding_window": null})", "sliding_window");
  refused(R"({"text_config": {"model_type": "gemma2"}})", "text_config.model_type");
  refused(R"({"text_config": 3})", "text_config must be a JSON object");
  refused(R"({"architectures": ["Gemma3ForSequenceClassification"]})", "SequenceClassification");
}

BOOST_AUTO_TEST_CASE(EachTypeOfLayerKeepsItsRopeUnderEitherSpelling) {
  const auto ropes = [](const std::string& keys, std::string_view overrides = {}) {
    const TempDir folder;
    folder.Write("config.json", R"({"model_type": "gemma3_text", )" + keys + "}");
    const auto caches = ReadModelBlueprint(folder.Path(), overrides, {}).caches;
    return std::pair{caches.at(0).rope, caches.at(1).rope};
  };
  const std::string bases = R"("rope_theta": 5e5, "rope_local_base_freq": 500)";
  const std::string linear = R"("rope_scaling": {"rope_type": "linear", "factor": 8})";
  const std::string yarn = R"("rope_scaling": {"rope_type": "yarn", "factor": 4})";
  const std::string newer = R"("rope_parameters": {"sliding_attention": {"rope_theta": 500},
      "full_attention": {"rope_theta": 5e5, "rope_type": "linear", "factor": 8}})";
  BOOST_CHECK(ropes(newer) == ropes(bases + ", " + linear));
  BOOST_CHECK(ropes(newer).first == ropes(bases).first);
  BOOST_CHECK(ropes(newer).second != ropes(bases).second);
  BOOST_CHECK(ropes(newer, "{" + yarn + "}") == ropes(bases + ", " + yarn));
  BOOST_CHECK(ropes(newer, R"({"rope_theta": 70})") ==
              ropes(bases + R"(, "rope_theta": 70, )" + linear));
}

BOOST_AUTO_TEST_CASE(RefusesWhatIsUnsupported) {
  CheckRefused(R"("architectures": ["SmolLM3ForCausalLM"], "no_rope_layers": [1])",
               "no_rope_layers[1]", "missing");
  CheckRefused(R"("is_causal": false)", "is_causal", "must be true");
  CheckRefused(R"("logit_scale": 0.5)", "logit_scale", "0.5");
  CheckRefused(R"("llama_4_scaling": {"beta": 0.1})", "llama_4_scaling", "not supported");
  CheckRefused(R"("transformers_weights": "new.safetensors")", "transformers_weights", "new.");
  CheckRefused(R"("architectures": ["GPT2LMHeadModel"])", "GPT2LMHeadModel", "LlamaForCausalLM");
  CheckRefused(R"("architectures": null, "model_type": "gemma")", "gemma", "qwen3");
  CheckRefused(R"("architectures": [])", "architectures", "one name");
  CheckRefused(R"("hidden_act": "gelu")", "hidden_act", "gelu");
  CheckRefused(R"("dtype": "int8")", "dtype", "int8");
  CheckRefused(R"("rope_scaling": {"type": "dynamic"})", "rope_scaling.type", "dynamic");
  CheckRefused(R"("rope_parameters": {"rope_type": "longrope"})", "rope_type", "longrope");
  CheckRefused(R"("rope_parameters": {"full_attention": {}})", "rope_parameters", "layer type");
  CheckRefused(R"("partial_rotary_factor": 0.5)", "partial_rotary_factor", "0.5");
  CheckRefused(R"("layer_types": ["full_attention", "mamba"])", "layer_types[1]", "mamba");
}

BOOST_AUTO_TEST_CASE(RefusesWrongTypesAndAbsurdNumbers) {
  CheckRefused(R"("hidden_size": "64")", "hidden_size", "\"64\"");
  CheckRefused(R"("hidden_size": null)", "hidden_size", "null");
  CheckRefused(R"("hidden_size": 64.5)", "hidden_size", "64.5");
  CheckRefused(R"("num_attention_heads": 0)", "num_attention_heads", "is 0");
  CheckRefused(R"("num_hidden_layers": 4000000000)", "num_hidden_layers", "4000000000");
  CheckRefused(R"("vocab_size": -1)", "vocab_size", "-1");
  CheckRefused(R"("rms_norm_eps": 0)", "rms_norm_eps", "is 0");
  CheckRefused(R"("rope_theta": 1)", "rope_theta", "is 1");
  CheckRefused(R"("rope_scaling": "yarn")", "rope_scaling", "an object");
  CheckRefused(R"("tie_word_embeddings": "false")", "tie_word_embeddings", "true or false");
}

BOOST_AUTO_TEST_CASE(RefusesInconsistentNumbers) {
  CheckRefused(R"("num_key_value_heads": 3)", "num_key_value_heads", "does not divide");
  CheckRefused(R"("hidden_size": 66)", "hidden_size", "not a multiple");
  CheckRefused(R"("head_dim": 15)", "head_dim", "even");
  CheckRefused(R"("layer_types": ["full_attention"])", "layer_types", "num_hidden_layers is 2");
  CheckRefused(R"("layer_types": ["sliding_attention", "full_attention"])", "layer_types[0]",
               "off");
  CheckRefused(R"("rope_scaling": {"factor": 4})", "rope_scaling", "no rope_type");
  CheckRefused(R"("rope_scaling": {"type": "yarn"})", "rope_scaling.factor", "missing");
  CheckRefused(R"("rope_scaling": {"rope_type": "llama3", "factor": 8, "low_freq_factor": 4,
                                   "high_freq_factor": 4})",
               "high_freq_factor", "above");
}

BOOST_AUTO_TEST_CASE(NamesAMissingOrMalformedFile) {
  const TempDir folder;
  CheckError([&] { ReadModelShape(folder.Path()); }, {"config.json", "No such file"});
  folder.Write("config.json", "{\n\"hidden_size\": ,}");
  CheckError([&] { ReadModelShape(folder.Path()); }, {"config.json:2", "not valid JSON"});
  folder.Write("config.json", {"\xFF\xFE{\0}\0", 6});  // UTF-16, as PowerShell writes it.
  CheckError([&] { ReadModelShape(folder.Path()); }, {"config.json:1", "not UTF-8"});
}

BOOST_AUTO_TEST_CASE(FilesReadTheSameHoweverTheyWereSaved) {
  const auto configs = SavedJsonForms(R"({"model_type": "llama", "vocab_size": 77})");
  const auto generation_configs = SavedJsonForms(R"({"eos_token_id": 4})");
  for (size_t form = 0; form < configs.size(); ++form) {
    const TempDir folder;
    folder.Write("config.json", configs[form]);
    folder.Write("generation_config.json", generation_configs[form]);
    BOOST_TEST(ReadModelShape(folder.Path()).vocabulary == 77);
    BOOST_TEST(ReadEndTokens(folder.Path()) == std::vector<TokenId>{4});
  }
}

BOOST_AUTO_TEST_CASE(EndTokensAreTheUnionOfBothConfigs) {
  const TempDir folder;
  BOOST_TEST(ReadEndTokens(folder.Path()).empty());
  folder.Write("config.json", R"({"eos_token_id": 9})");
  folder.Write("generation_config.json", R"({"eos_token_id": [9, 4]})");
  BOOST_TEST(ReadEndTokens(folder.Path()) == (std::vector<TokenId>{4, 9}));
  folder.Write("generation_config.json", R"({"eos_token_id": [9, "4"]})");
  CheckError([&] { ReadEndTokens(folder.Path()); }, {"generation_config.json", "eos_token_id[1]"});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
