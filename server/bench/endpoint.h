#pragma once

#include <string>

#include "outrider/result.pb.h"
#include "server/bench/client.h"
#include "server/bench/options.h"

namespace outrider::bench {

// A server that has answered.
struct Endpoint {
  // Asks for its models and its metrics, and warms it up. Throws Error if it cannot be reached, or
  // refuses the key or the model.
  Endpoint(const std::string& url, const Options& options);

  Client client;
  Server facts;
  bool has_chat_template = true;
};

}  // namespace outrider::bench
