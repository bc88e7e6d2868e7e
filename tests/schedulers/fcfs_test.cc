#include <algorithm>
#include <boost/test/unit_test.hpp>
#include <deque>

#include "server/setup/assembly/assembly.h"

namespace outrider::test {
namespace {

struct Situation {
  // Requests get ids from 0, in the order that they are added.
  void Decoding(int length, int depth = 0, int backlog = 0) {
    running.push_back(
        {NewRequest(), length, length - 1, PagesFor(length - 1), depth, depth + 1, backlog});
  }
  void Prefilling(int length, int computed) {
    running.push_back({NewRequest(), length, computed, PagesFor(computed)});
  }
  void Waiting(int length) { waiting.push_back({NewRequest(), length}); }

  StepPlan Plan(int rows, int free_pages = 1000, int free_slots = 100) const {
    google::protobuf::Any options;
    options.set_type_url("type.googleapis.com/outrider.fcfs.FcfsConfig");
    const HostContext context = {{{.rows = rows, .logit_rows = std::min(rows, logit_rows)}}};
    return LoadShippedPlugins()
        .Find<SchedulerFactory>(options, "scheduler")
        .create(options, context)
        ->Plan({running, waiting, free_pages, free_slots});
  }

  const Request* NewRequest() { return &requests.emplace_back(Request{.id = requests.size()}); }

