// The Experts block in every format, against its experts' own Linears.
#include <google/protobuf/text_format.h>

#include <numeric>

#include "runtime/network/builder.h"
#include "runtime/network/dense_loader.h"
#include "runtime/network/device_network.h"
#include "server/setup/assembly/assembly.h"
#include "tests/plugins/quant/quant_rig.h"
#include "tests/runtime/device/each_device.h"

namespace outrider::test {
namespace {

// Enough for every height of tile, and for several tiles of an expert.
constexpr int kExpertRows = 300;
constexpr int kAlwaysChosen = 2;
constexpr int kNeverChosen = 1;

struct MixtureCase {
  nn::Experts block;
  int width = 0;
  // A quantizer's options, or none.
  std::string options;
};

// Its router's logits are an input's first columns, so that a test can set them exactly.
class MixtureRig {
 public:
  MixtureRig(Device& device, MixtureCase the_case, bool exact_router)
      : device_(device), case_(std::move(the_case)), type_(device.ActivationType()) {
    const nn::Experts& block = case_.block;
    HostMatrix router(block.count, case_.width);
    for (int expert = 0; expert < block.count; ++expert) {
      router[expert][expert] = exact_router ? 1 : 0x1p-18F;
      // All then share nearly all of their logit, so that its rounding decides their order.
      for (int i = block.count; !exact_router && i < case_.width; ++i)
        router[expert][i] = DummyValues{.spread = 1}.At(i);
    }
    checkpoint_.AddFloats("m.gate.weight", type_, router);
    for (int expert = 0; expert < block.count; ++expert) AddMlp(NameOf(expert), block.intermediate);
    if (block.shared_intermediate > 0) {
      AddMlp("m.shared_expert", block.shared_intermediate);
      HostMatrix gate(1, case_.width);
      gate[0].back() = 1;
      checkpoint_.AddFloats("m.shared_expert_gate.weight", type_, gate);
    }
    Load();
  }

  HostMatrix Run(const HostMatrix& in) {
    RaggedRows rows;
    rows.BeginGroup({});
    for (int row = 0; row < in.rows; ++row) rows.Add(CausalRow(0));
    // Padding must choose no expert, whatever it holds.
    const int bucket = device_.RowBucket(in.rows);
    UploadMatrix(device_, HostMatrix(bucket, in.columns, NAN), network_->View(in_, bucket));
    UploadMatrix(device_, in, network_->View(in_, in.rows));
    network_->Run(0, rows, nullptr);
    device_.Download(&read_share, network_->ExpertShare(), sizeof(read_share));
    return DownloadMatrix(device_, network_->View(out_, in.rows));
  }

  HostMatrix Reference(const HostMatrix& in) const {
    const nn::Experts& block = case_.block;
    HostMatrix sums(in.rows, in.columns);
    const auto add = [&](const std::string& mlp, int intermediate, const auto& weight_of) {
      const HostMatrix results = MlpOf(mlp, intermediate, in);
      for (int row = 0; row < in.rows; ++row) {
        const double weight = weight_of(in[row]);
        for (int i = 0; i < in.columns; ++i) sums[row][i] += weight * results[row][i];
      }
    };
    for (int expert = 0; expert < block.count; ++expert) {
      add(NameOf(expert), block.intermediate,
          [&](std::span<const float> row) { return WeightOf(row.first(block.count), expert); });
    }
    if (block.shared_intermediate > 0) {
      add("m.shared_expert", block.shared_intermediate,
          [](std::span<const float> row) { return 1 / (1 + std::exp(-row.back())); });
    }
    return sums;
  }

  // Of the last Run.
  float read_share = 0;

 private:
  static std::string NameOf(int expert) { return fmt::format("m.experts.{}", expert); }

  double WeightOf(std::span<const float> logits, int expert) const {
    std::vector<int> order(logits.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, std::greater(), [&](int one) { return logits[one]; });
    const auto chosen = std::span(order).first(case_.block.choices);
    if (std::ranges::count(chosen, expert) == 0) return 0;
    double total = 0;
    for (const int one : case_.block.renormalize ? chosen : order) total += std::exp(logits[one]);
    return std::exp(logits[expert]) / total;
  }

  void AddMlp(const std::string& name, int intermediate) {
    const auto add = [&](const char* part, int outputs, int inputs) {
      const DummyValues values = {++seed_, 0, std::sqrt(3.0F / static_cast<float>(inputs))};
      checkpoint_.AddFloats(name + part, type_, RandomMatrix(outputs, inputs, values));
    };
    add(".gate_proj.weight", intermediate, case_.width);
    add(".up_proj.weight", intermediate, case_.width);
    add(".down_proj.weight", case_.width, intermediate);
  }

  std::unique_ptr<Quantizer> QuantizerFor(std::span<const WeightStack> stacks) const {
    const LinearUse use = {device_.RowBucket(kExpertRows)};
    if (case_.options.empty()) return std::make_unique<DenseLoader>(device_.Ops(), use);
    google::protobuf::Any options;
    BOOST_REQUIRE(google::protobuf::TextFormat::ParseFromString(case_.options, &options));
    return plugins_.Find<QuantizerFactory>(options, "quantizer")
        .create(options, QuantizerContext{{stacks, use, device_.Kind()}, device_});
  }

  void Load() {
    const auto define = [&](nn::Builder& net) {
      in_ = net.Input(case_.width);
      out_ = net.Apply(case_.block, in_);
      net.AddPass({{in_}, {out_}, kExpertRows});
    };
    const nn::Blueprint blueprint = nn::Build(define, {.activation_type = type_});
    network_.emplace(blueprint, nn::WeightSource{checkpoint_, QuantizerFor(blueprint.matrices)},
                     nn::Surroundings{device_, {kExpertRows, 1, 1, 1}});
  }

