#include "server/api/openai/access.h"

#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>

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

}  // namespace

bool Access::Admits(const HttpRequest& request) const {
  if (api_keys.empty()) return true;
  constexpr std::string_view kScheme = "bearer ";
  const std::string_view header = request.Header("authorization");
  if (!boost::istarts_with(header, kScheme)) return false;
  return std::ranges::count_if(api_keys, [&](const std::string& key) {
           return !key.empty() && MatchesSecret(header.substr(kScheme.size()), key);
         }) > 0;
}

void Access::AddCorsHeaders(const HttpRequest& request, HttpReply& reply) const {
  if (allowed_origins.empty()) return;
  reply.AddHeader("Vary", "Origin");
  const std::string_view origin = request.Header("origin");
  const auto covers = [&](const std::string& allowed) {
    return allowed == "*" || allowed == origin;
  };
  if (origin.empty() || std::ranges::none_of(allowed_origins, covers)) return;
  reply.AddHeader("Access-Control-Allow-Origin", origin);
  reply.AddHeader("Access-Control-Expose-Headers", "X-Request-Id");
  if (request.method != "OPTIONS") return;
  reply.AddHeader("Access-Control-Allow-Methods", "GET, HEAD, POST");
  reply.AddHeader("Access-Control-Allow-Headers", request.Header("access-control-request-headers"));
  reply.AddHeader("Access-Control-Max-Age", "600");
}

}  // namespace outrider
