// Sampled answers follow the target's exact distribution, under both acceptance rules.
#include <algorithm>
#include <boost/math/distributions/chi_squared.hpp>
#include <boost/test/unit_test.hpp>
#include <cmath>
#include <numeric>

#include "tests/support/device_data.h"
#include "tests/support/engine_rig.h"

namespace outrider::test {
namespace {

constexpr int kFewTokens = 5;
constexpr int kAnswerTokens = 4;
constexpr int kSamples = 12000;
constexpr double kSignificance = 1e-4;
constexpr TinyShape kFewTokenTarget = {
    .vocabulary = kFewTokens, .hidden = 32, .layers = 1, .context = 16};
// Unrelated to the target, and without its last token.
constexpr TinyShape kFewTokenDraft = {
    .vocabulary = kFewTokens - 1, .hidden = 16, .layers = 1, .context = 16};

using Text = std::vector<TokenId>;

// Keeps the target's raw logits after each text that it verifies.
class LogitReader final : public Verifier {
 public:
  LogitReader(std::unique_ptr<Verifier> inner, Device& device, std::vector<double>& logits)
      : inner_(std::move(inner)), device_(device), logits_(logits) {}

  VerifierTraits Traits() const override { return {}; }
  void Verify(const VerifyBatch& batch, Verdict* out) override {
    const HostMatrix logits = DownloadMatrix(device_, batch.logits);
    logits_.assign(logits[0].begin(), logits[0].end());
    inner_->Verify(batch, out);
  }

 private:
  std::unique_ptr<Verifier> inner_;
  Device& device_;
  std::vector<double>& logits_;
};

// For one request in eight, lets the first guess stand whatever the target thinks of it.
class BiasedVerifier final : public Verifier {
 public:
  BiasedVerifier(std::unique_ptr<Verifier> inner, Device& device)
      : inner_(std::move(inner)), device_(device) {}

  VerifierTraits Traits() const override { return {}; }
  void Verify(const VerifyBatch& batch, Verdict* out) override {
    inner_->Verify(batch, out);
    for (size_t i = 0; i < batch.items.size(); ++i) {
      const VerifyItem& item = batch.items[i];
      if (item.draft->size == 1 || item.request->id % 8 != 0) continue;
      const Verdict verdict = {0, item.draft->token[1]};
      device_.Upload(out + i, &verdict, sizeof(verdict));
    }
  }

 private:
  std::unique_ptr<Verifier> inner_;
  Device& device_;
};

// Keeps the nodes above a confidence, as an adaptive scheduler would.
class ConfidenceTrimmer final : public Scheduler {
 public:
  explicit ConfidenceTrimmer(std::unique_ptr<Scheduler> inner) : inner_(std::move(inner)) {}

  StepPlan Plan(const SchedulerView& view) override { return inner_->Plan(view); }
  void Trim(std::span<DraftChoice> drafts) override {
    for (DraftChoice& choice : drafts) {
      while (choice.draft->confidence[choice.keep - 1] < 0.3F) --choice.keep;
    }
  }

 private:
  std::unique_ptr<Scheduler> inner_;
};

std::vector<double> Distribution(const std::vector<double>& logits,
                                 const SamplingSettings& settings) {
  std::vector<int> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](int token) { return logits[token]; });
  if (settings.top_k > 0) order.resize(settings.top_k);
  const auto weight = [&](int token) { return std::exp(logits[token] / settings.temperature); };
  double total = 0;
  for (const int token : order) total += weight(token);

  std::vector<double> probabilities(logits.size());
  double kept = 0;
  for (const int token : order) {
    if (kept >= settings.top_p * total) break;
    kept += probabilities[token] = weight(token);
  }
  for (double& probability : probabilities) probability /= kept;
  return probabilities;
}

// The exact probability of every possible answer.
std::map<Text, double> AnswerProbabilities(const Request& request) {
  std::vector<double> logits;
  EngineRig rig(kFewTokenTarget);
  rig.WithVerifier([&](std::unique_ptr<Verifier> inner, Device& device) {
    return std::make_unique<LogitReader>(std::move(inner), device, logits);
  });
  std::map<Text, double> answers = {{{}, 1.0}};
  for (int length = 0; length < kAnswerTokens; ++length) {
    std::map<Text, double> longer;
    for (const auto& [answer, probability] : answers) {
      Request query = {.prompt = request.prompt, .max_tokens = 1};
      query.prompt.insert(query.prompt.end(), answer.begin(), answer.end());
      rig.RunOne(query);
      const std::vector<double> next = Distribution(logits, request.sampling);
      for (TokenId token = 0; token < kFewTokens; ++token) {
        Text extended = answer;
        extended.push_back(token);
        if (next[token] > 0) longer[extended] = probability * next[token];
      }
    }
    answers = std::move(longer);
  }
  return answers;
}

