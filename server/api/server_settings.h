#pragma once

#include <chrono>
#include <limits>
#include <optional>

#include "server/api/http/http_server.h"
#include "server/api/routes/api.h"

namespace outrider {

class Config;

// A config's ServerConfig, checked and with its defaults filled in.
struct ServerSettings {
  HttpOptions http;
  ApiOptions api;
  int max_queued_requests = 16384;
  // Those that run or wait. The lower of the two limits holds.
  int max_requests = std::numeric_limits<int>::max();
  std::chrono::milliseconds shutdown_timeout = std::chrono::seconds(25);
  // Its default depends on the device.
  std::optional<std::chrono::milliseconds> stall_timeout;
  bool log_requests = true;
};

// Also raises the process's limit on open files as far as the connections need and it may. Throws
// Error, naming the config's field.
ServerSettings ReadServerSettings(const Config& config);

}  // namespace outrider
