#include <fmt/core.h>

#include <algorithm>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <initializer_list>

#include "outrider/error.h"
#include "runtime/checkpoint/json_file.h"
#include "runtime/hub/http_client.h"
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

bool IsOn(std::initializer_list<const char*> names) {
  const std::string word = boost::to_lower_copy(Variable(names));
  return word == "1" || word == "on" || word == "yes" || word == "true";
}

// Expands ~, $NAME and ${NAME}, which no shell has seen in a manifest or a unit file. A variable
// that is not set stays as it is.
fs::path ExpandPath(std::string path) {
  if (path == "~" || path.starts_with("~/")) path.replace(0, 1, Variable({"HOME"}));
  for (size_t at = 0; (at = path.find('$', at)) != std::string::npos;) {
    const size_t braces = path[at + 1] == '{' ? 1 : 0;
    const size_t start = at + 1 + braces;
    size_t end = start;
    while (std::isalnum(static_cast<unsigned char>(path[end])) != 0 || path[end] == '_') ++end;
    const char* value = std::getenv(path.substr(start, end - start).c_str());
    if (value == nullptr || (braces > 0 && path[end] != '}')) {
      ++at;
    } else {
      path.replace(at, end + braces - at, value);
      at += std::string_view(value).size();
    }
  }
  return path;
}

// With neither the variable nor a folder to fall back on, the path is empty.
fs::path PathVariable(std::initializer_list<const char*> names, const fs::path& fallback_folder,
                      const char* fallback_name) {
  const std::string path = Variable(names);
  if (path.empty()) return fallback_folder.empty() ? fs::path() : fallback_folder / fallback_name;
  return ExpandPath(path);
}

void ReadTimeout(const char* name, std::chrono::seconds& timeout) {
  // libcurl ignores a time-out whose milliseconds overflow an int.
  constexpr std::chrono::seconds kLongest = std::chrono::hours(24);
  const std::string text = Variable({name});
  if (text.empty() || text == "0") return;
  int64_t seconds = 0;
  if (*std::from_chars(text.data(), text.data() + text.size(), seconds).ptr != 0 || seconds < 1) {
    throw Error(
        fmt::format("{} must be a whole number of seconds above 0, but is \"{}\"", name, text));
  }
  timeout = std::min(std::chrono::seconds(seconds), kLongest);
}

std::string ReadToken(const fs::path& home) {
  if (IsOn({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) return "";
  std::string token = boost::trim_copy(Variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"}));
  std::string source = "HF_TOKEN";
  const fs::path file = PathVariable({"HF_TOKEN_PATH"}, home, "token");
  if (std::error_code ignored; token.empty() && fs::is_regular_file(file, ignored)) {
    token = boost::trim_copy(ReadTextFile(file));
    source = file.string();
  }
  if (!std::ranges::all_of(token, [](unsigned char letter) { return std::isgraph(letter) != 0; })) {
    throw Error(fmt::format("{}: a token must be one word of printable ASCII", source));
  }
  return token;
}

}  // namespace

TrustedAuthorities TrustedAuthorities::FromEnvironment() {
  return {Variable({"CURL_CA_BUNDLE", "SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"}),
          Variable({"SSL_CERT_DIR"})};
}

HubSettings HubSettingsFromEnvironment(const std::string& cache) {
  HubSettings settings;
  const fs::path caches = PathVariable({"XDG_CACHE_HOME"}, Variable({"HOME"}), ".cache");
  const fs::path home = PathVariable({"HF_HOME"}, caches, "huggingface");
  settings.cache = cache.empty()
                       ? PathVariable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home, "hub")
                       : ExpandPath(cache);
  settings.token = ReadToken(home);
  settings.authorities = TrustedAuthorities::FromEnvironment();

  if (const std::string endpoint = Variable({"HF_ENDPOINT"}); !endpoint.empty()) {
    if (!endpoint.starts_with("https://") && !endpoint.starts_with("http://")) {
      throw Error(fmt::format("HF_ENDPOINT must start with https:// or http://, but is \"{}\"",
                              WithoutUser(endpoint)));
    }
    settings.endpoint = endpoint.substr(0, endpoint.find_last_not_of('/') + 1);
  }
  settings.offline = IsOn({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});
  settings.shows_progress = !IsOn({"HF_HUB_DISABLE_PROGRESS_BARS"});
  settings.uses_links = !IsOn({"HF_HUB_DISABLE_SYMLINKS"});
  ReadTimeout("HF_HUB_ETAG_TIMEOUT", settings.metadata_timeout);
  ReadTimeout("HF_HUB_DOWNLOAD_TIMEOUT", settings.stall_timeout);
  return settings;
}

}  // namespace outrider
