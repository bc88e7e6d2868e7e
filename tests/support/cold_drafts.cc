#include "tests/support/cold_drafts.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/test/unit_test.hpp>

#include "core/engine/draft_tree.h"
#include "tests/support/test_proposers.h"

namespace outrider::test {
namespace {

class ColdRuns {
 public:
  explicit ColdRuns(const std::function<void(EngineRig&)>& add_proposer,
                    const TinyShape& target = {})
      : rig_(target) {
    // A cold run has the answer in its prompt, which these two penalties would not count.
    for (Request& request : requests) {
      request.sampling.frequency_penalty = request.sampling.presence_penalty = 0;
    }
    answers = EngineRig(target).Run(requests);
    add_proposer(rig_.With("engine { max_num_batched_tokens: 400 disable_prefix_caching: true }"));
    rig_.Recording(cold_);
  }

  void Check(const char* situation, const std::vector<SeenDraft>& drafts) {
    BOOST_TEST_INFO_SCOPE(situation);
    BOOST_REQUIRE(drafts.size() > 20U);
    int compared = 0;
    for (size_t i = 0; i < drafts.size(); i += drafts.size() / 20) {
      if (CheckOne(drafts[i])) ++compared;
    }
    BOOST_TEST(compared >= 10);
  }

  // False for a tree that was short of rows, which is another tree.
  bool CheckOne(const SeenDraft& seen) {
    BOOST_TEST_INFO_SCOPE("request " << seen.id << " at length " << seen.length);
    const SeenDraft& cold = Run(seen);
    if (cold.nodes != seen.nodes) return false;
    BOOST_TEST(SameGuesses(seen.draft, cold.draft));
    BOOST_TEST(seen.draft.confidence[1] > 0);
    return true;
  }

  // The first of each request is the one that rests most on cached pages.
  void CheckFirsts(const std::vector<SeenDraft>& drafts) {
    for (const Request& request : requests) {
      const auto first = std::ranges::find(drafts, request.id, &SeenDraft::id);
      BOOST_REQUIRE(first != drafts.end());
      CheckOne(*first);
    }
  }

  std::vector<Request> requests = MixedRequests(11);
  Answers answers;

 private:
  const SeenDraft& Run(const SeenDraft& seen) {
    Request request = requests[seen.id];
    const std::vector<TokenId>& answer = answers.at(seen.id).tokens;
    request.prompt.insert(request.prompt.end(), answer.begin(), answer.end());
    request.prompt.resize(seen.length - 1);
    request.max_tokens = seen.depth + 2;
    cold_.clear();
    rig_.RunOne(request);
    BOOST_REQUIRE(!cold_.empty());
    BOOST_REQUIRE(cold_[0].length == seen.length);
    return cold_[0];
  }

  std::vector<SeenDraft> cold_;
  EngineRig rig_;
};

}  // namespace

void CheckDraftsEqualAColdRuns(const std::function<void(EngineRig&)>& add_proposer,
                               const TinyShape& target) {
  ColdRuns cold(add_proposer, target);
  const auto run = [&](EngineRig& rig, const std::string& settings, int stagger) {
    std::vector<SeenDraft> drafts;
    add_proposer(rig.With("engine {" + settings + "}"));
    CheckSameTokens(rig.Recording(drafts).Run(cold.requests, stagger), cold.answers);
    BOOST_TEST(rig.Start().Stats().proposer_faults == 0);
    return drafts;
  };

  for (const int rows : {16, 17, 64}) {
    EngineRig chunked(target);
    cold.Check("chunked, in reused slots",
               run(chunked, fmt::format("max_num_seqs: 2 max_num_batched_tokens: {}", rows), 1));
  }

  EngineRig preempted(target);
  cold.Check(
      "preempted",
      run(preempted, target.window > 0 ? "kv_pages: 15 max_num_batched_tokens: 64" : "kv_pages: 24",
          0));
  BOOST_TEST(preempted.Start().Stats().preemptions > 0);

  const auto is_paused = [](size_t length) { return length / 10 % 2 == 0; };
  EngineRig paused(target);
  WithDrafting(paused, [&](const Request& request, auto history, DraftBuilder& draft) {
    if (is_paused(history.size())) Shifted(cold.answers, 0)(request, history, draft);
  });
  std::vector<SeenDraft> drafts = run(paused, "", 0);
  BOOST_TEST(std::erase_if(drafts, [&](const SeenDraft& seen) { return is_paused(seen.length); }) >
             0U);
  cold.Check("paused", drafts);

  // Each prompt is found in pages that another request computed, with its drafts on or off, and
  // that request parted from it just before, at or just after the edge of a page.
  std::vector<Request> earlier = cold.requests;
  for (Request& request : earlier) {
    const int edge = (std::ssize(request.prompt) - 2) / kPageTokens * kPageTokens;
    if (edge > 0) ++request.prompt[edge - 1 + request.id % 3] %= 96;
    if (request.id % 2 == 1 && request.id > 1) request.max_draft_tokens = 0;
  }
  EngineRig warm(target);
  add_proposer(warm);
  warm.Recording(drafts).Run(earlier);
  for (const bool whole : {false, true}) {
    drafts.clear();
    const Answers answers = warm.Run(cold.requests);
    CheckSameTokens(answers, cold.answers);
    // A hybrid may have no copy of its state from before the texts part.
    if (whole || !target.hybrid) BOOST_TEST(answers.at(1).cached_tokens >= 208);
    cold.CheckFirsts(drafts);
    cold.Check(whole ? "with the whole prompt cached" : "after a prefix hit", drafts);
  }
}

void CheckDraftsAfterReplays(const std::function<void(EngineRig&)>& add_proposer) {
  ColdRuns cold(add_proposer);
  std::vector<SeenDraft> drafts;
  // Every so many assignments go unobserved.
  int period = 0;
  int assignments = 0;
  int replayed = 0;
  EngineRig rig;
  // So few pages that each soon holds the state of an earlier text.
  add_proposer(rig.With("engine { kv_pages: 110 max_num_batched_tokens: 128 }"));
  rig.Recording(drafts, [&](Assignment& assignment) {
    assignment.observed = period == 0 || ++assignments % period != 0;
    replayed += assignment.replay = std::min(assignment.replay, period == 1 ? 0 : 37);
  });
  const auto run = [&](const std::string& salt, int unobserved_period) {
    drafts.clear();
    period = unobserved_period;
    replayed = 0;
    std::vector<Request> requests = cold.requests;
    for (Request& request : requests) request.cache_salt = salt;
    // In another order, every prompt gets other pages.
    std::ranges::rotate(requests, requests.begin() + std::ssize(salt));
    const Answers answers = rig.Run(requests);
    CheckSameTokens(answers, cold.answers);
    return answers.at(1).cached_tokens;
  };

  for (const char* salt : {"a", "bb"}) {
    run(salt, 7);
    BOOST_TEST(replayed > 100);
    cold.Check("after its own rows were replayed", drafts);
  }
  run("ccc", 1);
  BOOST_TEST(drafts.empty());
  for (const bool needs_replays : {true, false}) {
    BOOST_TEST(run("ccc", 0) >= 208);
    BOOST_TEST((needs_replays ? replayed > 500 : replayed == 0), replayed);
    cold.CheckFirsts(drafts);
    cold.Check("after a hit on pages that were cached unobserved", drafts);
  }
  BOOST_TEST(rig.Start().Stats().proposer_faults == 0);
}

}  // namespace outrider::test