  HostMatrix Product(const WeightStack& stack, const HostMatrix& in) const {
    const std::unique_ptr<Quantizer> quantizer = QuantizerFor({&stack, 1});
    const FramedMatrix input(device_, type_, in);
    const FramedMatrix output(device_, type_, in.rows, nn::OutputsOf(stack));
    quantizer->Load({checkpoint_, stack})->Apply(input.View(), output.View());
    return output.Read();
  }

  HostMatrix MlpOf(const std::string& name, int intermediate, const HostMatrix& in) const {
    const HostMatrix both = Product(
        {{{name + ".gate_proj", intermediate}, {name + ".up_proj", intermediate}}, in.columns}, in);
    HostMatrix gated(in.rows, intermediate);
    for (int row = 0; row < in.rows; ++row) {
      for (int i = 0; i < intermediate; ++i)
        gated[row][i] = both[row][i] / (1 + std::exp(-both[row][i])) * both[row][intermediate + i];
    }
    return Product({{{name + ".down_proj", in.columns}}, intermediate}, gated);
  }

  Device& device_;
  MixtureCase case_;
  DType type_;
  PluginRegistry plugins_ = LoadShippedPlugins();
  MemoryCheckpoint checkpoint_;
  uint64_t seed_ = 0;
  nn::Value in_;
  nn::Value out_;
  std::optional<nn::DeviceNetwork> network_;
};

// Logits take a few values, which are equal or next to each other, so most choices are close.
HostMatrix RowsWithTies(DType type, const MixtureCase& the_case) {
  HostMatrix in = RandomMatrix(kExpertRows, the_case.width, {.seed = 7, .spread = 1.5F});
  for (int row = 0; row < in.rows; ++row) {
    for (int expert = 0; expert < the_case.block.count; ++expert) {
      const uint64_t bits = RandomBits(row, expert);
      in[row][expert] =
          (bits % 3 == 0 ? -1.0F : 1.0F) * (1 + static_cast<float>(bits / 3 % 2) / 128);
    }
    in[row][kAlwaysChosen] = 1.5F;
    in[row][kNeverChosen] = -1.5F;
  }
  return in.RoundedTo(type);
}

void CheckAnyBatch(MixtureRig& rig, const HostMatrix& in, const HostMatrix& whole) {
  for (const int rows : {1, 2, 5, 8, 9, 31, 33, 70, 129}) {
    BOOST_TEST_INFO_SCOPE(rows << " rows");
    CheckIdentical("a smaller batch", rig.Run(in.Rows(rows + 3, rows)), whole.Rows(rows + 3, rows));
  }
}

void CheckMixture(Device& device, const MixtureCase& the_case) {
  BOOST_TEST_INFO_SCOPE(the_case.block.count << " experts " << the_case.options);
  const HostMatrix in = RowsWithTies(device.ActivationType(), the_case);
  MixtureRig rig(device, the_case, /*exact_router=*/true);
  const HostMatrix whole = rig.Run(in);
  BOOST_TEST(rig.read_share * the_case.block.count < the_case.block.count - 0.99);
  // Where a gate's result is rounded to FP8, its last bit can change a code.
  const bool rounds =
      device.Kind() == DeviceKind::kCuda && the_case.options.find("Fp8") != std::string::npos;
  const double error = std::max(Precision(device.ActivationType()), rounds ? 6e-3 : 2e-6);
  CheckClose("the sums", whole, rig.Reference(in), {2 * error, 4 * error});
  CheckAnyBatch(rig, in, whole);
  rig.Run(in.Rows(0, 1));
  BOOST_TEST(std::lround(rig.read_share * the_case.block.count) == the_case.block.choices);

  MixtureRig with_near_ties(device, the_case, /*exact_router=*/false);
  CheckAnyBatch(with_near_ties, in, with_near_ties.Run(in));
}

BOOST_AUTO_TEST_SUITE(experts)

DEVICE_TEST_CASE(EveryFormatMatchesItsExpertsInAnyBatch) {
  for (const std::string& options :
       {std::string(), QuantOptions("Fp8"), QuantOptions("Fp8", "group_size: 128"),
        QuantOptions("Fp8", "weights_only: true"), QuantOptions("Int8"),
        QuantOptions("Int4", "group_size: 32"), QuantOptions("Nf4")}) {
    CheckMixture(device, {{"m", 6, 3, 192}, 320, options});
    CheckMixture(device, {{.module = "m",
                           .count = 4,
                           .choices = 2,
                           .intermediate = 24,
                           .renormalize = false,
                           .shared_intermediate = 40},
                          72,
                          options});
  }
}

DEVICE_TEST_CASE(ALayerMayHaveHundreds) {
  CheckMixture(device, {{"m", 130, 10, 8}, 192});
  CheckMixture(device, {{"m", 260, 32, 8}, 264});
}

DEVICE_TEST_CASE(WhatIsNotFiniteStaysInItsRow) {
  const MixtureCase the_case = {{"m", 6, 3, 64}, 64};
  MixtureRig rig(device, the_case, /*exact_router=*/true);
  HostMatrix in = RowsWithTies(device.ActivationType(), the_case).Rows(0, 4);
  const HostMatrix clean = rig.Run(in);
  in[0][0] = NAN;
  in[1][kNeverChosen] = INFINITY;
  const HostMatrix spoilt = rig.Run(in);
  BOOST_TEST(
      std::ranges::none_of(spoilt.Rows(0, 2).values, [](float x) { return std::isfinite(x); }));
  CheckIdentical("the other rows", spoilt.Rows(2, 2), clean.Rows(2, 2));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
