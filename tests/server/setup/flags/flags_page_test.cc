// Writes docs/flags.md from the tables of flags, and tests that the committed page is that.
#include <fmt/format.h>

#include <boost/algorithm/string/replace.hpp>
#include <boost/test/unit_test.hpp>
#include <cstdlib>
#include <fstream>
#include <regex>

#include "core/loader/text_file.h"
#include "server/setup/flags/absent_features.h"
#include "server/setup/flags/help.h"

namespace outrider::test {
namespace {

constexpr const char* kPage = DOCS_FOLDER "/flags.md";
constexpr std::string_view kRewrite =
    "OUTRIDER_WRITE_DOCS=1 build/tests/bin/command_line_test --run_test=flags_page";

// Sets flags and JSON as code, and keeps Markdown from reading anything into the rest.
std::string Prose(std::string_view text) {
  static const std::regex code(R"((outrider [a-z]+\s)?\B--[-\w]+(\.KEY)?|\{[^}]*\}|\[ngram\]|\*)");
  return boost::replace_all_copy(std::regex_replace(std::string(text), code, "`$&`"), "|", "\\|");
}

std::string Names(std::string_view prefix, std::string_view name, std::string_view value,
                  std::string_view alias) {
  return fmt::format("`{}{}{}{}`{}", prefix, name, value.empty() ? "" : " ", value,
                     alias.empty() ? "" : fmt::format(" (`{}`)", alias));
}

std::string Section(const CommandInfo& info) {
  std::string text =
      fmt::format("\n## `outrider {} {}`\n\n{}.\n", info.name, info.arguments, info.summary);
  text += Prose(info.details);
  for (const FlagGroup& group : OwnFlagGroups(info.command)) {
    text += fmt::format("\n| {} | |\n|---|---|\n", group.title);
    for (const Flag& flag : group.flags) {
      text += fmt::format("| {} | {}. |\n", Names("--", flag.name, flag.value_name, flag.alias),
                          Prose(flag.help));
    }
  }
  return text;
}

std::string AbsentTable(std::span<const AbsentFeature> features, std::string_view prefix) {
  std::string text = "\n| Why | Accepted | Accepted only as | Refused |\n|---|---|---|---|\n";
  for (const AbsentFeature& feature : features) {
    std::vector<std::string> accepted;
    std::vector<std::string> limited;
    std::vector<std::string> refused;
    for (const AbsentSetting& setting : feature.settings) {
      const std::string names = Names(prefix, setting.name, "", setting.alias);
      if (setting.find_harm != nullptr) {
        limited.push_back(names + ": a value that changes no result");
      } else if (setting.harmless == kAnyValue) {
        accepted.push_back(names);
      } else if (setting.harmless == kNoValue || IsSwitch(setting.arity)) {
        refused.push_back(names);
      } else {
        limited.push_back(
            fmt::format("{}: `{}`", names,
                        boost::replace_all_copy(std::string(setting.harmless), " ", "`, `")));
      }
    }
    text += fmt::format("| {} | {} | {} | {} |\n", Prose(feature.reason), fmt::join(accepted, ", "),
                        fmt::join(limited, "; "), fmt::join(refused, ", "));
  }
  return text;
}

std::string Page() {
  std::string text = fmt::format(
      "<!-- Generated from server/setup/flags by: {} -->\n\n# Flags\n\n"
      "Every flag of every command, as `outrider COMMAND --help` gives them. "
      "[Configuration](configuration.md) has\ntheir fields and details, and "
      "[vLLM's flags](vllm-flags.md) says which differ from vLLM's.\n",
      kRewrite);
  for (const CommandInfo& info : Commands()) text += Section(info);
  text +=
      "\n## vLLM's flags without a counterpart\n\nOne that is accepted has no effect, and gets a "
      "line in the log. A switch that is refused is accepted when it is off.\n";
  text += AbsentTable(AbsentFlags(), "--");
  for (const auto& [flag, keys] : {std::pair{"speculative-config", AbsentSpeculationKeys()},
                                   {"structured-outputs-config", AbsentStructuredOutputKeys()},
                                   {"override-generation-config", AbsentGenerationKeys()}}) {
    text += fmt::format("\n### Keys of `--{}`\n{}", flag, AbsentTable(keys, ""));
  }
  return text;
}

BOOST_AUTO_TEST_SUITE(flags_page)

BOOST_AUTO_TEST_CASE(TheCommittedPageIsCurrent) {
  if (std::getenv("OUTRIDER_WRITE_DOCS") != nullptr) std::ofstream(kPage) << Page();
  BOOST_TEST((ReadTextFile(kPage) == Page()), "docs/flags.md is out of date; run " << kRewrite);
}

BOOST_AUTO_TEST_CASE(ItNamesEveryFlag) {
  const std::string page = Page();
  for (const FlagSet set : kFlagSets) {
    for (const KnownFlag& flag : KnownFlags(set)) {
      BOOST_TEST((page.find(fmt::format("`--{}`", flag.name)) != std::string::npos ||
                  page.find(fmt::format("`--{} ", flag.name)) != std::string::npos),
                 flag.name);
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
