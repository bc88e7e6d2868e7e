#pragma once

#include <string>

#include "outrider/result.pb.h"
#include "server/commands/bench/client.h"
#include "server/setup/flags/bench_options.h"

namespace outrider::bench {

// The first model that a server lists. Throws Error if it cannot be reached, or lists none.
std::string FirstModel(const Client& client);

// A server that has answered.
struct Endpoint {
  // Asks for its models and its metrics, warms it up, and sees whether it is Outrider. Throws Error
  // if it cannot be reached, or refuses the key or the model.
  Endpoint(const std::string& url, const Options& options);

  Client client;
  Server facts;
  bool has_chat_template = true;
  // Why it is taken for another server, if it is.
  std::string why_foreign;
};

}  // namespace outrider::bench
