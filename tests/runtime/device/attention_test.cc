#include "outrider/attention.h"

#include <algorithm>
#include <boost/test/unit_test.hpp>
#include <cmath>
#include <functional>
#include <numeric>
#include <random>
#include <vector>

#include "tests/runtime/device/attention_rig.h"
#include "tests/runtime/device/each_device.h"
#include "tests/support/errors.h"

namespace outrider::test {
namespace {

// Where the tokens of unrelated texts start.
constexpr int kOtherText = 10'000;

std::vector<AttentionCase> FewCases() {
  return {
      {.heads = 3, .kv_heads = 1, .head_dim = 64, .windows = {0, 100}, .sinks = true},
      {.heads = 2, .kv_heads = 2, .head_dim = 128, .windows = {300, 0}, .bias = true, .norm = true},
      {.heads = 3, .kv_heads = 1, .head_dim = 256, .norm = true, .gates = true, .pairs = 32}};
}

std::vector<AttentionCase> ManyCases(Device& device) {
  std::vector<AttentionCase> cases = FewCases();
  cases.insert(
      cases.end(),
      {{.heads = 8, .kv_heads = 2, .head_dim = 64, .norm = true, .rope_scale = 1.125F},
       {.heads = 6,
        .kv_heads = 2,
        .head_dim = 64,
        .bias = true,
        .rope_scale = 1.125F,
        .gates = true,
        .pairs = 7},
       {.heads = 7, .kv_heads = 1, .head_dim = 128, .bias = true},
       {.heads = 3, .kv_heads = 1, .head_dim = 256, .windows = {0, 90}, .norm = true},
       {.heads = 2, .kv_heads = 1, .head_dim = 64, .scale = 0.03F},
       {.heads = 2,
        .kv_heads = 1,
        .head_dim = 512,
        .windows = {0, 70},
        .norm = true,
        .sinks = true},
       // Scores lie so far apart that a softmax must keep rescaling its sums.
       {.heads = 2, .kv_heads = 1, .head_dim = 128, .scale = 0.5F, .sinks = true},
       {.heads = 2, .kv_heads = 2, .head_dim = 64, .windows = {1, 7, 64}},
       {.heads = 6, .kv_heads = 2, .head_dim = 64, .windows = {0, 257}, .counting = true},
       {.heads = 4, .kv_heads = 1, .head_dim = 128, .windows = {0, 16}, .counting = true}});
  if (device.Kind() == DeviceKind::kCpu) {
    cases.insert(cases.end(), {{.heads = 16, .kv_heads = 1, .head_dim = 8, .bias = true},
                               {.heads = 4, .kv_heads = 2, .head_dim = 24, .norm = true},
                               {.heads = 5, .kv_heads = 1, .head_dim = 88, .windows = {130}}});
  } else {
    cases.insert(cases.end(), {{.heads = 16, .kv_heads = 1, .head_dim = 64},
                               {.heads = 18, .kv_heads = 1, .head_dim = 512, .counting = true},
                               {.heads = 32, .kv_heads = 8, .head_dim = 128}});
  }
  return cases;
}

void ForEachRig(Device& device, const std::vector<AttentionCase>& cases,
                const std::function<void(AttentionRig&)>& body) {
  for (const AttentionCase& setup : cases) {
    BOOST_TEST_INFO_SCOPE(setup);
    AttentionRig rig(device, setup);
    body(rig);
  }
}

// Fills a new request with `length` tokens, and leaves room for `room` more.
std::vector<PageId> StartRequest(AttentionRig& rig, int length, int room, int text = 0) {
  std::vector<PageId> pages = rig.TakePages(length + room);
  rig.Fill(TextRows(pages, 0, length, text));
  return pages;
}

// A random tree, in which the nodes `path` continue text 0 and all others hold other tokens.
struct PlantedTree {
  PlantedTree(const std::vector<PageId>& pages, int start, int nodes, int depth) {
    std::mt19937 random(start + nodes);
    std::vector<int> parents(nodes, -1);
    std::vector<int> tokens(nodes, start);
    for (int node = 1; node < nodes; ++node) {
      const int missing = depth - static_cast<int>(path.size());
      const bool last = node == nodes - 1;
      const bool on_path = last || static_cast<int>(random() % (nodes - 1 - node)) < missing - 1;
      parents[node] = on_path ? path.back() : static_cast<int>(random() % node);
      tokens[node] = on_path ? start + static_cast<int>(path.size()) : kOtherText + node;
      if (on_path) path.push_back(node);
    }
    group = TreeRows(pages, start, parents, tokens);
  }

