#include <boost/test/unit_test.hpp>

#include "outrider/host_proposer.h"
#include "tests/support/engine_rig.h"
#include "tests/support/errors.h"

namespace outrider::test {
namespace {

// By the text that a row ends.
using RowsSeen = std::map<std::vector<TokenId>, TokenLogprobs>;

// Drafts a small tree, and records what it is shown.
class RowRecorder final : public HostProposer {
 public:
  RowRecorder(Device& device, RowsSeen& rows) : HostProposer(device), rows_(rows) {}

  using HostProposer::Propose;
  void Propose(const Request& /*request*/, std::span<const TokenId> /*history*/,
               DraftBuilder& draft) override {
    for (const auto& [parent, token] : {std::pair{0, 7}, {0, 2}, {2, 3}, {1, 7}})
      draft.Add(parent, token, 0.5F);
  }

  void Observe(const ObservedBatch& batch) override {
    for (const ObservedItem& item : batch.items) {
      if (item.request->trial || item.top_tokens.empty()) continue;
      BOOST_REQUIRE(std::ssize(item.top_tokens) == item.draft->size);
      const auto known = item.tokens.first(item.root_position + 1);
      std::vector<std::vector<TokenId>> texts = {{known.begin(), known.end()}};
      for (int node = 1; node < item.draft->size; ++node) {
        texts.push_back(texts[item.draft->parent[node]]);
        texts.back().push_back(item.draft->token[node]);
      }
      for (size_t node = 0; node < texts.size(); ++node) rows_[texts[node]] = item.top_tokens[node];
    }
  }

 private:
  RowsSeen& rows_;
};

EngineRig& WithRecorder(EngineRig& rig, RowsSeen& rows, int count) {
  return rig.WithProposer({.max_tree_nodes = 8, .top_tokens = count},
                          [&rows](const CreateContext& context) {
                            return std::make_unique<RowRecorder>(context.device, rows);
                          });
}

BOOST_AUTO_TEST_SUITE(top_tokens)

BOOST_AUTO_TEST_CASE(EveryVerifiedRowHasThoseOfItsTextAsAPrompt) {
  // The first decodes without drafts, and the last accepts them under a bias that is not to show.
  std::vector<Request> requests = {GreedyRequest(0, 3, 12), GreedyRequest(1, 20, 12),
                                   GreedyRequest(2, 40, 12)};
  requests[0].max_draft_tokens = 0;
  requests[1].top_logprobs = 1;
  requests[2].logit_bias = {{7, 100}};
  RowsSeen rows;
  EngineRig rig;
  BOOST_TEST(WithRecorder(rig, rows, 3).Run(requests).at(2).speculation.accepted_tokens > 4);
  BOOST_TEST(rows.size() > 50U);

  EngineRig plain;
  for (const auto& [text, row] : rows) {
    BOOST_TEST(text.size() > 20U);
    const TokenLogprobs expected =
        plain.RunOne({.prompt = text, .max_tokens = 1, .top_logprobs = 3}).logprobs.at(0);
    BOOST_REQUIRE(row.top_count == 3);
    for (int i = 0; i < 3; ++i) {
      BOOST_TEST(row.top[i].token == expected.top[i].token);
      BOOST_TEST(row.top[i].logprob == expected.top[i].logprob);
    }
  }
}

BOOST_AUTO_TEST_CASE(TooManyStopTheStart) {
  RowsSeen rows;
  EngineRig rig;
  CheckError([&] { WithRecorder(rig, rows, kMaxTopLogprobs + 1).Start(); }, {"21 top tokens"});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
