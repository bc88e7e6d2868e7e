// The plan is host code, so its promises are checked here without a GPU.
#include "runtime/cuda/attention_plan.h"

#include <algorithm>
#include <array>
#include <bit>
#include <boost/test/unit_test.hpp>
#include <map>
#include <random>
#include <utility>

#include "runtime/argument_checks.h"
#include "runtime/cuda/cuda_sizes.h"

namespace outrider::test {
namespace {

constexpr PassLimits kLimits = {.rows = 600, .logit_rows = 600, .requests = 8, .context = 27'000};

// The entry of the `key`th key along a path.
int EntryAt(int block_start, uint64_t mask, int key) {
  if (key < block_start) return key;
  for (int skip = key - block_start; skip > 0; --skip) mask &= mask - 1;
  BOOST_REQUIRE(mask != 0);
  return block_start + std::countr_zero(mask);
}

enum class Kind { kText, kChain, kTree };

void AddRequest(RaggedRows& batch, int start, int rows, Kind kind, std::mt19937& random) {
  batch.BeginGroup(std::vector<PageId>(PagesFor(start + rows), 1));
  std::vector<uint64_t> masks = {1};
  for (int i = 0; i < rows; ++i) {
    if (i > 0)
      masks.push_back(masks[kind == Kind::kChain ? i - 1 : random() % i] | uint64_t{1} << i);
    batch.Add(kind == Kind::kText ? CausalRow(start + i)
                                  : Row{start + i, start + i, start, masks[i]});
  }
}

RaggedRows RandomBatch(std::mt19937& random) {
  const auto below = [&](int bound) { return static_cast<int>(random() % bound); };
  RaggedRows batch;
  for (int request = below(kLimits.requests); request >= 0; --request) {
    const int edge =
        below(3) == 0 ? below(4) * kKeySpan + below(2) * 1000 : below(9) * KeySegments::kUsual;
    AddRequest(batch, std::max(0, edge - below(70)), 1 + below(64), Kind{below(3)}, random);
  }
  return batch;
}

// Each track's work.
std::vector<std::vector<AttentionWork>> Follow(const AttentionPlan& plan, int tracks) {
  std::vector<std::vector<AttentionWork>> lists(tracks);
  for (int track = 0; track < tracks; ++track) {
    if (plan.work[track].query_count == 0) continue;
    lists[track] = {plan.work[track]};
    while (lists[track].back().next != 0)
      lists[track].push_back(plan.work.at(lists[track].back().next));
  }
  return lists;
}

// The entry that the kernel takes as a row's `key`th key.
int EntryFor(const AttentionRow& planned, const AttentionWork& work, int key) {
  if (planned.own_keys != 0) key = EntryAt(work.block_start, planned.own_keys, key);
  return EntryAt(work.block_start, work.path, key);
}

// A query's work, by its first key, must meet each of its keys once and fill each of its partials.
void CheckQuery(const Row& row, const AttentionRow& planned, int window, KeySegments segments,
                const std::map<int, AttentionWork>& parts) {
  BOOST_REQUIRE(!parts.empty());
  int covered = parts.begin()->first;
  BOOST_REQUIRE(covered <= FirstKey(KeyCount(row), window));
  int partials = 0;
  for (const auto& [begin, work] : parts) {
    BOOST_REQUIRE(begin == covered && begin < work.key_end);
    BOOST_REQUIRE(partials == 0 || segments.OneBeginsAt(begin));
    BOOST_REQUIRE(work.least_key_count <= KeyCount(row));
    covered = work.key_end;
    EntryAt(work.block_start, work.path, covered - 1);
    const int end = std::min(covered, KeyCount(row));
    for (int key = std::max(begin, end - 2 * kMaxDraftNodes); key < end; ++key)
      BOOST_REQUIRE(EntryFor(planned, work, key) == EntryAt(row.block_start, row.mask, key));
    BOOST_REQUIRE(work.earlier_partials == (parts.size() == 1 ? -1 : partials));
    if (parts.size() > 1) partials += PartialsOf(begin, covered, partials == 0, segments);
  }
  BOOST_REQUIRE(covered >= KeyCount(row));
  BOOST_REQUIRE(partials == planned.partial_count);
}

void CheckCapacity(const AttentionPlan& plan, const AttentionCapacity& capacity) {
  BOOST_REQUIRE(plan.work.size() + plan.wide_work.size() <= capacity.work);
  size_t partials = 0;
  for (const AttentionRow& row : plan.rows) {
    BOOST_REQUIRE(std::cmp_equal(row.first_partial, partials));
    partials += row.partial_count;
  }
  BOOST_REQUIRE(partials <= capacity.partials);
}

// The kernels store a partial wherever a segment begins, and the plan must have counted it.
BOOST_AUTO_TEST_CASE(SegmentsAreCountedAsTheKernelsMeetThem) {
  for (const int head_dim : {64, 128, 256, 512}) {
    const KeySegments segments = {head_dim};
    int begin = 0;
    int count = 0;
    for (int key = 0; key <= 2 * kKeySpan; ++key) {
      BOOST_REQUIRE(segments.Count(key) == count);
      if (!segments.OneBeginsAt(key)) {
        BOOST_REQUIRE(key % kKeySpan != 0 && segments.Begin(key) == begin);
        continue;
      }
      BOOST_REQUIRE(key == 0 || segments.End(begin) == key);
      BOOST_REQUIRE(key % KeyTile(head_dim) == 0);
      begin = key;
      ++count;
    }
  }
}

BOOST_AUTO_TEST_CASE(EveryQueryMeetsItsKeysOnceWithinTheCapacity) {
  std::mt19937 random(1);
  int split_rows = 0;
  int whole_rows = 0;
  size_t wide = 0;
  int bundles = 0;
  for (int round = 0; round < 60; ++round) {
    const int group_size = std::array{1, 3, 4, 7, 18}[round % 5];
    const AttentionShape shape = {
        .heads = 2 * group_size, .kv_heads = 2, .head_dim = 64 << round % 4};
    const int window = round % 11 < 3 ? 100 << round % 8 : 0;
    const AttentionBlocks blocks = {round % 3 == 0 ? 8 : 264, round % 7 < 2 ? 0 : 132};
    AttentionCapacity capacity(shape, kLimits);
    if (round % 7 == 3) capacity.partials = 100;
    const RaggedRows batch = RandomBatch(random);
    AttentionPlan plan;
    PlanAttention(batch, shape, window, capacity, blocks, plan);
    CheckCapacity(plan, capacity);

    std::map<int, std::map<int, AttentionWork>> by_query;
    const auto note = [&](const AttentionWork& work, int most_queries) {
      BOOST_REQUIRE(work.query_count <= most_queries &&
                    work.key_begin % KeyTile(shape.head_dim) == 0);
      const int last_row = (work.first_query + work.query_count - 1) / group_size;
      if (plan.rows[last_row].own_keys != 0 && work.key_end > work.block_start) {
        const int tile = KeyTile(shape.head_dim);
        BOOST_REQUIRE(work.query_count <= kSmallQueryTile &&
                      work.block_start / tile == (work.key_end - 1) / tile);
        ++bundles;
      }
      for (int i = 0; i < work.query_count; ++i)
        BOOST_REQUIRE(by_query[work.first_query + i].emplace(work.key_begin, work).second);
    };
    for (const auto& track : Follow(plan, blocks.Tracks(shape.kv_heads))) {
      for (const AttentionWork& work : track) note(work, QueryTile(shape.head_dim));
    }
    for (const AttentionWork& work : plan.wide_work) {
      BOOST_REQUIRE(plan.rows.size() > 256 && work.path == 0 && work.earlier_partials < 0);
      note(work, kWideQueryTile);
    }
    wide += plan.wide_work.size();
    for (int row = 0; row < batch.Size(); ++row) {
      ++(plan.rows[row].partial_count == 0 ? whole_rows : split_rows);
      for (const int head : {0, group_size - 1})
        CheckQuery(batch.rows[row], plan.rows[row], window, {shape.head_dim},
                   by_query[row * group_size + head]);
    }
  }
  BOOST_TEST(split_rows > 1000);
  BOOST_TEST(whole_rows > 1000);
  BOOST_TEST(wide > 10U);
  BOOST_TEST(bundles > 100);
}

// The keys that the busiest track reads, over an even share of those that tiles of queries see. A
// branch is quick, and counts half.
double Unevenness(const AttentionShape& shape, int requests, int context, int rows, Kind kind) {
  constexpr AttentionBlocks kBlocks = {264, 0};
  std::mt19937 random(1);
  RaggedRows batch;
  for (int i = 0; i < requests; ++i) AddRequest(batch, context - rows, rows, kind, random);
  const AttentionCapacity capacity(shape, {batch.Size(), batch.Size(), requests, context});
  AttentionPlan plan;
  PlanAttention(batch, shape, 0, capacity, kBlocks, plan);
  CheckCapacity(plan, capacity);
  const int tracks = kBlocks.Tracks(shape.kv_heads);
  double most = 0;
  for (const auto& track : Follow(plan, tracks)) {
    double keys = 0;
    for (const AttentionWork& work : track) {
      const bool is_branch = kind == Kind::kTree && work.query_count <= kSmallQueryTile;
      keys += (work.key_end - work.key_begin) * (is_branch ? 0.5 : 1);
    }
    most = std::max(most, keys);
  }
  const int tiles = CeilDiv(rows * shape.heads / shape.kv_heads, QueryTile(shape.head_dim));
  return (most - 2 * KeySegments{shape.head_dim}.Longest()) * tracks /
         (static_cast<double>(requests) * tiles * context);
}

BOOST_AUTO_TEST_CASE(AnyLoadIsSpreadEvenly) {
  const AttentionShape shape = {
      .heads = 32, .kv_heads = 8, .head_dim = 128, .windows = std::vector(32, 0)};
  for (const int context : {20'000, 50'000, 131'072, 1'000'000}) {
    for (const int requests : {1, 2, 3, 5, 8, 13, 20, 32, 50}) {
      BOOST_TEST_INFO_SCOPE(requests << " requests of " << context << " tokens");
      BOOST_TEST(Unevenness(shape, requests, context, 1, Kind::kText) < 1.1);
      BOOST_TEST(Unevenness(shape, requests, context, 16, Kind::kChain) < 1.35);
      BOOST_TEST(Unevenness(shape, requests, context, 64, Kind::kTree) < 1.35);
    }
  }
}

BOOST_AUTO_TEST_CASE(AHeadsLessRoomStillSpreadsOneLongRequest) {
  const AttentionShape head = {.heads = 32, .kv_heads = 4, .head_dim = 128, .windows = {0}};
  BOOST_TEST(AttentionCapacity(head, kLimits).partial_floats * sizeof(float) < 64U << 20);
  for (const int context : {20'000, 131'072, 1'000'000})
    BOOST_TEST(Unevenness(head, 1, context, 1, Kind::kText) < 1.1);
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
