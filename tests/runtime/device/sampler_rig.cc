#include "tests/runtime/device/sampler_rig.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "outrider/operations.h"

namespace outrider::test {
namespace {

// The lowest scaled logit that the filters keep.
double ReferenceFloor(std::vector<double> kept, const SamplingSettings& settings) {
  std::ranges::sort(kept, std::greater<>());
  const double best = kept[0];
  const auto keep_from = [&](double floor) {
    std::erase_if(kept, [=](double x) { return x < floor; });
  };
  if (settings.min_p > 0) keep_from(best + std::log(double{settings.min_p}));
  if (settings.top_k > 0 && settings.top_k < std::ssize(kept)) keep_from(kept[settings.top_k - 1]);
  if (settings.top_p == 1) return kept.back();
  double missing = 0;
  for (const double logit : kept) missing += settings.top_p * std::exp(logit - best);
  return *std::ranges::find_if(
      kept, [&](double logit) { return (missing -= std::exp(logit - best)) <= 0; });
}

void CheckToken(const Reference& reference, const SampleRow& row, TokenId drawn) {
  BOOST_TEST_REQUIRE((drawn >= 0 && drawn < std::ssize(reference.processed)), "drew " << drawn);
  if (row.settings.Greedy()) {
    BOOST_TEST(drawn == reference.likeliest);
    return;
  }
  double highest = -INFINITY;
  for (TokenId token = 0; token < std::ssize(reference.processed); ++token) {
    if (std::isinf(reference.processed[token])) continue;
    highest = std::max(highest, reference.Score(token, row.noise_key));
  }
  BOOST_TEST(reference.Score(drawn, row.noise_key) >= highest - 1e-4,
             "token " << drawn << " does not win");
}

}  // namespace

const std::vector<SamplingSettings>& EverySetting() {
  static const std::vector<SamplingSettings> settings{
      kGreedy,
      {.temperature = 0, .min_p = 0.5F, .top_k = 2, .top_p = 0.1F},
      {},
      {.temperature = 0.05F},
      {.temperature = 1.7F},
      {.min_p = 0.03F},
      {.min_p = 1},
      {.top_k = 1},
      {.temperature = 0.7F, .top_k = 40},
      {.top_k = 5000},
      {.top_k = 1'000'000},
      {.top_p = 1e-9F},
      {.top_p = 0.5F},
      {.temperature = 2, .top_p = 0.95F},
      {.min_p = 0.2F, .top_k = 500},
      {.top_k = 20, .top_p = 0.8F},
      {.min_p = 0.1F, .top_p = 0.7F},
      {.temperature = 1.3F, .min_p = 0.002F, .top_k = 300, .top_p = 0.9F},
  };
  return settings;
}

std::string Describe(const SamplingSettings& settings) {
  return fmt::format("temperature {}, min_p {}, top_k {}, top_p {}", settings.temperature,
                     settings.min_p, settings.top_k, settings.top_p);
}

std::vector<SampleRow> RowsWith(const std::vector<SamplingSettings>& settings, uint64_t seed) {
  std::vector<SampleRow> rows(settings.size());
  for (int i = 0; i < std::ssize(rows); ++i)
    rows[i] = {settings[i], NoiseKey(seed, i, NoiseUse::kTarget)};
  return rows;
}

HostMatrix RandomLogits(int rows, int vocabulary) {
  HostMatrix logits(rows, vocabulary);
  for (size_t i = 0; i < logits.values.size(); ++i) {
    logits.values[i] = std::round(GumbelFromBits(RandomBits(vocabulary, i)) * 48) / 32 - 5;
  }
  return logits;
}

HostMatrix Repeated(const std::vector<float>& row, size_t count) {
  HostMatrix logits;
  for (size_t i = 0; i < count; ++i) logits.AddRow(row);
  return logits;
}

Sampled Sample(Device& device, const HostMatrix& logits, const std::vector<SampleRow>& rows,
               Layout layout) {
  const auto sampler = device.Ops().MakeSampler(logits.rows + 1, logits.columns + 9);
  const FramedMatrix matrix(device, DType::kFloat32, logits, layout);
  const FramedMatrix probabilities(device, DType::kFloat32, logits.rows, logits.columns);
  const DeviceArray<TokenId> tokens(device, rows.size());
  const DeviceArray<RowOdds> odds(device, rows.size());
  sampler->Sample(matrix.View(), rows, tokens.Data(), odds.Data());
  sampler->Probabilities(matrix.View(), odds.Data(), probabilities.View());
  return {ToHost(device, tokens), ToHost(device, odds), matrix.Read(), probabilities.Read()};
}

Reference::Reference(std::span<const float> logits, const SamplingSettings& settings) {
  for (const double logit : logits) {
    processed.push_back(std::isnan(logit) ? -INFINITY
                                          : logit / (settings.Greedy() ? 1 : settings.temperature));
  }
  if (!settings.Greedy()) {
    const double floor = ReferenceFloor(processed, settings);
    std::ranges::replace_if(processed, [=](double x) { return x < floor; }, -INFINITY);
  }
  likeliest = std::ranges::max_element(processed) - processed.begin();
  double total = 0;
  for (const double logit : processed) total += std::exp(logit - processed[likeliest]);
  log_total = processed[likeliest] + std::log(total);
}

double Reference::Probability(TokenId token) const {
  return std::exp(processed[token] - log_total);
}

double Reference::Score(TokenId token, uint64_t noise_key) const {
  const double uniform = UniformFromBits(RandomBits(noise_key, token));
  return processed[token] - std::log(-std::log1p(-uniform));
}

void CheckSampled(const Sampled& sampled, const HostMatrix& logits,
                  const std::vector<SampleRow>& rows) {
  for (int row = 0; row < logits.rows; ++row) {
    BOOST_TEST_INFO_SCOPE("row " << row << " of " << logits.columns << " logits, "
                                 << Describe(rows[row].settings));
    const Reference reference(logits[row], rows[row].settings);
    HostMatrix processed(1, logits.columns);
    HostMatrix probabilities(1, logits.columns);
    for (TokenId token = 0; token < logits.columns; ++token) {
      processed[0][token] = reference.processed[token];
      probabilities[0][token] = reference.Probability(token);
    }
    CheckClose("the processed logits", sampled.processed.Rows(row, 1), processed, {1e-6});
    const HostMatrix actual = sampled.probabilities.Rows(row, 1);
    CheckElements("the probabilities", actual, probabilities, [&](int, int token) {
      const Tolerance tolerance{2e-4, std::isinf(processed[0][token]) ? 0 : 1e-25};
      return tolerance.Allows(actual[0][token], probabilities[0][token]);
    });
    CheckToken(reference, rows[row], sampled.tokens[row]);

    const RowOdds& odds = sampled.odds[row];
    const auto close = boost::test_tools::tolerance(2e-4);
    BOOST_TEST(double{odds.drawn} == reference.Probability(sampled.tokens[row]), close);
    BOOST_TEST(double{odds.top} == reference.Probability(reference.likeliest), close);
    BOOST_TEST(std::abs(odds.log_total - reference.log_total) < 1e-4);
  }
}

}  // namespace outrider::test
