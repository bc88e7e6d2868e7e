// A plugin's networks, on each device and under a GPU's rules on the CPU.
#include "outrider/network.h"

#include <fmt/core.h>

#include <array>
#include <boost/test/unit_test.hpp>
#include <cmath>
#include <numeric>
#include <random>

#include "outrider/context.h"
#include "outrider/operations.h"
#include "runtime/float_formats.h"
#include "tests/support/device_data.h"
#include "tests/support/errors.h"
#include "tests/support/graph_device.h"
#include "tests/support/loaded_model.h"
#include "tests/support/test_device.h"

namespace outrider::test {
namespace {

constexpr PassLimits kPassLimits = {.rows = 21, .logit_rows = 21, .requests = 2, .context = 32};
constexpr std::array<PageId, 2> kTextPages = {2, 1};
// The tiny model's.
constexpr int kWidth = 64;
constexpr int kTokens = 259;

// A dummy target, and what a plugin is created with.
struct NetworkRig {
  explicit NetworkRig(Device& on, const std::string& overrides = "")
      : device(on),
        spec(on.Kind(), on.ActivationType()),
        source(OpenTarget(overrides)),
        target(source.Load(device, {kPassLimits, 3, {1}})),
        sampler(device.Ops().MakeSampler(1, kTokens)),
        context{{{kPassLimits, 1}, spec.kind, spec.activation_type, source, models, spec},
                device,
                *target,
                *sampler,
                3},
        tokens(device, kPassLimits.rows) {
    std::vector<TokenId> text(tokens.Size());
    std::iota(text.begin(), text.end(), 40);
    tokens.Upload(text);
  }

  ModelSource& OpenTarget(const std::string& overrides) {
    const ModelConfig config = ModelAt(TINY_MODEL, ModelConfig::DUMMY);
    models.Override(config, overrides);
    return models.Open(config);
  }

  static RaggedRows Text(int length) {
    RaggedRows rows;
    rows.BeginGroup(kTextPages, 0);
    for (int position = 0; position < length; ++position) rows.Add(CausalRow(position));
    return rows;
  }

