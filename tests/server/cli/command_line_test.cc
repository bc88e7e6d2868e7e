#include "server/cli/command_line.h"

#include <google/protobuf/text_format.h>

#include <boost/json/parse.hpp>
#include <boost/program_options/parsers.hpp>
#include <boost/test/unit_test.hpp>

#include "server/assembly/assembly.h"
#include "server/cli/flags.h"
#include "tests/support/errors.h"
#include "tests/support/temp_dir.h"

namespace outrider {
namespace {

CommandLine Parse(const std::string& line) {
  return ParseCommandLine(boost::program_options::split_unix(line, " ", "'", ""));
}

Settings Resolve(const std::string& line) {
  PluginRegistry plugins = LoadShippedPlugins();
  return ResolveSettings(Parse(line), plugins);
}

std::string Text(const Config& config) {
  google::protobuf::TextFormat::Printer printer;
  printer.SetExpandAny(true);
  std::string text;
  printer.PrintToString(config, &text);
  return text;
}

void CheckConfig(const std::string& line, const std::string& expected_text) {
  const Config actual = Resolve(line).config;
  Config expected;
  BOOST_REQUIRE(google::protobuf::TextFormat::ParseFromString(expected_text, &expected));
  BOOST_TEST(Text(actual) == Text(expected));
}

std::string Ngram(const std::string& options) {
  return "proposers { [type.googleapis.com/outrider.ngram.NgramConfig] {" + options + "} }";
}

std::string Draft(const std::string& options) {
  return "proposers { [type.googleapis.com/outrider.draft_model.DraftModelConfig] {" + options +
         "} }";
}

BOOST_AUTO_TEST_CASE(EveryFlagReachesItsField) {
  CheckConfig("serve m", "model { path: 'm' }");
  CheckConfig(
      "serve --model a_b --revision r --load-format dummy --chat-template t --device cuda "
      "--dtype half --max_model_len=1 --max_num-seqs 2 --max-num-batched-tokens 3 "
      "--gpu-memory-utilization 0.5 --num-gpu-blocks-override 4 --enforce-eager --cpu-threads 5 "
      "--seed 0 --served-model-name x y --host=h_1 --port 0",
      "model { path: 'a_b' revision: 'r' load_format: DUMMY }"
      "engine { device: CUDA dtype: FLOAT16 max_model_len: 1 max_num_seqs: 2 "
      "  max_num_batched_tokens: 3 gpu_memory_utilization: 0.5 kv_pages: 4 enforce_eager: true "
      "  cpu_threads: 5 seed: 0 }"
      "server { host: 'h_1' port: 0 served_model_names: ['x', 'y'] chat_template: 't' }");
}

BOOST_AUTO_TEST_CASE(SpeculativeFlagsMakeAProposer) {
  CheckConfig(
      "serve m --speculative-model [ngram] --num-speculative-tokens 3 --ngram-prompt-lookup-max 4",
      "model { path: 'm' } engine { num_speculative_tokens: 3 }" + Ngram("max_length: 4"));
  CheckConfig("serve m --speculative-model d --speculative-max-model-len 9 --load-format dummy",
              "model { path: 'm' load_format: DUMMY }" +
                  Draft("model { path: 'd' load_format: DUMMY } max_model_len: 9"));
}

BOOST_AUTO_TEST_CASE(SpeculativeConfigMakesAProposer) {
  const auto check = [](const std::string& json, const std::string& expected) {
    CheckConfig("serve m -sc '" + json + "'", "model { path: 'm' }" + expected);
  };
  check(R"({"method": "ngram", "model": null})", Ngram(""));
  check(R"({"model": "ngram", "prompt_lookup_max": 4})", Ngram("max_length: 4 min_length: 4"));
  check(R"({"method": "ngram", "prompt_lookup_min": 3})", Ngram("max_length: 3 min_length: 3"));
  check(R"({"method": "ngram", "prompt_lookup_min": 1, "prompt_lookup_max": 6})",
        Ngram("max_length: 6 min_length: 1"));
  check(R"({"model": "d", "revision": "r", "max_model_len": 9, "num_speculative_tokens": 2,
            "draft_sample_method": "probabilistic"})",
        "engine { num_speculative_tokens: 2 }" +
            Draft("model { path: 'd' revision: 'r' } max_model_len: 9 sampling: INDEPENDENT"));
}

BOOST_AUTO_TEST_CASE(FlagsOverrideTheFile) {
  const test::TempDir folder;
  const std::string text = "model { path: 'm' } server { host: 'h' port: 1 }" +
                           Ngram("max_length: 6 min_length: 3") + Draft("model { path: 'd' }");
  const std::string serve = "serve --config " + folder.Write("config.txtpb", text).string();
  CheckConfig(serve, text);
  CheckConfig(serve + " other --port 2 --ngram-prompt-lookup-min 1 --load-format dummy",
              "model { path: 'other' load_format: DUMMY } server { host: 'h' port: 2 }" +
                  Ngram("max_length: 6 min_length: 1") +
                  Draft("model { path: 'd' load_format: DUMMY }"));
  CheckConfig(serve + " --speculative-model [ngram]",
              "model { path: 'm' } server { host: 'h' port: 1 }" + Ngram(""));
}

