// The same closed-loop load, straight into an engine or through HTTP: each stream sends its next
// request as soon as the last has ended. Rates are of generated tokens, prefill included.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/engine/engine.h"

namespace outrider::benchmark {

struct Streams {
  int streams = 256;
  int requests = 1024;
  int prompt_tokens = 256;
  int answer_tokens = 128;
};

struct StreamTimes {
  double tokens_per_second = 0;
  // For each request: from its sending to its first token, and the mean for each later one.
  std::vector<double> first_token_seconds;
  std::vector<double> token_seconds;
};

// Requests are greedy, unless `adjust` changes them.
StreamTimes StreamThroughEngine(Engine& engine, const Streams& load,
                                const std::function<void(Request&)>& adjust = {});

// Returns the rate. The server's tokens must be bytes. Throws Error unless every answer arrives
// whole.
double StreamThroughHttp(const std::string& url, const Streams& load);

}  // namespace outrider::benchmark
