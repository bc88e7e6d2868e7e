#include <algorithm>
#include <boost/test/unit_test.hpp>
#include <cmath>
#include <map>
#include <numeric>

#include "outrider/operations.h"
#include "tests/runtime/device/each_device.h"
#include "tests/support/device_data.h"
#include "tests/support/errors.h"

namespace outrider::test {
namespace {

void PenalizePlainly(std::span<float> logits, std::span<const TokenId> prompt,
                     std::span<const TokenId> answer, const SamplingSettings& settings) {
  std::map<TokenId, int> counts;
  for (const TokenId token : prompt) counts.emplace(token, 0);
  for (const TokenId token : answer) ++counts[token];
  for (const auto& [token, count] : counts) {
    if (token >= std::ssize(logits)) continue;
    double logit = logits[token];
    logit *= logit > 0 ? 1.0 / settings.repetition_penalty : settings.repetition_penalty;
    logit -=
        count * double{settings.frequency_penalty} + (count > 0 ? settings.presence_penalty : 0);
    logits[token] = static_cast<float>(logit / (settings.Greedy() ? 1 : settings.temperature));
  }
  for (TokenId token = 0; token < std::ssize(logits) && !settings.Greedy(); ++token) {
    if (!counts.contains(token)) logits[token] /= settings.temperature;
  }
}

void CheckLogprobs(std::span<const float> logits, const LogprobQuery& query,
                   const TokenLogprobs& result) {
  const auto value = [&](TokenId token) {
    return std::isnan(logits[token]) ? -INFINITY : logits[token];
  };
  std::vector<TokenId> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), value);
  double total = 0;
  for (const TokenId token : order) total += std::exp(double{value(token)});
  const auto check = [&](const TokenLogprobs::Entry& entry, TokenId token) {
    BOOST_TEST(entry.token == token);
    BOOST_TEST(Tolerance{.absolute = 1e-4}.Allows(entry.logprob, value(token) - std::log(total)),
               "token " << token << " has logprob " << entry.logprob);
  };
  check(result.chosen, query.token);
  BOOST_TEST_REQUIRE(result.top_count == std::min<int>(query.top, std::ssize(logits)));
  for (int place = 0; place < result.top_count; ++place) check(result.top[place], order[place]);
}

BOOST_AUTO_TEST_SUITE(penalties_and_logprobs)

DEVICE_TEST_CASE(PenaltiesCountThePromptTheAnswerAndTheAncestors) {
  constexpr int kVocabulary = 20'011;
  constexpr int kPrompt = 700;
  // Few distinct tokens, spread over the vocabulary and a little past it.
  std::vector<TokenId> text(1500);
  for (size_t i = 0; i < text.size(); ++i)
    text[i] = static_cast<TokenId>(RandomBits(3, i) % 900 * 23);
  const DeviceArray<TokenId> device_text = ToDevice(device, text);
  const PrecedingText preceding = {.tokens = device_text.Data(),
                                   .prompt_length = kPrompt,
                                   .length = 1300,
                                   .guesses = device_text.Data() + 1300,
                                   .guess_stride = 3,
                                   .guess_mask = 0b10010 | uint64_t{1} << 63};
  std::vector<TokenId> answer(text.begin() + kPrompt, text.begin() + 1300);
  answer.insert(answer.end(), {text[1303], text[1312], text[1489]});

  const std::vector<SampleRow> rows = {
      {{.temperature = 0, .repetition_penalty = 1.3F}, 0, preceding},
      {{.temperature = 0}, 0, preceding},
      {{.temperature = 0, .frequency_penalty = -2}, 0, preceding},
      {{.presence_penalty = 0.7F}, 0, preceding},
      {{.temperature = 2,
        .repetition_penalty = 0.8F,
        .frequency_penalty = 1,
        .presence_penalty = -1},
       0,
       preceding}};
  HostMatrix expected = RandomMatrix(std::ssize(rows), kVocabulary, {1, 0, 4});
  const FramedMatrix logits(device, DType::kFloat32, expected, Layout::kStrided);
  const DeviceArray<TokenId> tokens(device, rows.size());
  const auto sampler = device.Ops().MakeSampler(expected.rows, kVocabulary);
  sampler->Sample(logits.View(), rows, tokens.Data(), nullptr);

  for (int row = 0; row < expected.rows; ++row) {
    PenalizePlainly(expected[row], std::span(text).first(kPrompt), answer, rows[row].settings);
  }
  CheckClose("the processed logits", logits.Read(), expected, {.absolute = 1e-5});
  BOOST_TEST(ToHost(device, tokens)[2] ==
             std::ranges::max_element(expected[2]) - expected[2].begin());
}

DEVICE_TEST_CASE(LogprobsMatchASortedLogSoftmax) {
  for (const int vocabulary : {7, 1025, 151'936}) {
    HostMatrix values = RandomMatrix(3, vocabulary, {2, 0, 8});
    for (float& value : values[1]) value = std::round(value);  // Ties.
    // The likeliest lie a block's width apart, so that one GPU thread holds them all.
    for (int token = 0; token < vocabulary; token += 1024) values[2][token] += 20;
    values[2][3] = NAN;
    values[2][5] = -INFINITY;
    const FramedMatrix logits(device, DType::kFloat32, values, Layout::kStrided);
    const std::vector<LogprobQuery> queries = {
        {0, vocabulary - 1, 0}, {0, 1, 5}, {1, 2, 20}, {2, 3, 20}};
    const DeviceArray<TokenLogprobs> results(device, queries.size());
    const auto sampler = device.Ops().MakeSampler(4, vocabulary);
    sampler->Logprobs(logits.View(), queries, results.Data());

    const std::vector<TokenLogprobs> answers = ToHost(device, results);
    for (size_t i = 0; i < queries.size(); ++i) {
      BOOST_TEST_INFO_SCOPE("query " << i << " of a vocabulary of " << vocabulary);
      CheckLogprobs(values[queries[i].row], queries[i], answers[i]);
    }
    const LogprobQuery outside = {0, vocabulary, 0};
    CheckError([&] { sampler->Logprobs(logits.View(), {&outside, 1}, results.Data()); },
               {"logprob"});
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
