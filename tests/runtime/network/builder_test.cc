// What a definition becomes, with no device.
#include "runtime/network/builder.h"

#include <google/protobuf/any.pb.h>

#include <array>
#include <boost/test/unit_test.hpp>

#include "runtime/models/model_blueprint.h"
#include "runtime/network/program.h"
#include "tests/support/errors.h"

namespace outrider::test {
namespace {

nn::Program LlamaProgram(int layers, const std::vector<int>& taps = {}) {
  const std::string overrides = R"({"num_hidden_layers": )" + std::to_string(layers) + "}";
  return nn::Compile(ReadModelBlueprint(TINY_MODEL, overrides, {.taps = taps}));
}

template <typename Kind>
int64_t CountOf(const std::vector<nn::Operation>& steps) {
  return std::ranges::count_if(steps, &nn::Operation::Is<Kind>);
}

BOOST_AUTO_TEST_SUITE(builder)

BOOST_AUTO_TEST_CASE(ALlamaLayerIsNineOperationsAndTakesNoBuffersOfItsOwn) {
  const nn::Program deep = LlamaProgram(30);
  // The embedding and the final norm are the others.
  BOOST_TEST(deep.passes.front().size() == 30U * 9 + 2);
  BOOST_TEST(deep.buffers.size() == LlamaProgram(2).buffers.size());
}

BOOST_AUTO_TEST_CASE(ATapCostsABufferAndNoCopy) {
  const nn::Program plain = LlamaProgram(9);
  const nn::Program tapped = LlamaProgram(9, {1, 4, 4, 7});
  BOOST_TEST(tapped.passes.front().size() == plain.passes.front().size());
  BOOST_TEST(tapped.buffers.size() == plain.buffers.size() + 3);
}

BOOST_AUTO_TEST_CASE(APassThatWantsNothingOnlyStoresKv) {
  const auto define = [](nn::Builder& net) {
    const nn::Value in = net.Input(64);
    nn::Attention attention = {"attention", 2, 1, 64, 64};
    attention.separate_queries = true;
    const nn::Value out = net.Apply(nn::GatedMlp{"mlp", 256}, net.Apply(attention, in));
    net.AddPass({{in}, {}, 100});
    net.AddPass({{in}, {out}, 3});
  };
  const nn::Program program = nn::Compile(nn::Build(define, {}));
  BOOST_TEST(program.passes[0].size() == 2U);
  BOOST_TEST(CountOf<nn::op::StoreKv>(program.passes[0]) == 1);
  BOOST_TEST(CountOf<nn::op::Multiply>(program.passes[1]) == 5);
  const auto gate_up = std::ranges::find(program.buffers, 512, &nn::Buffer::columns);
  BOOST_TEST(gate_up->rows == 3);
}

BOOST_AUTO_TEST_CASE(LayersShareAPoolUnlessMoreThanTheirWindowsDiffers) {
  const auto define = [](nn::Builder& net) {
    nn::Attention attention = {"attention", 2, 1, 64, 64};
    const nn::Value in = net.Input(64);
    for (const auto& [window, scale] : {std::pair{0, 0.0F}, {5, 1.0F}, {7, 0.0F}}) {
      attention.window = window;
      attention.scale = scale;
      net.Apply(attention, in);
    }
  };
  const nn::Blueprint blueprint = nn::Build(define, {});
  BOOST_TEST_REQUIRE(blueprint.caches.size() == 2U);
  BOOST_TEST(blueprint.caches[0].windows == (std::vector{0, 7}));
  BOOST_TEST(blueprint.summary.attention.windows == (std::vector{0, 5, 7}));
}

BOOST_AUTO_TEST_CASE(MistakesAreNamed) {
  const auto refused = [](std::string_view cause, const auto& use) {
    const auto define = [&](nn::Builder& net) { use(net, net.Input(16)); };
    CheckError([&] { nn::Compile(nn::Build(define, {})); }, {cause});
  };
  using Net = nn::Builder;
  refused("cannot add 8 columns to 16", [](Net& net, auto in) { net.Add(in, net.Input(8)); });
  refused("unset", [](Net& net, auto in) { net.Add(in, {-1, 16}); });
  refused("cannot take 16 columns", [](Net& net, auto in) { net.Columns(in, 8, 16); });
  refused("a: kv_heads must be at least 1",
          [](Net& net, auto in) { net.Apply(nn::Attention{"a", 2, 0, 64, 16}, in); });
  refused("hold the 5 pairs", [](Net& net, auto in) {
    net.Apply(nn::Attention{"a", 2, 1, 8, 16, {{1, 1, 1, 1, 1}}}, in);
  });
  refused("with no target", [](Net& net, auto in) { net.TargetLayer("a.", in); });
  refused("logits can only be wanted", [](Net& net, auto in) {
    net.Apply(nn::RmsNorm{"n"}, net.Apply(nn::OutputHead{"h", 16}, in));
  });
  refused("needs an earlier embedding",
          [](Net& net, auto in) { net.Apply(nn::OutputHead{"h", 16, true}, in); });
  refused("cannot multiply 16 columns by 8",
          [](Net& net, auto in) { net.Apply(nn::Squash{}, in, net.Input(8)); });
  refused("c: 16 shifts are not",
          [](Net& net, auto in) { net.Apply(nn::Convolution{"c", 2, 4, 8}, in, in); });
  refused("no set 1 among 1",
          [](Net& net, auto in) { net.Apply(nn::Convolution{"c", 1, 1, 8, 1, 1}, in, in); });
  refused("must be a network's last", [](Net& net, auto in) {
    for (const char* module : {"", "h"})
      net.Apply(nn::OutputHead{.module = module, .vocabulary = 8, .dropped_rows = 8}, in);
  });
  const google::protobuf::Any quantizer;
  refused("must be a network's last", [&](Net& net, auto in) {
    for (const char* module : {"g", "h"})
      net.Apply(nn::OutputHead{.module = module, .vocabulary = 8, .quantizer = &quantizer}, in);
  });
  refused("max_rows", [](Net& net, auto in) { net.AddPass({{in}, {in}}); });
  refused("not given",
          [](Net& net, auto in) { net.AddPass({{}, {net.Apply(nn::RmsNorm{"n"}, in)}, 1}); });
  refused("only a part", [](Net& net, auto in) {
    const nn::Value normed = net.Apply(nn::RmsNorm{"n"}, in);
    net.AddPass({{in, net.Columns(normed, 0, 8)}, {normed}, 1});
  });
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
