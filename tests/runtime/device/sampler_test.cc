#include "outrider/sampler.h"

#include <algorithm>
#include <boost/test/unit_test.hpp>
#include <cmath>
#include <functional>
#include <numeric>
#include <vector>

#include "outrider/operations.h"
#include "tests/runtime/device/each_device.h"
#include "tests/support/device_data.h"

namespace outrider::test {
namespace {

constexpr int kLargeVocabulary = 151'936;
constexpr SamplingSettings kGreedy{.temperature = 0};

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

std::vector<SampleRow> RowsWith(const std::vector<SamplingSettings>& settings, uint64_t seed = 1) {
  std::vector<SampleRow> rows(settings.size());
  for (int i = 0; i < std::ssize(rows); ++i)
    rows[i] = {settings[i], NoiseKey(seed, i, NoiseUse::kTarget)};
  return rows;
}

// Few likely tokens and a long tail. They lie on a grid, so ties are common, and no filter's edge
// is within rounding of a token.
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

struct Sampled {
  std::vector<TokenId> tokens;
  std::vector<RowOdds> odds;
  HostMatrix processed;
  HostMatrix probabilities;
};

Sampled Sample(Device& device, const HostMatrix& logits, const std::vector<SampleRow>& rows,
               Layout layout = Layout::kCompact) {
  const auto sampler = device.Ops().MakeSampler(logits.rows + 1, logits.columns + 9);
  const FramedMatrix matrix(device, DType::kFloat32, logits, layout);
  const FramedMatrix probabilities(device, DType::kFloat32, logits.rows, logits.columns);
  const DeviceArray<TokenId> tokens(device, rows.size());
  const DeviceArray<RowOdds> odds(device, rows.size());
  sampler->Sample(matrix.View(), rows, tokens.Data(), odds.Data());
  sampler->Probabilities(matrix.View(), odds.Data(), probabilities.View());
  return {ToHost(device, tokens), ToHost(device, odds), matrix.Read(), probabilities.Read()};
}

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

struct Reference {
  Reference(std::span<const float> logits, const SamplingSettings& settings) {
    for (const double logit : logits) {
      processed.push_back(
          std::isnan(logit) ? -INFINITY : logit / (settings.Greedy() ? 1 : settings.temperature));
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

  double Probability(TokenId token) const { return std::exp(processed[token] - log_total); }
  double Score(TokenId token, uint64_t noise_key) const {
    const double uniform = UniformFromBits(RandomBits(noise_key, token));
    return processed[token] - std::log(-std::log1p(-uniform));
  }

  std::vector<double> processed;
  TokenId likeliest = 0;
  double log_total = 0;
};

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

Sampled SampleAndCheck(Device& device, const HostMatrix& logits, const std::vector<SampleRow>& rows,
                       Layout layout = Layout::kCompact) {
  Sampled sampled = Sample(device, logits, rows, layout);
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
  return sampled;
}

std::vector<int> KeptCounts(const Sampled& sampled) {
  std::vector<int> counts(sampled.processed.rows);
  for (int row = 0; row < sampled.processed.rows; ++row) {
    counts[row] =
        std::ranges::count_if(sampled.processed[row], [](float x) { return x > -INFINITY; });
  }
  return counts;
}

// Pearson's statistic, over the tokens that can be drawn.
double ChiSquare(const std::vector<TokenId>& draws, const Reference& reference) {
  double statistic = 0;
  for (TokenId token = 0; token < std::ssize(reference.processed); ++token) {
    const double expected = reference.Probability(token) * draws.size();
    const double excess = std::ranges::count(draws, token) - expected;
    if (excess != 0) statistic += excess * excess / expected;
  }
  return statistic;
}

BOOST_AUTO_TEST_SUITE(sampling)

DEVICE_TEST_CASE(EverySettingMatchesTheReference) {
  const std::vector<SampleRow> rows = RowsWith(EverySetting());
  for (const int vocabulary : {1, 2, 37, 1000, 4099}) {
    for (const Layout layout : {Layout::kCompact, Layout::kStrided}) {
      BOOST_TEST_INFO_SCOPE(LayoutName(layout));
      SampleAndCheck(device, RandomLogits(std::ssize(rows), vocabulary), rows, layout);
    }
  }
}

DEVICE_TEST_CASE(ALargeVocabularyMatchesTheReference) {
  const std::vector<SampleRow> rows = RowsWith(EverySetting());
  HostMatrix logits = RandomLogits(std::ssize(rows), kLargeVocabulary);
  logits[0].back() = 30;
  SampleAndCheck(device, logits, rows);
}

DEVICE_TEST_CASE(AGreedyTieGoesToTheLowestId) {
  HostMatrix logits(4, 70'001, -3);
  for (const TokenId token : {70'000, 1025, 33, 32'768}) logits[1][token] = 2;
  for (const TokenId token : {70'000, 69'999}) logits[2][token] = -1;
  logits[3][5] = -0.0F;
  logits[3][4000] = 0.0F;
  BOOST_TEST(
      Sample(device, logits, RowsWith({4, kGreedy})).tokens == (std::vector{0, 33, 69'999, 5}),
      boost::test_tools::per_element());
}

DEVICE_TEST_CASE(ATieUnderNoiseGoesToTheLowestId) {
  // So large that adding noise changes nothing.
  HostMatrix logits(8, 5000);
  for (int row = 0; row < logits.rows; ++row) std::ranges::fill(logits[row].subspan(77), 1e12F);
  BOOST_TEST(Sample(device, logits, RowsWith({8, SamplingSettings{}})).tokens == std::vector(8, 77),
             boost::test_tools::per_element());
}

DEVICE_TEST_CASE(FiltersKeepTiesAndApplyInOrder) {
  std::vector<float> logits;
  for (const float share : {0.1F, 0.4F, 0.05F, 0.2F, 0.05F, 0.2F})
    logits.push_back(std::log(share));
  const auto rows = RowsWith({{.top_k = 2},
                              {.top_k = 5},
                              {.top_p = 0.39F},
                              {.top_p = 0.41F},
                              {.min_p = 0.2F},
                              {.top_k = 3, .top_p = 0.45F},
                              {.min_p = 0.3F, .top_p = 0.45F},
                              {.temperature = 0.5F, .min_p = 0.2F}});
  BOOST_TEST(KeptCounts(SampleAndCheck(device, Repeated(logits, rows.size()), rows)) ==
                 (std::vector{3, 6, 1, 3, 4, 1, 1, 3}),
             boost::test_tools::per_element());
}

DEVICE_TEST_CASE(FiltersTellNearlyEqualLogitsApart) {
  std::vector<float> logits(1000);
  for (int i = 0; i < 1000; ++i) logits[i] = static_cast<float>(i * 387 % 1000) * -0x1p-24F;
  const auto rows =
      RowsWith({{.top_k = 1}, {.top_k = 613}, {.top_p = 0.2505F}, {.top_k = 500, .top_p = 0.501F}});
  BOOST_TEST(KeptCounts(SampleAndCheck(device, Repeated(logits, rows.size()), rows)) ==
                 (std::vector{1, 613, 251, 251}),
             boost::test_tools::per_element());
}

DEVICE_TEST_CASE(NanCountsAsMinusInfinity) {
  const std::vector<SampleRow> rows = RowsWith(EverySetting());
  HostMatrix logits = RandomLogits(std::ssize(rows), 1001);
  for (size_t i = 0; i < logits.values.size(); i += 7) {
    logits.values[i] = NAN;
    logits.values[i + 1] = -NAN;
    logits.values[i + 3] = -INFINITY;
  }
  SampleAndCheck(device, logits, rows);
}

DEVICE_TEST_CASE(ARowWithNothingFiniteGivesTokenZero) {
  const std::vector<SampleRow> rows = RowsWith(EverySetting());
  for (const float fill : {NAN, -INFINITY}) {
    const HostMatrix logits(std::ssize(rows), 1001, fill);
    const Sampled sampled = Sample(device, logits, rows);
    BOOST_TEST(sampled.tokens == std::vector(rows.size(), 0), boost::test_tools::per_element());
    CheckClose("the probabilities", sampled.probabilities, HostMatrix(logits.rows, 1001), {});
  }
}

DEVICE_TEST_CASE(AnInfiniteLogitWins) {
  const std::vector<SampleRow> rows = RowsWith(EverySetting());
  HostMatrix logits = RandomLogits(std::ssize(rows), 1001);
  for (int row = 0; row < logits.rows; ++row) logits[row][700] = logits[row][900] = INFINITY;
  BOOST_TEST(Sample(device, logits, rows).tokens == std::vector(rows.size(), 700),
             boost::test_tools::per_element());
}

DEVICE_TEST_CASE(ARowDoesNotDependOnTheOthers) {
  const std::vector<SampleRow> rows = RowsWith(EverySetting());
  const HostMatrix logits = RandomLogits(std::ssize(rows), 20'011);
  const Sampled together = Sample(device, logits, rows);
  for (int row = 0; row < logits.rows; ++row) {
    BOOST_TEST_INFO_SCOPE(Describe(rows[row].settings));
    const Sampled alone = Sample(device, logits.Rows(row, 1), {rows[row]}, Layout::kStrided);
    BOOST_TEST(alone.tokens[0] == together.tokens[row]);
    BOOST_TEST(alone.odds[0].drawn == together.odds[row].drawn);
    BOOST_TEST(alone.odds[0].top == together.odds[row].top);
    CheckIdentical("the probabilities", alone.probabilities, together.probabilities.Rows(row, 1));
  }
}

DEVICE_TEST_CASE(CallsQueueUpAndNeedNoOdds) {
  const int count = std::ssize(EverySetting());
  const HostMatrix logits = RandomLogits(count, 1000);
  const auto sampler = device.Ops().MakeSampler(1, 1000);
  const FramedMatrix matrix(device, DType::kFloat32, logits);
  const DeviceArray<TokenId> tokens(device, count);
  const std::vector<SampleRow> rows = RowsWith(EverySetting());
  for (int row = 0; row < count; ++row) {
    sampler->Sample(matrix.View().Rows(row, 1), std::vector{rows[row]}, tokens.Data() + row,
                    nullptr);
  }
  BOOST_TEST(ToHost(device, tokens) == Sample(device, logits, rows).tokens,
             boost::test_tools::per_element());
}

DEVICE_TEST_CASE(DrawsFollowTheDistribution) {
  constexpr size_t kDraws = 20'000;
  // Exceeded once in 10,000 trials at 11 degrees of freedom, and more rarely at fewer.
  constexpr double kCritical = 37.4;
  const std::vector<float> logits{0.3F, -1, 2, 1.1F, -2.5F, 0, 1.9F, -0.4F, 0.8F, -3, 1.4F, -1.7F};
  for (const SamplingSettings& settings : {SamplingSettings{},
                                           {.temperature = 0.8F, .top_k = 7},
                                           {.temperature = 1.5F, .top_p = 0.9F}}) {
    BOOST_TEST_INFO_SCOPE(Describe(settings));
    const auto draws =
        Sample(device, Repeated(logits, kDraws), RowsWith({kDraws, settings})).tokens;
    BOOST_TEST(ChiSquare(draws, Reference(logits, settings)) < kCritical);

    SamplingSettings warmer = settings;
    warmer.temperature *= 1.2F;
    BOOST_TEST(ChiSquare(draws, Reference(logits, warmer)) > kCritical);
  }
}

DEVICE_TEST_CASE(TheTailOfALargeVocabularyGetsItsShare) {
  constexpr int kRows = 25;
  constexpr int kRounds = 8;
  // Token 0 is as likely as all others together.
  HostMatrix logits(kRows, kLargeVocabulary);
  for (int row = 0; row < kRows; ++row) logits[row][0] = std::log(kLargeVocabulary - 1.0F);
  const auto sampler = device.Ops().MakeSampler(kRows, kLargeVocabulary);
  const FramedMatrix matrix(device, DType::kFloat32, logits);
  const DeviceArray<TokenId> tokens(device, kRows);
  int64_t heads = 0;
  for (int round = 0; round < kRounds; ++round) {
    sampler->Sample(matrix.View(), RowsWith({kRows, SamplingSettings{}}, round), tokens.Data(),
                    nullptr);
    heads += std::ranges::count(ToHost(device, tokens), 0);
  }
  // Four standard deviations.
  BOOST_TEST(std::abs(heads - kRows * kRounds / 2) <= 28);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
