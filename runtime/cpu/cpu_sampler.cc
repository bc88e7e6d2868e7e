#include "runtime/cpu/cpu_sampler.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <ranges>
#include <vector>

#include "runtime/argument_checks.h"
#include "runtime/cpu/logit_kernels.h"
#include "runtime/sampling_math.h"

namespace outrider::cpu {
namespace {

// The lowest rank at which the weights of the tokens up to it reach needed(the weight of all), or
// `limit` if none does. Only tokens ranked at most `limit` count. Finds it digit by digit.
template <typename Weigh, typename Needed>
uint32_t RankReaching(std::span<const float> logits, float best, uint32_t limit, Weigh weigh,
                      Needed needed) {
  std::array<uint64_t, 1 << 11> weights;
  uint32_t low = 0;
  uint32_t span = limit;
  uint64_t missing = 0;
  for (const int shift : {21, 10, 0}) {
    weights.fill(0);
    for (const float logit : logits) {
      const float gap = best - logit;
      const uint32_t offset = RankOfGap(gap) - low;
      if (offset <= span) weights[offset >> shift] += weigh(gap);
    }
    if (missing == 0) missing = needed(std::reduce(weights.begin(), weights.end()));
    uint32_t digit = 0;
    for (; digit < weights.size() && weights[digit] < missing; ++digit) missing -= weights[digit];
    if (digit == weights.size()) return limit;
    low += digit << shift;
    span = std::min(limit - low, (1U << shift) - 1);
  }
  return low;
}

void Filter(std::span<float> logits, float best, const SamplingSettings& settings) {
  uint32_t limit = MinPRank(settings.min_p);
  if (settings.top_k > 0) {
    limit = RankReaching(
        logits, best, limit, [](float) { return 1; }, [&](uint64_t) { return settings.top_k; });
  }
  if (settings.top_p < 1) {
    limit = RankReaching(
        logits, best, limit, [](float gap) { return MassOfGap(gap); },
        [&](uint64_t total) { return TopPMass(settings.top_p, total); });
  }
  for (float& logit : logits) {
    if (RankOfGap(best - logit) > limit) logit = -INFINITY;
  }
}

// Starts from the most likely token, against which nearly all others lose on their bound alone.
TokenId DrawWithNoise(std::span<const float> logits, TokenId likeliest, uint64_t noise_key) {
  TokenId winner = likeliest;
  float highest = logits[winner] + GumbelFromBits(RandomBits(noise_key, winner));
  for (TokenId token = 0; token < std::ssize(logits); ++token) {
    if (logits[token] == -INFINITY) continue;
    const uint64_t bits = RandomBits(noise_key, token);
    if (logits[token] + GumbelBound(bits) < highest) continue;
    const float score = logits[token] + GumbelFromBits(bits);
    if (score > highest || (score == highest && token < winner)) {
      highest = score;
      winner = token;
    }
  }
  return winner;
}

RowOdds OddsOf(std::span<const float> logits, float best, TokenId drawn) {
  if (std::isinf(best)) {
    const float certainty = best > 0 ? 1 : 0;
    return {certainty, certainty, best};
  }
  const double total = SumOfExponentials(logits, best);
  return {.drawn = static_cast<float>(std::exp(logits[drawn] - best) / total),
          .top = static_cast<float>(1 / total),
          .log_total = static_cast<float>(best + std::log(total))};
}

void Penalize(std::span<float> logits, const SampleRow& row) {
  std::vector<uint32_t> tallies(logits.size());
  ForEachPrecedingToken(row.text, 0, 1, [&](TokenId token, bool in_prompt) {
    if (token < 0 || token >= std::ssize(logits)) return;
    tallies[token] = in_prompt ? tallies[token] | kInPrompt : tallies[token] + 1;
  });
  for (size_t token = 0; token < logits.size(); ++token) {
    if (tallies[token] != 0) logits[token] = Penalized(logits[token], tallies[token], row.settings);
  }
}

TokenLogprobs Answer(std::span<const float> raw, const LogprobQuery& query) {
  std::vector<float> logits(raw.begin(), raw.end());
  const TokenId likeliest = ScaleLogits(logits, {.temperature = 0});  // Only replaces NaNs.
  const float log_total = OddsOf(logits, logits[likeliest], likeliest).log_total;
  const auto entry = [&](TokenId token) {
    return TokenLogprobs::Entry{token, Logprob(logits[token], log_total)};
  };
  const auto likelier = [&](TokenId a, TokenId b) { return Likelier(logits[a], a, logits[b], b); };
  const auto tokens = std::views::iota(0, static_cast<TokenId>(logits.size()));

  std::vector<TokenId> top(std::min<size_t>(query.top, logits.size()));
  std::ranges::partial_sort_copy(tokens, top, likelier);
  TokenLogprobs result = {entry(query.token), static_cast<int32_t>(top.size())};
  std::ranges::transform(top, result.top, entry);
  result.rank = 1 + static_cast<int32_t>(std::ranges::count_if(
                        tokens, [&](TokenId token) { return likelier(token, query.token); }));
  return result;
}

TokenId SampleOne(std::span<float> logits, const SampleRow& row, RowOdds* odds) {
  const EditShare all = {.end = static_cast<TokenId>(logits.size())};
  AddBiases(logits.data(), row, all);
  BanTokens(logits.data(), row, all);
  if (row.settings.Penalizes()) Penalize(logits, row);
  TokenId token = ScaleLogits(logits, row.settings);
  const float best = logits[token];
  if (!row.settings.Greedy() && std::isfinite(best)) {
    if (HasFilters(row.settings)) Filter(logits, best, row.settings);
    token = DrawWithNoise(logits, token, row.noise_key);
  }
  if (odds != nullptr) *odds = OddsOf(logits, best, token);
  return token;
}

class CpuSampler final : public Sampler {
 public:
  CpuSampler(Workers& workers, int max_rows, int vocabulary)
      : workers_(workers), max_rows_(max_rows), vocabulary_(vocabulary) {}

