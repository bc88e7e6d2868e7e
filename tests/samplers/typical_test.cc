#include <algorithm>
#include <boost/test/unit_test.hpp>
#include <cmath>
#include <random>

#include "tests/support/device_data.h"
#include "tests/support/engine_rig.h"
#include "tests/support/errors.h"
#include "tests/support/test_proposers.h"

namespace outrider::test {
namespace {

constexpr int kLargestVocabulary = 128'256;
constexpr TinyShape kUnrelatedModel = {.hidden = 64, .layers = 1};

EngineRig& WithTypical(EngineRig& rig, const std::string& options = "") {
  return rig.With("verifier { [type.googleapis.com/outrider.typical.TypicalConfig] {" + options +
                  "} }");
}

struct Rule {
  double threshold = 0.09;
  double alpha = 0.3;
};

// One row of logits under the rule, in double precision.
struct PlainRow {
  PlainRow(std::span<const float> logits, const SampleRow& row, Rule rule) : p(logits.size()) {
    const SamplingSettings& settings = row.settings;
    best = drawn = static_cast<TokenId>(std::ranges::max_element(logits) - logits.begin());
    if (settings.Greedy()) {
      p[best] = 1;
      return;
    }
    std::vector<float> top(settings.top_k);
    std::ranges::partial_sort_copy(logits, top, std::greater());
    double total = 0;
    double highest_score = -INFINITY;
    for (TokenId token = 0; token < std::ssize(p); ++token) {
      if (!top.empty() && logits[token] < top.back()) continue;
      const double gap = (double{logits[token]} - logits[best]) / settings.temperature;
      total += p[token] = std::exp(gap);
      const double score = gap + GumbelFromBits(RandomBits(row.noise_key, token));
      if (score <= highest_score) continue;
      highest_score = score;
      drawn = token;
    }
    double entropy = 0;
    for (double& probability : p) {
      probability /= total;
      entropy -= probability * std::log(probability + 1e-5);
    }
    bar = std::min(rule.threshold, rule.alpha * std::exp(-entropy));
  }

  // The token nearest the bar on one side, yet too far for rounding to matter. Else the likeliest.
  TokenId Beside(bool above) const {
    TokenId nearest = best;
    double distance = INFINITY;
    for (TokenId token = 0; token < std::ssize(p); ++token) {
      const double own = above ? p[token] - 1.01 * bar : 0.99 * bar - p[token];
      if (own < 0 || own >= distance) continue;
      distance = own;
      nearest = token;
    }
    return nearest;
  }

  std::vector<double> p;
  double bar = 0;
  TokenId best;
  TokenId drawn;
};

Verdict PlainVerdict(const Draft& draft, std::span<const PlainRow> rows) {
  std::vector<int> depths(draft.size, -1);  // Of the nodes whose whole path passes.
  depths[0] = 0;
  for (int node = 1; node < draft.size; ++node) {
    const int parent = draft.parent[node];
    if (depths[parent] >= 0 && rows[parent].p[draft.token[node]] > rows[parent].bar) {
      depths[node] = depths[parent] + 1;
    }
  }
  const int last = static_cast<int>(std::ranges::max_element(depths) - depths.begin());
  const bool has_children = std::count(draft.parent + 1, draft.parent + draft.size, last) > 0;
  return {last, has_children ? rows[last].best : rows[last].drawn};
}

// Gives an engine's verifier logits and drafts of the test's making.
class Bench {
 public:
  explicit Bench(const std::string& options = "")
      : rig_({.vocabulary = kLargestVocabulary, .hidden = 16, .layers = 1, .context = 16}) {
    WithTypical(rig_.With("engine { max_num_batched_tokens: 128 enforce_eager: true }"), options)
        .WithVerifier([&](std::unique_ptr<Verifier> inner, Device& its_device) {
          verifier = inner.get();
          device = &its_device;
          return inner;
        })
        .Start();
  }

  std::vector<Verdict> Verify(std::span<const Draft> drafts, const HostMatrix& logits,
                              std::span<const SampleRow> rows) const {
    std::vector<Request> requests(drafts.size());
    std::vector<VerifyItem> items;
    int first_row = 0;
    for (size_t i = 0; i < drafts.size(); ++i) {
      requests[i].sampling = rows[first_row].settings;
      items.push_back({{.request = &requests[i]}, first_row, &drafts[i]});
      first_row += drafts[i].size;
    }
    const FramedMatrix framed(*device, DType::kFloat32, logits, Layout::kStrided);
    const DeviceArray<Verdict> verdicts(*device, drafts.size());
    verifier->Verify({items, framed.View(), rows}, verdicts.Data());
    return ToHost(*device, verdicts);
  }

