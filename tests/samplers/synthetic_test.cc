#include <boost/test/unit_test.hpp>
#include <set>

#include "tests/support/engine_rig.h"
#include "tests/support/errors.h"

namespace outrider::test {
namespace {

constexpr TinyShape kSmall = {.vocabulary = 512, .hidden = 32, .layers = 1};

EngineRig& WithSynthetic(EngineRig& rig, const std::string& options) {
  return rig.With(
      "engine { num_speculative_tokens: 3 } verifier {"
      "[type.googleapis.com/outrider.synthetic.SyntheticConfig] {" +
      options + "} }");
}

double AcceptedPerStep(EngineRig& rig, float temperature) {
  std::vector<Request> requests;
  for (int id = 0; id < 16; ++id) {
    requests.push_back(GreedyRequest(id, 4, 400));
    requests.back().sampling.temperature = temperature;
  }
  const SpeculationCounts counts = Total(rig.Run(requests));
  return static_cast<double>(counts.accepted_tokens) / static_cast<double>(counts.steps);
}

BOOST_AUTO_TEST_SUITE(synthetic)

BOOST_AUTO_TEST_CASE(EachTemperatureGetsItsAcceptance, *boost::unit_test::tolerance(0.06)) {
  EngineRig rig(kSmall);
  WithSynthetic(rig.WithDraftModel(kSmall), R"(
      acceptance { alpha: 0.8 }
      by_temperature { max_temperature: 0 acceptance { rates: [0.9, 0.5, 0.1] } }
      by_temperature { max_temperature: 0.5 acceptance { length: 1.7 } })");
  BOOST_TEST(AcceptedPerStep(rig, 0) == 1.5);
  BOOST_TEST(AcceptedPerStep(rig, 0.5F) == 0.7);
  BOOST_TEST(AcceptedPerStep(rig, 1) == 0.8 + 0.64 + 0.512);
}

BOOST_AUTO_TEST_CASE(TheSchedulerSeesTheImposedRatesAsConfidences) {
  std::vector<SeenDraft> drafts;
  EngineRig rig(kSmall);
  WithSynthetic(rig.WithDraftModel(kSmall), "acceptance { alpha: 0.5 }").Recording(drafts);
  rig.RunOne(GreedyRequest(0, 4, 10));
  const float* confidence = drafts.at(0).draft.confidence;
  BOOST_TEST(std::vector(confidence, confidence + 4) == (std::vector{1.0F, 0.5F, 0.25F, 0.125F}));
}

BOOST_AUTO_TEST_CASE(ARequestMayHaveItsOwnRateAndConfidencesMayMislead) {
  const auto first_confidences = [](const std::string& options) {
    std::vector<SeenDraft> drafts;
    EngineRig rig(kSmall);
    WithSynthetic(rig.WithDraftModel(kSmall), "acceptance { alpha: 0 }" + options)
        .Recording(drafts);
    Request request = GreedyRequest(0, 4, 40);
    request.plugin_options["synthetic.alpha"] = "0.5";
    BOOST_TEST(rig.RunOne(request).speculation.accepted_tokens > 8);
    std::set<float> confidences;
    for (const SeenDraft& seen : drafts) confidences.insert(seen.draft.confidence[1]);
    return confidences;
  };
  const std::set<float> biased = first_confidences("confidence_bias: 1.0986");
  BOOST_TEST((biased.size() == 1 && std::abs(*biased.begin() - 0.75F) < 1e-3F));
  const std::set<float> noisy = first_confidences("confidence_noise: 1");
  BOOST_TEST((*noisy.begin() < 0.4F && *noisy.rbegin() > 0.6F));
}

BOOST_AUTO_TEST_CASE(NgramsMatchOnlyInARepeatingText) {
  const Request request = GreedyRequest(0, 20, 100, kSmall.vocabulary);
  EngineRig repeating(kSmall);
  WithSynthetic(repeating.WithNgram(""), "acceptance { alpha: 0.8 } repeat_period: 20");
  const Answer answer = repeating.RunOne(request);
  for (size_t i = 0; i < answer.tokens.size(); ++i)
    BOOST_TEST(answer.tokens[i] == request.prompt[i % 20]);
  BOOST_TEST(answer.speculation.accepted_tokens > 40);

  EngineRig random(kSmall);
  WithSynthetic(random.WithNgram("min_length: 3"), "acceptance { alpha: 0.8 }");
  BOOST_TEST(random.RunOne(request).speculation.steps == 0);
}

BOOST_AUTO_TEST_CASE(SenselessOptionsAreRefused) {
  const auto refused = [](const std::string& options, std::string_view part) {
    EngineRig rig(kSmall);
    CheckError([&] { WithSynthetic(rig.WithNgram(), options).Start(); }, {"synthetic", part});
  };
  refused("", "exactly one");
  refused("acceptance { alpha: 0.5 length: 2 }", "exactly one");
  refused("acceptance { alpha: 1.5 }", "alpha");
  refused("acceptance { rates: [0.5, 0.4] }", "each of the 3");
  refused("acceptance { rates: [0.5, 0.6, 0.1] }", "never rise");
  refused("acceptance { length: 4.5 }", "from 1 to 4");
  refused("acceptance { alpha: 1 } repeat_period: -1", "repeat_period");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
