// Whatever the parsers are given, they answer with an Error, or with a config that survives being
// printed and read again.
#include <fmt/format.h>

#include "tests/server/setup/flags/flag_checks.h"
#include "tests/support/mutations.h"
#include "tests/support/temp_dir.h"

namespace outrider::test {
namespace {

using Words = std::vector<std::string>;

const Words kValues = {"1",
                       "2",
                       "7",
                       "0",
                       "-1",
                       "0.7",
                       "1e-3",
                       "1e999",
                       "nan",
                       "32k",
                       "1.5K",
                       "99999999999",
                       "",
                       "auto",
                       "None",
                       "true",
                       "dummy",
                       "int4",
                       "awq",
                       "bitsandbytes",
                       "cpu",
                       "half",
                       "ngram",
                       "[ngram]",
                       "draft_model",
                       "synthetic",
                       "typical_acceptance_sampler",
                       "model",
                       "模型",
                       "a \"b\"\n\\",
                       "\xFF\xFE",
                       "--",
                       "-",
                       "=",
                       "{{ a }}",
                       "{}",
                       "[]",
                       "[1, 0.5]",
                       "[[1, 4, 2], [5, 9, 0]]",
                       R"(["*"])",
                       R"({"top_k": 3})",
                       R"({"method": "ngram", "prompt_lookup_max": 3})",
                       R"({"model": "d", "revision": "\u0000"})"};

const Words kKeys = {"method",
                     "model",
                     "revision",
                     "quantization",
                     "num_speculative_tokens",
                     "max_model_len",
                     "num_speculative_tokens_per_batch_size",
                     "rejection_sample_method",
                     "synthetic_acceptance_rates",
                     "posterior_alpha",
                     "temperature",
                     "a.b",
                     "a+",
                     ""};

constexpr std::string_view kMarks[] = {"{", "}",  "[",  "]",   "<",  ":", ",",     "\"",
                                       "'", "\\", "#",  "&a ", "*a", "!", "? ",    "- ",
                                       "=", ".",  "\n", "\r",  "\t", " ", "---\n", "null"};

class Fuzzer : public NoKeysInEnvironment {
 public:
  size_t Below(size_t count) { return dice_.Below(count); }
  const std::string& Pick(const Words& words) { return words[Below(words.size())]; }

  std::string Damage(const std::string& text) { return MutateText(text, kMarks, dice_); }

  void AddFlag(Words& arguments) {
    // Half of the time from the first quarter, where the working flags are.
    const KnownFlag& flag = KnownFlags()[Below(KnownFlags().size() / (Below(2) == 0 ? 1 : 4))];
    const bool negated = IsSwitch(flag.arity) && Below(2) == 0;
    std::string name = fmt::format("--{}{}", negated ? "no-" : "", flag.name);
    if (flag.arity == Arity::kJson && Below(2) == 0) name += "." + Pick(kKeys);
    if (Below(8) == 0) name = "-sc." + Pick(kKeys);
    arguments.push_back(Below(20) == 0 ? Damage(name) : name);
    if (IsSwitch(flag.arity) && Below(10) > 0) return;
    const std::string& value = Pick(kValues);
    if (Below(4) == 0) {
      arguments.back() += "=" + value;
    } else {
      arguments.push_back(Below(10) == 0 ? Damage(value) : value);
    }
  }

  // Returns whether the arguments were accepted.
  bool Check(const Words& arguments) {
    BOOST_TEST_INFO_SCOPE(fmt::format("{}", fmt::join(arguments, " ")));
    Config config;
    try {
      const CommandLine line = ParseCommandLine(arguments);
      if (line.command != Command::kServe || line.asks_for_help || line.asks_for_version)
        return false;
      config = ResolveSettings(line, ShippedPlugins()).config;
    } catch (const Error& error) {
      BOOST_TEST(!std::string_view(error.what()).empty());
      return false;
    }
    if (!config.server().api_keys().empty()) config.mutable_server()->clear_api_keys();
    const std::string printed = PrintConfigWithoutSecrets(config);
    const Config again = Resolve("serve --config " + File("printed", printed)).config;
    BOOST_TEST(PrintConfig(again) == printed);
    return true;
  }

  void CheckDamagedFiles(const std::string& name, const std::string& text) {
    constexpr int kRuns = 1500;
    BOOST_REQUIRE(Check({"serve", "--config", File(name, text)}));
    int accepted = 0;
    for (int run = 0; run < kRuns; ++run) {
      const std::string damaged = Damage(text);
      BOOST_TEST_INFO_SCOPE(damaged);
      accepted += Check({"serve", "--config", File(name, damaged)}) ? 1 : 0;
    }
    BOOST_TEST(accepted > kRuns / 100);
    BOOST_TEST(accepted < kRuns / 2);
  }

 private:
  std::string File(const std::string& name, const std::string& text) const {
    return folder_.Write(name, text).string();
  }

  Dice dice_;
  TempDir folder_;
};

BOOST_FIXTURE_TEST_SUITE(properties, Fuzzer)

BOOST_AUTO_TEST_CASE(AnyCommandLine) {
  // A line that is accepted grows, so that flags also meet one another.
  int accepted = 0;
  for (int run = 0; run < 100; ++run) {
    Words arguments = {"serve", "m"};
    for (int step = 0; step < 40; ++step) {
      Words longer = arguments;
      AddFlag(longer);
      if (!Check(longer)) continue;
      arguments = std::move(longer);
      ++accepted;
    }
  }
  BOOST_TEST(accepted > 500);
  BOOST_TEST(accepted < 3500);
}

BOOST_AUTO_TEST_CASE(AnyYamlFile) {
  CheckDamagedFiles("c.yaml", R"(model: &name "org/name"  # A comment.
served-model-name: [*name, b]
max-model-len: 8k
enforce-eager: true
chat-template: |
  {{ messages }}
speculative-config:
  model: *name
  num_speculative_tokens_per_batch_size:
    - [1, 8, 2]
)");
}

BOOST_AUTO_TEST_CASE(AnyTextFile) {
  CheckDamagedFiles("c.txtpb",
                    "model { path: 'org/name' }  # A comment.\n"
                    "engine { dtype: FLOAT16 gpu_memory_utilization: 0.85 }\n" +
                        DraftModel("model { path: \"d\" } max_model_len: 4096"));
}

BOOST_AUTO_TEST_CASE(AnyJsonFile) {
  CheckDamagedFiles("c.json", R"({"model": {"path": "organization/a-long-name-of-a-model"},
      "engine": {"dtype": "FLOAT16", "draft_limits": [{"from_running_requests": 40}]},
      "proposers": [{"@type": "type.googleapis.com/outrider.ngram.NgramConfig", "minLength": 3}]})");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
