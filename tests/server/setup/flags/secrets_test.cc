#include "tests/server/setup/flags/flag_checks.h"
#include "tests/support/temp_dir.h"

namespace outrider::test {
namespace {

struct KeyFiles : NoKeysInEnvironment {
  std::string Serve(const std::string& name, const std::string& text) const {
    return "serve m --config " + folder.Write(name, text).string();
  }

  TempDir folder;
};

BOOST_FIXTURE_TEST_SUITE(secrets, KeyFiles)

BOOST_AUTO_TEST_CASE(TheEnvironmentGivesAKeyIfNothingElseDoes) {
  setenv("VLLM_API_KEY", "v", 1);
  CheckFlags("", "server { api_keys: 'v' }");
  CheckConfig("generate m", "model { path: 'm' }");
  CheckFlags("--api-key f", "server { api_keys: 'f' }", {"VLLM_API_KEY has no effect"});
  CheckConfig(Serve("c", R"({"server": {"api_keys": []}})"),
              "model { path: 'm' } server { api_keys: 'v' }");
  setenv("OUTRIDER_API_KEY", "o", 1);
  CheckFlags("", "server { api_keys: 'o' }", {"VLLM_API_KEY has no effect"});
  setenv("OUTRIDER_API_KEY", "", 1);
  CheckFlags("", "server { api_keys: 'v' }", {"OUTRIDER_API_KEY has no effect"});
}

BOOST_AUTO_TEST_CASE(AMissingSecretNeverOpensTheServer) {
  CheckRefusals({{"serve m --api-key=", "must not be empty"},
                 {"serve m --api-key a ' '", "is blank"},
                 {"serve m --api-key None", "is 'None'"},
                 {"serve m --served-model-name a '--api-key k'", "are one argument"},
                 {Serve("a.yaml", "api-key: []"), "must not be empty"},
                 {Serve("b.yaml", "api-key: null"), "must not be empty"},
                 {Serve("c.yaml", "api-key: ' '"), "is blank"},
                 {Serve("d", "server { api_keys: '' }"), "is blank"},
                 {Serve("e", R"({"server": {"api_keys": [ ]}})"), "in the config file is empty"},
                 {Serve("f", R"({"server": {"apiKeys": null}})"), "is empty"},
                 {Serve("g", R"({"server": {"api_keys": [null]}})"), "is empty"}});
  CheckConfig(Serve("h", "# server { api_keys: 'k' }"), "model { path: 'm' }");
  for (const char* value : {"", " \n", "null"}) {
    setenv("VLLM_API_KEY", value, 1);
    CheckRefusals({{"serve m", "when a secret is missing"}});
  }
}

BOOST_AUTO_TEST_CASE(AKeyLosesTheLineBreakOfItsFile) {
  const std::string expected = "model { path: 'm' } server { api_keys: 'k' }";
  CheckConfig(Serve("c.yaml", "api-key: |\n  k\n"), expected);
  setenv("VLLM_API_KEY", "k\r\n", 1);
  CheckConfig("serve m", expected);
}

BOOST_AUTO_TEST_CASE(NoErrorShowsAKey) {
  for (const std::string& line : std::vector<std::string>{
           "serve m --api-key=a s3cret", "serve m --apikey s3cret", "serve m --apikey -s3cret",
           "serve m --api-key a -s3cret", "serve m --api-key -s3cret",
           "serve m --hf-token a s3cret", "serve m '--hf_token s3cret'",
           "serve m --api-key 'a\ns3cret'", Serve("a", "server { api_keys: s3cret }"),
           Serve("f", "server { api_keys 's3cret' }"), Serve("g.yaml", "port: 1\napi-key:s3cret"),
           Serve("b", "server { api_keys: ['a', s3cret] }"),
           Serve("c", R"({"server": {"api_keys": ["s3cret"] "port": 1}})"),
           Serve("d", R"({"server": {"apiKeys": s3cret}})")}) {
    const auto hides_it = [](const Error& error) {
      return std::string_view(error.what()).find("s3cret") == std::string_view::npos;
    };
    BOOST_TEST_CONTEXT(line) { BOOST_CHECK_EXCEPTION(Resolve(line), Error, hides_it); }
  }
  CheckRefusals({{Serve("e", "server { api_keys: 'k' prot: 1 }"), "did you mean 'port'?"}});
}

BOOST_AUTO_TEST_CASE(PrintedKeysAreHiddenAndNotTakenBack) {
  const std::string printed = PrintConfigWithoutSecrets(
      Resolve("serve m --api-key secret secret2 --hf-token secret").config);
  BOOST_TEST(printed.find("secret") == std::string::npos);
  CheckRefusals({{Serve("c", printed), "<hidden>"}, {"serve m --api-key <hidden>", "<hidden>"}});
  CheckConfig(Serve("c", printed) + " --api-key k", "model { path: 'm' } server { api_keys: 'k' }");
}

BOOST_AUTO_TEST_CASE(TheHubTokenMayBeASwitch) {
  for (const auto& [flags, sends] : {std::pair{"--hf-token", true},
                                     {"--hf-token --port 1", true},
                                     {"--hf-token False", false}}) {
    const Settings settings = Resolve(std::string("serve m ") + flags);
    BOOST_TEST((settings.hub_token.empty() && settings.sends_hub_token == sends), flags);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
