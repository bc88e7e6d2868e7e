#include "server/commands/bench/verdict.h"

#include <algorithm>
#include <boost/json/parse.hpp>
#include <boost/test/unit_test.hpp>
#include <cmath>
#include <random>

#include "core/loader/text_file.h"
#include "server/commands/bench/result_file.h"
#include "server/commands/bench/summary.h"
#include "tests/support/errors.h"
#include "tests/support/temp_dir.h"

namespace outrider::bench {
namespace {

namespace utf = boost::unit_test;

// Four requests of 10 tokens, of which the last may be slower.
Run RunAt(double token_seconds, double slowest = 0) {
  Run run = {{4,
              {.first_token_seconds = 0.1,
               .token_seconds = token_seconds,
               .tokens = 10,
               .drafted_tokens = 1}},
             2};
  if (slowest > 0) run.outcomes.back().token_seconds = slowest;
  return run;
}

Run Drafted(std::initializer_list<std::pair<int, int>> accepted_of_drafted) {
  Run run;
  for (const auto& [accepted, drafted] : accepted_of_drafted) {
    run.outcomes.push_back(
        {.drafts = drafted > 0 ? 2 : 0, .drafted_tokens = drafted, .accepted_tokens = accepted});
  }
  return run;
}

// Whether `whole` has all of `part`. Its objects may have more keys.
bool Holds(const boost::json::value& whole, const boost::json::value& part) {
  // Boost.JSON reads a fraction only to within its last bits.
  if (whole.is_number() && part.is_number()) {
    const auto expected = part.to_number<double>();
    return std::abs(whole.to_number<double>() - expected) <= 1e-14 * std::abs(expected);
  }
  if (whole.kind() != part.kind() || part.is_primitive()) return whole == part;
  if (part.is_array()) return std::ranges::equal(whole.get_array(), part.get_array(), Holds);
  return std::ranges::all_of(part.get_object(), [&](const auto& member) {
    return whole.get_object().contains(member.key()) &&
           Holds(whole.at(member.key()), member.value());
  });
}

struct Fixture {
  Fixture() { result.mutable_method()->set_draft_tokens(5); }

  // The off side takes 1 s a token in each run.
  Verdict JudgeRuns(const std::vector<Run>& on, Slo slo = Slo::kTpot) const {
    Cell cell;
    cell.add_temperatures(0);
    *cell.mutable_on() = SummarizeSide(on, workload);
    *cell.mutable_off() = SummarizeSide(std::vector(on.size(), RunAt(1)), workload);
    cell.mutable_off()->set_drafted_tokens(drafted_when_off);
    return Judge(cell, slo, result);
  }

  void Accept(const Run& run) {
    result.clear_acceptance();
    *result.add_acceptance() = SummarizeAcceptance(0, run, workload);
  }