  void Sample(const Matrix& logits, std::span<const SampleRow> rows, TokenId* tokens,
              RowOdds* odds) override {
    CheckLogits(logits, rows.size(), max_rows_, vocabulary_);
    workers_.ForEach(RowLoop(logits), [&](int64_t row) {
      tokens[row] =
          SampleOne(RowOf(logits, row), rows[row], odds != nullptr ? odds + row : nullptr);
    });
  }

  void Probabilities(const Matrix& processed, const RowOdds* odds, const Matrix& out) override {
    CheckLogits(processed, processed.rows, max_rows_, vocabulary_);
    CheckMatrix("the matrix of probabilities", out, DType::kFloat32, processed.rows,
                processed.columns);
    workers_.ForEach(RowLoop(processed), [&](int64_t row) {
      WriteProbabilities(RowOf(processed, row), odds[row].log_total, out.Row<float>(row));
    });
  }

  void Logprobs(const Matrix& logits, std::span<const LogprobQuery> queries,
                TokenLogprobs* out) override {
    CheckQueries(logits, queries, max_rows_);
    workers_.ForEach({std::ssize(queries), std::ssize(queries) * logits.columns}, [&](int64_t i) {
      out[i] = Answer(RowOf(logits, queries[i].row), queries[i]);
    });
  }

 private:
  static Loop RowLoop(const Matrix& logits) {
    return {logits.rows, int64_t{logits.rows} * logits.columns};
  }
  static std::span<float> RowOf(const Matrix& logits, int64_t row) {
    return {logits.Row<float>(row), static_cast<size_t>(logits.columns)};
  }

  Workers& workers_;
  int max_rows_;
  int vocabulary_;
};

}  // namespace

std::unique_ptr<Sampler> MakeCpuSampler(Workers& workers, int max_rows, int vocabulary) {
  return std::make_unique<CpuSampler>(workers, max_rows, vocabulary);
}

}  // namespace outrider::cpu
