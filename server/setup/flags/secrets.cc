#include "server/setup/flags/secrets.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/algorithm/string/trim.hpp>
#include <cctype>
#include <cstdlib>
#include <utility>

#include "core/loader/config_reader.h"
#include "core/loader/text_file.h"
#include "outrider/error.h"
#include "server/setup/flags/absent_features.h"

namespace outrider {
namespace {

constexpr std::string_view kHiddenKey = "<hidden>";
constexpr std::string_view kMissingSecret = "as happens when a secret is missing";

struct KeysInText {
  size_t start;
  size_t end;
  // False in a comment, or if the field is misspelled.
  bool sets_field;
};

// Where a config's text gives values to api_keys, or tries to.
std::vector<KeysInText> FindKeys(std::string_view text) {
  std::vector<KeysInText> found;
  for (const std::string_view stem : {"api_key", "apiKey"}) {
    for (size_t at = 0; (at = text.find(stem, at)) != text.npos;) {
      const size_t line = text.rfind('\n', at) + 1;
      const bool is_comment = text.substr(line, at - line).find('#') != text.npos;
      at += stem.size();
      const auto take = [&](std::string_view letters) {
        const size_t before =
            std::exchange(at, std::min(text.find_first_not_of(letters, at), text.size()));
        return at > before;
      };
      const bool is_plural = take("s");
      take("\"'");
      take(" \t\r\n");
      const bool has_colon = take(":=");
      take(" \t\r\n");
      if (at == text.size()) break;
      const size_t mark = std::string_view("[\"'").find(text[at]);
      if (!has_colon && mark == text.npos) continue;
      const std::string_view closing =
          mark == text.npos ? " \n" : std::string_view("]\"'").substr(mark, 1);
      const size_t start =
          std::exchange(at, std::min(text.find_first_of(closing, at + 1), text.size()));
      found.push_back({start, at, is_plural && has_colon && !is_comment});
    }
  }
  return found;
}

void CheckKey(const std::string& key, std::string_view source) {
  if (key.empty()) throw Error(fmt::format("{} is blank, {}", source, kMissingSecret));
  // What Python, jq and Go's templates print for nothing.
  for (const std::string_view word : {"None", "null", "<nil>", "<no value>"}) {
    if (key == word) throw Error(fmt::format("{} is '{}', {}", source, word, kMissingSecret));
  }
  if (key == kHiddenKey) {
    throw Error(fmt::format(
        "the API key '{}' is what --print-config shows in place of a key: put the real one in its "
        "place, or give --api-key",
        kHiddenKey));
  }
  if (std::ranges::any_of(key, [](unsigned char byte) { return std::iscntrl(byte) != 0; })) {
    throw Error(fmt::format(
        "{} has a line break or another control character inside, so no client could send it",
        source));
  }
}

}  // namespace

ConfigFromFile ReadConfigFile(const std::filesystem::path& file, PluginRegistry& plugins) {
  std::string text = ReadTextFile(file);
  const std::vector<KeysInText> keys = FindKeys(text);
  try {
    return {ParseConfig(file, text, plugins), std::ranges::any_of(keys, &KeysInText::sets_field)};
  } catch (const Error&) {
    if (keys.empty()) throw;
  }
  // Protobuf quotes the text around a fault, so it is shown the same fault among other keys.
  for (const KeysInText& place : keys) {
    std::replace_if(
        text.data() + place.start, text.data() + place.end,
        [](unsigned char byte) { return std::isalnum(byte) != 0; }, 'x');
  }
  ParseConfig(file, text, plugins);
  throw Error(file.string() + ": api_keys must be text in quotation marks");
}

void ResolveApiKeys(bool named_by_file, Settings& settings) {
  const Config& config = settings.config;
  for (int i = 0; i < config.server().api_keys_size(); ++i) {
    std::string& key = *settings.config.mutable_server()->mutable_api_keys(i);
    boost::trim(key);
    CheckKey(key, "an API key");
  }
  std::vector<std::string> blank;
  for (const char* variable : kApiKeyVariables) {
    const char* value = std::getenv(variable);
    if (value == nullptr) continue;
    const std::string key = boost::trim_copy(std::string(value));
    if (!config.server().api_keys().empty()) {
      NoteNoEffect({variable}, "another setting gives the API keys", settings.notes);
    } else if (key.empty()) {
      blank.emplace_back(variable);
    } else {
      CheckKey(key, variable);
      settings.config.mutable_server()->add_api_keys(key);
    }
  }
  if (!config.server().api_keys().empty()) {
    for (const std::string& name : blank) NoteNoEffect({name}, "it is empty", settings.notes);
  } else if (!blank.empty() || named_by_file) {
    throw Error(fmt::format("{} is empty, {}: give a key, or remove it to let everyone in",
                            blank.empty() ? "api_keys in the config file" : blank.front(),
                            kMissingSecret));
  }
}

std::string PrintConfigWithoutSecrets(Config config) {
  for (int i = 0; i < config.server().api_keys_size(); ++i) {
    config.mutable_server()->set_api_keys(i, std::string(kHiddenKey));
  }
  return PrintConfig(config);
}

std::string ChooseClientKey(const std::string& given) {
  std::string key = boost::trim_copy(given);
  for (const char* variable : kApiKeyVariables) {
    const char* text = std::getenv(variable);
    if (text != nullptr && key.empty()) key = boost::trim_copy(std::string(text));
  }
  return key;
}

void RemoveApiKeyVariables() {
  for (const char* variable : kApiKeyVariables) unsetenv(variable);
}

void ExportHubToken(const Settings& settings) {
  if (!settings.hub_token.empty()) setenv("HF_TOKEN", settings.hub_token.c_str(), 1);
  if (settings.sends_hub_token) {
    setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", *settings.sends_hub_token ? "0" : "1", 1);
  }
}

void RefuseBlankJobSecret() {
  const char* secret = std::getenv("OUTRIDER_JOB_SECRET");
  if (secret == nullptr || !boost::trim_copy(std::string(secret)).empty()) return;
  throw Error(
      fmt::format("OUTRIDER_JOB_SECRET is empty, {}: give one, or remove it", kMissingSecret));
}

}  // namespace outrider
