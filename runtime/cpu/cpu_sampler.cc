#include "runtime/cpu/cpu_sampler.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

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

TokenId SampleOne(std::span<float> logits, const SampleRow& row, RowOdds* odds) {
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
    CheckLogits(logits, static_cast<int>(rows.size()));
    workers_.ForEach(RowLoop(logits), [&](int64_t row) {
      tokens[row] =
          SampleOne(RowOf(logits, row), rows[row], odds != nullptr ? odds + row : nullptr);
    });
  }

  void Probabilities(const Matrix& processed, const RowOdds* odds, const Matrix& out) override {
    CheckLogits(processed, processed.rows);
    CheckMatrix("the matrix of probabilities", out, DType::kFloat32, processed.rows,
                processed.columns);
    workers_.ForEach(RowLoop(processed), [&](int64_t row) {
      WriteProbabilities(RowOf(processed, row), odds[row].log_total, out.Row<float>(row));
    });
  }

 private:
  static Loop RowLoop(const Matrix& logits) {
    return {logits.rows, int64_t{logits.rows} * logits.columns};
  }
  static std::span<float> RowOf(const Matrix& logits, int64_t row) {
    return {logits.Row<float>(row), static_cast<size_t>(logits.columns)};
  }

  void CheckLogits(const Matrix& logits, int rows) const {
    CheckMatrix("the matrix of logits", logits, DType::kFloat32, rows, logits.columns);
    if (rows > max_rows_ || logits.columns < 1 || logits.columns > vocabulary_) {
      throw Error(fmt::format("a sampler for {} x {} logits cannot take {} x {}", max_rows_,
                              vocabulary_, rows, logits.columns));
    }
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
