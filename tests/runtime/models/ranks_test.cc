// The engine over a model that is spread. test_ranks.py has every proposer, under a launcher.
#include <boost/test/unit_test.hpp>

#include "core/internal/model.h"
#include "outrider/operations.h"
#include "tests/support/cold_drafts.h"
#include "tests/support/device_data.h"
#include "tests/support/errors.h"
#include "tests/support/loaded_model.h"
#include "tests/support/state_walk.h"
#include "tests/support/test_device.h"
#include "tests/support/test_proposers.h"

namespace outrider::test {
namespace {

// Ranks that share a GPU take milliseconds for each collective.
std::vector<int> RankCounts() { return TestingOnGpu() ? std::vector{2} : std::vector{2, 4}; }

std::vector<Request> ShortRequests() {
  std::vector<Request> requests = MixedRequests(8);
  for (Request& request : requests) {
    request.max_tokens = 20;
    request.top_logprobs = 2;
  }
  return requests;
}

// Runs `use` on the target before the engine starts.
void WithTarget(int ranks, const std::function<void(const CreateContext&)>& use) {
  EngineRig rig;
  rig.WithRanks(ranks).WithProposer({}, [&](const CreateContext& context) {
    use(context);
    return std::make_unique<FunctionProposer>(context.device, [](auto&&...) {});
  });
  BOOST_TEST(rig.RunOne(GreedyRequest(0, 5, 3)).tokens.size() == 3U);
}

BOOST_AUTO_TEST_SUITE(ranks)

BOOST_AUTO_TEST_CASE(TreesGiveTheSameAnswerInEverySituation) {
  const std::vector<Request> requests = ShortRequests();
  for (const int count : RankCounts()) {
    const Answers expected = EngineRig().WithRanks(count).Run(requests);
    const SpeculationCounts counts = CheckEverySituation(requests, expected, [&](EngineRig& rig) {
      WithDrafting(rig.WithRanks(count), HiddenPath(expected, 3), kMaxDraftNodes);
    });
    BOOST_TEST(counts.accepted_tokens > 200);
  }
}

// With 4 ranks a small sum and a large one travel differently, and a KV head is on two ranks.
BOOST_AUTO_TEST_CASE(ASpreadTargetDraftingForItselfIsAlwaysRight) {
  const std::vector<Request> requests = {GreedyRequest(0, 250, 12), GreedyRequest(1, 3, 12)};
  const Answers answers = EngineRig().WithRanks(4).WithDraftModel({}).Run(requests);
  CheckSameTokens(answers, EngineRig()
                               .WithRanks(4)
                               .With("engine { max_num_seqs: 2 max_num_batched_tokens: 64 }")
                               .Run(requests));
  BOOST_TEST(Total(answers).drafted_tokens > 10);
  BOOST_TEST(Total(answers).accepted_tokens == Total(answers).drafted_tokens);
}

BOOST_AUTO_TEST_CASE(DraftsEqualAColdRuns,
                     *boost::unit_test::precondition([](auto) { return !TestingOnGpu(); })) {
  CheckDraftsEqualAColdRuns([](EngineRig& rig) { rig.WithRanks(2).WithDraftModel({.layers = 1}); });
  CheckDraftsEqualAColdRuns([](EngineRig& rig) { rig.WithRanks(2).WithEagle(""); });
}

BOOST_AUTO_TEST_CASE(APluginGetsTheWholeOutputHead) {
  const auto logits_on = [](int ranks) {
    HostMatrix result;
    WithTarget(ranks, [&](const CreateContext& context) {
      const ModelShape& shape = context.target.Shape();
      const FramedMatrix hidden(context.device, context.device.ActivationType(),
                                RandomMatrix(3, shape.hidden, {1, 0, 1}), Layout::kCompact);
      const FramedMatrix logits(context.device, DType::kFloat32, 3, shape.vocabulary,
                                Layout::kCompact);
      context.target.OutputHead(hidden.View(), logits.View());
      result = logits.Read();
    });
    return result;
  };
  const HostMatrix expected = logits_on(1);
  for (const int count : RankCounts()) CheckClose("logits", logits_on(count), expected, {0, 1e-4});
}

BOOST_AUTO_TEST_CASE(ARefusedCallLeavesTheRanksInStep) {
  WithTarget(2, [](const CreateContext& context) {
    const PageId page = context.page_count;
    ForwardBatch batch = {.tokens = {0}};
    batch.layout.BeginGroup({&page, 1});
    batch.layout.Add(CausalRow(0));
    CheckError([&] { context.target.Forward(batch); }, {"no KV page"});
    CheckError([&] { context.target.OutputHead({.rows = 1}, {}); }, {"output head"});
  });
}

BOOST_AUTO_TEST_CASE(RecurrentStatesFollowOnEveryRank) {
  WithTarget(2, [](const CreateContext& context) {
    const TempDir folder;
    const auto file = folder.Write("config.json", TinyConfigJson({.hybrid = true}));
    ModelConfig config = ModelAt(file.parent_path(), ModelConfig::DUMMY);
    const auto model = context.models.Open(config).Load(context.device, kWalkOptions);
    ForwardBatch batch = {.tokens = {0, 0}};
    batch.layout.BeginGroup({&kNullPage, 1}, 0);
    for (const int position : {0, 1}) batch.layout.Add(CausalRow(position));
    batch.layout.groups[0].tentative_rows = 3;
    CheckError([&] { model->Forward(batch); }, {"cannot be tentative"});
    batch.layout.groups[0].tentative_rows = 2;
    model->Forward(batch);
    CheckError([&] { Internal(*model).Accept(batch.layout, std::array{1}); }, {"one path"});
    CheckStateWalk(context.device, *model, 8);
    if (TestingOnGpu()) return;
    for (const char* format : {"Fp8", "Int8", "Int4", "Nf4"}) {
      BOOST_TEST_INFO_SCOPE(format);
      config.mutable_quantizer()->set_type_url(
          fmt::format("type.googleapis.com/outrider.quant.{}Config", format));
      CheckStateWalk(context.device,
                     *context.models.Open(config).Load(context.device, kWalkOptions), 8);
    }
  });
}

BOOST_AUTO_TEST_CASE(ADraftRunsOnOneRankOrOnAll) {
  const auto bytes_on_others = [](const TinyShape& draft, const std::string& options) {
    EngineRig rig;
    const EngineFacts& facts = rig.WithRanks(2).WithDraftModel(draft, options).Facts();
    BOOST_TEST(facts.memory.back().weight_bytes > 0U);
    return facts.memory_of_other_ranks.back().weight_bytes;
  };
  BOOST_TEST(bytes_on_others({}, "") > 0U);
  BOOST_TEST(bytes_on_others({}, "model { tensor_parallel_size: 1 }") == 0U);
  const TinyShape undividable = {.hidden = 72};
  BOOST_TEST(bytes_on_others(undividable, "") == 0U);
  CheckError([&] { bytes_on_others(undividable, "model { tensor_parallel_size: 2 }"); },
             {"2 ranks do not divide it", "size to 1"});
  CheckError([&] { bytes_on_others({}, "model { tensor_parallel_size: 4 }"); },
             {"must be 1 or the target's 2"});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
