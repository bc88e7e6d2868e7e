#include <fmt/core.h>

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <charconv>
#include <cstdlib>
#include <initializer_list>

#include "outrider/error.h"
#include "runtime/checkpoint/json_file.h"
#include "runtime/hub/hub.h"

namespace outrider {
namespace {

namespace fs = std::filesystem;

// The first of these variables that is set to something, or else an empty string.
std::string Variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != 0) return value;
  }
  return "";
}

// With neither the variable nor a folder to fall back on, the path is empty.
fs::path PathVariable(std::initializer_list<const char*> names, const fs::path& fallback_folder,
                      const char* fallback_name) {
  std::string path = Variable(names);
  if (path.empty()) return fallback_folder.empty() ? fs::path() : fallback_folder / fallback_name;
  if (path == "~" || path.starts_with("~/")) path.replace(0, 1, Variable({"HOME"}));
  return path;
}

void ReadTimeout(const char* name, std::chrono::seconds& timeout) {
  // libcurl ignores a time-out whose milliseconds overflow an int.
  constexpr std::chrono::seconds kLongest = std::chrono::hours(24);
  const std::string text = Variable({name});
  if (text.empty()) return;
  int64_t seconds = 0;
  if (*std::from_chars(text.data(), text.data() + text.size(), seconds).ptr != 0 || seconds < 1) {
    throw Error(
        fmt::format("{} must be a whole number of seconds above 0, but is \"{}\"", name, text));
  }
  timeout = std::min(std::chrono::seconds(seconds), kLongest);
}

std::string ReadToken(const fs::path& home) {
  std::string token = Variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  std::string source = "HF_TOKEN";
  const fs::path file = PathVariable({"HF_TOKEN_PATH"}, home, "token");
  if (std::error_code ignored; token.empty() && fs::is_regular_file(file, ignored)) {
    token = ReadTextFile(file);
    source = file.string();
  }
  boost::trim(token);
  if (!std::ranges::all_of(token, [](unsigned char letter) { return std::isgraph(letter) != 0; })) {
    throw Error(fmt::format("{}: a token must be one word of printable ASCII", source));
  }
  return token;
}

}  // namespace

HubSettings HubSettingsFromEnvironment() {
  HubSettings settings;
  const fs::path caches = PathVariable({"XDG_CACHE_HOME"}, Variable({"HOME"}), ".cache");
  const fs::path home = PathVariable({"HF_HOME"}, caches, "huggingface");
  settings.cache = PathVariable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home, "hub");
  settings.token = ReadToken(home);
  settings.ca_bundle = Variable({"CURL_CA_BUNDLE", "SSL_CERT_FILE"});

  if (const std::string endpoint = Variable({"HF_ENDPOINT"}); !endpoint.empty()) {
    if (!endpoint.starts_with("https://") && !endpoint.starts_with("http://")) {
      throw Error(
          fmt::format("HF_ENDPOINT must start with https:// or http://, but is \"{}\"", endpoint));
    }
    settings.endpoint = endpoint.substr(0, endpoint.find_last_not_of('/') + 1);
  }
  const std::string offline =
      boost::to_lower_copy(Variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}));
  settings.offline = offline == "1" || offline == "on" || offline == "yes" || offline == "true";
  ReadTimeout("HF_HUB_ETAG_TIMEOUT", settings.metadata_timeout);
  ReadTimeout("HF_HUB_DOWNLOAD_TIMEOUT", settings.stall_timeout);
  return settings;
}

}  // namespace outrider
