// The engine's promises for the model in OUTRIDER_TEST_FAMILY, which test_families.py gives.
#include <boost/test/unit_test.hpp>
#include <cstdlib>

#include "tests/support/engine_rig.h"
#include "tests/support/test_proposers.h"

namespace outrider::test {
namespace {

// As in families.py.
constexpr int kFamilyVocabulary = 211;
constexpr const char* kInt4Model =
    "model { quantizer { [type.googleapis.com/outrider.quant.Int4Config] {} } }";

const char* FamilyFolder() { return std::getenv("OUTRIDER_TEST_FAMILY"); }

EngineRig& WithFamily(EngineRig& rig, const std::string& fields = "") {
  ModelConfig& model = *rig.config.mutable_model();
  model.set_path(FamilyFolder());
  model.clear_load_format();
  return rig.With(fields);
}

std::vector<Request> FamilyRequests() {
  // Together they outgrow the pool in which they are preempted.
  std::vector<Request> requests = {GreedyRequest(0, 150, 50), GreedyRequest(1, 30, 180),
                                   GreedyRequest(2, 1, 200)};
  requests[1].sampling = {.temperature = 1, .seed = 1};
  requests[1].seeded = true;
  for (Request& request : requests) request.top_logprobs = 2;
  return requests;
}

// Trees whose right path lies behind wrong nodes, so that KV moves in every cache.
void CheckTrees(const std::function<void(EngineRig&)>& set_up) {
  const std::vector<Request> requests = FamilyRequests();
  EngineRig plain;
  set_up(plain);
  CheckPlannedMemory(plain);
  const Answers expected = plain.RunOneByOne(requests);
  const SpeculationCounts counts = CheckEverySituation(requests, expected, [&](EngineRig& rig) {
    set_up(rig);
    WithDrafting(rig, HiddenPath(expected, 3, kFamilyVocabulary), 8);
  });
  BOOST_TEST(counts.accepted_tokens > 100);
}

BOOST_AUTO_TEST_SUITE(family, *boost::unit_test::precondition([](auto) {
                        return FamilyFolder() != nullptr;
                      }))

BOOST_AUTO_TEST_CASE(DraftsChunksAndPreemptionChangeNoAnswer) {
  CheckTrees([](EngineRig& rig) { WithFamily(rig); });
}

BOOST_AUTO_TEST_CASE(NorDoTheyInInt4) {
  CheckTrees([](EngineRig& rig) { WithFamily(rig, kInt4Model); });
}

// In few steps, since ranks that share a GPU take turns on it at every sum.
BOOST_AUTO_TEST_CASE(NorOnTwoRanks) {
  const std::vector<Request> requests = {GreedyRequest(0, 70, 12), GreedyRequest(1, 3, 12)};
  EngineRig plain;
  CheckPlannedMemory(WithFamily(plain.WithRanks(2), kInt4Model));
  const Answers expected = plain.Run(requests);
  EngineRig rig;
  WithDrafting(WithFamily(rig.WithRanks(2), kInt4Model), HiddenPath(expected, 3, kFamilyVocabulary),
               8);
  const Answers answers = rig.With("engine { max_num_batched_tokens: 64 }").Run(requests, 1);
  CheckSameTokens(answers, expected);
  BOOST_TEST(Total(answers).accepted_tokens > 10);
}

BOOST_AUTO_TEST_CASE(ItDraftsForItselfAfterAPrefixHit) {
  const Request request = GreedyRequest(0, 75, 20);
  EngineRig plain;
  const Answer expected = WithFamily(plain).RunOne(request);
  EngineRig rig;
  WithFamily(rig, std::string("proposers { [type.googleapis.com/outrider.draft_model.") +
                      R"(DraftModelConfig] { model { path: ")" + FamilyFolder() + R"(" } } })");
  CheckPlannedMemory(rig);
  for (const int cached : {0, 64}) {
    const Answer answer = rig.RunOne(request);
    BOOST_TEST(answer.tokens == expected.tokens);
    BOOST_TEST(answer.cached_tokens == cached);
    BOOST_TEST(answer.speculation.drafted_tokens > 10);
    BOOST_TEST(answer.speculation.accepted_tokens == answer.speculation.drafted_tokens);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
