// The head's state, with dummy weights. test_multi_token_head.py checks its arithmetic.
#include <boost/test/unit_test.hpp>

#include "tests/support/cold_drafts.h"
#include "tests/support/errors.h"

namespace outrider::test {
namespace {

constexpr TinyShape kWithHead = {.hybrid = true};

BOOST_AUTO_TEST_SUITE(mtp)

BOOST_AUTO_TEST_CASE(DraftsEqualAColdRuns) {
  CheckDraftsEqualAColdRuns([](EngineRig& rig) { rig.WithMtp("tree { nodes: 8 width: 2 }"); },
                            kWithHead);
}

BOOST_AUTO_TEST_CASE(AnswersAreTheSameWithChainsAndTrees) {
  const std::vector<Request> requests = MixedRequests(11);
  const Answers expected = EngineRig(kWithHead).Run(requests);
  const auto accepted = [&](const std::string& options) {
    EngineRig rig(kWithHead);
    CheckPlannedMemory(rig.WithMtp(options));
    const Answers answers = rig.Run(requests, /*stagger=*/1);
    CheckSameTokens(answers, expected);
    return Total(answers).accepted_tokens;
  };
  // A random head is right only by the noise that it shares with the target.
  const int64_t by_chains = accepted("");
  BOOST_TEST(by_chains > 20);
  BOOST_TEST(accepted("tree { nodes: 32 width: 8 }") > by_chains);
}

BOOST_AUTO_TEST_CASE(BadOptionsAreRefusedByName) {
  CheckError([] { EngineRig().WithMtp().Start(); }, {"no mtp_num_hidden_layers"});
  CheckError([] { EngineRig(kWithHead).WithMtp("tree { nodes: 1 }").Start(); },
             {"mtp: tree.nodes must be from 2 to 64"});
  CheckError([] { EngineRig(kWithHead).WithMtp("model { kv_cache_dtype: FP8 }").Start(); },
             {"needs a path"});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
