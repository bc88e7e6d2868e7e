#include "outrider/sampler.h"

#include <algorithm>
#include <boost/test/unit_test.hpp>
#include <cmath>
#include <vector>

#include "outrider/operations.h"
#include "tests/runtime/device/each_device.h"
#include "tests/runtime/device/sampler_rig.h"

namespace outrider::test {
namespace {

constexpr int kLargeVocabulary = 151'936;

Sampled SampleAndCheck(Device& device, const HostMatrix& logits, const std::vector<SampleRow>& rows,
                       Layout layout = Layout::kCompact) {
  Sampled sampled = Sample(device, logits, rows, layout);
  CheckSampled(sampled, logits, rows);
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
