#include "server/api/server_settings.h"

#include <fmt/core.h>
#include <spdlog/spdlog.h>
#include <sys/resource.h>

#include <algorithm>
#include <boost/algorithm/string/trim.hpp>
#include <cmath>

#include "outrider/config.pb.h"
#include "server/api/http/percent_escape.h"

namespace outrider {
namespace {

template <typename Number>
Number InRange(const char* field, Number value, std::type_identity_t<Number> least,
               std::type_identity_t<Number> most) {
  if (!(value >= least && value <= most)) {
    throw Error(fmt::format("{} must be from {} to {}, not {}", field, least, most, value));
  }
  return value;
}

std::chrono::milliseconds Duration(const char* field, double seconds, double least) {
  return std::chrono::milliseconds(std::llround(1000 * InRange(field, seconds, least, 1e6)));
}

MemoryBudget Budget(const char* field, int64_t bytes, int64_t least = 0) {
  return MemoryBudget(InRange(field, bytes, std::max<int64_t>(least, 1 << 20), int64_t{1} << 40));
}

// Returns how many connections fit.
int MakeRoomForConnections(int wanted) {
  // For the device, the log, and connections that are being turned away.
  constexpr rlim_t kOtherFiles = 256;
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return wanted;
  const rlimit raised = {
      std::max(limit.rlim_cur, std::min(limit.rlim_max, 2 * (wanted + kOtherFiles))),
      limit.rlim_max};
  if (setrlimit(RLIMIT_NOFILE, &raised) == 0) limit = raised;
  const rlim_t room = limit.rlim_cur - std::min(kOtherFiles, limit.rlim_cur / 2);
  if (room >= static_cast<rlim_t>(wanted)) return wanted;
  spdlog::warn("Taking {} connections at once, which is what the limit on open files allows", room);
  return static_cast<int>(room);
}

std::string ReadRootPath(const std::string& given) {
  const auto is_unfit = [](char letter) { return letter <= ' ' || letter > '~'; };
  if (std::ranges::any_of(given, is_unfit) || given.find_first_of("?#") != std::string::npos ||
      given.find("://") != std::string::npos) {
    throw Error(fmt::format("--root-path must be the path of a URL, such as /llm, not '{}'",
                            PercentEscape(given)));
  }
  const std::string inner = boost::trim_copy_if(given, [](char letter) { return letter == '/'; });
  return inner.empty() ? "" : '/' + inner;
}

HttpOptions ReadHttpOptions(const ServerConfig& server) {
  constexpr int64_t kMostBytes = int64_t{1} << 30;
  const ServerLimits& limits = server.limits();
  HttpOptions http = {.tls = {server.ssl_certfile(), server.ssl_keyfile()},
                      .root_path = ReadRootPath(server.root_path())};
  if (!server.host().empty()) http.host = server.host();
  if (server.has_port()) http.port = server.port();
  if (limits.has_max_body_bytes()) {
    http.body_limit = InRange("max_body_bytes", limits.max_body_bytes(), 1, kMostBytes);
  }
  const auto least_body_memory = static_cast<int64_t>(2 * http.body_limit);
  if (limits.has_body_memory_bytes()) {
    http.body_memory = Budget("body_memory_bytes", limits.body_memory_bytes(), least_body_memory);
  } else if (http.body_memory.Limit() < 2 * http.body_limit) {
    http.body_memory = MemoryBudget(least_body_memory);
  }
  if (limits.has_reply_memory_bytes()) {
    http.reply_memory = Budget("reply_memory_bytes", limits.reply_memory_bytes());
  }
  if (limits.has_max_stream_backlog_bytes()) {
    http.backlog_limit =
        InRange("max_stream_backlog_bytes", limits.max_stream_backlog_bytes(), 1, kMostBytes);
  }
  if (limits.has_idle_timeout_seconds()) {
    http.timeout = Duration("idle_timeout_seconds", limits.idle_timeout_seconds(), 0.01);
  }
  if (server.has_keep_alive_seconds()) {
    http.silence_limit = Duration("keep_alive_seconds", server.keep_alive_seconds(), 0);
  }
  if (limits.has_max_connections()) {
    http.connection_limit = InRange("max_connections", limits.max_connections(), 1, 1 << 20);
  }
  http.connection_limit = MakeRoomForConnections(http.connection_limit);
  return http;
}

ApiOptions ReadApiOptions(const Config& config) {
  const ServerConfig& server = config.server();
  ApiOptions api = {
      .model_names = {server.served_model_names().begin(), server.served_model_names().end()},
      .model_root = config.model().path(),
      .access = {{server.api_keys().begin(), server.api_keys().end()},
                 {server.allowed_origins().begin(), server.allowed_origins().end()}}};
  if (api.model_names.empty()) api.model_names.push_back(api.model_root);
  if (server.limits().has_prompt_memory_bytes()) {
    api.prompt_memory = Budget("prompt_memory_bytes", server.limits().prompt_memory_bytes());
  }
  return api;
}

}  // namespace

ServerSettings ReadServerSettings(const Config& config) {
  const ServerConfig& server = config.server();
  ServerSettings settings = {.http = ReadHttpOptions(server),
                             .api = ReadApiOptions(config),
                             .log_requests = !server.disable_request_log()};
  settings.api.root_path = settings.http.root_path;
  if (server.limits().has_max_queued_requests()) {
    settings.max_queued_requests =
        InRange("max_queued_requests", server.limits().max_queued_requests(), 0, 1 << 24);
  }
  if (server.limits().has_max_requests()) {
    settings.max_requests = InRange("max_requests", server.limits().max_requests(), 1, 1 << 24);
    if (!server.limits().has_max_queued_requests()) {
      settings.max_queued_requests = settings.max_requests;
    }
  }
  if (server.has_shutdown_timeout_seconds()) {
    settings.shutdown_timeout =
        Duration("shutdown_timeout_seconds", server.shutdown_timeout_seconds(), 0);
  }
  if (server.has_stall_timeout_seconds()) {
    settings.stall_timeout =
        Duration("stall_timeout_seconds", server.stall_timeout_seconds(), 0.01);
  }
  return settings;
}

}  // namespace outrider