  Device& device;
  DeviceSpec spec;
  ModelLibrary models{{}, {}};
  ModelSource& source;
  std::unique_ptr<Model> target;
  std::unique_ptr<Sampler> sampler;
  CreateContext context;
  DeviceArray<TokenId> tokens;
};

// Every kind of block and of plumbing, on values that are picked at random. Returns all of them.
std::vector<nn::Value> RandomValues(nn::Builder& net, int seed) {
  std::mt19937 random(seed);
  std::vector<nn::Value> values = {net.Input(kWidth)};
  // Mostly the newest, as in real networks.
  const auto pick = [&] {
    return random() % 3 > 0 ? values.back() : values[random() % values.size()];
  };
  const auto next = [&](const std::string& name) -> nn::Value {
    const nn::Value a = pick();
    const nn::Value b = values[random() % values.size()];
    switch (random() % 12) {
      case 0:
        return net.Embed({random() % 2 == 0 ? "" : name, kTokens, kWidth, 2});
      case 1:
        return net.Apply(nn::Attention{name, 2, 1, 32, kWidth}, a);
      case 2:
        return net.Apply(nn::GatedMlp{name, kWidth, nn::Activation::kGeluTanh, true}, a);
      case 3:
        return net.Apply(nn::Scale{0.5F}, a);
      case 4:
        return net.Apply(nn::Projection{name, kWidth}, net.Concatenate(std::array{a, b}));
      case 5:
        return net.Columns(net.Concatenate(std::array{b, a}), kWidth / 2, kWidth);
      case 6:
      case 7:
        return net.Add(b, a);
      case 8:
        return net.Apply(nn::Squash{nn::Curve::kTanh}, a, b);
      case 9:
        return net.Apply(nn::Convolution{name, 2, 4, 5, 2, 1}, a, b);
      default:
        return net.Apply(nn::RmsNorm{name + "norm"}, a);
    }
  };
  while (values.size() < 16) values.push_back(next(fmt::format("block{}", values.size())));
  return values;
}

// The logits and the last value of a random network. No value gives way to another if all are kept.
std::vector<HostMatrix> RunRandom(NetworkRig& rig, int seed, int rows, bool keeps_all) {
  std::vector<nn::Value> values;
  nn::Value logits;
  const auto define = [&](nn::Builder& net) {
    values = RandomValues(net, seed);
    logits = net.Apply(nn::OutputHead{seed % 2 == 0 ? "" : "head", kTokens}, values[12]);
    nn::Pass pass = {{values.front()}, keeps_all ? values : std::vector{values.back()}, 21};
    pass.wanted.push_back(logits);
    net.AddPass(pass);
  };
  const auto network = rig.source.LoadNetwork(define, rig.context);
  // The run before leaves its own values in every buffer.
  for (const int length : {kPassLimits.rows - 2, rows}) {
    rig.target->Embed(rig.tokens.Data() + 2, network->View(values.front(), length));
    network->Run(0, NetworkRig::Text(length), rig.tokens.Data());
  }
  return {DownloadMatrix(rig.device, network->View(logits, rows)),
          DownloadMatrix(rig.device, network->View(values.back(), rows))};
}

void CheckSameResults(const std::vector<HostMatrix>& actual,
                      const std::vector<HostMatrix>& expected) {
  for (size_t i = 0; i < expected.size(); ++i) CheckIdentical("a result", actual[i], expected[i]);
}

BOOST_AUTO_TEST_SUITE(networks)

BOOST_AUTO_TEST_CASE(SharingBuffersAndFusingSumsChangesNoBit) {
  for (const auto& device : TestDevices()) {
    NetworkRig rig(*device);
    for (int seed = 0; seed < 60; ++seed) {
      BOOST_TEST_INFO_SCOPE("seed " << seed);
      CheckSameResults(RunRandom(rig, seed, 11, false), RunRandom(rig, seed, 11, true));
    }
  }
}

BOOST_AUTO_TEST_CASE(PaddingAndGraphsChangeNoBit) {
  const auto cpu = MakeCpuDevice(1);
  const auto graphs = MakeGraphDevice(DeviceKind::kCuda);
  NetworkRig plain(*cpu);
  NetworkRig padded(*graphs);
  for (int seed = 0; seed < 19; ++seed) {
    BOOST_TEST_INFO_SCOPE("seed " << seed);
    CheckSameResults(RunRandom(padded, seed, 1 + seed, false),
                     RunRandom(plain, seed, 1 + seed, false));
  }
  const int recorded_at_start = graphs->Recordings();
  for (int length = 1; length <= kPassLimits.rows; ++length) {
    const auto forward = [&](NetworkRig& rig) {
      const ForwardResult result = rig.target->Forward({.layout = NetworkRig::Text(length),
                                                        .device_tokens = rig.tokens.Data(),
                                                        .logit_rows = {length - 1}});
      return std::vector{DownloadMatrix(rig.device, result.logits),
                         DownloadMatrix(rig.device, result.taps.front())};
    };
    CheckSameResults(forward(padded), forward(plain));
  }
  BOOST_TEST(graphs->Recordings() == recorded_at_start);
}

BOOST_AUTO_TEST_CASE(EveryPassIsRecordedAtStartAndHeldToItsLimits) {
  const auto device = MakeGraphDevice(DeviceKind::kCuda);
  NetworkRig rig(*device);
  nn::Value inner;
  nn::Value out;
  const auto define = [&](nn::Builder& net) {
    inner = net.Embed({"", kTokens, kWidth});
    out = net.Apply(nn::Attention{"attention", 1, 1, 64, kWidth}, inner);
    net.AddPass({.max_rows = 21});
    net.AddPass({.wanted = {out}, .max_rows = 5});
  };
  const auto network = rig.source.LoadNetwork(define, rig.context);
  const int recorded_at_start = device->Recordings();
  const auto run = [&](int pass, int rows) {
    network->Run(pass, NetworkRig::Text(rows), rig.tokens.Data());
  };
  for (int rows = 1; rows <= 21; ++rows) run(0, rows);
  for (int rows = 1; rows <= 5; ++rows) run(1, rows);
  BOOST_TEST(device->Recordings() == recorded_at_start);

  CheckError([&] { run(1, 6); }, {"6 rows"});
  CheckError([&] { run(2, 1); }, {"no pass 2"});
  CheckError([&] { network->Run(0, NetworkRig::Text(1), nullptr); }, {"needs tokens"});
  CheckError([&] { network->View(inner, 1); }, {"no pass is given or wants"});
  CheckError([&] { network->View(out, 9); }, {"9 rows"});
  RaggedRows stray = NetworkRig::Text(1);
  stray.groups.front().slot = kPassLimits.requests;
  CheckError([&] { network->Run(0, stray, rig.tokens.Data()); }, {"no slot 2"});
}

// The block's result for plain text, in float64. It has one KV head and no rotation.
HostMatrix AttendExactly(const Checkpoint& checkpoint, const nn::Attention& block,
                         const HostMatrix& in, DType weight_type) {
  const auto read = [&](const std::string& name, const std::vector<int64_t>& shape) {
    const StoredTensor tensor = checkpoint.GetFloats(block.module + name, shape);
    return JoinAsFloats({&tensor, 1});
  };
  const auto project = [&](const std::string& name, int outputs, const std::vector<double>& row) {
    std::vector<float> weights = read(name + "_proj.weight", {outputs, std::ssize(row)});
    for (float& weight : weights) weight = RoundTo(weight_type, weight);
    std::vector<double> out(outputs);
    for (size_t i = 0; i < weights.size(); ++i)
      out[i / row.size()] += weights[i] * row[i % row.size()];
    return out;
  };
  const std::vector<float> sinks = read(".sinks", {block.heads});
  const int width = block.head_dim;
  std::vector<std::vector<double>> keys;
  std::vector<std::vector<double>> values;
  HostMatrix results(in.rows, block.outputs);
  for (int row = 0; row < in.rows; ++row) {
    const std::vector<double> own(in[row].begin(), in[row].end());
    keys.push_back(project(".k", width, own));
    values.push_back(project(".v", width, own));
    const std::vector<double> queries = project(".q", block.heads * width, own);
    std::vector<double> attended(queries.size());
    for (int head = 0, first = 0; head < block.heads; ++head, first += width) {
      double total = std::exp(double{sinks[head]});
      for (int key = std::max(0, row + 1 - block.window); key <= row; ++key) {
        const double score =
            std::inner_product(keys[key].begin(), keys[key].end(), &queries[first], 0.0);
        const double weight = std::exp(score / std::sqrt(width));
        total += weight;
        for (int i = 0; i < width; ++i) attended[first + i] += weight * values[key][i];
      }
      for (int i = 0; i < width; ++i) attended[first + i] /= total;
    }
    std::ranges::copy(project(".o", block.outputs, attended), results[row].begin());
  }
  return results;
}

BOOST_AUTO_TEST_CASE(WideHeadsWithSinksAndAWindowMatchTheReference) {
  const nn::Attention block = {.module = "attention",
                               .heads = 3,
                               .kv_heads = 1,
                               .head_dim = 512,
                               .outputs = kWidth,
                               .window = 4,
                               .sinks = true};
  for (const auto& device : TestDevices()) {
    NetworkRig rig(*device);
    nn::Value in;
    nn::Value out;
    const auto define = [&](nn::Builder& net) {
      in = net.Input(kWidth);
      out = net.Apply(block, in);
      net.AddPass({{in}, {out}, 7});
    };
    const auto network = rig.source.LoadNetwork(define, rig.context);
    const HostMatrix rows = RandomMatrix(7, kWidth, {1, 0, 2}).RoundedTo(device->ActivationType());
    UploadMatrix(*device, rows, network->View(in, 7));
    network->Run(0, NetworkRig::Text(7), nullptr);
    // The CPU keeps weights as the tiny model stores them.
    const DType weight_type =
        device->Kind() == DeviceKind::kCpu ? DType::kBFloat16 : device->ActivationType();
    const double precision = Precision(device->ActivationType());
    CheckClose("the result", DownloadMatrix(*device, network->View(out, 7)),
               AttendExactly(*rig.source.OpenCheckpoint(), block, rows, weight_type),
               {0, std::max(8 * precision, 1e-4)});
  }
}

BOOST_AUTO_TEST_CASE(TheTargetsHeadIsBorrowedWithinItsRows) {
  const auto device = MakeCpuDevice(1);
  NetworkRig rig(*device);
  const auto define = [](nn::Builder& net) {
    const nn::Value in = net.Input(kWidth);
    net.AddPass({{in}, {net.Apply(nn::OutputHead{"", kTokens}, in)}, 22});
  };
  CheckError([&] { rig.source.NetworkNeeds(define, rig.context); }, {"at most 21 rows"});
  CheckError([&] { rig.source.NetworkNeeds([](nn::Builder&) {}, rig.context); }, {"needs a pass"});
}

BOOST_AUTO_TEST_CASE(AHeadThatDropsRowsGivesTheTargetsFirstLogits) {
  constexpr int kKept = 64;
  for (const auto& device : TestDevices()) {
    for (
        const char* overrides :
        {R"({"tie_word_embeddings": true})",
         R"({"tie_word_embeddings": false, "architectures": ["GraniteForCausalLM"], "logits_scaling": 4})"}) {
      NetworkRig rig(*device, overrides);
      nn::Value whole;
      nn::Value first;
      const auto define = [&](nn::Builder& net) {
        const nn::Value in = net.Embed({"", kTokens, kWidth});
        whole = net.Apply(nn::OutputHead{"", kTokens}, in);
        first = net.Apply(nn::OutputHead{.vocabulary = kKept, .dropped_rows = kTokens - kKept}, in);
        net.AddPass({.wanted = {whole, first}, .max_rows = 4});
      };
      const auto network = rig.source.LoadNetwork(define, rig.context);
      network->Run(0, NetworkRig::Text(4), rig.tokens.Data());
      CheckClose("the logits", DownloadMatrix(*device, network->View(first, 4)),
                 DownloadMatrix(*device, network->View(whole, 4).Columns(0, kKept)), {1e-5, 1e-6});
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
