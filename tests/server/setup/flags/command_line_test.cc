#include <fmt/core.h>

#include <boost/json/parse.hpp>
#include <set>
#include <sstream>

#include "server/setup/flags/absent_features.h"
#include "server/setup/flags/help.h"
#include "tests/server/setup/flags/flag_checks.h"
#include "tests/support/temp_dir.h"

namespace outrider::test {
namespace {

BOOST_FIXTURE_TEST_SUITE(flags, NoKeysInEnvironment)

BOOST_AUTO_TEST_CASE(EveryFlagReachesItsField) {
  CheckFlags("", "");
  CheckConfig(
      "serve --model a_b --revision r --load-format dummy --chat-template t --device cuda "
      "--dtype half --max_model_len=1 --max_num-seqs 2 --max-num-batched-tokens 3 "
      "--gpu-memory-utilization 0.5 --num-gpu-blocks-override 4 --enforce-eager --cpu-threads 5 "
      "--seed 0 --served-model-name x y --host=h_1 --port 0 --download-dir d",
      "model { path: 'a_b' revision: 'r' load_format: DUMMY } download_dir: 'd'"
      "engine { device: CUDA dtype: FLOAT16 max_model_len: 1 max_num_seqs: 2 "
      "  max_num_batched_tokens: 3 gpu_memory_utilization: 0.5 kv_pages: 4 enforce_eager: true "
      "  cpu_threads: 5 seed: 0 }"
      "server { host: 'h_1' port: 0 served_model_names: ['x', 'y'] chat_template: 't' }");
  CheckFlags(
      "--tokenizer t --tokenizer-revision r --api-key a b --return-tokens-as-token-ids "
      R"(--default-chat-template-kwargs '{"a": 0.7}' --disable-log-requests --shutdown-timeout 0 )"
      "--stall-timeout 1.5 --max-body-bytes 2M --max-connections 3 --max-queued-requests 0 "
      "--idle-timeout 4",
      R"(server { tokenizer { path: 't' revision: 'r' } api_keys: ['a', 'b']
           return_tokens_as_token_ids: true default_chat_template_kwargs: '{"a": 0.7}'
           disable_request_log: true shutdown_timeout_seconds: 0 stall_timeout_seconds: 1.5
           limits { max_body_bytes: 2097152 max_connections: 3 max_queued_requests: 0
                    idle_timeout_seconds: 4 } })");
  CheckConfig(
      "serve m -tp 4 --nnodes 2 --node-rank 1 --master-addr h --master-port 5 --join-timeout 0.5",
      "model { path: 'm' tensor_parallel_size: 4 } job { nnodes: 2 node_rank: 1 master_addr: 'h' "
      "master_port: 5 join_timeout_seconds: 0.5 }");
  BOOST_TEST(Resolve("serve m --hf-token t").hub_token == "t");
}

BOOST_AUTO_TEST_CASE(FlagsSayHowClientsShareTheServer) {
  CheckFlags(
      "--scheduling-policy priority --forbid-fixed-drafts --body-memory-bytes 64M "
      "--prompt-memory-bytes 8G --reply-memory-bytes 2.5g",
      "server { scheduling_policy: PRIORITY forbid_fixed_drafts: true limits { "
      "  body_memory_bytes: 67108864 prompt_memory_bytes: 8589934592 "
      "  reply_memory_bytes: 2500000000 } }");
  CheckConfig("generate m --scheduling-policy fcfs", "model { path: 'm' } server {}");
  CheckRefusals({{"serve m --scheduling-policy lifo", "must be fcfs or priority"},
                 {"serve m --reply-memory-bytes 0", "--reply-memory-bytes must be a number of"},
                 {"serve m --max-num-queued-tokens 9", "--prompt-memory-bytes limits"}});
}

BOOST_AUTO_TEST_CASE(FlagsAloneMeanServe) {
  BOOST_TEST((Parse("--model m --port 1").command == Command::kServe));
  BOOST_TEST((Parse("--config c.yaml").command == Command::kServe));
}

BOOST_AUTO_TEST_CASE(SizesAreReadAsVllmDoes) {
  for (const auto& [text, size] : {std::pair{"32k", 32000},
                                   {"32K", 32768},
                                   {"25.6k", 25600},
                                   {"1m", 1000000},
                                   {"1G", 1 << 30},
                                   {"32_768", 32768}}) {
    BOOST_TEST(
        Resolve(std::string("serve m --max-model-len ") + text).config.engine().max_model_len() ==
        size);
  }
  for (const char* text : {"auto", "-1"}) {
    CheckFlags(std::string("--max-model-len ") + text, "engine {}");
  }
  for (const char* text : {"1.5K", "k", "0", "0.0001k", "2G", "1t", "nank", "1.5", "3kb", "_1"}) {
    CheckRefusals({{std::string("serve m --max-model-len ") + text, "must be a size"}});
  }
}

BOOST_AUTO_TEST_CASE(TheLastUseCounts) {
  CheckFlags("--port 1 --port 2", "server { port: 2 }", {"--port is given more than once"});
  CheckFlags("--api-key a --api_key b", "server { api_keys: 'b' }", {"more than once"});
  CheckFlags("--enforce-eager --no-enforce-eager", "engine {}", {"more than once"});
  CheckFlags("-pp 2 --pipeline-parallel-size 1", "", {"more than once", "no effect"});
  CheckFlags("--disable-log-requests --enable-log-requests", "server {}");
  CheckFlags("--enable-log-requests --disable-log-requests",
             "server { disable_request_log: true }");
}

BOOST_AUTO_TEST_CASE(SwitchesCanBeTurnedOff) {
  CheckFlags("--no_enable_log_requests", "server { disable_request_log: true }");
  CheckFlags("--enforce-eager=False", "engine {}");
  CheckFlags("--no-enforce-eager=false", "engine { enforce_eager: true }");
  CheckFlags("--enable-chunked-prefill False", "", {"no effect"});
  CheckConfig("serve --enable-chunked-prefill m", "model { path: 'm' }", {"no effect"});
}

BOOST_AUTO_TEST_CASE(AValueIsNeverTakenForAFlag) {
  CheckFlags("--host port --served-model-name seed -1 '--a b'",
             "server { host: 'port' served_model_names: ['seed', '-1', '--a b'] }");
  CheckConfig("serve --api-key=-h m", "model { path: 'm' } server { api_keys: '-h' }");
  CheckConfig("serve --api-key k -- -m", "model { path: '-m' } server { api_keys: 'k' }");
  BOOST_TEST(Resolve("generate m '- a_b --raw'").generate.prompt.value() == "- a_b --raw");
  BOOST_TEST(Resolve("generate m None").generate.prompt.value() == "None");
}

BOOST_AUTO_TEST_CASE(AStartThatOnlyOneFlagHasWillDo) {
  CheckFlags("--gpu-memory-util 0.5", "engine { gpu_memory_utilization: 0.5 }",
             {"--gpu-memory-util is read as --gpu-memory-utilization"});
  CheckRefusals({{"serve m --pipeline-parallel 2", "--tensor-parallel-size alone"},
                 {"serve m --ngram 2", "--ngram-prompt-lookup-max or --ngram-prompt-lookup-min"}});
}

BOOST_AUTO_TEST_CASE(NoneLeavesASettingOut) {
  CheckFlags("--revision None -q None --max-model-len=", "",
             {"--revision has no effect", "-q has no effect", "--max-model-len has no effect"});
}

BOOST_AUTO_TEST_CASE(AChatTemplateIsAFileOrText) {
  const TempDir folder;
  const std::string odd_file = folder.Write("{a}.jinja", "").string();
  CheckFlags("--chat-template '{{ a }}'", "server { chat_template_text: '{{ a }}' }");
  CheckFlags("--chat-template " + odd_file, "server { chat_template: '" + odd_file + "' }");
  const std::string config = folder.Write("c", "server { chat_template: 'f' }").string();
  CheckFlags("--chat-template {{a}} --config " + config, "server { chat_template_text: '{{a}}' }");
}

BOOST_AUTO_TEST_CASE(GenerationConfigsBecomeSamplingDefaults) {
  CheckFlags("--generation-config auto", "server {}");
  CheckFlags("--generation-config vllm", "server { generation_config: 'none' }");
  CheckFlags("--generation-config f", "server { generation_config: 'f' }");
  CheckFlags(R"(--override-generation-config '{"temperature": 0.7, "top_p": 1, "top_k": -1,
                 "min_p": null, "repetition_penalty": 1.05, "presence_penalty": -1, "do_sample": true}' )"
             "--override-generation-config.max_new_tokens 2k",
             "server { sampling_defaults { temperature: 0.7 top_p: 1 top_k: -1 "
             "repetition_penalty: 1.05 presence_penalty: -1 max_new_tokens: 2000 } }",
             {"do_sample in --override-generation-config has no effect"});
}

