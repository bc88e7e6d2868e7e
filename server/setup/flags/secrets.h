// API keys, the hub's token and a job's secret, on their way in. No message here shows one.
#pragma once

#include <filesystem>
#include <string>

#include "server/setup/flags/settings.h"

namespace outrider {

class PluginRegistry;

// The variables that may hold an API key. The first wins.
inline constexpr const char* kApiKeyVariables[] = {"OUTRIDER_API_KEY", "VLLM_API_KEY"};

struct ConfigFromFile {
  Config config;
  // Whether it has the field api_keys, if only as an empty list.
  bool names_api_keys = false;
};

// Reads the file as ParseConfig does, but no error quotes a key.
ConfigFromFile ReadConfigFile(const std::filesystem::path& file, PluginRegistry& plugins);

// Takes a key from the environment if the config has none, and trims white space from all. Throws
// Error for one that no client could send or anyone could guess, and if there is none although
// `named_by_file` or a variable shows that one was meant.
void ResolveApiKeys(bool named_by_file, Settings& settings);

// The key for a client to send: the one `given`, or else the first in the environment. It is
// trimmed, and empty if there is none.
std::string ChooseClientKey(const std::string& given);

// As a file for --config. API keys are a placeholder, which ResolveApiKeys refuses.
std::string PrintConfigWithoutSecrets(Config config);

// The ranks that this process starts inherit its environment. They need the token, and no API key.
void ExportHubToken(const Settings& settings);
void RemoveApiKeyVariables();

// Throws Error if OUTRIDER_JOB_SECRET is set, but blank.
void RefuseBlankJobSecret();

}  // namespace outrider