  // For a draft whose every row has these logits. Returns the last node and the next token.
  std::vector<int> VerifyOne(const Draft& draft, const std::vector<float>& logits,
                             const SampleRow& row = {}) const {
    HostMatrix matrix;
    for (int node = 0; node < draft.size; ++node) matrix.AddRow(logits);
    const Verdict verdict = Verify({&draft, 1}, matrix, std::vector(draft.size, row))[0];
    return {verdict.last_node, verdict.next_token};
  }

  Verifier* verifier = nullptr;
  Device* device = nullptr;

 private:
  EngineRig rig_;
};

// A batch of drafts whose guesses lie on both sides of the bar, and what becomes of them.
struct RandomBatch {
  RandomBatch(int vocabulary, const std::vector<int>& sizes, bool trees, Rule rule,
              std::mt19937& random) {
    const std::vector<SamplingSettings> settings = {{.temperature = 1},
                                                    {.temperature = 0.6F},
                                                    {.temperature = 0},
                                                    {.temperature = 1.5F, .top_k = 5},
                                                    {.temperature = 2}};
    for (const int size : sizes) {
      const SamplingSettings& own = settings[random() % settings.size()];
      Draft draft = {.size = size, .parent = {-1}};
      std::vector<PlainRow> plain;
      for (int node = 0; node < size; ++node) {
        AddRow(vocabulary, own, random);
        plain.emplace_back(logits[logits.rows - 1], rows.back(), rule);
        if (node == 0) continue;
        draft.parent[node] =
            trees ? std::max(0, node - 1 - static_cast<int>(random() % 4)) : node - 1;
        const PlainRow& parent = plain[draft.parent[node]];
        const auto kind = random() % (2 * size + 2);
        draft.token[node] = kind % 4 == 3 ? parent.best : parent.Beside(/*above=*/kind > 1);
        if (kind == 0) draft.token[node] = std::ranges::min_element(parent.p) - parent.p.begin();
      }
      drafts.push_back(draft);
      expected.push_back(PlainVerdict(draft, plain));
    }
  }

  // From nearly flat to nearly certain.
  void AddRow(int vocabulary, const SamplingSettings& settings, std::mt19937& random) {
    std::normal_distribution<float> normal(0, static_cast<float>(1 + random() % 5));
    std::vector<float> values(vocabulary);
    for (float& value : values) value = normal(random);
    logits.AddRow(values);
    rows.push_back({settings, random()});
  }

