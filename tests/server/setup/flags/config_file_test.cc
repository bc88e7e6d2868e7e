#include <boost/algorithm/string/replace.hpp>

#include "tests/server/setup/flags/flag_checks.h"
#include "tests/support/temp_dir.h"

namespace outrider::test {
namespace {

constexpr char kYaml[] = R"(# A server.
model: m
port: 1
max_model_len: 8K
enforce-eager: yes
enable-lora: false
revision:
served-model-name: [a, 007]
allowed-origins:
  - "*"
chat-template: |
  {{ a }}
  {{ b }}
default-chat-template-kwargs: {think: off, word: "off", count: 2, hash: 12e3}
speculative-config:
  method: ngram
  num_speculative_tokens: 3
  num_speculative_tokens_per_batch_size: [[1, 8, 2]]
)";

constexpr char kSameAsText[] = R"(# A server.
model { path: "m" }
proposers { [type.googleapis.com/outrider.ngram.NgramConfig] {} }
engine {
  max_model_len: 8192 enforce_eager: true num_speculative_tokens: 3
  draft_limits { from_running_requests: 1 max_draft_tokens: 2 }
}
server {
  port: 1 served_model_names: ["a", "007"] allowed_origins: "*"
  chat_template_text: "{{ a }}\n{{ b }}\n"
  default_chat_template_kwargs: '{"think":false,"word":"off","count":2,"hash":"12e3"}'
}
)";

struct Files : NoKeysInEnvironment {
  std::string Yaml(const std::string& text) const {
    return "serve --config " + folder.Write("c.yaml", text).string();
  }
  std::string Text(const std::string& text) const {
    return "serve --config " + folder.Write("c.txtpb", text).string();
  }

  TempDir folder;
};

BOOST_FIXTURE_TEST_SUITE(config_files, Files)

BOOST_AUTO_TEST_CASE(BothKindsReadAlikeWhicheverEditorSavedThem) {
  using Change = std::string (*)(const std::string&);
  for (const Change change : std::initializer_list<Change>{
           [](const std::string& text) { return text; },
           [](const std::string& text) { return "\xEF\xBB\xBF" + text; },
           [](const std::string& text) { return boost::replace_all_copy(text, "\n", "\r\n"); },
           [](const std::string& text) { return "\n \n" + text + "\n\n"; }}) {
    CheckConfig(Yaml(change(kYaml)), kSameAsText, {"revision (", "enable-lora ("});
    CheckConfig(Text(change(kSameAsText)), kSameAsText);
  }
}

BOOST_AUTO_TEST_CASE(FlagsOverrideATextFile) {
  const std::string text = "model { path: 'm' } server { host: 'h' port: 1 }" +
                           Ngram("max_length: 6 min_length: 3") + DraftModel("model { path: 'd' }");
  CheckConfig(Text(text) + " other --port 2 --ngram-prompt-lookup-max 4 --load-format dummy",
              "model { path: 'other' load_format: DUMMY } server { host: 'h' port: 2 }" +
                  Ngram("max_length: 4 min_length: 3") +
                  DraftModel("model { path: 'd' load_format: DUMMY }"));
  CheckConfig(Text(text) + " --speculative-model [ngram]",
              "model { path: 'm' } server { host: 'h' port: 1 }" + Ngram(""));
}

BOOST_AUTO_TEST_CASE(FlagsOverrideAYamlFile) {
  CheckConfig(Yaml("model: a\nport: 1\nenforce-eager: true\ntensor-parallel-size: 4") +
                  " b --port 2 --no-enforce-eager -tp 1",
              "model { path: 'b' tensor_parallel_size: 1 } engine {} server { port: 2 }");
  const std::string speculation = Yaml(
      "model: m\nspeculative-config: '{\"method\": \"ngram\", \"num_speculative_tokens\": 3}'");
  for (const char* flags : {" --spec-tokens 4", " -sc.num_speculative_tokens 4"}) {
    CheckConfig(speculation + flags,
                "model { path: 'm' } engine { num_speculative_tokens: 4 }" + Ngram(""));
  }
}

BOOST_AUTO_TEST_CASE(YamlMayBeEmptyOrLeaveNgramUnquoted) {
  CheckConfig(Yaml("# Nothing yet.\n") + " m", "model { path: 'm' }");
  CheckConfig(Yaml("---\nspeculative-model: [ngram]\n...\n") + " m",
              "model { path: 'm' }" + Ngram(""));
}

BOOST_AUTO_TEST_CASE(GenerateCanUseAServersFile) {
  CheckConfig("generate --config " + folder.Write("c.YML", "model: m\nport: 1").string(),
              "model { path: 'm' }", {"it is for outrider serve"});
}

BOOST_AUTO_TEST_CASE(AFaultInYamlIsNamedWithItsPlace) {
  const auto refused = [&](const std::string& text, std::string_view part) {
    CheckError([&] { Resolve(Yaml(text) + " m"); }, {"c.yaml", part});
  };
  refused("host: h\nprot: 1", "c.yaml:2); did you mean '--port'?");
  refused("host: h\n\nport: many", "c.yaml:3) must be an integer");
  refused("port: [1, 2]", "must be a single value");
  refused("api-key: [[a]]", "a list of plain values");
  refused("api-key:", "must not be empty");
  refused("enable-lora: true", "is not supported");
  refused("config: other.yaml", "only for the command line");
  refused("temperature: 1", "does not take");
  refused("- port", "must map flags to values");
  refused("[a]: 1", "must be the name of a flag");
  refused("host: h\nport: {", "c.yaml:2:");
  refused("port: 1\n---\nport: 2", "one YAML document");
  refused(",", "c.yaml");
  refused("speculative-config: &a {model: *a}", "nested too deeply");
  refused("speculative-config: " + std::string(5000, '['), "c.yaml:1:");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