BOOST_AUTO_TEST_CASE(GenerateTakesAPromptAndRequestFields) {
  for (const char* line : {"generate m 'a b'", "generate m --prompt 'a b'",
                           "generate --model m 'a b'", "generate --prompt 'a b' m"}) {
    const Settings settings = Resolve(line);
    BOOST_TEST(settings.config.model().path() == "m");
    BOOST_TEST(settings.generate.prompt.value() == "a b");
  }
  const GenerateOptions options =
      Resolve(
          "generate m --raw --max-tokens 3 --temperature 0.5 --top-p 0.25 --top-k -1 "
          "--min-p 0.125 --stop . --ignore-eos")
          .generate;
  BOOST_TEST((options.raw && !options.prompt));
  BOOST_TEST((options.fields == boost::json::parse(R"({"max_tokens": 3, "temperature": 0.5,
      "top_p": 0.25, "top_k": -1, "min_p": 0.125, "stop": ".", "ignore_eos": true})")));
}

BOOST_AUTO_TEST_CASE(HelpListsEveryFlag) {
  BOOST_TEST((Parse("serve -h").command == Command::kHelp));
  BOOST_TEST((Parse("--version").command == Command::kVersion));
  const std::string help = HelpText();
  for (const FlagGroup& group : FlagGroups()) {
    for (const Flag& flag : group.flags) {
      BOOST_TEST(help.find(std::string("  --") + flag.name + " ") != std::string::npos, flag.name);
    }
  }
}

BOOST_AUTO_TEST_CASE(MistakesAreRefusedByName) {
  const std::pair<std::string, std::string_view> mistakes[] = {
      {"", "give a command"},
      {"run m", "not 'run'"},
      {"serve", "no model"},
      {"serve m extra", "'extra'"},
      {"serve m --model n", "'m'"},
      {"serve -tp 2", "'-tp'"},
      {"serve m --enable-lora", "--enable-lora"},
      {"serve m --max-model 5", "--max-model"},
      {"serve m --port", "--port"},
      {"serve m --host --enforce-eager", "--host needs a value"},
      {"serve m --enforce-eager=false", "--enforce-eager"},
      {"serve m --port 1 --port 2", "--port is given twice"},
      {"serve m --port 80x", "--port must be an integer"},
      {"serve m --max-num-seqs 0", "--max-num-seqs must be"},
      {"serve m --seed -1", "--seed must be"},
      {"serve m --gpu-memory-utilization nan", "--gpu-memory-utilization must be a number"},
      {"serve m --load-format gguf", "--load-format must be auto or safetensors or dummy"},
      {"serve m --temperature 0", "does not take --temperature"},
      {"generate m --port 1", "does not take --port"},
      {"generate m --raw --chat-template t", "--raw"},
      {"serve m --num-speculative-tokens 3", "needs --speculative-model"},
      {"serve m --speculative-model d --ngram-prompt-lookup-max 3", "lookup-max needs n-gram"},
      {"serve m --speculative-model [ngram] --speculative-max-model-len 3", "needs a draft model"},
      {"serve m -sc ngram", "--speculative-config must be a JSON object"},
      {R"(serve m -sc '{"method": "eagle", "model": "d"}')", "not 'eagle'"},
      {R"(serve m -sc '{"method": "draft_model"}')", "needs a model"},
      {R"(serve m -sc '{"method": "ngram", "model": "d"}')", "does not fit the model 'd'"},
      {R"(serve m -sc '{"model": "d", "quantization": "fp8"}')", "'quantization'"},
      {R"(serve m -sc '{"model": "d", "draft_sample_method": "greedy"}')", "draft_sample_method"},
      {R"(serve m -sc '{"rejection_sample_method": "block"}')", "not 'block'"},
      {R"(serve m -sc '{"rejection_sample_method": "synthetic"}')", "needs either"},
      {R"(serve m -sc '{"synthetic_acceptance_length": 2}')", "needs the rejection_sample_method"},
      {R"(serve m -sc '{"rejection_sample_method": "synthetic", "synthetic_acceptance_rates": 1}')",
       "a list of numbers"},
      {R"(serve m -sc '{"model": "d"}' --speculative-model e)", "set the same thing"},
  };
  for (const auto& mistake : mistakes) {
    test::CheckError([&] { Resolve(mistake.first); }, {mistake.second});
  }
}

BOOST_AUTO_TEST_CASE(SyntheticAcceptanceTakesVllmsKeys) {
  const std::string line = R"(serve m -sc '{"rejection_sample_method": "synthetic", )";
  const std::string start = R"(model { path: "m" }
      verifier { [type.googleapis.com/outrider.synthetic.SyntheticConfig] { acceptance )";
  CheckConfig(line + R"("synthetic_acceptance_rates": [1, 0.5]}')",
              start + "{ rates: [1, 0.5] } } }");
  CheckConfig(line + R"("synthetic_acceptance_length": 2.5}')", start + "{ length: 2.5 } } }");
}

}  // namespace
}  // namespace outrider