BOOST_AUTO_TEST_CASE(RopeFlagsAddToTheOverrides) {
  CheckFlags("--hf-overrides {}", "");
  CheckFlags("--rope-scaling.factor 2 --hf-overrides.a null",
             R"(hf_overrides: '{"rope_scaling":{"factor":2},"a":null}')");
}

BOOST_AUTO_TEST_CASE(DottedKeysBuildAnObject) {
  CheckFlags(
      "--default-chat-template-kwargs.a.b_c false --default_chat_template_kwargs.a.d=x.y "
      "--default-chat-template-kwargs.e+ p,q --default-chat-template-kwargs.e+=r",
      R"(server { default_chat_template_kwargs: '{"a":{"b_c":false,"d":"x.y"},"e":["p","q","r"]}' })");
  CheckFlags("--default-chat-template-kwargs.a False --default-chat-template-kwargs.b True",
             R"(server { default_chat_template_kwargs: '{"a":false,"b":true}' })");
}

BOOST_AUTO_TEST_CASE(OriginsAreAJsonListOrWords) {
  const std::string expected = "server { allowed_origins: ['http://a', '*'] }";
  CheckFlags(R"(--allowed-origins '["http://a", "*"]')", expected);
  CheckFlags("--allowed-origins http://a *", expected);
}

BOOST_AUTO_TEST_CASE(StructuredOutputKeysAreAppliedOrRefused) {
  const std::string qwen = "server { reasoning_parser: 'qwen3' }";
  CheckFlags(R"(--structured-outputs-config '{"reasoning_parser": "qwen3"}')", qwen);
  CheckFlags("--reasoning-parser qwen3 --structured-outputs-config.reasoning_parser deepseek_r1",
             qwen, {"--reasoning-parser wins"});
  CheckFlags("--reasoning-parser none", "server {}");
  CheckFlags(
      R"(--structured-outputs-config '{"reasoning_parser": "", "enable_in_reasoning": false}' )"
      "--structured-outputs-config.backend xgrammar",
      "", {"backend in", "enable_in_reasoning in"});
  const std::string key = "serve m --structured-outputs-config.";
  CheckRefusals({{key + "enable_in_reasoning true", "enable_in_reasoning in"},
                 {key + "reasoning_parser_plugin p.py", "is not supported"},
                 {key + "reasoning_parser other", "the reasoning parser must be"},
                 {key + "reasoning_parsre qwen3", "did you mean 'reasoning_parser'?"}});
}

BOOST_AUTO_TEST_CASE(VllmsFlagsForOurFeaturesWork) {
  CheckFlags(
      "--kv-cache-dtype bfloat16 --kv-cache-memory-bytes 40G --max-num-active-seqs 3 "
      "--max-num-seqs 8 --num-gpu-blocks-override 5 --block-size 32 --max-logprobs 5 "
      "--enable-force-include-usage --exclude-tools-when-tool-choice-none --max-num-queued-reqs 9 "
      "--tool-call-parser qwen3_json --distributed-timeout-seconds 7 --load-format fastsafetensors",
      "engine { kv_cache_dtype: BFLOAT16 kv_cache_bytes: 42949672960 max_num_seqs: 3 kv_pages: 10 }"
      "server { max_logprobs: 5 force_include_usage: true exclude_tools_when_tool_choice_none: true"
      "  limits { max_requests: 9 } tool_call_parser: 'hermes' } job { join_timeout_seconds: 7 }");
}

BOOST_AUTO_TEST_CASE(AValueThatChangesAResultInVllmIsRefused) {
  CheckFlags(
      "-ac.backend FLASH_ATTN --model-loader-extra-config.num_threads 4 --ignore-patterns "
      "*.bin original/* --block-size 32 --headless --node-rank 1",
      "job { node_rank: 1 }",
      {"--attention-config", "--model-loader", "--ignore", "--block-size", "--headless"});
  CheckRefusals({{"serve m -ac.use_non_causal true", "use_non_causal in --attention-config is not"},
                 {"serve m --model-loader-extra-config.tensorizer_uri f", "tensorizer_uri in"},
                 {"serve m --ignore-patterns a *.safetensors", "*.safetensors in"},
                 {"serve m --model-impl terratorch", "supported only as"},
                 {"serve m --headless", "needs a --node-rank above 0"}});
}

BOOST_AUTO_TEST_CASE(GenerateTakesAPromptAndRequestFields) {
  for (const char* line : {"generate m 'a b'", "generate m --prompt 'a b'",
                           "generate --model m 'a b'", "generate --prompt 'a b' m"}) {
    const Settings settings = Resolve(line);
    BOOST_TEST(settings.config.model().path() == "m");
    BOOST_TEST(settings.generate.prompt.value() == "a b");
  }
  const Settings settings = Resolve(
      "generate m --raw --max-tokens 3 --temperature 0.5 --top-p 0.25 --top-k -1 "
      "--min-p 0.125 --stop . --ignore-eos");
  BOOST_TEST((settings.generate.raw && !settings.generate.prompt));
  BOOST_TEST((settings.request_fields == boost::json::parse(R"({"max_tokens": 3, "temperature": 0.5,
      "top_p": 0.25, "top_k": -1, "min_p": 0.125, "stop": ".", "ignore_eos": true})")));
}

BOOST_AUTO_TEST_CASE(HarmlessFlagsAreNoted) {
  CheckFlags(R"(--trust-remote-code -pp 1 --no-enable-lora -O3 -cc.mode 3 --cpu-offload-gb 0.0 )"
             R"(--cuda-graph-sizes 1 2 --allowed-methods '[ "*" ]')",
             "",
             {"--trust-remote-code", "-pp", "--no-enable-lora", "-O", "--compilation-config",
              "--cpu-offload-gb", "--cuda-graph-sizes", "--allowed-methods"});
}

BOOST_AUTO_TEST_CASE(NoneOfVllmsFlagsIsSilentlyIgnored) {
  for (const AbsentFeature& feature : AbsentFlags()) {
    for (const AbsentSetting& setting : feature.settings) {
      const std::string flag = fmt::format("--{}", setting.name);
      const std::string line = flag + (IsSwitch(setting.arity) ? "" : " 7");
      if (setting.find_harm != nullptr) {
        CheckFlags(flag + " {}", "", {flag + " has no effect"});
      } else if (setting.harmless == kAnyValue) {
        CheckFlags(line, "", {flag + " has no effect"});
      } else {
        CheckError([&] { Resolve("serve m " + line); }, {flag, "supported", feature.reason});
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(NoTwoFlagsShareASpelling) {
  for (const FlagSet set : kFlagSets) {
    std::set<std::string> spellings;
    for (const KnownFlag& flag : KnownFlags(set)) {
      BOOST_TEST(spellings.insert(fmt::format("--{}", flag.name)).second, flag.name);
      BOOST_TEST((flag.alias.empty() || spellings.emplace(flag.alias).second), flag.alias);
    }
  }
}

BOOST_AUTO_TEST_CASE(EachCommandHasItsOwnHelp) {
  BOOST_TEST((Parse("--help").asks_for_help && !Parse("--help").command));
  BOOST_TEST(Parse("serve --help=all").asks_for_help);
  BOOST_TEST(Parse("--version").asks_for_version);
  const auto lists = [](std::optional<Command> command, std::string_view start) {
    return HelpText(command).find(fmt::format("\n  {} ", start)) != std::string::npos;
  };
  for (const CommandInfo& info : Commands()) {
    const CommandLine line = Parse(fmt::format("{} --unknown -h", info.name));
    BOOST_TEST((line.asks_for_help && line.command == info.command), info.name);
    BOOST_TEST(lists(std::nullopt, fmt::format("outrider {}", info.name)), info.name);
    BOOST_TEST(lists(info.command, "--port") == (info.name == "serve"), info.name);
    BOOST_TEST(lists(info.command, "--gpu") == (info.name == "plan"), info.name);
    BOOST_TEST(lists(info.command, "--top-p") == (info.name == "generate" || info.name == "chat"),
               info.name);
    std::istringstream lines(HelpText(info.command));
    for (std::string text; std::getline(lines, text);) BOOST_TEST(text.size() <= 100U, text);
  }
}

BOOST_AUTO_TEST_CASE(EveryRefusedFlagIsNamedAtOnce) {
  const TempDir folder;
  const std::string line =
      "serve m --first a b --enable-lora --port 80 --prot=1 -pp 2 --ngram 2 --host "
      "--enforce-eager=maybe --max-num-seqs many --reasoning-parser other --headless -q quark "
      "-sc.subfolder f -sc.dspark_draft_topk 1 --last --config " +
      folder.Write("c.yaml", "one: 1\nport: 2\ntwo: 2").string();
  CheckError([&] { Resolve(line); },
             {"16 things are refused. (1) unknown flag --first. (2)", "'--port'? (3)",
              "--ngram could be", "--host needs a value", "--last", "--enforce-eager must be",
              "unknown flag one", "unknown flag two", "--enable-lora is", "-pp is",
              "--max-num-seqs must be", "the reasoning parser must be", "--headless needs",
              "'quark'", "subfolder in", "dspark_draft_topk in"});
  CheckRefusals({{"--unknown serve m", "unknown flag --unknown"},
                 {"serve m a --unknown", "(2) unexpected argument 'a'"}});
  // Not "no model is given" as well, when it was taken for that flag's value.
  const std::vector<std::string> expected = {"unknown flag --unknown"};
  BOOST_TEST(Resolve("plan --unknown m").plan.refusals.Reasons() == expected);
}

BOOST_AUTO_TEST_CASE(AListThatTookTheModelIsNamed) {
  CheckRefusals({{"serve --api-key k m", "since --api-key takes all the words after it"}});
}

BOOST_AUTO_TEST_CASE(ANameThatOnlySharesWordsGetsNoHint) {
  for (const char* flag : {"--disable-chunked-thing", "--mm-projector-mode", "--sparse-block-size",
                           "--enable-eplb", "--data-parallel-rank", "--additional-config"}) {
    BOOST_TEST(Parse(fmt::format("serve m {}", flag)).refusals.Reasons().at(0) ==
               fmt::format("unknown flag {}", flag));
  }
}

BOOST_AUTO_TEST_CASE(AMistypedNameGetsTheNearest) {
  CheckRefusals({
      {"sevre m", "did you mean 'serve'?"},
      {"serve m --max-model-length 5", "--max-model-length; did you mean '--max-model-len'?"},
      {"serve m --prot=1", "unknown flag --prot; did you mean '--port'?"},
      {"serve m -port 1", "did you mean '--port'?"},
      {"serve m --tp 1", "did you mean '--tensor-parallel-size'?"},
      {"serve m --api-key k --no-enforce-eagre", "did you mean '--no-enforce-eager'?"},
      {"serve m --zzzzzz", "unknown flag --zzzzzz"},
      {"serve m --dtype bf16", "did you mean 'bfloat16'?"},
      {"serve m --override-generation-config.temprature 1", "did you mean 'temperature'?"},
  });
}

BOOST_AUTO_TEST_CASE(MistakesAreRefusedByName) {
  CheckRefusals({
      {"", "give a command"},
      {"serve", "no model"},
      {"serve m extra", "'extra'"},
      {"serve m --model n", "'m'"},
      {"serve m -pp 2", "-pp is supported only as 1, not '2'"},
      {"serve m -tp 0", "-tp must be"},
      {"serve m --enable-lora", "--enable-lora is not supported"},
      {"serve m --max-logprobs 21", "--max-logprobs 21 is not supported"},
      {"serve m --max-logprobs -1", "--max-logprobs -1 is not supported"},
      {"serve m --port", "--port needs a value"},
      {"serve m --host --enforce-eager", "--host needs a value"},
      {"serve m --enforce-eager=maybe", "--enforce-eager must be true or false"},
      {"serve m --no-port", "unknown flag --no-port"},
      {"serve m --port.a 1", "--port takes none"},
      {"serve m -sc..a 1", "with a dot before each"},
      {"serve m --port 80x", "--port must be an integer"},
      {"serve m --port 65536", "from 0 to 65535"},
      {"serve m --max-num-seqs 0", "--max-num-seqs must be"},
      {"serve m --seed -1", "--seed must be"},
      {"serve m --idle-timeout -1", "--idle-timeout must be 0 or more"},
      {"serve m --api-key ''", "--api-key must not be empty"},
      {"serve m --allowed-origins [*]", "--allowed-origins must be a JSON list"},
      {"serve m --default-chat-template-kwargs [1]", "must be a JSON object"},
      {"serve m --hf-overrides [1]", "--hf-overrides must be a JSON object"},
      {"serve m --gpu-memory-utilization nan", "--gpu-memory-utilization must be a number"},
      {"serve m --load-format gguf", "--load-format must be auto, hf, safetensors,"},
      {"serve m --temperature 0", "does not take --temperature"},
      {"generate m --port 1", "does not take --port"},
      {"generate m --raw --chat-template t", "--raw"},
  });
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
