#include <algorithm>
#include <boost/test/unit_test.hpp>
#include <cmath>
#include <map>
#include <numeric>

#include "outrider/operations.h"
#include "tests/runtime/device/each_device.h"
#include "tests/runtime/device/sampler_rig.h"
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
    logits[token] = static_cast<float>(logit);
  }
}

void EditPlainly(std::span<float> logits, std::span<const TokenBias> biases,
                 std::span<const TokenId> banned) {
  const auto exists = [&](TokenId token) { return token >= 0 && token < std::ssize(logits); };
  for (const auto& [token, bias] : biases) {
    if (exists(token)) logits[token] = static_cast<float>(double{logits[token]} + bias);
  }
  for (const TokenId token : banned) {
    if (exists(token)) logits[token] = -INFINITY;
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
  BOOST_TEST(result.rank == 1 + (std::ranges::find(order, query.token) - order.begin()));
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
    if (rows[row].settings.Greedy()) continue;
    for (float& logit : expected[row]) logit /= rows[row].settings.temperature;
  }
  CheckClose("the processed logits", logits.Read(), expected, {.absolute = 1e-5});
  BOOST_TEST(ToHost(device, tokens)[2] ==
             std::ranges::max_element(expected[2]) - expected[2].begin());
}

DEVICE_TEST_CASE(NoPenaltyBansTheLastTokenOrLiftsABan) {
  const auto text = ToDevice(device, std::vector<TokenId>{0, 1, 2});
  const auto allowed = ToDevice(device, std::vector<uint32_t>{0b100});
  const SampleRow row = {.settings = {.temperature = 0.5F, .repetition_penalty = 3e38F},
                         .text = {text.Data(), 3, 3},
                         .edits = {.allowed = allowed.Data()}};
  BOOST_TEST(Sample(device, HostMatrix(1, 3, -4), {row}).tokens[0] == 2);
}