  // From the root to the last node.
  std::vector<int> path{0};
  TestGroup group;
};

HostMatrix Pick(const HostMatrix& results, int first, const std::vector<int>& rows) {
  HostMatrix picked;
  for (const int row : rows) picked.AddRow(results[first + row]);
  return picked;
}

// Runs a group alone, and in the middle of many other requests.
class Crowd {
 public:
  explicit Crowd(AttentionRig& rig) : rig_(rig) {
    for (int i = 0; i < 30; ++i) {
      const int length = i == 20 ? 600 : 3 * i;
      const int rows = i == 3 ? 37 : 1 + i % 2;
      others_.push_back(
          TextRows(StartRequest(rig, length, rows, kOtherText), length, length + rows, kOtherText));
      if (i < kPlace) rows_before_ += rows;
    }
  }

  void Check(const std::string& what, const TestGroup& group, const std::vector<int>& rows,
             const HostMatrix& expected) {
    CheckIdentical(what + " alone", Pick(rig_.Run({group}), 0, rows), expected);
    TestPass pass = others_;
    pass.insert(pass.begin() + kPlace, group);
    CheckIdentical(what + " in a crowd", Pick(rig_.Run(pass), rows_before_, rows), expected);
  }

 private:
  static constexpr int kPlace = 11;

