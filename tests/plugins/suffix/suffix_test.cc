#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <boost/test/unit_test.hpp>
#include <ranges>

#include "core/engine/draft_tree.h"
#include "tests/support/engine_rig.h"
#include "tests/support/errors.h"

namespace outrider::test {
namespace {

EngineRig& WithSuffix(EngineRig& rig, const std::string& options = "") {
  return rig.With(fmt::format(
      "proposers {{ [type.googleapis.com/outrider.suffix.SuffixConfig] {{ {} }} }}", options));
}

// Its answer is one token, again and again.
Request Monotonous(RequestId id, int tokens) {
  Request request = GreedyRequest(id, 4, tokens);
  request.logit_bias = {{7, 100}};
  return request;
}

int DeepestOf(const std::vector<SeenDraft>& drafts) {
  int deepest = 0;
  for (const SeenDraft& seen : drafts) deepest = std::max(deepest, DepthOf(seen.draft));
  return deepest;
}

// Of the second request, after the first has ended.
int64_t AcceptedAfter(const Request& first, const Request& second, const std::string& options) {
  EngineRig rig;
  return WithSuffix(rig, options)
      .RunOneByOne({first, second})
      .at(second.id)
      .speculation.accepted_tokens;
}

// Its answer has next to no repeats.
Request Varied(RequestId id, const std::string& salt) {
  Request request = GreedyRequest(0, 8, 40);
  request.id = id;
  request.sampling = {.temperature = 2, .seed = 5, .presence_penalty = 2};
  request.seeded = true;
  request.cache_salt = salt;
  return request;
}

BOOST_AUTO_TEST_SUITE(suffix)

BOOST_AUTO_TEST_CASE(AnswersAreThoseOfPlainDecoding) {
  for (const TinyShape& shape : {TinyShape{.vocabulary = 16},
                                 {.vocabulary = 16, .hybrid = true},
                                 {.vocabulary = 16, .window = 20}}) {
    const std::vector<Request> requests = MixedRequests(8, shape.vocabulary);
    const Answers expected = EngineRig(shape).RunOneByOne(requests);
    const auto set_up = [](EngineRig& rig) { WithSuffix(rig, "max_cached_requests: 3"); };
    BOOST_TEST(CheckEverySituation(requests, expected, set_up, shape).accepted_tokens > 100);
  }
}

BOOST_AUTO_TEST_CASE(ALongMatchDraftsAsDeepAsEveryLimitAllows) {
  const auto deepest = [](const std::string& fields, const std::string& options = "",
                          std::optional<int> most = {}) {
    std::vector<SeenDraft> drafts;
    EngineRig rig;
    Request request = Monotonous(1, 200);
    request.max_draft_tokens = most;
    WithSuffix(rig.With(fields), options).Recording(drafts).RunOne(request);
    return DeepestOf(drafts);
  };
  BOOST_TEST(deepest("") == 32);
  BOOST_TEST(deepest("engine { num_speculative_tokens: 5 }") == 5);
  BOOST_TEST(deepest("engine { draft_limits { from_running_requests: 1 max_draft_tokens: 7 } }") ==
             7);
  BOOST_TEST(deepest("", "max_depth: 9") == 9);
  BOOST_TEST(deepest("", "tree { nodes: 4 }") == 3);
  BOOST_TEST(deepest("", "max_spec_factor: 0.25") == 8);
  BOOST_TEST(deepest("", "min_token_prob: 1") == 0);
  BOOST_TEST(deepest("", "", 11) == 11);
}

BOOST_AUTO_TEST_CASE(ItGoesDeepBeforeAHeadThatKeepsItsOwnLimit) {
  const TinyShape shape = {.hybrid = true};
  EngineRig rig(shape);
  std::array<int, 2> most = {};
  rig.after_step = [&](Engine& /*engine*/, std::span<const Progress> steps) {
    for (const RequestReport& draft : steps | std::views::transform(&Progress::draft)) {
      if (draft.proposer >= 0)
        most.at(draft.proposer) = std::max(most.at(draft.proposer), draft.proposed);
    }
  };
  WithSuffix(rig).WithMtp().RunOne(Monotonous(1, 200));
  BOOST_TEST(most[0] >= 32);
  BOOST_TEST(most[1] == 5);
}

BOOST_AUTO_TEST_CASE(ByDefaultNoRequestShapesAnothersDrafts) {
  const int64_t alone = AcceptedAfter(GreedyRequest(1, 3, 1), Varied(2, "a"), "");
  BOOST_TEST(alone < 20);
  BOOST_TEST(AcceptedAfter(Varied(1, "a"), Varied(2, "a"), "") == alone);
  const std::string learns = "max_cached_requests: 1";
  BOOST_TEST(AcceptedAfter(Varied(1, "a"), Varied(2, "a"), learns) > 30);
  BOOST_TEST(AcceptedAfter(Varied(1, "b"), Varied(2, "a"), learns) == alone);
  Request trial = Varied(1, "a");
  trial.trial = true;
  BOOST_TEST(AcceptedAfter(trial, Varied(2, "a"), learns) == alone);
}

BOOST_AUTO_TEST_CASE(AWarmStartShapesEverybodysDrafts) {
  const auto first_draft_size = [](bool warm_start) {
    std::vector<SeenDraft> drafts;
    EngineRig rig;
    Request earlier = Varied(1, "a");
    earlier.warm_start = warm_start;
    earlier.max_draft_tokens = 0;
    WithSuffix(rig, "min_token_prob: 0").Recording(drafts).RunOneByOne({earlier, Varied(2, "b")});
    return drafts.front().length == 9 ? drafts.front().draft.size : 1;
  };
  BOOST_TEST(first_draft_size(false) == 1);
  BOOST_TEST(first_draft_size(true) > 8);
}

BOOST_AUTO_TEST_CASE(ImpossibleOptionsAreRefused) {
  for (const std::string option : {"max_depth: 33", "max_spec_factor: -1", "min_token_prob: nan",
                                   "max_cached_requests: -1", "warm_start_seconds: inf"}) {
    EngineRig rig;
    CheckError([&] { WithSuffix(rig, option).Start(); },
               {"suffix", option.substr(0, option.find(':'))});
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
