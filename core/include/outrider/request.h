#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "outrider/types.h"

namespace outrider {

// These two are opaque to plugins.
class Constraint;
class Prediction;

inline constexpr int kMaxTopLogprobs = 20;
inline constexpr int kMaxTokenBiases = 4096;
// A client's 1,024, and room for the model's own end tokens.
inline constexpr int kMaxStopTokens = 1024 + 64;

struct TokenBias {
  TokenId token = 0;
  float bias = 0;
};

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

  // These come before the temperature, also for a greedy request. A token seen in the prompt or the
  // answer has its logit divided by this if positive, and else multiplied.
  float repetition_penalty = 1;
  // Subtracted from a token's logit for each time that it is in the answer.
  float frequency_penalty = 0;
  // Subtracted once if it is in the answer.
  float presence_penalty = 0;

  OUTRIDER_HOST_DEVICE bool Greedy() const { return temperature == 0; }
  OUTRIDER_HOST_DEVICE bool Penalizes() const {
    return repetition_penalty != 1 || frequency_penalty != 0 || presence_penalty != 0;
  }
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
  // Any of these ends the answer, as its last token. At most kMaxStopTokens.
  std::vector<TokenId> stop_tokens;
  // No stop token is drawn until the answer has this many tokens.
  int min_tokens = 0;
  // Added to logits before the penalties. At most kMaxTokenBiases, by rising token.
  std::vector<TokenBias> logit_bias;
  // If set, a grammar that the answer follows. Plugins meet it as LogitEdits::allowed.
  std::shared_ptr<const Constraint> constraint;
  // If set, what the client expects the answer to be. The engine drafts from it.
  std::shared_ptr<const Prediction> prediction;
  // If set, each token comes with its log-probability and this many of the likeliest, from the
  // target's raw logits. At most kMaxTopLogprobs.
  std::optional<int> top_logprobs;
  // The same for each of the prompt's tokens but the first.
  std::optional<int> prompt_logprobs;
  // Lowers the server's draft length for this request. 0 turns speculation off.
  std::optional<int> max_draft_tokens;
  // Its drafts have the full length at every step, whether or not that pays.
  bool fixed_drafts = false;
  // Made up at start, to time a step, to load kernels or to test a head. Its text means nothing.
  bool trial = false;
  // Requests with different salts must not share cached state.
  std::string cache_salt;
  // The client's `vllm_xargs`. A string is as it was given, and any other value is JSON.
  std::map<std::string, std::string> plugin_options;
  // Lower comes first. It is part of RequestView::tier.
  int32_t priority = 0;
  // Sampled by the server at start, with no client's text in it. So it may shape anybody's drafts.
  bool warm_start = false;
};

// A running request, as a plugin sees it. Valid during the call that it is passed to.
struct RequestState {
  int slot = 0;
  const Request* request = nullptr;
  // Host memory: the prompt and the answer so far, and its KV pages.
  std::span<const TokenId> tokens;
  std::span<const PageId> pages;
};

// Why a request left its slot. Only a preempted one comes back.
enum class EndReason { kStopToken, kLength, kCancelled, kPreempted };

}  // namespace outrider
