#include "server/setup/assembly/memory_plan.h"

#include <boost/test/unit_test.hpp>

#include "runtime/library/model_library.h"
#include "server/setup/assembly/engine_settings.h"
#include "server/setup/assembly/memory_table.h"
#include "tests/support/errors.h"

namespace outrider::test {
namespace {

constexpr size_t kGiB = size_t{1} << 30;

// 512 pages to a GiB.
struct Card {
  MemoryPlan Plan(DeviceKind device = DeviceKind::kCuda) const {
    const RankMemory rank = {memory, needs, state_bytes};
    return PlanMemory(config, device, limits, {&rank, 1});
  }

  EngineConfig config;
  MemoryInfo memory = {.total_bytes = 80 * kGiB, .free_bytes = 79 * kGiB};
  PassLimits limits = {.rows = 2048, .logit_rows = 256, .requests = 256, .context = 131072};
  MemoryNeeds needs = {15 * kGiB, 1 * kGiB, kGiB / 256, 128 << 10};
  size_t state_bytes = 0;
};

BOOST_FIXTURE_TEST_SUITE(memory_planning, Card)

BOOST_AUTO_TEST_CASE(KvGetsWhatTheShareLeaves) {
  BOOST_TEST(Plan().page_count == (72 - 17) * 512);
  config.set_gpu_memory_utilization(1);
  BOOST_TEST(Plan().page_count == (79 - 17) * 512);
  BOOST_TEST(Plan().context == 131072);
}

BOOST_AUTO_TEST_CASE(RecurrentStatesSetTheSlotsAndTheSpares) {
  needs.bytes_per_slot = state_bytes = kGiB / 4;
  BOOST_TEST(Plan().requests == 112);
  BOOST_TEST(Plan().spare_states == 28);
  BOOST_TEST(Plan().page_count == 21 * 512);
  config.set_max_num_seqs(256);
  BOOST_TEST(Plan().requests == 190);
  config.set_max_num_seqs(limits.requests = 180);
  BOOST_TEST(Plan().requests == 180);
  BOOST_TEST(Plan().spare_states == 11);
  config.set_disable_prefix_caching(true);
  BOOST_TEST(Plan().page_count == 11 * 512);
  config.set_spare_states(0);
  CheckError([&] { Plan(); }, {"spare_states must be from 1"});
}

BOOST_AUTO_TEST_CASE(AStatedContextComesBeforeRecurrentStates) {
  needs.bytes_per_slot = state_bytes = kGiB / 4;
  config.set_max_model_len(limits.context = 48 * 512 * kPageTokens);
  BOOST_TEST(Plan().context == limits.context);
  BOOST_TEST(Plan().requests == 15);
}

BOOST_AUTO_TEST_CASE(ThePoolIsNoLargerThanRequestsCanFill) {
  limits.context = 64;
  BOOST_TEST(Plan().page_count == 256 * 4 + 1);
}

BOOST_AUTO_TEST_CASE(AnUnstatedContextShrinksAndAStatedOneIsRefused) {
  config.set_gpu_memory_utilization(0.25);
  BOOST_TEST(Plan().context == (3 * 512 - 1) * kPageTokens);
  config.set_max_model_len(131072);
  CheckError([&] { Plan(); },
             {"max_model_len 131072", "gpu_memory_utilization to 0.42", "max_model_len to 24560"});
  config.set_gpu_memory_utilization(0.42);
  BOOST_TEST(Plan().context == 131072);
}

BOOST_AUTO_TEST_CASE(ThePoolCanBeGivenInBytes) {
  config.set_kv_cache_bytes(2 * kGiB);
  BOOST_TEST(Plan().page_count == 2 * 512 + 1);
  // Past the share, but not past the memory.
  config.set_kv_cache_bytes(60 * kGiB);
  BOOST_TEST(Plan().page_count == 60 * 512 + 1);
  config.set_kv_cache_bytes(63 * kGiB);
  CheckError([&] { Plan(); }, {"kv_cache_bytes must be from"});
  config.set_kv_pages(9);
  BOOST_TEST(Plan().page_count == 10);
}

BOOST_AUTO_TEST_CASE(StatesKeepToTheShareIfTheStatedBytesDo) {
  needs.bytes_per_slot = state_bytes = kGiB / 4;
  config.set_gpu_memory_utilization(0.5);
  config.set_kv_cache_bytes(8 * kGiB);
  BOOST_TEST(Plan().budget_bytes.front() == 40 * kGiB);
  config.set_kv_cache_bytes(30 * kGiB);
  BOOST_TEST(Plan().page_count == 30 * 512 + 1);
  BOOST_TEST(Plan().requests > 16);
}

BOOST_AUTO_TEST_CASE(TheCpuTakesAModestPoolUnlessAsked) {
  BOOST_TEST(Plan(DeviceKind::kCpu).context == 4 * 512 * kPageTokens);
  config.set_max_model_len(131072);
  BOOST_TEST(Plan(DeviceKind::kCpu).context == 131072);
}

BOOST_AUTO_TEST_CASE(WhatCannotFitIsRefusedWithItsFigures) {
  config.set_kv_pages(1 << 20);
  CheckError([&] { Plan(); }, {"kv_pages", "28159"});
  needs.weight_bytes = 140 * kGiB;
  CheckError([&] { Plan(); },
             {"140.00 GiB of weights", "72.00 GiB", "weights of at most 69.50 GiB", "int8"});
  needs.weight_bytes = 72 * kGiB;
  CheckError([&] { Plan(); }, {"raise gpu_memory_utilization to 0.94"});
  config.set_gpu_memory_utilization(1.5);
  CheckError([&] { Plan(); }, {"gpu_memory_utilization", "1.5"});
}

BOOST_AUTO_TEST_CASE(TheTableSaysWhatAProposerCosts) {
  EngineFacts facts = {.pages = 4095, .proposers = {{.name = "draft"}}};
  facts.memory = {{.owner = "target", .weight_bytes = 15 * kGiB, .kv_bytes = 8 * kGiB},
                  {.owner = "draft", .weight_bytes = 2 * kGiB, .kv_bytes = 2 * kGiB}};
  const std::vector<std::string> lines =
      DescribeMemory(facts, {.page_count = 4096, .budget_bytes = {28 * kGiB}});
  BOOST_REQUIRE(lines.size() == 6U);
  BOOST_TEST(lines[3] == "  total             17.00     0.00    10.00    27.00 of 28.00");
  BOOST_TEST(lines[4] == "The KV pool holds 65520 tokens");
  BOOST_TEST(lines[5] == "The memory of draft would hold the KV of 32768 more");
}

BOOST_AUTO_TEST_CASE(Llama8bNeedsItsPublishedSize) {
  ModelLibrary models({}, {});
  models.PlanFor({DeviceKind::kCuda, DType::kBFloat16});
  ModelConfig model;
  model.set_path(SHAPES "/8b");
  const MemoryNeeds llama = models.Open(model).Needs({limits});
  BOOST_TEST(llama.weight_bytes / 2e9 == 8.03, boost::test_tools::tolerance(0.001));
  BOOST_TEST(llama.bytes_per_token == 128U << 10);
}

BOOST_AUTO_TEST_CASE(LimitsThatCannotWorkAreRefusedByName) {
  const auto refused = [](const std::function<void(EngineConfig&)>& set, std::string_view field) {
    Config whole;
    set(*whole.mutable_engine());
    CheckError([&] { ChooseLimits(whole, DeviceKind::kCpu, {.context = 100}); }, {field});
  };
  refused([](EngineConfig& c) { c.set_max_model_len(101); }, "max_model_len");
  refused([](EngineConfig& c) { c.set_max_num_seqs(0); }, "max_num_seqs");
  refused([](EngineConfig& c) { c.set_num_speculative_tokens(64); }, "num_speculative_tokens");
  refused(
      [](EngineConfig& c) {
        c.set_max_num_seqs(8);
        c.set_max_num_batched_tokens(7);
      },
      "max_num_batched_tokens");
}

BOOST_AUTO_TEST_CASE(LogitRowsHoldEveryChainAndAtLeast256IfThereAreAsManyRows) {
  Config whole;
  const auto logit_rows = [&](DeviceKind device) {
    return ChooseLimits(whole, device, {.context = 100}).pass.logit_rows;
  };
  BOOST_TEST(logit_rows(DeviceKind::kCpu) == 256);
  whole.add_proposers();
  BOOST_TEST(logit_rows(DeviceKind::kCuda) == 256 * 6);
  whole.mutable_engine()->set_max_num_batched_tokens(50);
  BOOST_TEST(logit_rows(DeviceKind::kCpu) == 50);
}

BOOST_AUTO_TEST_CASE(DraftsGetFewerLogitRowsWhereLittleIsLeftForRequests) {
  limits.logit_rows = 1280;
  needs.workspace_bytes = 2 * kGiB;
  // A row takes 1 MiB.
  const auto rows = [&](size_t weight_gib) {
    needs.weight_bytes = weight_gib * kGiB;
    return FitLogitRows(config, DeviceKind::kCuda, limits, {memory, needs}, 1 << 17);
  };
  BOOST_TEST(rows(15) == 1280);
  BOOST_TEST(rows(51) == 256 + 20 * 1024 / 32);
  // 512 tokens in each slot take 16 GiB.
  BOOST_TEST(rows(55) == 256);
  BOOST_TEST(rows(75) == 256);
  limits.context = 128;
  BOOST_TEST(rows(63) == 256 + 8 * 1024 / 32);
  config.set_max_logit_rows(1280);
  BOOST_TEST(rows(63) == 1280);
}

BOOST_AUTO_TEST_CASE(AMixtureGetsMoreRowsWhileTheyTakeLittleMemory) {
  const auto rows = [](int hidden, const ExpertShape& experts) {
    return ChooseLimits({}, DeviceKind::kCuda,
                        {.hidden = hidden, .context = 100, .experts = experts})
        .pass.rows;
  };
  BOOST_TEST(rows(2048, {}) == 2048);
  BOOST_TEST(rows(2048, {8, 2, 768}) == 2048);
  BOOST_TEST(rows(2048, {32, 4, 768}) == 4096);
  BOOST_TEST(rows(2048, {256, 8, 768}) == 8192);
  BOOST_TEST(rows(4096, {256, 8, 1536}) == 4096);
}

BOOST_AUTO_TEST_CASE(DraftLimitsMustRiseAndBeInRange) {
  DraftLimit& first = *config.add_draft_limits();
  CheckError([&] { ChooseLoadLimits(config); }, {"from_running_requests", "not 0"});
  first.set_from_running_requests(8);
  DraftLimit& second = *config.add_draft_limits() = first;
  CheckError([&] { ChooseLoadLimits(config); }, {"from_running_requests", "from 9"});
  second.set_from_running_requests(9);
  BOOST_TEST(ChooseLoadLimits(config).size() == 2U);
  for (const int tokens : {-1, kMaxDraftNodes}) {
    second.set_max_draft_tokens(tokens);
    CheckError([&] { ChooseLoadLimits(config); }, {"max_draft_tokens"});
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
