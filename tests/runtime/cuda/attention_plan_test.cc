// The plan is host code, so its promises are checked here without a GPU.
#include "runtime/cuda/attention_plan.h"

#include <algorithm>
#include <boost/test/unit_test.hpp>
#include <map>
#include <random>
#include <set>

#include "runtime/argument_checks.h"
#include "runtime/cuda/cuda_sizes.h"

namespace outrider::test {
namespace {

constexpr PassLimits kLimits = {.rows = 600, .logit_rows = 600, .requests = 8, .context = 2048};

std::vector<int> Entries(int block_start, uint64_t mask) {
  std::vector<int> entries;
  for (int entry = 0; entry < block_start + 64; ++entry) {
    if (entry < block_start || (mask >> (entry - block_start) & 1) != 0) entries.push_back(entry);
  }
  return entries;
}

RaggedRows RandomBatch(std::mt19937& random) {
  const auto below = [&](int bound) { return static_cast<int>(random() % bound); };
  const std::vector<PageId> pages(PagesFor(kLimits.context), 1);
  RaggedRows batch;
  for (int request = below(kLimits.requests); request >= 0; --request) {
    batch.BeginGroup(pages);
    const int start = std::max(0, below(7) * kKeySegment - below(70));
    const int kind = below(3);
    std::vector<uint64_t> masks = {1};
    for (int i = 0, count = 1 + below(64); i < count; ++i) {
      if (i > 0) masks.push_back(masks[kind == 1 ? i - 1 : below(i)] | uint64_t{1} << i);
      batch.Add(kind == 0 ? CausalRow(start + i) : Row{start + i, start + i, start, masks[i]});
    }
  }
  return batch;
}

// Each query must meet each of its own keys once, in whole segments if its work is split.
void CheckCoverage(const RaggedRows& batch, const AttentionPlan& plan, int group_size) {
  std::map<int, std::map<int, int>> ranges;
  std::vector<AttentionWork> all = plan.work;
  all.insert(all.end(), plan.wide_work.begin(), plan.wide_work.end());
  for (const AttentionWork& work : all) {
    BOOST_REQUIRE(work.key_begin % kKeySegment == 0);
    const std::vector<int> path = Entries(work.block_start, work.path);
    BOOST_REQUIRE(work.key_end <= std::ssize(path));
    for (int query = work.first_query; query < work.first_query + work.query_count; ++query) {
      const Row& row = batch.rows[query / group_size];
      const int end = std::min(work.key_end, KeyCount(row));
      BOOST_REQUIRE(work.least_key_count <= KeyCount(row));
      if (end <= work.key_begin) continue;
      BOOST_REQUIRE(ranges[query].emplace(work.key_begin, end).second);
      if (query % group_size != 0) continue;
      const std::vector<int> own = Entries(row.block_start, row.mask);
      BOOST_REQUIRE(std::equal(own.begin() + work.key_begin, own.begin() + end,
                               path.begin() + work.key_begin));
    }
  }
  for (int query = 0; query < batch.Size() * group_size; ++query) {
    const AttentionRow& row = plan.rows[query / group_size];
    int covered = 0;
    for (const auto& [begin, end] : ranges[query]) {
      BOOST_REQUIRE(begin == covered);
      covered = end;
    }
    BOOST_REQUIRE(covered == row.key_count);
    BOOST_REQUIRE(row.first_partial >= 0 || ranges[query].size() == 1U);
  }
}

BOOST_AUTO_TEST_CASE(EveryQueryMeetsItsKeysOnceWithinTheCapacity) {
  std::mt19937 random(1);
  int split_rows = 0;
  int whole_rows = 0;
  size_t wide = 0;
  for (int round = 0; round < 60; ++round) {
    const int group_size = std::array{1, 3, 4, 7}[round % 4];
    const AttentionShape shape = {
        .heads = 2 * group_size, .kv_heads = 2, .head_dim = round % 7 == 0 ? 256 : 64};
    AttentionCapacity capacity(shape, kLimits);
    if (round % 5 == 0) capacity.partials = 100;
    const RaggedRows batch = RandomBatch(random);
    AttentionPlan plan;
    PlanAttention(batch, shape, capacity, {round % 3 == 0 ? 8 : 264, round % 7 < 2 ? 0 : 132},
                  plan);
    CheckCoverage(batch, plan, group_size);
    BOOST_TEST(plan.work.size() + plan.wide_work.size() <= capacity.work);
    for (const AttentionWork& work : plan.work)
      BOOST_REQUIRE(work.query_count <= QueryTile(shape.head_dim));
    for (const AttentionWork& work : plan.wide_work) {
      BOOST_REQUIRE(work.query_count <= kWideQueryTile && work.path == 0 && work.key_begin == 0);
      BOOST_REQUIRE(plan.rows.size() > 256 &&
                    plan.rows[work.first_query / group_size].first_partial < 0);
    }
    wide += plan.wide_work.size();

    std::set<size_t> partials;
    for (const AttentionRow& row : std::span(plan.rows).first(batch.Size())) {
      ++(row.first_partial < 0 ? whole_rows : split_rows);
      for (int i = 0; row.first_partial >= 0 && i < CeilDiv(row.key_count, kKeySegment); ++i) {
        BOOST_REQUIRE(partials.insert(row.first_partial + i).second);
      }
    }
    BOOST_TEST((partials.empty() || *partials.rbegin() < capacity.partials));
  }
  BOOST_TEST(split_rows > 1000);
  BOOST_TEST(whole_rows > 1000);
  BOOST_TEST(wide > 10U);
}

BOOST_AUTO_TEST_CASE(BucketsRiseAndAreTheirOwn) {
  for (int rows = 1; rows < 5000; ++rows) {
    const int bucket = CudaRowBucket(rows);
    BOOST_REQUIRE(bucket >= rows && bucket <= rows + std::max(7, rows / 8));
    BOOST_REQUIRE(CudaRowBucket(bucket) == bucket && CudaRowBucket(rows + 1) >= bucket);
  }
}

}  // namespace
}  // namespace outrider::test
