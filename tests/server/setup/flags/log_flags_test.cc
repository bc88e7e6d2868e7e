#include "tests/server/setup/flags/flag_checks.h"
#include "tests/support/temp_dir.h"

namespace outrider::test {
namespace {

struct OwnLevelVariable : NoKeysInEnvironment {
  ~OwnLevelVariable() { unsetenv("VLLM_LOGGING_LEVEL"); }
};

BOOST_FIXTURE_TEST_SUITE(log_flags, OwnLevelVariable)

BOOST_AUTO_TEST_CASE(ALevelHasItsUsualNamesInAnyCase) {
  for (const auto& [name, level] : {std::pair<std::string, std::string>{"DEBUG", "DEBUG"},
                                    {"trace", "DEBUG"},
                                    {"NOTSET", "DEBUG"},
                                    {"Info", "INFO"},
                                    {"warn", "WARNING"},
                                    {"WARNING", "WARNING"},
                                    {"error", "ERROR"},
                                    {"FATAL", "CRITICAL"},
                                    {"critical", "CRITICAL"}}) {
    CheckFlags("--log-level " + name, "log_level: " + level);
    CheckFlags("--logging-config.log_level " + name, "log_level: " + level);
  }
  CheckConfig("generate m --log-level error", "model { path: 'm' } log_level: ERROR");
  CheckRefusals({{"serve m --log-level debgu", "did you mean 'debug'?"},
                 {"serve m --logging-config.log_level loud", "log_level in --logging-config must"},
                 {"serve m --logging-config [1]", "must be a JSON object"}});
}

BOOST_AUTO_TEST_CASE(OtherKeysAreNoted) {
  CheckFlags(R"(--logging-config '{"formatter": "json", "log_level": "ERROR"}')",
             "log_level: ERROR", {"formatter in --logging-config has no effect"});
}

BOOST_AUTO_TEST_CASE(FlagsWinOverAFileAndAFileOverTheVariable) {
  const TempDir folder;
  const std::string file = " --config " + folder.Write("c", "log_level: WARNING").string();
  setenv("VLLM_LOGGING_LEVEL", "debug", 1);
  CheckFlags("", "log_level: DEBUG");
  CheckFlags("--log-level info", "");
  CheckFlags(file, "log_level: WARNING");
  CheckFlags("--logging-config.log_level ERROR" + file, "log_level: ERROR");
  CheckFlags("--log-level INFO --logging-config.log_level ERROR" + file, "", {"--log-level wins"});
}

BOOST_AUTO_TEST_CASE(AVariableThatNamesNoLevelIsNoted) {
  setenv("VLLM_LOGGING_LEVEL", "loud", 1);
  CheckFlags("", "", {"VLLM_LOGGING_LEVEL has no effect"});
  setenv("VLLM_LOGGING_LEVEL", "", 1);
  CheckFlags("", "");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
