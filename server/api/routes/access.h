#pragma once

#include <string>
#include <vector>

#include "server/api/http/handler.h"

namespace outrider {

// Who may call the server. Safe on any thread.
struct Access {
  // Whether the request brings one of the keys, or there are none.
  bool Admits(const HttpRequest& request) const;
  // Whether a browser sent it for a page that may not call the server.
  bool IsFromForeignPage(const HttpRequest& request) const;
  // What to put before an admitted request's cache salt, so that keys share nothing.
  std::string TenantOf(const HttpRequest& request) const;
  // Tells a browser that the page which sent the request may read the reply, if it may.
  void AddCorsHeaders(const HttpRequest& request, HttpReply& reply) const;

  std::vector<std::string> api_keys;
  // "*" stands for all.
  std::vector<std::string> allowed_origins;
};

}  // namespace outrider
