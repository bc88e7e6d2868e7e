// The same closed-loop load, straight into an engine or through HTTP: each stream sends its next
// greedy request as soon as the last has ended. Both return generated tokens a second, prefill
// included.
#pragma once

#include <string>

#include "core/engine.h"

namespace outrider::benchmark {

struct Streams {
  int streams = 256;
  int requests = 1024;
  int prompt_tokens = 256;
  int answer_tokens = 128;
};

double StreamThroughEngine(Engine& engine, const Streams& load);

// The server's tokens must be bytes. Throws Error unless every answer arrives whole.
double StreamThroughHttp(const std::string& url, const Streams& load);

}  // namespace outrider::benchmark
