#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "outrider/types.h"

namespace outrider {

// How a token is drawn. The filters apply in the order of their fields, and keep tokens that tie.
struct SamplingSettings {
  // 0 picks the most likely token, and the filters are skipped.
  float temperature = 1;
  // Keeps tokens at least this fraction as likely as the most likely one.
  float min_p = 0;
  // Keeps this many of the most likely tokens. 0 keeps all.
  int32_t top_k = 0;
  // Keeps the fewest most likely tokens that hold this share of what the other filters left.
  float top_p = 1;
  uint64_t seed = 0;

  OUTRIDER_HOST_DEVICE bool Greedy() const { return temperature == 0; }
};

// One answer to generate. The engine owns it, unchanged, until it ends.
struct Request {
  // Unique in an engine, and the same after preemption.
  RequestId id = 0;
  std::vector<TokenId> prompt;
  SamplingSettings sampling;
  // Whether the client chose sampling.seed, and so expects the same tokens every time. If not, the
  // engine draws a seed.
  bool seeded = false;
  // The answer also ends when the context is full.
  int max_tokens = 16;
  // Any of these ends the answer, as its last token.
  std::vector<TokenId> stop_tokens;
  // Lowers the server's draft length for this request. 0 turns speculation off.
  std::optional<int> max_draft_tokens;
  // Requests with different salts must not share cached state.
  std::string cache_salt;
  // Passed through to plugins.
  std::map<std::string, std::string> plugin_options;
};

// Why a request left its slot. Only a preempted one comes back.
enum class EndReason { kStopToken, kLength, kCancelled, kPreempted };

}  // namespace outrider
