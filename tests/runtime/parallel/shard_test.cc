#include "runtime/parallel/shard.h"

#include <boost/test/unit_test.hpp>
#include <map>
#include <numeric>

#include "runtime/checkpoint/dummy_checkpoint.h"
#include "runtime/network/builder.h"
#include "tests/support/errors.h"

namespace outrider::test {
namespace {

ModelShape Shape(int heads, int kv_heads) {
  ModelShape shape;
  shape.vocabulary = 1001;
  shape.hidden = 64 * heads;
  shape.intermediate = 176 * heads;
  shape.attention.heads = heads;
  shape.attention.kv_heads = kv_heads;
  shape.attention.head_dim = 64;
  return shape;
}

// One layer's matrices, and then the output head.
std::vector<WeightStack> StacksOf(const ModelShape& shape, const Shard& shard) {
  const auto define = [&](nn::Builder& net) {
    const AttentionShape& heads = shape.attention;
    nn::Value state = net.Input(shape.hidden);
    state = net.Apply(
        nn::Attention{"self_attn", heads.heads, heads.kv_heads, heads.head_dim, shape.hidden},
        state);
    state = net.Apply(nn::GatedMlp{"mlp", shape.intermediate}, state);
    net.Apply(nn::OutputHead{"head", shape.vocabulary}, state);
  };
  nn::Blueprint blueprint = nn::Build(define, {shard});
  blueprint.matrices.push_back(blueprint.tables.front());
  return blueprint.matrices;
}

// For each module, how many ranks hold each block of 8 by 8 of its weights.
std::map<std::string, std::vector<int>> Holders(const ModelShape& shape, int ranks, int step) {
  std::map<std::string, std::vector<int>> holders;
  for (int rank = 0; rank < ranks; ++rank) {
    for (const WeightStack& stack : StacksOf(shape, {rank, ranks, step})) {
      const int width = stack.input_cut.Stored(stack.inputs) / 8;
      for (const auto& [name, outputs, cut] : stack.modules) {
        std::vector<int>& counts = holders[name];
        counts.resize(static_cast<size_t>(CeilDiv(cut.Stored(outputs), 8)) * width);
        for (int row = cut.before; row < cut.before + outputs; row += 8) {
          for (int input = 0; input < stack.inputs; input += 8) {
            ++counts.at(row / 8 * width + (stack.input_cut.before + input) / 8);
          }
        }
      }
    }
  }
  return holders;
}

BOOST_AUTO_TEST_SUITE(shards)

BOOST_AUTO_TEST_CASE(EachWeightIsOnOneRankButForSharedKvHeads) {
  const ModelShape shape = Shape(8, 2);
  const auto whole = Holders(shape, 1, 1);
  for (const int ranks : {2, 4, 8}) {
    for (const int step : {0, 8, 128}) {
      const auto holders = Holders(shape, ranks, step);
      BOOST_TEST(holders.size() == 8U);
      for (const auto& [name, counts] : holders) {
        const bool is_kv = name.ends_with("k_proj") || name.ends_with("v_proj");
        BOOST_TEST((counts == std::vector(whole.at(name).size(), is_kv ? ranks / 2 : 1)),
                   name << " on " << ranks << " ranks, in steps of " << step);
      }
    }
  }
}

BOOST_AUTO_TEST_CASE(InputsAreCutOnlyBetweenAQuantizersGroups) {
  const std::vector<WeightStack> stacks = StacksOf(Shape(8, 2), {1, 2, 128});
  const WeightStack& output = stacks[1];
  const WeightStack& down = stacks[3];
  BOOST_TEST(output.input_cut.before == 256);
  BOOST_TEST(down.inputs == 8 * 176);
  BOOST_TEST(down.modules.front().output_cut.before == 256);
}

BOOST_AUTO_TEST_CASE(ASizeThatDoesNotDivideIsRefusedWithThoseThatDo) {
  CheckError([] { RequireDivides(3, Shape(64, 8), "m"); },
             {"size 3 does not divide m", "sizes that work: 1, 2, 4, 8, 16, 32"});
  CheckError([] { StacksOf(Shape(8, 2), {0, 3}); }, {"3 ranks do not divide the 8 of self_attn"});
  // With 7, some ranks would have a part of the queries of two KV heads.
  BOOST_TEST(RankCountsFor(Shape(28, 4), 64) == (std::vector{1, 2, 4}));
  BOOST_TEST(RankCountsFor(Shape(12, 3), 64) == (std::vector{1, 3, 6, 12}));
  BOOST_TEST(RankCountsFor(Shape(12, 3), 5) == (std::vector{1, 3}));
}

BOOST_AUTO_TEST_CASE(APartOfATensorHasItsValues) {
  std::vector<float> values(24);
  std::iota(values.begin(), values.end(), 0);
  const StoredTensor stored = {"t", DType::kFloat32, {4, 6}, std::as_bytes(std::span(values))};
  const std::vector<float> expected = {8, 9, 14, 15};
  BOOST_TEST(
      std::ranges::equal(stored.Part({1, 2}, {2, 2}).bytes, std::as_bytes(std::span(expected))));
  BOOST_TEST((stored.Part({1, 2}, {0, 6}).bytes.data() == stored.bytes.data() + 6 * sizeof(float)));
  CheckError([&] { stored.Part({3, 2}, {0, 6}); }, {"tensor t of shape [4, 6]"});

  const StoredTensor dummy = MakeDummyCheckpoint(DType::kFloat32, 0)->GetFloats("t", {4, 6});
  const DummyValues part = dummy.Part({1, 2}, {2, 2}).dummy.value();
  for (size_t i = 0; i < expected.size(); ++i) {
    BOOST_TEST(part.At(i) == dummy.dummy.value().At(static_cast<uint64_t>(expected[i])));
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