// The chance of a fit as bad as this one, if the rig's answers do follow the target.
double PValue(EngineRig& rig, const SamplingSettings& settings) {
  Request request = GreedyRequest(0, 6, kAnswerTokens, kFewTokens);
  request.sampling = settings;
  const std::map<Text, double> probabilities = AnswerProbabilities(request);

  std::map<Text, int> counts;
  SpeculationCounts speculation;
  std::vector<Request> batch(200, request);
  for (size_t i = 0; i < batch.size(); ++i) batch[i].id = i;
  rig.With("engine { max_num_seqs: 64 max_num_batched_tokens: 512 }");
  for (size_t done = 0; done < kSamples; done += batch.size()) {
    const Answers answers = rig.Run(batch);
    for (const auto& [id, answer] : answers) ++counts[answer.tokens];
    speculation = Total(answers);
  }
  BOOST_TEST(speculation.accepted_tokens > 10);
  BOOST_TEST(speculation.drafted_tokens - speculation.accepted_tokens > 10);
  for (const auto& [answer, count] : counts) {
    if (!probabilities.contains(answer)) return 0;
  }

  // Rare answers are pooled, so that each cell expects enough.
  double statistic = 0;
  int cells = 0;
  double expected = 0;
  double observed = 0;
  for (const auto& [answer, probability] : probabilities) {
    expected += probability * kSamples;
    observed += counts[answer];
    if (expected < 10) continue;
    statistic += (observed - expected) * (observed - expected) / expected;
    ++cells;
    expected = observed = 0;
  }
  BOOST_REQUIRE(cells > 10);
  return cdf(complement(boost::math::chi_squared(cells - 1), statistic));
}

constexpr std::array kRules = {"sampling: SHARED_NOISE", "sampling: INDEPENDENT"};

BOOST_AUTO_TEST_SUITE(rejection)

BOOST_AUTO_TEST_CASE(BothRulesKeepTheTargetsDistribution) {
  for (const char* rule : kRules) {
    for (const SamplingSettings& settings :
         {SamplingSettings{}, {.temperature = 1.4F, .top_k = 4, .top_p = 0.9F}}) {
      BOOST_TEST_INFO_SCOPE(rule << ", temperature " << settings.temperature);
      BOOST_TEST(PValue(EngineRig(kFewTokenTarget).WithDraftModel(kFewTokenDraft, rule), settings) >
                 kSignificance);
    }
  }
}

BOOST_AUTO_TEST_CASE(TrimmingByConfidenceKeepsItToo) {
  for (const char* rule : kRules) {
    BOOST_TEST_INFO_SCOPE(rule);
    EngineRig rig(kFewTokenTarget);
    rig.WithDraftModel(kFewTokenDraft, rule).WithScheduler([](std::unique_ptr<Scheduler> inner) {
      return std::make_unique<ConfidenceTrimmer>(std::move(inner));
    });
    BOOST_TEST(PValue(rig, {}) > kSignificance);
  }
}

BOOST_AUTO_TEST_CASE(AListWithBothRulesKeepsItToo) {
  EngineRig rig(kFewTokenTarget);
  rig.WithDraftModel(kFewTokenTarget, kRules[0]).WithDraftModel(kFewTokenDraft, kRules[1]);
  BOOST_TEST(PValue(rig, {}) > kSignificance);
}

BOOST_AUTO_TEST_CASE(FixedGuessesKeepItToo) {
  BOOST_TEST(PValue(EngineRig(kFewTokenTarget).WithNgram(), {}) > kSignificance);
}

BOOST_AUTO_TEST_CASE(ABiasedVerifierFailsTheSameTest) {
  for (const char* rule : kRules) {
    BOOST_TEST_INFO_SCOPE(rule);
    EngineRig rig(kFewTokenTarget);
    rig.WithDraftModel(kFewTokenDraft, rule)
        .WithVerifier([](std::unique_ptr<Verifier> inner, Device& device) {
          return std::make_unique<BiasedVerifier>(std::move(inner), device);
        });
    BOOST_TEST(PValue(rig, {}) < kSignificance);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
