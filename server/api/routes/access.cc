#include "server/api/routes/access.h"

#include <arpa/inet.h>

#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>
#include <optional>

namespace outrider {
namespace {

// The time that it takes depends only on the length of `given`.
bool MatchesSecret(std::string_view given, std::string_view secret) {
  volatile size_t difference = given.size() ^ secret.size();
  for (size_t i = 0; i < given.size(); ++i) {
    difference = difference | static_cast<unsigned char>(given[i] ^ secret[i % secret.size()]);
  }
  return difference == 0;
}

// Its place among `keys`. It compares them all, so that the time tells nothing.
std::optional<size_t> FindKey(const HttpRequest& request, const std::vector<std::string>& keys) {
  constexpr std::string_view kScheme = "bearer ";
  const std::string_view header = request.Header("authorization");
  const std::string_view bearer =
      boost::istarts_with(header, kScheme) ? header.substr(kScheme.size()) : "";
  std::optional<size_t> found;
  for (const std::string_view given : {request.Header("x-api-key"), bearer}) {
    for (size_t i = 0; i < keys.size(); ++i) {
      if (!keys[i].empty() && MatchesSecret(given, keys[i])) found = i;
    }
  }
  return found;
}

bool IsAllowed(std::string_view origin, const std::vector<std::string>& origins) {
  return std::ranges::any_of(
      origins, [&](const std::string& allowed) { return allowed == "*" || allowed == origin; });
}

// Whether a Host header has an IP address, and not a name.
bool IsAddress(std::string_view host) {
  in_addr ignored{};
  return host.starts_with('[') ||
         inet_pton(AF_INET, std::string(host.substr(0, host.find(':'))).c_str(), &ignored) == 1;
}

// That Origin equals Host proves nothing for a name, which its owner can point at this server
// (DNS rebinding). Browsers send Sec-Fetch-Site only over HTTPS and to localhost, where that fails.
bool IsFromOwnPage(const HttpRequest& request) {
  if (request.Header("sec-fetch-site") == "same-origin") return true;
  const std::string_view host = request.Header("host");
  return IsAddress(host) && request.Header("origin") == "http://" + std::string(host);
}

}  // namespace

bool Access::Admits(const HttpRequest& request) const {
  return api_keys.empty() || FindKey(request, api_keys);
}

// A page may post plain text to any address unasked, but cannot add a key without leave.
bool Access::IsFromForeignPage(const HttpRequest& request) const {
  const std::string_view origin = request.Header("origin");
  return !origin.empty() && !IsAllowed(origin, allowed_origins) && !IsFromOwnPage(request) &&
         !FindKey(request, api_keys);
}

std::string Access::TenantOf(const HttpRequest& request) const {
  if (api_keys.size() < 2) return "";
  return std::to_string(FindKey(request, api_keys).value()) + ":";
}

void Access::AddCorsHeaders(const HttpRequest& request, HttpReply& reply) const {
  if (allowed_origins.empty()) return;
  reply.AddHeader("Vary", "Origin");
  const std::string_view origin = request.Header("origin");
  if (origin.empty() || !IsAllowed(origin, allowed_origins)) return;
  reply.AddHeader("Access-Control-Allow-Origin", origin);
  reply.AddHeader("Access-Control-Expose-Headers", "X-Request-Id, Request-Id");
  if (request.method != "OPTIONS") return;
  reply.AddHeader("Access-Control-Allow-Methods", "GET, HEAD, POST");
  reply.AddHeader("Access-Control-Allow-Headers", request.Header("access-control-request-headers"));
  reply.AddHeader("Access-Control-Max-Age", "600");
}

}  // namespace outrider