  AttentionRig& rig_;
  TestPass others_;
  int rows_before_ = 0;
};

HostMatrix PrefillInChunks(AttentionRig& rig, int length, int chunk) {
  const std::vector<PageId> pages = rig.TakePages(length);
  HostMatrix results;
  for (int begin = 0; begin < length; begin += chunk) {
    const HostMatrix part = rig.Run({TextRows(pages, begin, std::min(length, begin + chunk))});
    for (int row = 0; row < part.rows; ++row) results.AddRow(part[row]);
  }
  return results;
}

BOOST_AUTO_TEST_SUITE(attention)

DEVICE_TEST_CASE(PrefillMatchesTheReference) {
  ForEachRig(device, ManyCases(device), [](AttentionRig& rig) {
    const std::vector<PageId> pages = rig.TakePages(1100);
    rig.RunAndCheck({TextRows(pages, 0, 140)});
    rig.Fill(TextRows(pages, 140, 1030));
    for (const int begin : {245, 505, 1015}) {
      BOOST_TEST_INFO_SCOPE("a chunk from " << begin);
      rig.RunAndCheck({TextRows(pages, begin, begin + 19)});
    }
  });
}

DEVICE_TEST_CASE(DecodingMatchesTheReference) {
  ForEachRig(device, ManyCases(device), [](AttentionRig& rig) {
    const std::vector<PageId> pages = StartRequest(rig, AttentionRig::kContext, 0);
    for (const int keys : {1, 2, 15, 16, 17, 63, 64, 65, 127, 128, 129, 255, 256, 257, 511, 512,
                           513, 1025, AttentionRig::kContext}) {
      BOOST_TEST_INFO_SCOPE(keys << " keys");
      rig.RunAndCheck({TextRows({pages.begin(), pages.begin() + PagesFor(keys)}, keys - 1, keys)});
    }
  });
}

DEVICE_TEST_CASE(RaggedRequestsAndTreesMatchTheReference) {
  ForEachRig(device, ManyCases(device), [](AttentionRig& rig) {
    TestPass pass;
    for (const auto& [length, rows] :
         {std::pair{0, 1}, {520, 1}, {0, 37}, {15, 2}, {250, 9}, {63, 1}}) {
      const int text = kOtherText * static_cast<int>(pass.size());
      pass.push_back(TextRows(StartRequest(rig, length, rows, text), length, length + rows, text));
    }
    for (const auto& [start, nodes] : {std::pair{0, 6}, {59, 64}, {253, 13}}) {
      pass.insert(pass.begin() + 2,
                  PlantedTree(StartRequest(rig, start, nodes), start, nodes, 5).group);
    }
    rig.RunAndCheck(pass);
  });
}

DEVICE_TEST_CASE(ABlockMaySeeItsLaterRows) {
  ForEachRig(device, ManyCases(device), [](AttentionRig& rig) {
    TestPass pass;
    for (const auto& [start, size] : {std::pair{0, 64}, {250, 11}}) {
      pass.push_back(TextRows(StartRequest(rig, start, size), start, start + size));
      for (TestRow& row : pass.back().rows) {
        row.row.block_start = start;
        row.row.mask = ~uint64_t{0} >> (64 - size);
      }
    }
    rig.RunAndCheck(pass);
  });
}

DEVICE_TEST_CASE(RotationFollowsThePositionAndNotTheEntry) {
  ForEachRig(device, FewCases(), [](AttentionRig& rig) {
    TestGroup group = TextRows(rig.TakePages(20), 0, 20);
    for (TestRow& row : group.rows) row.row.position = 131'000 + 3 * row.row.entry;
    rig.RunAndCheck({group});
  });
}

DEVICE_TEST_CASE(ChunkingChangesNothing) {
  ForEachRig(device, FewCases(), [](AttentionRig& rig) {
    const HostMatrix expected = PrefillInChunks(rig, 530, AttentionRig::kMaxRows);
    for (const int chunk : {7, 129}) {
      CheckIdentical(fmt::format("chunks of {}", chunk), PrefillInChunks(rig, 530, chunk),
                     expected);
    }
  });
}

DEVICE_TEST_CASE(APositionIsIdenticalAsPrefillDecodeChainAndTree) {
  ForEachRig(
      device, device.Kind() == DeviceKind::kCpu ? FewCases() : ManyCases(device),
      [](AttentionRig& rig) {
        constexpr int kDepth = 9;
        std::vector<int> chain(kDepth);
        std::iota(chain.begin(), chain.end(), 0);
        const HostMatrix prefill = PrefillInChunks(rig, 1040, 300);
        const std::vector<PageId> pages = rig.TakePages(1100);
        Crowd crowd(rig);
        int filled = 0;
        for (const int start : {0, 12, 40, 60, 230, 251, 256, 508, 1020}) {
          BOOST_TEST_INFO_SCOPE("after " << start << " tokens");
          rig.Fill(TextRows(pages, std::exchange(filled, start), start));
          const HostMatrix expected = prefill.Rows(start, kDepth);
          for (const int nodes : {kMaxDraftNodes, 14}) {
            const PlantedTree tree(pages, start, nodes, kDepth);
            crowd.Check(fmt::format("a tree of {}", nodes), tree.group, tree.path, expected);
          }
          crowd.Check("a chain", PlantedTree(pages, start, kDepth, kDepth).group, chain, expected);
          crowd.Check("a decode row", TextRows(pages, start, start + 1), {0}, expected.Rows(0, 1));
          for (int i = 1; i < kDepth; ++i) {
            CheckIdentical(fmt::format("decode row {}", i),
                           rig.Run({TextRows(pages, start + i, start + i + 1)}),
                           expected.Rows(i, 1));
          }
        }
      });
}

// A tree that grows level by level: its later rows see entries of the block that an earlier pass
// wrote.
DEVICE_TEST_CASE(NodesAreIdenticalInSeparatePasses) {
  ForEachRig(device, FewCases(), [](AttentionRig& rig) {
    const TestGroup whole = PlantedTree(StartRequest(rig, 250, 24), 250, 24, 9).group;
    const HostMatrix expected = rig.Run({whole});
    rig.Poison(whole.pages, 250, 274);
    for (int first = 0; first < 24; first += 4) {
      const TestGroup level{whole.pages,
                            {whole.rows.begin() + first, whole.rows.begin() + first + 4}};
      CheckIdentical(fmt::format("nodes from {}", first), rig.Run({level}),
                     expected.Rows(first, 4));
    }
  });
}

DEVICE_TEST_CASE(MasksMayComeFromTheDevice) {
  ForEachRig(device, FewCases(), [](AttentionRig& rig) {
    for (const int start : {3, 250, 600}) {
      BOOST_TEST_INFO_SCOPE("after " << start << " tokens");
      const TestGroup tree = PlantedTree(StartRequest(rig, start, 64), start, 64, 9).group;
      const HostMatrix expected = rig.Run({tree});
      TestGroup stand_ins = tree;
      TestGroup unfit = tree;
      for (int node = 0; node < 64; ++node) {
        const uint64_t mask = tree.rows[node].row.mask;
        const uint64_t own = uint64_t{1} << node;
        stand_ins.rows[node].row.mask = own | ((uint64_t{1} << (std::popcount(mask) - 1)) - 1);
        stand_ins.rows[node].device_mask = mask;
        unfit.rows[node].device_mask = node % 2 == 0 ? mask << 1 : mask ^ own;
      }
      CheckIdentical("masks from the device", rig.Run({stand_ins}), expected);
      CheckIdentical("masks that are ignored", rig.Run({unfit}), expected);
    }
  });
}

DEVICE_TEST_CASE(NanInUnseenEntriesChangesNothing) {
  ForEachRig(device, FewCases(), [](AttentionRig& rig) {
    const HostMatrix prefill = PrefillInChunks(rig, 270, 270);
    const std::vector<PageId> pages = rig.TakePages(400);
    const TestGroup nan_request{rig.TakePages(1), {{CausalRow(0), kNanToken}}};
    for (const int start : {0, 13, 61, 253}) {
      BOOST_TEST_INFO_SCOPE("after " << start << " tokens");
      rig.Fill(TextRows(pages, 0, start));
      for (const int rows : {1, 6}) {
        rig.Poison(pages, start, 400);
        const HostMatrix results = rig.Run({nan_request, TextRows(pages, start, start + rows)});
        CheckIdentical("rows before NaN", results.Rows(1, rows), prefill.Rows(start, rows));
      }
      rig.Poison(pages, start, 400);
      const PlantedTree tree(pages, start, 40, 6);
      TestGroup path{pages};
      for (const int node : tree.path) path.rows.push_back(tree.group.rows[node]);
      CheckIdentical("a path between NaN", rig.Run({path}), prefill.Rows(start, 6));
    }
  });
}

DEVICE_TEST_CASE(AnOverflowShowsInJustTheRowsThatSeeIt) {
  ForEachRig(device, FewCases(), [](AttentionRig& rig) {
    TestGroup text = TextRows(rig.TakePages(40), 0, 40);
    const HostMatrix sound = rig.Run({text});
    for (const int token : {kInfiniteKeyToken, kInfiniteValueToken}) {
      text.rows[20].token = token;
      const HostMatrix results = rig.Run({text});
      CheckIdentical("the rows before it", results.Rows(0, 20), sound.Rows(0, 20));
      for (int row = 20; row < 40; ++row) {
        BOOST_TEST(std::ranges::any_of(results[row], [](float x) { return !std::isfinite(x); }),
                   "row " << row << " hides token " << token);
      }
    }
  });
}

DEVICE_TEST_CASE(NanBeforeTheWindowChangesNothing) {
  ForEachRig(device, {{.heads = 4, .kv_heads = 1, .head_dim = 64, .windows = {50}}},
             [](AttentionRig& rig) {
               const std::vector<PageId> pages = StartRequest(rig, 300, 5);
               const HostMatrix expected = rig.Run({TextRows(pages, 300, 305)});
               rig.Poison(pages, 0, 251);
               CheckIdentical("the rows", rig.Run({TextRows(pages, 300, 305)}), expected);
             });
}

DEVICE_TEST_CASE(AMovedPathContinuesAsPlainText) {
  ForEachRig(device, FewCases(), [](AttentionRig& rig) {
    const HostMatrix prefill = PrefillInChunks(rig, 270, 270);
    for (const auto& [start, nodes] : {std::pair{10, 11}, {250, 64}}) {
      const std::vector<PageId> pages = StartRequest(rig, start, nodes);
      const PlantedTree tree(pages, start, nodes, 9);
      rig.Run({tree.group});
      std::vector<KvMove> moves(9);
      for (int i = 0; i < 9; ++i) {
        moves[i] = {PoolIndex(pages, start + tree.path[i]), PoolIndex(pages, start + i)};
      }
      rig.Move(moves);
      CheckIdentical(fmt::format("the row after a tree at {}", start),
                     rig.Run({TextRows(pages, start + 9, start + 10)}), prefill.Rows(start + 9, 1));
    }
  });
}

DEVICE_TEST_CASE(MovesHappenOneAfterAnother) {
  ForEachRig(device, FewCases(), [](AttentionRig& rig) {
    const std::vector<PageId> pages = StartRequest(rig, 20, 1);
    // The first half carries one token along, and the second shifts each down by one.
    std::vector<KvMove> moves;
    for (int i = 0; i < 9; ++i) {
      moves.push_back({PoolIndex(pages, i), PoolIndex(pages, i + 1)});
      moves.push_back({PoolIndex(pages, 11 + i), PoolIndex(pages, 10 + i)});
    }
    rig.Move(moves);
    rig.Move({});
    rig.RunAndCheck({TextRows(pages, 20, 21)});
  });
}

DEVICE_TEST_CASE(ReplayFollowsEachPreparedPass) {
  ForEachRig(device, FewCases(), [](AttentionRig& rig) {
    const std::vector<PageId> first = StartRequest(rig, 1100, 0);
    const std::vector<PageId> second = StartRequest(rig, 300, 0, kOtherText);
    // Passes of one size share a recording, though their requests and lengths differ.
    for (const int rows : {2, 7, 100}) {
      const std::vector<TestPass> passes{
          {TextRows(first, 0, rows)},
          {TextRows(second, 290, 291, kOtherText), TextRows(first, 1000, 999 + rows)},
          {TextRows(second, 200, 200 + rows, kOtherText)}};
      for (size_t i = 0; i < passes.size(); ++i) {
        const HostMatrix replayed = rig.Replay(passes[i]);
        CheckIdentical(fmt::format("pass {} of {} rows", i, rows), replayed, rig.Run(passes[i]));
      }
    }
  });
}

DEVICE_TEST_CASE(PassesOutsideTheLimitsAreRefused) {
  AttentionRig rig(device, FewCases()[0]);
  const std::vector<PageId> pages = rig.TakePages(AttentionRig::kContext);
  const int too_many = device.RowBucket(AttentionRig::kMaxRows) + 1;
  CheckError([&] { rig.Run({TextRows(pages, 0, too_many)}); }, {"exceeds"});
  CheckError([&] { rig.Run(TestPass(AttentionRig::kMaxRequests + 1, TextRows(pages, 0, 1))); },
             {"exceeds"});
  CheckError([&] { rig.Run({TextRows({1, AttentionRig::kPages}, 0, 1)}); }, {"page"});
  CheckError([&] { rig.Run({{{1}, {{{.block_start = 15, .mask = 2}}}}}); }, {"outside"});
  rig.RunAndCheck({TextRows(pages, 0, 3)});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
