// The head's state and its trees, with dummy weights. test_reference.py checks its arithmetic.
#include <algorithm>
#include <boost/test/unit_test.hpp>
#include <set>
#include <tuple>

#include "core/engine/draft_tree.h"
#include "tests/support/cold_drafts.h"
#include "tests/support/errors.h"

namespace outrider::test {
namespace {

constexpr const char* kEagle1 = "";
constexpr const char* kThreeTaps =
    R"("draft_vocab_size": 64, "eagle_aux_hidden_state_layer_ids": [0, 1, 2])";

// EAGLE 3.1, with two layers.
std::string TwoLayers() {
  return R"("fc_norm": true, "norm_output": true, "eagle_aux_hidden_state_layer_ids": [1, 2],
      "transformer_layer_config": )" +
         TinyConfigJson({});
}

std::vector<SeenDraft> DraftsFor(const std::vector<Request>& requests, const std::string& options,
                                 const std::string& settings = "") {
  std::vector<SeenDraft> drafts;
  EngineRig rig;
  rig.With("engine {" + settings + "}")
      .WithEagle(kThreeTaps, options)
      .Recording(drafts)
      .Run(requests);
  BOOST_TEST(rig.Start().Stats().proposer_faults == 0);
  BOOST_REQUIRE(!drafts.empty());
  return drafts;
}

BOOST_AUTO_TEST_SUITE(eagle)

BOOST_AUTO_TEST_CASE(DraftsEqualAColdRuns) {
  CheckDraftsEqualAColdRuns([](EngineRig& rig) { rig.WithEagle(kEagle1); });
  CheckDraftsEqualAColdRuns([](EngineRig& rig) { rig.WithEagle(kThreeTaps); });
  CheckDraftsEqualAColdRuns(
      [](EngineRig& rig) { rig.WithEagle(TwoLayers(), "tree { nodes: 8 width: 2 }"); });
}

BOOST_AUTO_TEST_CASE(DraftsAfterReplaysEqualAColdRuns) {
  CheckDraftsAfterReplays([](EngineRig& rig) { rig.WithEagle(TwoLayers()); });
}

BOOST_AUTO_TEST_CASE(APassThatIsObservedInPiecesGivesTheSameDrafts) {
  // The second prompt lies across the end of the first piece, and the third follows it.
  const std::vector requests = {GreedyRequest(0, 1010, 9), GreedyRequest(1, 1060, 9),
                                GreedyRequest(2, 30, 9)};
  const auto guesses = [&](int rows) {
    std::vector<SeenDraft> drafts;
    EngineRig rig({.context = 2048});
    rig.With("engine { max_num_batched_tokens: " + std::to_string(rows) + " }")
        .WithEagle(kThreeTaps)
        .Recording(drafts)
        .Run(requests);
    BOOST_TEST(rig.Start().Stats().proposer_faults == 0);
    std::set<std::tuple<RequestId, int, TokenId, float>> first;
    for (const SeenDraft& seen : drafts)
      first.emplace(seen.id, seen.length, seen.draft.token[1], seen.draft.confidence[1]);
    return first;
  };
  const auto whole = guesses(512);
  BOOST_TEST(whole.size() > requests.size());
  BOOST_TEST((guesses(2304) == whole));
}

BOOST_AUTO_TEST_CASE(AnswersAreTheSameWithChainsAndTrees) {
  const std::vector<Request> requests = MixedRequests(11);
  const Answers expected = EngineRig().Run(requests);
  const auto accepted = [&](const std::string& options) {
    return CheckEverySituation(requests, expected,
                               [&](EngineRig& rig) { rig.WithEagle(kThreeTaps, options); })
        .accepted_tokens;
  };
  // A random head is right only by the noise that it shares with the target.
  const int64_t by_chains = accepted("");
  BOOST_TEST(by_chains > 100);
  BOOST_TEST(accepted("tree { nodes: 64 width: 16 }") > by_chains);
}

BOOST_AUTO_TEST_CASE(TreesFillTheirNodesWithDistinctPathsOfTheHeadsTokens) {
  for (const int depth : {1, 2, 7, 63}) {
    const auto drafts = DraftsFor({GreedyRequest(0, 250, 70)}, "tree { nodes: 64 width: 10 }",
                                  "num_speculative_tokens: " + std::to_string(depth));
    BOOST_TEST(drafts[0].draft.size == (depth == 1 ? 11 : 64));
    for (const SeenDraft& seen : drafts) {
      std::set<std::pair<int, TokenId>> edges;
      for (int node = 1; node < seen.draft.size; ++node) {
        BOOST_TEST_REQUIRE(edges.emplace(seen.draft.parent[node], seen.draft.token[node]).second);
        BOOST_TEST_REQUIRE(seen.draft.token[node] % 3 != 2, "the dummy head lacks every third");
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(ATreeOfWidthOneIsTheChain) {
  const std::vector<Request> requests = MixedRequests(6);
  const auto chains = DraftsFor(requests, "");
  const auto trees = DraftsFor(requests, "tree { nodes: 20 width: 1 }");
  BOOST_TEST(std::ranges::equal(chains, trees, [](const SeenDraft& a, const SeenDraft& b) {
    return IsChain(a.draft) && a.draft.size == a.depth + 1 && b.draft.size == a.draft.size &&
           std::equal(a.draft.token, a.draft.token + a.draft.size, b.draft.token);
  }));
}

BOOST_AUTO_TEST_CASE(GuessesObeyBiasesPenaltiesAndFilters) {
  Request request = GreedyRequest(0, 3, 12);
  request.logit_bias = {{30, 100}, {31, 90}, {33, 80}, {34, 70}, {36, 60}, {37, 50}};
  request.sampling.presence_penalty = 2;
  request.sampling.repetition_penalty = 1000;
  // The target takes 30 first, and each guess must count its ancestors as said.
  const Draft tree = DraftsFor({request}, "tree { nodes: 16 width: 4 }")[0].draft;
  const std::vector<TokenId> expected = {30, 31, 33, 34, 36, 37};
  BOOST_TEST(std::equal(expected.begin(), expected.end(), tree.token));

  request = GreedyRequest(0, 3, 12);
  request.sampling = {.temperature = 1, .top_k = 1};
  for (const SeenDraft& seen : DraftsFor({request}, "tree {}")) {
    BOOST_TEST(seen.draft.size == seen.depth + 1, "the filter leaves one guess at each node");
  }
}

// With a bias among them, all rows go to the sampler by token, in pieces.
BOOST_AUTO_TEST_CASE(ATreeIsTheSameAloneAndAmongManyWithOtherSettings) {
  std::vector<Request> requests;
  for (int id = 0; id < 12; ++id) {
    Request& request = requests.emplace_back(GreedyRequest(id, 5 + id, 4));
    request.seeded = true;
    request.sampling = {.temperature = 0.9F, .top_p = 0.9F, .seed = request.id};
    if (id % 5 == 1) request.logit_bias = {{30, 2}};
  }
  const std::string tree = "tree { nodes: 32 width: 8 }";
  const std::string settings =
      "num_speculative_tokens: 2 max_num_batched_tokens: 512 max_logit_rows: 512";
  const std::vector<SeenDraft> together = DraftsFor(requests, tree, settings);
  for (const Request& request : requests) {
    const Draft alone = DraftsFor({request}, tree, settings)[0].draft;
    const auto among = std::ranges::find(together, request.id, &SeenDraft::id);
    BOOST_TEST_REQUIRE((among != together.end() && among->draft.size == alone.size));
    BOOST_TEST(alone.size > 9);
    BOOST_TEST(std::equal(alone.token, alone.token + alone.size, among->draft.token));
    BOOST_TEST(
        std::equal(alone.confidence, alone.confidence + alone.size, among->draft.confidence));
  }
}

BOOST_AUTO_TEST_CASE(ItDraftsPastTheContextThatItDeclares) {
  const auto steps = [](const std::string& options) {
    EngineRig rig;
    rig.WithEagle(kThreeTaps, options, {.context = 32});
    return rig.RunOne(GreedyRequest(0, 300, 8)).speculation.steps;
  };
  BOOST_TEST(steps("") > 0);
  BOOST_TEST(steps("max_model_len: 300") == 0);
}

BOOST_AUTO_TEST_CASE(BadOptionsAreRefusedByName) {
  const auto refused = [](const char* keys, const std::string& options, std::string_view cause) {
    CheckError([&] { EngineRig().WithEagle(keys, options).Start(); }, {cause});
  };
  refused(kThreeTaps, "tree { nodes: 65 }", "tree.nodes must be from 2 to 64");
  refused(kThreeTaps, "tree { width: 0 }", "tree.width");
  refused(kThreeTaps, "max_model_len: 0", "max_model_len");
  refused(kThreeTaps, "taps: [0, 1, 3]", "taps layers 0, 1, 3");
  refused(kEagle1, "taps: 1", "takes no taps");
  refused(R"("norm_output": 7)", "", "norm_output");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
