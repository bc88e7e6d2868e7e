// The arithmetic that defines sampling, shared by the CPU and CUDA samplers.
//
// Filters work on integers, whose sums do not depend on their order: a token's gap below the row's
// best logit ranks it, and its mass is its probability relative to the best token's.
#pragma once

#include <cmath>
#include <cstdint>

#include "outrider/noise.h"
#include "outrider/request.h"
#include "outrider/sampler.h"
#include "outrider/types.h"

namespace outrider {

// A token this far below the best has no mass, and no noise can make it win.
inline constexpr float kHopelessGap = 64;
inline constexpr uint32_t kHopelessRank = UINT32_MAX;

// A token's tally is how often it is in the answer, with this bit set if it is in the prompt.
inline constexpr uint32_t kInPrompt = 1U << 31;

// Calls visit(token, whether it is in the prompt) for every `step`-th token from `first` on.
template <typename Visit>
OUTRIDER_HOST_DEVICE void ForEachPrecedingToken(const PrecedingText& text, int first, int step,
                                                const Visit& visit) {
  for (int i = first; i < text.length; i += step) visit(text.tokens[i], i < text.prompt_length);
  for (int i = first; i < kMaxDraftNodes; i += step) {
    if ((text.guess_mask >> i & 1) != 0) visit(text.guesses[i * text.guess_stride], false);
  }
}

OUTRIDER_HOST_DEVICE inline bool BansStopTokens(const SampleRow& row) {
  int length = row.text.length;
  for (uint64_t guesses = row.text.guess_mask; guesses != 0; guesses &= guesses - 1) ++length;
  return length < row.edits.min_length;
}

OUTRIDER_HOST_DEVICE inline bool HasEdits(const SampleRow& row) {
  return row.edits.bias_count > 0 || row.edits.allowed != nullptr || BansStopTokens(row);
}

// The edits reach the tokens from `begin` to `end`, which is at most the row's width.
struct EditShare {
  TokenId begin = 0;
  TokenId end = 0;
  // Of those, every `step`-th edit from `first` on.
  int first = 0;
  int step = 1;

  OUTRIDER_HOST_DEVICE bool Has(TokenId token) const { return token >= begin && token < end; }
};

OUTRIDER_HOST_DEVICE inline void AddBiases(float* logits, const SampleRow& row, EditShare share) {
  for (int i = share.first; i < row.edits.bias_count; i += share.step) {
    const TokenBias entry = row.edits.biases[i];
    if (share.Has(entry.token)) logits[entry.token] += entry.bias;
  }
}

// Comes after AddBiases, which may touch the same tokens.
OUTRIDER_HOST_DEVICE inline void BanTokens(float* logits, const SampleRow& row, EditShare share) {
  if (const uint32_t* allowed = row.edits.allowed) {
    for (TokenId token = share.begin + share.first; token < share.end; token += share.step) {
      if ((allowed[token / 32] >> (token % 32) & 1) == 0) logits[token] = -INFINITY;
    }
  }
  if (!BansStopTokens(row)) return;
  for (int i = share.first; i < row.edits.stop_count; i += share.step) {
    const TokenId token = row.edits.stop_tokens[i];
    if (share.Has(token)) logits[token] = -INFINITY;
  }
}

// A logit of this size stays finite at any temperature.
inline constexpr float kLargestPenalized = 1e30F;

// For a token whose tally is not 0. No penalty is so extreme that it bans a token.
OUTRIDER_HOST_DEVICE inline float Penalized(float logit, uint32_t tally,
                                            const SamplingSettings& settings) {
  if (!(fabsf(logit) < INFINITY)) return logit;
  logit = logit > 0 ? fminf(logit / settings.repetition_penalty, kLargestPenalized)
                    : fmaxf(logit * settings.repetition_penalty, -kLargestPenalized);
  const uint32_t count = tally & ~kInPrompt;
  if (count == 0) return logit;
  return logit - static_cast<float>(count) * settings.frequency_penalty - settings.presence_penalty;
}

OUTRIDER_HOST_DEVICE inline float WithoutNan(float logit) {
  return logit == logit ? logit : -INFINITY;
}

// Whether `token` comes before `other` in the order of TokenLogprobs::top. Neither logit is NaN.
OUTRIDER_HOST_DEVICE inline bool Likelier(float logit, TokenId token, float other_logit,
                                          TokenId other) {
  return logit > other_logit || (logit == other_logit && token < other);
}

// Never NaN.
OUTRIDER_HOST_DEVICE inline float Logprob(float logit, float log_total) {
  if (WithoutNan(logit) == -INFINITY) return -INFINITY;
  return logit == log_total ? 0 : logit - log_total;
}

OUTRIDER_HOST_DEVICE inline float ScaledLogit(float logit, const SamplingSettings& settings) {
  return settings.Greedy() ? WithoutNan(logit) : WithoutNan(logit) / settings.temperature;
}

OUTRIDER_HOST_DEVICE inline bool HasFilters(const SamplingSettings& settings) {
  return !settings.Greedy() && (settings.min_p > 0 || settings.top_k > 0 || settings.top_p < 1);
}

// Lower is more likely. `gap` is the best scaled logit less this token's.
OUTRIDER_HOST_DEVICE inline uint32_t RankOfGap(float gap) {
  return gap < kHopelessGap ? static_cast<uint32_t>(gap * 0x1p26F) : kHopelessRank;
}

OUTRIDER_HOST_DEVICE inline uint64_t MassOfGap(float gap) {
  return gap < kHopelessGap ? static_cast<uint64_t>(expf(-gap) * 0x1p40F) : 0;
}

// The highest rank that min_p keeps.
OUTRIDER_HOST_DEVICE inline uint32_t MinPRank(float min_p) {
  return min_p > 0 ? RankOfGap(fabsf(logf(min_p))) : kHopelessRank;
}

// The mass that top_p must keep, out of `total`. At least 1, so that the best token stays.
OUTRIDER_HOST_DEVICE inline uint64_t TopPMass(float top_p, uint64_t total) {
  const auto mass = static_cast<uint64_t>(static_cast<double>(top_p) * static_cast<double>(total));
  return mass < 1 ? 1 : (mass < total ? mass : total);
}

// At least GumbelFromBits(bits), and far cheaper: most tokens lose without a logarithm.
OUTRIDER_HOST_DEVICE inline float GumbelBound(uint64_t bits) {
#ifdef __CUDA_ARCH__
  const int zeros = __clzll(static_cast<long long>(bits | 1));
#else
  const int zeros = __builtin_clzll(bits | 1);
#endif
  return static_cast<float>(zeros + 1) * 0.6932F;
}

}  // namespace outrider
