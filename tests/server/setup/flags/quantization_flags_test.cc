#include <fmt/core.h>

#include "tests/server/setup/flags/flag_checks.h"
#include "tests/support/temp_dir.h"

namespace outrider::test {
namespace {

// A `model` field with a quantizer, such as "Int4".
std::string Quantized(std::string_view path, std::string_view quantizer,
                      std::string_view options = "") {
  return fmt::format(
      "model {{ path: '{}' quantizer {{ [type.googleapis.com/outrider.quant.{}Config] {{ {} }} }} "
      "}}",
      path, quantizer, options);
}

struct ConfigFolder : NoKeysInEnvironment {
  std::string With(const std::string& name, const std::string& text) const {
    return "serve --config " + folder.Write(name, text).string();
  }

  TempDir folder;
};

BOOST_FIXTURE_TEST_SUITE(quantization_flags, ConfigFolder)

BOOST_AUTO_TEST_CASE(EachMethodSetsOnlyItsOwnModelAndSurvivesPrinting) {
  const struct {
    std::string name, quantizer, options;
  } methods[] = {{"fp8", "Fp8"},
                 {"fp8_per_tensor", "Fp8"},
                 {"fp8_per_block", "Fp8", "group_size: 128"},
                 {"modelopt", "Checkpoint", "method: 'modelopt'"},
                 {"int8", "Int8"},
                 {"int4", "Int4"},
                 {"nf4", "Nf4"},
                 {"bitsandbytes", "Nf4"},
                 {"awq", "Checkpoint", "method: 'awq'"},
                 {"awq_marlin", "Checkpoint", "method: 'awq'"},
                 {"gptq", "Checkpoint", "method: 'gptq'"},
                 {"gptq_marlin", "Checkpoint", "method: 'gptq'"},
                 {"marlin", "Checkpoint", "method: 'gptq'"},
                 {"compressed-tensors", "Checkpoint", "method: 'compressed-tensors'"}};
  for (const auto& [name, quantizer, options] : methods) {
    const std::string target = Quantized("m", quantizer, options);
    const std::string draft = DraftModel(Quantized("d", quantizer, options));
    CheckConfig("serve m --spec-model d -q " + name, target + DraftModel("model { path: 'd' }"));
    CheckFlags("--spec-model d --speculative-model-quantization " + name, draft);
    CheckFlags(fmt::format(R"(-sc '{{"model": "d", "quantization": "{}"}}')", name), draft);

    const Settings both = Resolve(
        fmt::format("serve m --spec-model d --quantization {0} -sc.quantization {0}", name));
    CheckConfig(With("printed.txtpb", PrintConfigWithoutSecrets(both.config)), target + draft);
  }
}

BOOST_AUTO_TEST_CASE(TheBitsandbytesLoadFormatImpliesNf4ForTheTarget) {
  const std::string target = Quantized("m", "Nf4");
  CheckConfig("serve m --load-format bitsandbytes --spec-model d",
              target + DraftModel("model { path: 'd' }"));
  CheckConfig(
      "serve m --spec-model d --quantization bitsandbytes --load-format bitsandbytes "
      "--speculative-model-quantization bitsandbytes",
      target + DraftModel(Quantized("d", "Nf4")));
  CheckConfig(With("a.yaml", "quantization: int8") + " m --load-format bitsandbytes", target);
  const std::string file = With("b.yaml", "load-format: bitsandbytes");
  CheckConfig(file + " m -q int8", Quantized("m", "Int8"));
  CheckConfig(file + " m --load-format auto", "model { path: 'm' }");
}

BOOST_AUTO_TEST_CASE(AFlagKeepsTheOptionsThatAFileGivesTheSameQuantizer) {
  const std::string text = Quantized("m", "Int4", "group_size: 32") +
                           DraftModel(Quantized("d", "Int4", "group_size: 128"));
  const std::string file = With("config.txtpb", text);
  CheckConfig(file + " -q int4 --speculative-model-quantization int4", text);
  CheckConfig(file + " -q int8 --speculative-model-quantization nf4",
              Quantized("m", "Int8") + DraftModel(Quantized("d", "Nf4")));
  CheckConfig(file + " -q none --speculative-model-quantization none",
              "model { path: 'm' }" + DraftModel("model { path: 'd' } keep_precision: true"));
}

BOOST_AUTO_TEST_CASE(TheDraftsFlagIsNotedWhenThereIsNoDraftModel) {
  CheckFlags("--speculative-model-quantization int4", "", {"a draft model, which is not in use"});
}

BOOST_AUTO_TEST_CASE(OtherMethodsAndConflictsAreRefusedByName) {
  CheckRefusals({
      {"serve m -q quark", "-q is 'quark', which is not supported"},
      {"serve m --quantization gguf", "--quantization is 'gguf', which is not supported"},
      {"serve m -q gptq_marlin_24", "'gptq_marlin_24', which is not supported"},
      {"serve m --speculative-model-quantization modelopt_mxfp8",
       "'modelopt_mxfp8', which is not supported"},
      {"serve m -q int8 --load-format bitsandbytes", "cannot go with -q int8"},
      {"serve m --load-format bitsandbytes -q none", "cannot go with -q none"},
      {"serve m --spec-model d --speculative-model-quantization int4 -sc.quantization int8",
       "set the same thing"},
  });
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
