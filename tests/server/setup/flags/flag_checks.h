#pragma once

#include <google/protobuf/text_format.h>

#include <boost/program_options/parsers.hpp>
#include <boost/test/unit_test.hpp>
#include <cstdlib>
#include <string>

#include "core/loader/config_reader.h"
#include "server/setup/assembly/assembly.h"
#include "server/setup/flags/resolve_settings.h"
#include "tests/support/errors.h"

namespace outrider::test {

inline PluginRegistry& ShippedPlugins() {
  static PluginRegistry plugins = LoadShippedPlugins();
  return plugins;
}

// Keeps a developer's own keys and log level out of the results.
struct NoKeysInEnvironment {
  NoKeysInEnvironment() {
    unsetenv("OUTRIDER_API_KEY");
    unsetenv("VLLM_API_KEY");
    unsetenv("VLLM_LOGGING_LEVEL");
  }
};

// Splits at spaces, outside single quotes. "''" is an empty argument.
inline CommandLine Parse(const std::string& line) {
  std::vector<std::string> arguments = boost::program_options::split_unix(line, " ", "'", "");
  if (line.ends_with(" ''")) arguments.emplace_back();
  return ParseCommandLine(arguments);
}

inline Settings Resolve(const std::string& line) {
  return ResolveSettings(Parse(line), ShippedPlugins());
}

// Checks the config, and that the notes hold `note_parts`, one each.
inline void CheckConfig(const std::string& line, const std::string& expected_text,
                        const std::vector<std::string>& note_parts = {}) {
  BOOST_TEST_CONTEXT(line) {
    const Settings actual = Resolve(line);
    Config expected;
    BOOST_REQUIRE(google::protobuf::TextFormat::ParseFromString(expected_text, &expected));
    BOOST_TEST(PrintConfig(actual.config) == PrintConfig(expected));
    BOOST_REQUIRE_EQUAL(actual.notes.size(), note_parts.size());
    for (size_t i = 0; i < note_parts.size(); ++i) {
      BOOST_TEST(actual.notes[i].find(note_parts[i]) != std::string::npos, actual.notes[i]);
    }
  }
}

// The same for `outrider serve m FLAGS`, and what the config has beside its model.
inline void CheckFlags(const std::string& flags, const std::string& expected_text,
                       const std::vector<std::string>& note_parts = {}) {
  CheckConfig("serve m " + flags, "model { path: 'm' }" + expected_text, note_parts);
}

// Pairs of a command line and a part of its error.
inline void CheckRefusals(std::initializer_list<std::pair<std::string, std::string_view>> cases) {
  for (const auto& mistake : cases) {
    BOOST_TEST_CONTEXT(mistake.first) {
      CheckError([&] { Resolve(mistake.first); }, {mistake.second});
    }
  }
}

inline std::string Ngram(const std::string& options) {
  return "proposers { [type.googleapis.com/outrider.ngram.NgramConfig] {" + options + "} }";
}

inline std::string DraftModel(const std::string& options) {
  return "proposers { [type.googleapis.com/outrider.draft_model.DraftModelConfig] {" + options +
         "} }";
}

inline std::string Typical(const std::string& options) {
  return "verifier { [type.googleapis.com/outrider.typical.TypicalConfig] {" + options + "} }";
}

}  // namespace outrider::test
