// Drafts after a prefix hit are compared with a cold run's in each proposer's own tests.
#include <boost/test/unit_test.hpp>

#include "tests/support/engine_rig.h"

namespace outrider::test {
namespace {

constexpr const char* kNoCache = "engine { disable_prefix_caching: true }";

// Counts the rows on which the engine has it catch up.
class CatchUpCounter final : public Proposer {
 public:
  explicit CatchUpCounter(int& rows) : rows_(rows) {}
  void Propose(const ProposeBatch& batch, const ProposeOutput& /*out*/) override {
    for (const ProposeItem& item : batch.items) rows_ += item.request->trial ? 0 : item.catch_up;
  }

 private:
  int& rows_;
};

// Six chats of eight turns, each of which repeats all that came before.
Answers Chat(EngineRig& rig) {
  Answers all;
  std::vector<Request> chats(6);
  for (int turn = 0; turn < 8; ++turn) {
    for (int chat = 0; chat < 6; ++chat) {
      Request next = GreedyRequest(turn * 6 + chat, 5 + chat, 9 + turn);
      next.prompt.insert(next.prompt.begin(), chats[chat].prompt.begin(), chats[chat].prompt.end());
      chats[chat] = next;
    }
    all.merge(rig.Run(chats, 1));
    for (Request& chat : chats) {
      chat.prompt.insert(chat.prompt.end(), all[chat.id].tokens.begin(), all[chat.id].tokens.end());
    }
  }
  return all;
}

BOOST_AUTO_TEST_SUITE(prefix_cache)

BOOST_AUTO_TEST_CASE(SpeculationChangesNoAnswerAndCostsAtMostAPageOfHits) {
  // The last turn needs 60 pages.
  const std::string tight = "engine { kv_pages: 66 }";
  EngineRig cold_rig;
  EngineRig plain_rig;
  const Answers cold = Chat(cold_rig.With(kNoCache));
  const Answers plain = Chat(plain_rig.With(tight));
  CheckSameTokens(plain, cold);
  BOOST_TEST(cold.at(47).cached_tokens == 0);
  BOOST_TEST(plain.at(47).cached_tokens == 144);

  for (const bool eagle : {false, true}) {
    EngineRig rig;
    const Answers answers =
        Chat(eagle ? rig.With(tight).WithEagle(kEagle3) : rig.With(tight).WithDraftModel({}));
    CheckSameTokens(answers, cold);
    for (const auto& [id, answer] : answers) {
      BOOST_TEST(answer.cached_tokens >= plain.at(id).cached_tokens - kPageTokens);
    }
  }
}

BOOST_AUTO_TEST_CASE(RequestsThatShareALongPrefixSurvivePreemption) {
  std::vector<Request> requests = MixedRequests(12);
  const std::vector<TokenId> shared = GreedyRequest(99, 400, 1).prompt;
  for (Request& request : requests) {
    request.prompt.resize(std::min<size_t>(request.prompt.size(), 20));
    request.prompt.insert(request.prompt.begin(), shared.begin(),
                          shared.end() - request.id % 3 * 100);
    request.top_logprobs = 2;
  }
  const Answers expected = EngineRig().With(kNoCache).Run(requests);
  EngineRig rig;
  rig.With("engine { kv_pages: 38 max_num_batched_tokens: 64 }").WithDraftModel({});
  int most_running = 0;
  rig.after_step = [&](Engine& engine, auto) {
    most_running = std::max(most_running, engine.Stats().running);
  };
  const Answers answers = rig.Run(requests);
  CheckSameTokens(answers, expected);
  BOOST_TEST(rig.Start().Stats().preemptions > 0);
  BOOST_TEST(most_running >= 4, "without sharing, two would fill the pool");
  BOOST_TEST(answers.at(6).cached_tokens == 400, "a hit may be far longer than a step's rows");
  BOOST_TEST(Total(answers).accepted_tokens == Total(answers).drafted_tokens);
  for (const auto& [id, answer] : answers) {
    BOOST_TEST(SameLogprobs(answer.logprobs, expected.at(id).logprobs));
  }
}

BOOST_AUTO_TEST_CASE(AProposerCatchesUpOnASharedPageOnceUntilItIsEvicted) {
  int rows = 0;
  EngineRig rig;
  rig.With("engine { kv_pages: 8 }").WithProposer({.catches_up = true}, [&](const CreateContext&) {
    return std::make_unique<CatchUpCounter>(rows);
  });
  const auto caught_up = [&](Request request, std::optional<int> max_draft_tokens = {}) {
    request.max_draft_tokens = max_draft_tokens;
    rows = 0;
    rig.RunOne(request);
    return rows;
  };
  const Request request = GreedyRequest(0, 100, 3);
  BOOST_TEST(caught_up(request, 0) == 0);
  BOOST_TEST(caught_up(request) == 101, "the target's pages are cached, but not yet its own state");
  BOOST_TEST(caught_up(request) == 5);
  caught_up(GreedyRequest(1, 120, 3), 0);
  BOOST_TEST(caught_up(GreedyRequest(1, 120, 3)) == 121);
}

BOOST_AUTO_TEST_CASE(SaltsKeepRequestsApart) {
  EngineRig rig;
  Request request = GreedyRequest(0, 40, 2);
  for (const auto& [salt, cached] : {std::pair{"a", 0}, {"", 0}, {"b", 0}, {"a", 32}, {"", 32}}) {
    request.cache_salt = salt;
    BOOST_TEST(rig.RunOne(request).cached_tokens == cached);
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