// Biases and penalties are multiples of powers of two, which keeps the logits on a grid.
DEVICE_TEST_CASE(BiasesAndBansComeBeforePenaltiesAndFilters) {
  // Both lists are as long as they may be, overlap, and reach past the vocabulary at either end.
  std::vector<TokenBias> biases(kMaxTokenBiases);
  for (int i = 0; i < kMaxTokenBiases; ++i) {
    biases[i] = {5 * i - 2, i % 6 == 4 ? -100 : static_cast<float>(i % 13 - 5) / 2};
  }
  std::vector<TokenId> stops(kMaxStopTokens);
  for (int i = 0; i < kMaxStopTokens; ++i) stops[i] = 7 * (i % 1000) - 1;
  const std::vector<TokenId> text = {3, 8, 13, 4, 8, 13, 18, 8, 6, 28};
  const DeviceArray<TokenBias> device_biases = ToDevice(device, biases);
  const DeviceArray<TokenId> device_text = ToDevice(device, text);

  for (const int vocabulary : {37, 20'011}) {
    const std::vector<float> raw = RandomLogits(1, vocabulary).values;
    stops.back() = std::ranges::max_element(raw) - raw.begin();
    const DeviceArray<TokenId> device_stops = ToDevice(device, stops);
    std::vector<SampleRow> rows;
    HostMatrix edited;
    for (const SampleRow& plain : RowsWith(EverySetting())) {
      for (const auto& [biased, bans] : {std::pair{true, true}, {true, false}, {false, true}}) {
        SampleRow& row = rows.emplace_back(plain);
        row.text = {device_text.Data(), 4, 10};
        row.edits = {device_biases.Data(), biased ? kMaxTokenBiases : 0, device_stops.Data(),
                     kMaxStopTokens, bans ? 11 : 10};
        if (rows.size() % 2 == 1) {
          row.settings.repetition_penalty = 2;
          row.settings.frequency_penalty = 0.25F;
          row.settings.presence_penalty = -1;
        }
        std::vector<float> logits = raw;
        EditPlainly(logits, std::span(biases).first(row.edits.bias_count),
                    std::span(stops).first(bans ? kMaxStopTokens : 0));
        PenalizePlainly(logits, std::span(text).first(4), std::span(text).subspan(4), row.settings);
        edited.AddRow(logits);
      }
    }
    CheckSampled(Sample(device, Repeated(raw, rows.size()), rows, Layout::kStrided), edited, rows);
  }
}

DEVICE_TEST_CASE(AMaskOutweighsBiasesAndComesBeforeFilters) {
  const std::vector<TokenBias> biases = {{0, 100}, {5, 1}, {4096, 100}};
  const DeviceArray<TokenBias> device_biases = ToDevice(device, biases);
  for (const int vocabulary : {37, 20'011}) {
    std::vector<uint32_t> mask(CeilDiv(vocabulary, 32));
    std::vector<TokenId> banned;
    for (TokenId token = 0; token < vocabulary; ++token) {
      const bool allowed = token % 4096 != 0 && RandomBits(5, token) % 3 == 0;
      if (allowed) mask[token / 32] |= 1U << token % 32;
      if (!allowed) banned.push_back(token);
    }
    const DeviceArray<uint32_t> device_mask = ToDevice(device, mask);
    const std::vector<float> raw = RandomLogits(1, vocabulary).values;
    std::vector<SampleRow> rows;
    HostMatrix edited;
    for (const SampleRow& plain : RowsWith(EverySetting())) {
      rows.insert(rows.end(), 2, plain);
      rows.back().edits = {device_biases.Data(), 3};
      rows.back().edits.allowed = device_mask.Data();
      std::vector<float> logits = raw;
      edited.AddRow(logits);
      EditPlainly(logits, biases, banned);
      edited.AddRow(logits);
    }
    CheckSampled(Sample(device, Repeated(raw, rows.size()), rows, Layout::kStrided), edited, rows);
  }
}

DEVICE_TEST_CASE(ABanOutweighsAnyBiasUntilTextAndAncestorsAreLongEnough) {
  const DeviceArray<TokenBias> biases = ToDevice(device, std::vector<TokenBias>{{2, 100}});
  const DeviceArray<TokenId> stops = ToDevice(device, std::vector{2});
  // After a row with no edits, which they must leave alone.
  const auto drawn = [&](int length, uint64_t ancestors) {
    const SampleRow row = {.settings = kGreedy,
                           .text = {.length = length, .guess_mask = ancestors},
                           .edits = {biases.Data(), 1, stops.Data(), 1, /*min_length=*/10}};
    const Sampled sampled = Sample(device, Repeated({0, 1, -5}, 2), {{kGreedy}, row});
    BOOST_TEST(sampled.processed[0][2] == -5);
    return sampled.tokens[1];
  };
  BOOST_TEST(drawn(9, 0) == 1);
  BOOST_TEST(drawn(10, 0) == 2);
  BOOST_TEST(drawn(7, 0b100010) == 1);
  BOOST_TEST(drawn(7, 0b100010 | uint64_t{1} << 63) == 2);
}

DEVICE_TEST_CASE(ABanNeedsNoBiasBesideIt) {
  const DeviceArray<TokenId> stops = ToDevice(device, std::vector{1});
  const SampleRow row = {.settings = {.top_k = 1},
                         .edits = {.stop_tokens = stops.Data(), .stop_count = 1, .min_length = 1}};
  BOOST_TEST(Sample(device, Repeated({0, 9, 2}, 1), {row}).tokens[0] == 2);
}

DEVICE_TEST_CASE(TokensThatTieAreRankedByTheirIds) {
  HostMatrix values(1, 9000);
  for (const TokenId token : {8999, 1031, 7}) values[0][token] = 2;
  values[0][1] = -0.0F;
  values[0][4] = -INFINITY;
  values[0][5] = NAN;
  values[0][6] = -INFINITY;
  const std::map<TokenId, int> ranks = {{7, 1}, {1031, 2},    {8999, 3}, {0, 4},    {1, 5},
                                        {2, 6}, {8998, 8997}, {4, 8998}, {5, 8999}, {6, 9000}};
  std::vector<LogprobQuery> queries;
  queries.reserve(ranks.size());
  for (const auto& [token, rank] : ranks) queries.push_back({0, token, token % 3});
  const FramedMatrix logits(device, DType::kFloat32, values);
  const DeviceArray<TokenLogprobs> results(device, queries.size());
  const auto sampler = device.Ops().MakeSampler(std::ssize(queries), values.columns);
  sampler->Logprobs(logits.View(), queries, results.Data());
  for (const TokenLogprobs& result : ToHost(device, results)) {
    BOOST_TEST(result.rank == ranks.at(result.chosen.token));
  }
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