  HostMatrix logits;
  std::vector<SampleRow> rows;
  std::vector<Draft> drafts;
  std::vector<Verdict> expected;
};

void CheckAgainstThePlainRule(const Bench& bench, Rule rule, int vocabulary,
                              const std::vector<int>& sizes, int rounds) {
  std::mt19937 random(vocabulary);
  int accepted = 0;
  int cut_short = 0;
  for (int round = 0; round < rounds; ++round) {
    const RandomBatch batch(vocabulary, sizes, /*trees=*/round % 2 == 1, rule, random);
    const std::vector<Verdict> verdicts = bench.Verify(batch.drafts, batch.logits, batch.rows);
    for (size_t i = 0; i < sizes.size(); ++i) {
      BOOST_TEST_INFO_SCOPE("vocabulary " << vocabulary << ", round " << round << ", draft " << i);
      BOOST_TEST(verdicts[i].last_node == batch.expected[i].last_node);
      BOOST_TEST(verdicts[i].next_token == batch.expected[i].next_token);
      accepted += verdicts[i].last_node > 0 ? 1 : 0;
      cut_short += verdicts[i].last_node < sizes[i] - 1 ? 1 : 0;
    }
  }
  BOOST_TEST(accepted > 0);
  BOOST_TEST(cut_short > 0);
}

BOOST_AUTO_TEST_SUITE(typical)

BOOST_AUTO_TEST_CASE(ChainsAndTreesFollowThePlainRule) {
  const Bench bench;
  for (const int vocabulary : {7, 255, 4099}) {
    CheckAgainstThePlainRule(bench, {}, vocabulary, {4, 1, kMaxDraftNodes, 2, 6, 16, 3, 9, 2}, 10);
  }
  CheckAgainstThePlainRule(bench, {}, kLargestVocabulary, {4, 1, 2, 5, 3}, 2);
}

BOOST_AUTO_TEST_CASE(BothOptionsMoveTheBar) {
  const Bench bench("posterior_threshold: 0.02 posterior_alpha: 0.9");
  CheckAgainstThePlainRule(bench, {0.02, 0.9}, 500, {2, 3, 4, 5, 6, 7}, 10);
}

BOOST_AUTO_TEST_CASE(TiesGoToTheLowestNodeAndToken) {
  const Bench bench;
  std::vector<float> logits(5000, -20);
  logits[300] = logits[301] = logits[4999] = 1;
  // Nodes 3 and 4 are equally deep, and node 3 has a child, which fails.
  const Draft tree = {6, {0, 4999, 301, 301, 300, 7}, {-1, 0, 0, 2, 1, 3}};
  BOOST_TEST(bench.VerifyOne(tree, logits) == (std::vector{3, 300}));
  const Draft chain = {3, {0, 300, 301}, {-1, 0, 1}};
  BOOST_TEST(bench.VerifyOne(chain, logits, {{.temperature = 0}}) == (std::vector{1, 300}));
}

BOOST_AUTO_TEST_CASE(ARemovedTokenFailsEvenTheLowestBar) {
  const Bench bench("posterior_threshold: 0 posterior_alpha: 0");
  const std::vector<float> logits = {3, 2, 1, NAN};
  const auto guess = [](TokenId token) { return Draft{2, {0, token}, {-1, 0}}; };
  BOOST_TEST(bench.VerifyOne(guess(2), logits)[0] == 1);
  BOOST_TEST(bench.VerifyOne(guess(3), logits) == (std::vector{0, 0}));
  for (const SamplingSettings& filter :
       {SamplingSettings{.min_p = 0.2F}, {.top_k = 2}, {.top_p = 0.8F}}) {
    BOOST_TEST(bench.VerifyOne(guess(1), logits, {filter})[0] == 1);
    BOOST_TEST(bench.VerifyOne(guess(2), logits, {filter}) == (std::vector{0, 0}));
  }
  const DeviceArray<TokenId> stop = ToDevice(*bench.device, std::vector{0});
  const SampleRow bans = {.edits = {.stop_tokens = stop.Data(), .stop_count = 1, .min_length = 9}};
  BOOST_TEST(bench.VerifyOne(guess(0), logits, bans) == (std::vector{0, 1}));
}

BOOST_AUTO_TEST_CASE(WithoutDraftsItSamplesAsRejectionDoes) {
  const std::vector<Request> requests = MixedRequests(12);
  EngineRig rig;
  CheckSameTokens(WithTypical(rig).Run(requests), EngineRig().Run(requests));
}

BOOST_AUTO_TEST_CASE(GreedyAnswersAreUnchangedBesideSampledOnes) {
  const std::vector<Request> requests = MixedRequests(12);
  const Answers expected = EngineRig().Run(requests);
  EngineRig chains;
  EngineRig trees;
  chains.WithDraftModel(kUnrelatedModel);
  WithDrafting(trees, HiddenPath(expected, 3), 16);
  for (EngineRig* rig : {&chains, &trees}) {
    Answers answers = WithTypical(*rig).Run(requests);
    std::erase_if(answers, [&](auto& entry) { return !requests[entry.first].sampling.Greedy(); });
    CheckSameTokens(answers, expected);
    BOOST_TEST(Total(answers).accepted_tokens < Total(answers).drafted_tokens);
  }
}

BOOST_AUTO_TEST_CASE(ItAcceptsMoreThanRejectionAtTemperatureOne) {
  std::vector<Request> requests = MixedRequests(12);
  for (Request& request : requests) request.sampling = {.temperature = 1};
  const auto acceptance = [&](EngineRig& rig) {
    const SpeculationCounts counts = Total(rig.WithDraftModel(kUnrelatedModel).Run(requests));
    return static_cast<double>(counts.accepted_tokens) / static_cast<double>(counts.drafted_tokens);
  };
  EngineRig exact;
  EngineRig lossy;
  BOOST_TEST(acceptance(WithTypical(lossy)) > acceptance(exact));
}

BOOST_AUTO_TEST_CASE(ItSaysThatItIsLossy) {
  const VerifierTraits traits = Bench().verifier->Traits();
  BOOST_TEST(!traits.exact);
  BOOST_TEST(traits.caveat.find("distribution") != std::string::npos);
}

BOOST_AUTO_TEST_CASE(NegativeAndNonFiniteOptionsAreRefusedByName) {
  for (const std::string field : {"posterior_threshold", "posterior_alpha"}) {
    for (const char* value : {": -0.01", ": inf", ": nan"}) {
      EngineRig rig;
      CheckError([&] { WithTypical(rig, field + value).Start(); }, {"typical", field});
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