  int logit_rows = 1000;
  std::deque<Request> requests;
  std::vector<RequestView> running;
  std::vector<RequestView> waiting;
};

BOOST_FIXTURE_TEST_SUITE(fcfs, Situation)

BOOST_AUTO_TEST_CASE(APrefillChunkShrinksToFitBesideDrafts) {
  for (int i = 0; i < 32; ++i) Decoding(100, 5);
  Waiting(4000);
  Waiting(3);
  const StepPlan plan = Plan(256);
  BOOST_REQUIRE(plan.run.size() == 33U);
  BOOST_TEST(plan.run[31].depth == 5);
  BOOST_TEST(plan.run[32].id == 32U);
  BOOST_TEST(plan.run[32].tokens == 256 - 32 * 6);
}

BOOST_AUTO_TEST_CASE(TreesShareTheRows) {
  for (int i = 0; i < 4; ++i) Decoding(100, 5);
  for (RequestView& request : running) request.max_nodes = 64;
  for (const Assignment& assignment : Plan(80).run) BOOST_TEST(assignment.nodes == 20);
  BOOST_TEST(Plan(16).run.at(1).depth == 5);
}

BOOST_AUTO_TEST_CASE(DraftsCannotStarveAPrompt) {
  for (int i = 0; i < 4; ++i) Decoding(100, 7);
  BOOST_TEST(Plan(32).run.at(3).depth == 7);
  Waiting(50);
  BOOST_TEST(Plan(32).run.at(4).tokens == 7);
  BOOST_TEST(Plan(32, 1000, /*free_slots=*/0).run.at(3).depth == 7);
  waiting.clear();
  Prefilling(50, 7);
  BOOST_TEST(Plan(32).run.at(4).tokens == 7);
}

BOOST_AUTO_TEST_CASE(OnlyAScoredPromptIsCutToTheLogitRows) {
  logit_rows = 40;
  Decoding(100, 5);
  Waiting(200);
  BOOST_TEST(Plan(512).run.at(1).tokens == 200);
  waiting[0].scores_prompt = true;
  BOOST_TEST(Plan(512).run.at(1).tokens == 40 - 6);
}

BOOST_AUTO_TEST_CASE(ScoredPromptsShareTheLogitRowsThatDraftsMustLeave) {
  logit_rows = 36;
  for (int i = 0; i < 4; ++i) Decoding(100, 20);
  Prefilling(50, 45);
  Waiting(50);
  Waiting(1);
  running.back().scores_prompt = waiting[0].scores_prompt = true;
  const StepPlan plan = Plan(512);
  BOOST_REQUIRE(plan.run.size() == 6U);
  BOOST_TEST(plan.run[0].depth + plan.run[1].depth == 24);
  BOOST_TEST(plan.run[4].tokens == 5);
  BOOST_TEST(plan.run[5].tokens == 3);
}

BOOST_AUTO_TEST_CASE(EveryRequestDecodesBeforeAnyDrafts) {
  for (int i = 0; i < 4; ++i) Decoding(100, 5);
  const StepPlan plan = Plan(6);
  BOOST_REQUIRE(plan.run.size() == 4U);
  BOOST_TEST(plan.run[0].depth == 2);
  BOOST_TEST(plan.run[1].depth == 0);
}

BOOST_AUTO_TEST_CASE(CatchingUpTakesOnlyRowsThatPrefillLeaves) {
  Decoding(500, 3, 500);
  Prefilling(100, 20);
  const StepPlan plan = Plan(128);
  BOOST_TEST(plan.run.at(1).tokens == 80);
  BOOST_TEST(plan.run[0].catch_up == 48);
}

BOOST_AUTO_TEST_CASE(TheYoungestIsPreemptedAndNobodyAdmitted) {
  for (int i = 0; i < 3; ++i) Decoding(65);
  Waiting(1);
  const StepPlan plan = Plan(64, 1);
  BOOST_TEST(plan.preempt == std::vector<RequestId>{2});
  BOOST_TEST(plan.run.size() == 2U);
}

BOOST_AUTO_TEST_CASE(ADraftShrinksRatherThanPreempt) {
  Decoding(30, 5);
  Decoding(20, 5);
  const StepPlan plan = Plan(64, 0);
  BOOST_TEST(plan.preempt.empty());
  BOOST_TEST(plan.run.at(0).depth == 2);
  BOOST_TEST(plan.run.at(1).depth == 5);
}

BOOST_AUTO_TEST_CASE(NobodyOvertakesARequestThatMustWait) {
  Decoding(20);
  Waiting(160);
  Waiting(1);
  BOOST_TEST(Plan(512, 10).run.size() == 1U);
  BOOST_TEST(Plan(512, 20, 1).run.size() == 2U);
  BOOST_TEST(Plan(512, 20).run.size() == 3U);
}

BOOST_AUTO_TEST_CASE(PromptsGetRowsByPlaceWhetherTheyRunOrWait) {
  Prefilling(4000, 512);
  Waiting(12);
  Waiting(5);
  running[0].place = 1;
  waiting[1].place = 2;
  const StepPlan plan = Plan(512);
  BOOST_REQUIRE(plan.run.size() == 2U);
  BOOST_TEST((plan.run[0].id == 1U && plan.run[1].tokens == 500));
  BOOST_TEST(Plan(512, 1000, /*free_slots=*/0).run.at(0).tokens == 512);
}

BOOST_AUTO_TEST_CASE(RowsFarIntoAPromptCountForMoreBesideOtherRequests) {
  Prefilling(100'000, 8 * 8192);
  BOOST_TEST(Plan(513, 10'000).run.at(0).tokens == 513);
  Decoding(20);
  Waiting(100'000);
  const StepPlan plan = Plan(513, 10'000);
  BOOST_REQUIRE(plan.run.size() == 2U);
  BOOST_TEST(plan.run[1].tokens == 64);
}

BOOST_AUTO_TEST_CASE(OnlyAHigherTierMakesRoomAndOnlyAsMuchAsIsNeeded) {
  for (int i = 0; i < 4; ++i) Decoding(160);
  Waiting(200);
  BOOST_TEST(Plan(512, 1000, 0).preempt.empty());
  running[1].tier = running[2].tier = running[3].tier = 1;
  BOOST_TEST(Plan(512, 1000, 1).preempt.empty());
  BOOST_TEST(Plan(512, 1000, 0).preempt == std::vector<RequestId>{3});
  BOOST_TEST(Plan(512, 0, 1).preempt == (std::vector<RequestId>{3, 2}));
  for (int i = 0; i < 4; ++i) Waiting(200);
  BOOST_TEST(Plan(256, 1000, 0).preempt.size() == 2U);
  BOOST_TEST(Plan(2048, 1000, 0).preempt.size() == 3U);
}

BOOST_AUTO_TEST_CASE(APausedRequestGetsNoRow) {
  Decoding(20);
  running[0].paused = true;
  BOOST_TEST(Plan(512).run.empty());
  Decoding(20);
  BOOST_TEST(Plan(512).run.at(0).id == 1U);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
