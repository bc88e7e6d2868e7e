// Attention over KV in FP8.
#include <algorithm>
#include <boost/test/unit_test.hpp>
#include <cmath>
#include <functional>
#include <vector>

#include "tests/runtime/device/attention_rig.h"
#include "tests/runtime/device/each_device.h"
#include "tests/support/errors.h"

namespace outrider::test {
namespace {

// Elements are up to about 3 in size. A scale of 0.003 saturates many, and one of 70 makes many
// subnormal.
std::vector<AttentionCase> Fp8Cases(const Device& device) {
  std::vector<AttentionCase> cases = {
      {.heads = 3,
       .kv_heads = 1,
       .head_dim = 64,
       .windows = {0, 100},
       .fp8_scales = {{0.013F, 0.37F}, {70, 0.003F}},
       .sinks = true},
      {.heads = 2,
       .kv_heads = 1,
       .head_dim = 256,
       .fp8_scales = {{0.1F, 5}},
       .gates = true,
       .pairs = 32},
      {.heads = 2, .kv_heads = 1, .head_dim = 512, .windows = {150}, .fp8_scales = {{0.1F, 5}}},
      {.heads = 8,
       .kv_heads = 2,
       .head_dim = 128,
       .windows = {300, 0},
       .bias = true,
       .norm = true,
       .fp8_scales = {{0.003F, 70}, {1, 1}}},
      {.heads = 2,
       .kv_heads = 2,
       .head_dim = 64,
       .windows = {257},
       .counting = true,
       .fp8_scales = {{3, 0.3F}}}};
  if (device.Kind() == DeviceKind::kCpu) {
    cases.push_back({.heads = 2, .kv_heads = 1, .head_dim = 24, .fp8_scales = {{0.1F, 5}}});
  } else {
    cases.push_back({.heads = 3, .kv_heads = 1, .head_dim = 256, .fp8_scales = {{0.1F, 5}}});
  }
  return cases;
}

void ForEachFp8Rig(Device& device, const std::function<void(AttentionRig&)>& body) {
  for (const AttentionCase& setup : Fp8Cases(device)) {
    BOOST_TEST_INFO_SCOPE(setup);
    AttentionRig rig(device, setup);
    body(rig);
  }
}

// Its even nodes continue text 0 from `start`, and each has an odd sibling with another token.
TestGroup CombRows(const std::vector<PageId>& pages, int start, int depth) {
  std::vector<int> parents = {-1};
  std::vector<int> tokens = {start};
  for (int level = 1; level < depth; ++level) {
    parents.insert(parents.end(), 2, 2 * (level - 1));
    tokens.insert(tokens.end(), {50'000 + level, start + level});
  }
  return TreeRows(pages, start, parents, tokens);
}

BOOST_AUTO_TEST_SUITE(fp8_attention)

DEVICE_TEST_CASE(Fp8MatchesAReferenceOfTheQuantizedValues) {
  ForEachFp8Rig(device, [](AttentionRig& rig) {
    const std::vector<PageId> pages = rig.TakePages(1100);
    rig.RunAndCheck({TextRows(pages, 0, 140)});
    rig.Fill(TextRows(pages, 140, 1030));
    rig.RunAndCheck({TextRows(pages, 505, 524)});
    for (const int keys : {1, 17, 256, 257, 1025}) {
      BOOST_TEST_INFO_SCOPE(keys << " keys");
      rig.RunAndCheck({TextRows(pages, keys - 1, keys)});
    }
    rig.RunAndCheck({TextRows(rig.TakePages(37), 0, 37, 9000), CombRows(pages, 1020, 7)});
  });
}

DEVICE_TEST_CASE(Fp8IsIdenticalAsPrefillDecodeChainAndTree) {
  ForEachFp8Rig(device, [](AttentionRig& rig) {
    const std::vector<PageId> whole = rig.TakePages(560);
    HostMatrix prefill = rig.Run({TextRows(whole, 0, 300)});
    const HostMatrix rest = rig.Run({TextRows(whole, 300, 560)});
    for (int row = 0; row < rest.rows; ++row) prefill.AddRow(rest[row]);

    const std::vector<PageId> pages = rig.TakePages(600);
    const TestGroup neighbour = TextRows(rig.TakePages(21), 0, 21, 9000);
    for (const int start : {0, 40, 251, 508}) {
      BOOST_TEST_INFO_SCOPE("after " << start << " tokens");
      rig.Fill(TextRows(pages, 0, start));
      for (const int rows : {1, 6}) {
        rig.Poison(pages, start, 600);
        CheckIdentical("a decode row or a chain", rig.Run({TextRows(pages, start, start + rows)}),
                       prefill.Rows(start, rows));
      }
      for (const int depth : {4, 32}) {
        const HostMatrix tree = rig.Run({neighbour, CombRows(pages, start, depth)});
        HostMatrix path;
        for (int level = 0; level < depth; ++level) path.AddRow(tree[21 + 2 * level]);
        CheckIdentical("a tree's path", path, prefill.Rows(start, depth));
      }
      std::vector<KvMove> moves(32);
      for (int level = 0; level < 32; ++level) {
        moves[level] = {PoolIndex(pages, start + 2 * level), PoolIndex(pages, start + level)};
      }
      rig.Move(moves);
      CheckIdentical("the row after the moved path",
                     rig.Replay({TextRows(pages, start + 32, start + 33)}),
                     prefill.Rows(start + 32, 1));
    }
  });
}

DEVICE_TEST_CASE(Fp8DoesNotSaturateWhatIsNotFinite) {
  ForEachFp8Rig(device, [](AttentionRig& rig) {
    TestGroup text = TextRows(rig.TakePages(40), 0, 40);
    const HostMatrix sound = rig.Run({text});
    for (const int token : {kNanToken, kInfiniteKeyToken, kInfiniteValueToken}) {
      text.rows[20].token = token;
      const HostMatrix results = rig.Run({text});
      CheckIdentical("the rows before it", results.Rows(0, 20), sound.Rows(0, 20));
      for (int row = 20; row < 40; ++row) {
        BOOST_TEST(std::ranges::any_of(results[row], [](float x) { return std::isnan(x); }),
                   "row " << row << " hides token " << token);
      }
    }
  });
}

DEVICE_TEST_CASE(Fp8SavesAllButOneByteOfEachElement) {
  const auto allocated = [&](const std::vector<KvScales>& scales) {
    const size_t before = device.Memory().allocated_bytes;
    const AttentionRig rig(device,
                           {.heads = 2, .kv_heads = 1, .head_dim = 64, .fp8_scales = scales});
    return static_cast<double>(device.Memory().allocated_bytes - before);
  };
  const double elements = AttentionRig::kPages * kPageTokens * 2 * 64;
  const double saved = (allocated({}) - allocated({{1, 1}})) / elements;
  BOOST_TEST(std::abs(saved - (SizeOf(device.ActivationType()) - 1)) < 0.05);
}

DEVICE_TEST_CASE(UnfitFp8ScalesAreRefused) {
  const std::vector<std::vector<KvScales>> cases = {
      {{1, 1}, {1, 1}}, {{0, 1}}, {{1, -2}}, {{NAN, 1}}};
  for (const std::vector<KvScales>& scales : cases) {
    const AttentionCase setup = {.heads = 1, .kv_heads = 1, .head_dim = 64, .fp8_scales = scales};
    CheckError([&] { const AttentionRig rig(device, setup); }, {"FP8 scales"});
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