  Options options;
  Workload workload{options, {BarePrompt("p:1", "a")}, true};
  Result result;
  int drafted_when_off = 0;
};

BOOST_FIXTURE_TEST_SUITE(verdicts, Fixture)

BOOST_AUTO_TEST_CASE(FiguresPoolTheRunsAndLeaveOutFailures, *utf::tolerance(1e-9)) {
  std::vector<Run> runs = {RunAt(1, 5), RunAt(3)};
  runs[1].outcomes[0] = {"refused"};
  const Side side = SummarizeSide(runs, workload);
  BOOST_TEST(side.figures().tpot().p50() == 3000.0);
  BOOST_TEST(side.figures().tpot().p95() == 4400.0);
  BOOST_TEST(side.figures().throughput() == 17.5);
  BOOST_TEST(side.spread().tpot().p50() == 0.5);
  BOOST_TEST(side.requests() == 8);
  BOOST_TEST(side.failures(0).ShortDebugString() ==
             R"(cause: "refused" requests: 1 first_prompt: "p:1")");
}

BOOST_AUTO_TEST_CASE(ManyCausesLoseNoFailure) {
  Run run;
  for (int i = 0; i < 50; ++i) run.outcomes.push_back({std::to_string(i)});
  const Side side = SummarizeSide({&run, 1}, workload);
  BOOST_TEST(CountFailed(side.failures()) == 50);
  BOOST_TEST(side.failures_size() < 10);
}

BOOST_AUTO_TEST_CASE(AVerdictMustStandOutFromTheNoise) {
  const auto kind = [&](std::initializer_list<double> token_seconds) {
    std::vector<Run> runs;
    for (const double seconds : token_seconds) runs.push_back(RunAt(seconds));
    return JudgeRuns(runs).kind();
  };
  BOOST_TEST(kind({0.8, 0.82, 0.85}) == Verdict::HELPS);
  BOOST_TEST(kind({1.15, 1.18, 1.2}) == Verdict::HURTS);
  BOOST_TEST(kind({0.99, 1, 1.01}) == Verdict::BREAK_EVEN);
  BOOST_TEST(kind({0.5, 0.5}) == Verdict::CANNOT_TELL);
  BOOST_TEST(kind({1, 1}) == Verdict::CANNOT_TELL);
  BOOST_TEST(kind({0.8, 0.8, 1.1}) == Verdict::CANNOT_TELL);
  BOOST_TEST(kind({0.7, 1, 1.4}) == Verdict::CANNOT_TELL);
  BOOST_TEST(kind({0.3, 0.6, 0.95}) == Verdict::CANNOT_TELL);
}

BOOST_AUTO_TEST_CASE(NoiseAloneSeldomGetsAVerdict) {
  std::mt19937 random(1);
  std::lognormal_distribution noise(0.0, 0.3);
  int told = 0;
  for (int i = 0; i < 1000; ++i) {
    const Verdict verdict =
        JudgeRuns({RunAt(noise(random)), RunAt(noise(random)), RunAt(noise(random))});
    if (verdict.kind() != Verdict::CANNOT_TELL) ++told;
  }
  BOOST_TEST(told < 70);
}

BOOST_AUTO_TEST_CASE(TheSloPicksTheMeasure) {
  Run run = RunAt(0.5);
  run.seconds = 4;
  BOOST_TEST(JudgeRuns({run}, Slo::kTpot).gain() == 2);
  BOOST_TEST(JudgeRuns({run, run, run}, Slo::kTtft).kind() == Verdict::BREAK_EVEN);
  BOOST_TEST(JudgeRuns({run}, Slo::kThroughput).gain() == 0.5);
}

BOOST_AUTO_TEST_CASE(ABetterMedianWithAWorseTailIsCalledOut) {
  BOOST_TEST(JudgeRuns(std::vector(3, RunAt(0.5, 1))).remarks().empty());
  BOOST_TEST(JudgeRuns({RunAt(0.5), RunAt(0.5), RunAt(0.5, 2.5)}).remarks().empty());
  const Verdict verdict = JudgeRuns(std::vector(3, RunAt(0.5, 2.5)));
  BOOST_TEST(verdict.kind() == Verdict::HELPS);
  BOOST_TEST(verdict.remarks(0) ==
             "Better P50, worse P99: time per output token is 50% shorter at P50, and 150% longer "
             "at P99.");
}

BOOST_AUTO_TEST_CASE(AGainIsSpeculationsOnlyIfOneSideDrafted) {
  Run run = RunAt(0.5);
  for (Outcome& outcome : run.outcomes) outcome.drafted_tokens = 0;
  const auto kind = [&] { return JudgeRuns({run, run, run}).kind(); };
  BOOST_TEST(kind() == Verdict::CANNOT_TELL);
  result.mutable_server()->set_kv_tokens(1);
  BOOST_TEST(kind() == Verdict::NONE);
  result.mutable_server()->set_foreign(true);
  BOOST_TEST(kind() == Verdict::HELPS);
  result.clear_server();
  run.outcomes[0].drafted_tokens = 3;
  BOOST_TEST(kind() == Verdict::CANNOT_TELL);
  run = RunAt(0.5);
  drafted_when_off = 1;
  BOOST_TEST(kind() == Verdict::NONE);
}

BOOST_AUTO_TEST_CASE(FailuresInEveryRunOutweighSpeed) {
  Run run = RunAt(0.5);
  run.outcomes[0] = {"refused"};
  BOOST_TEST(JudgeRuns({run, run}).kind() == Verdict::HURTS);
  BOOST_TEST(JudgeRuns({run, RunAt(0.5)}).kind() == Verdict::NONE);
  const Verdict stray = JudgeRuns({run, RunAt(0.5), RunAt(0.5)});
  BOOST_TEST(stray.kind() == Verdict::HELPS);
  BOOST_TEST(stray.remarks(0) == "Failed requests: 1 with speculation, and 0 without.");
}

BOOST_AUTO_TEST_CASE(AcceptanceIsAmongRequestsThatDrafted, *utf::tolerance(1e-9)) {
  Accept(Drafted({{1, 10}, {0, 0}, {9, 10}, {2, 4}}));
  const Acceptance& acceptance = result.acceptance(0);
  BOOST_TEST(acceptance.overall() == 0.5);
  BOOST_TEST(acceptance.p10() == 0.18);
  BOOST_TEST(acceptance.p50() == 0.5);
  BOOST_TEST(acceptance.p90() == 0.82);
  BOOST_TEST(acceptance.requests_without_drafts() == 1);
}

BOOST_AUTO_TEST_CASE(TheRuleOfThumbIsForChains) {
  const auto rule = [&](int accepted, int drafted) {
    Accept(Drafted({{accepted, drafted}}));
    return JudgeRuns({RunAt(1)}).rule_of_thumb();
  };
  BOOST_TEST(rule(4, 10) == Verdict::HURTS);
  BOOST_TEST(rule(6, 10) == Verdict::BREAK_EVEN);
  BOOST_TEST(rule(7, 10) == Verdict::HELPS);
  BOOST_TEST(rule(7, 30) == Verdict::NONE);
  result.mutable_server()->add_proposers("suffix");
  BOOST_TEST(rule(4, 10) == Verdict::NONE);
}

BOOST_AUTO_TEST_CASE(ADropIsOverFivePoints) {
  Accept(Drafted({{65, 100}}));
  const Result earlier = result;
  const auto dropped = [&](int accepted, int drafted) {
    Accept(Drafted({{accepted, drafted}}));
    return Compare(earlier, result).changes(0).dropped();
  };
  BOOST_TEST(!dropped(90, 100));
  BOOST_TEST(!dropped(60, 100));
  BOOST_TEST(dropped(59, 100));
  BOOST_TEST(dropped(0, 0));
  BOOST_TEST(Compare(earlier, result).remarks().empty());
  result.mutable_method()->set_draft_tokens(3);
  result.mutable_method()->set_requests_hash("other");
  result.mutable_acceptance(0)->set_temperature(1);
  BOOST_TEST(Compare(earlier, result).remarks_size() == 3);
  BOOST_TEST(Compare(earlier, result).unlike());
}

BOOST_AUTO_TEST_CASE(AReleasesResultsOpenWhole) {
  for (const char* stored : {RELEASES "/0.1.0/bench/bench-20261231T030608Z.json",
                             RELEASES "/0.1.0/bench/mock-server.json",
                             RELEASES "/0.2.0/bench/bench-20270101T081910Z.json"}) {
    const test::TempDir folder;
    const std::filesystem::path again = WriteResult(ReadResult(stored), "", folder.Path());
    const boost::json::value before = boost::json::parse(ReadTextFile(stored));
    BOOST_TEST(Holds(boost::json::parse(ReadTextFile(again)), before), stored);
  }
}

BOOST_AUTO_TEST_CASE(NoResultIsOverwritten) {
  const Result read = ReadResult(RELEASES "/0.1.0/bench/mock-server.json");
  const test::TempDir folder;
  const std::filesystem::path first = WriteResult(read, "", folder.Path());
  const std::filesystem::path second = WriteResult(read, "", folder.Path());
  BOOST_TEST(second != first);
  BOOST_TEST(FindResult(folder.Path()) == second);
}

BOOST_AUTO_TEST_CASE(OtherFilesAreRefused) {
  const test::TempDir folder;
  const auto refused = [&](std::string_view text, std::string_view problem) {
    test::CheckError([&] { ReadResult(folder.Write("r.json", text)); }, {"r.json: ", problem});
  };
  refused("<html>", "is not the JSON result");
  refused(R"({"format_version": 2})", "needs a later Outrider");
  refused(R"({"format_version": 1, "cells": [{"concurrency": "many"}]})", "is damaged");
  test::CheckError([&] { FindResult(folder.Path()); }, {"holds no result"});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::bench
