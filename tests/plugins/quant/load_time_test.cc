// The quantizers that start from float weights, and the kernels that all formats share.
#include <algorithm>
#include <array>
#include <boost/test/unit_test.hpp>
#include <cmath>
#include <numeric>
#include <random>

#include "core/internal/operations.h"
#include "runtime/checkpoint/dummy_checkpoint.h"
#include "tests/plugins/quant/quant_rig.h"
#include "tests/runtime/device/each_device.h"
#include "tests/support/errors.h"

namespace outrider::test {
namespace {

// bitsandbytes' table.
constexpr std::array kNf4 = {
    -1.0F,      -0.6961928F, -0.5250731F, -0.3949175F, -0.2844414F, -0.1847734F, -0.0910500F, 0.0F,
    0.0795803F, 0.1609302F,  0.2461123F,  0.3379152F,  0.4407098F,  0.5626170F,  0.7229568F,  1.0F};

std::vector<std::string> EveryQuantizer() {
  return {QuantOptions("Int8"),
          QuantOptions("Nf4"),
          QuantOptions("Int4"),
          QuantOptions("Int4", "group_size: 32"),
          QuantOptions("Int4", "group_size: 256"),
          QuantOptions("Fp8"),
          QuantOptions("Fp8", "weights_only: true"),
          QuantOptions("Fp8", "group_size: 128"),
          QuantOptions("Fp8", "group_size: 128 weights_only: true")};
}

// Two modules that part in the middle of a strip, with a last group that is short.
struct TwoModules {
  explicit TwoModules(DType stored = DType::kBFloat16, int inputs = 328) : weights(72, inputs) {
    std::mt19937 random(1);
    for (int output = 0; output < weights.rows; ++output) {
      std::normal_distribution<float> normal(0, 0.02F * (1 + output % 5));
      for (float& weight : weights[output]) weight = normal(random);
    }
    std::ranges::fill(weights[3], 0);
    weights = weights.RoundedTo(DType::kBFloat16).RoundedTo(DType::kFloat16);
    checkpoint.AddFloats("a.weight", stored, weights.Rows(0, 24));
    checkpoint.AddFloats("b.weight", stored, weights.Rows(24, 48));
  }

  QuantRig Load(Device& device, const std::string& options, const LinearUse& use = {128}) const {
    return {device, checkpoint, {options, {{{"a", 24}, {"b", 48}}, weights.columns}, use}};
  }

  // Of the group that holds the input.
  std::span<const float> Group(int output, int input, int size) const {
    const int first = input / size * size;
    return weights[output].subspan(first, std::min(size, weights.columns - first));
  }

  HostMatrix weights;
  MemoryCheckpoint checkpoint;
};

float Largest(std::span<const float> values) {
  return std::abs(std::ranges::max(values, {}, [](float value) { return std::abs(value); }));
}

double Distance(const HostMatrix& actual, const HostMatrix& expected) {
  double errors = 0;
  double squares = 0;
  for (size_t i = 0; i < actual.values.size(); ++i) {
    errors += std::pow(actual.values[i] - expected.values[i], 2);
    squares += std::pow(expected.values[i], 2);
  }
  return std::sqrt(errors / squares);
}

HostMatrix Inputs(Device& device, int rows, int columns) {
  return RandomMatrix(rows, columns, {7, 0, 1}).RoundedTo(device.ActivationType());
}

BOOST_AUTO_TEST_SUITE(load_time)

DEVICE_TEST_CASE(Int8IsWithinHalfAStepOfEveryWeight) {
  for (const DType stored : {DType::kBFloat16, DType::kFloat16, DType::kFloat32}) {
    const TwoModules model(stored);
    const HostMatrix actual = model.Load(device, QuantOptions("Int8")).Weights();
    CheckElements("weights", actual, model.weights, [&](int output, int input) {
      const Tolerance tolerance = {Precision(device.ActivationType()),
                                   0.51 * Largest(model.weights[output]) / 127};
      return tolerance.Allows(actual[output][input], model.weights[output][input]);
    });
    BOOST_TEST(Distance(actual, model.weights) > 0.004);
  }
}

DEVICE_TEST_CASE(Fp8IsWithinHalfAStepOfEveryWeight) {
  const TwoModules model;
  for (const int size : {128, 256, 512}) {
    const std::string fields = size < 512 ? fmt::format("group_size: {}", size) : "";
    const HostMatrix actual = model.Load(device, QuantOptions("Fp8", fields)).Weights();
    CheckElements("weights", actual, model.weights, [&](int output, int input) {
      const float weight = model.weights[output][input];
      const double scale = Largest(model.Group(output, input, size)) / 448.0;
      if (weight == 0) return actual[output][input] == 0;
      const double step = std::ldexp(scale, std::max(std::ilogb(weight / scale), -6) - 3);
      const Tolerance tolerance = {2 * Precision(device.ActivationType()), 0.501 * step + 1e-7};
      return tolerance.Allows(actual[output][input], weight);
    });
    BOOST_TEST(Distance(actual, model.weights) > 0.02);
  }
}

DEVICE_TEST_CASE(ARanksPartHasTheWeightsOfTheWhole) {
  const TwoModules model(DType::kBFloat16, 768);
  const WeightStack part = {{{"b", 16, {24, 8}}}, 256, {256, 256}};
  for (const std::string& options : EveryQuantizer()) {
    CheckClose(options, QuantRig(device, model.checkpoint, {options, part}).Weights(),
               model.Load(device, options).Weights().Block(48, 16, 256, 256), {});
  }
}

DEVICE_TEST_CASE(Nf4IsTheNearestTableValueTimesItsBlocksLargest) {
  const TwoModules model;
  HostMatrix expected = model.weights;
  for (int output = 0; output < expected.rows; ++output) {
    for (int input = 0; input < expected.columns; ++input) {
      const float scale = Largest(model.Group(output, input, 64));
      float& weight = expected[output][input];
      weight = scale * std::ranges::min(
                           kNf4, {}, [&](float value) { return std::abs(value * scale - weight); });
    }
  }
  CheckClose("weights", model.Load(device, QuantOptions("Nf4")).Weights(), expected,
             {2 * Precision(device.ActivationType()), 0});
}

DEVICE_TEST_CASE(Int4ClipsToLessErrorThanPlainRounding) {
  const TwoModules model;
  for (const int size : {32, 64, 128, 256}) {
    HostMatrix rounded = model.weights;
    for (int output = 0; output < rounded.rows; ++output) {
      for (int input = 0; input < rounded.columns; ++input) {
        const auto [low, high] = std::ranges::minmax(model.Group(output, input, size));
        const float step = (std::max(high, 0.0F) - std::min(low, 0.0F)) / 15;
        if (step > 0) rounded[output][input] = std::round(rounded[output][input] / step) * step;
      }
    }
    const HostMatrix actual =
        model.Load(device, QuantOptions("Int4", fmt::format("group_size: {}", size))).Weights();
    const double ratio = Distance(actual, model.weights) / Distance(rounded, model.weights);
    BOOST_TEST((ratio > 0.85 && ratio < 0.98), "groups of " << size << ": " << ratio);
  }
}

DEVICE_TEST_CASE(AProductIsThatOfTheDecodedWeights) {
  const TwoModules model;
  for (const std::string& options : EveryQuantizer()) {
    for (const bool float_output : {false, true}) {
      BOOST_TEST_INFO_SCOPE(options << ", float output " << float_output);
      const QuantRig rig = model.Load(device, options, {128, float_output});
      const HostMatrix weights = rig.Weights();
      const HostMatrix in = Inputs(device, 101, weights.columns);
      HostMatrix expected(in.rows, weights.rows);
      for (int row = 0; row < in.rows; ++row) {
        for (int output = 0; output < weights.rows; ++output) {
          expected[row][output] =
              std::inner_product(in[row].begin(), in[row].end(), weights[output].begin(), 0.0);
        }
      }
      // A GPU may round FP8's inputs, and apply its scales to the sums.
      if (device.Kind() == DeviceKind::kCuda && options.find("Fp8") != std::string::npos) {
        const bool rounds = options.find("weights_only") == std::string::npos;
        BOOST_TEST(Distance(rig.Apply(in, Layout::kStrided), expected) <
                   (rounds ? 0.04 : 2 * Precision(device.ActivationType())));
        continue;
      }
      CheckClose("the product", rig.Apply(in, Layout::kStrided), expected,
                 {Precision(float_output ? DType::kFloat32 : device.ActivationType()), 1e-4});
    }
  }
}

// It is loaded in slices, of which the first has 8,192 outputs.
DEVICE_TEST_CASE(ALargeModuleHasTheWeightsOfItsParts) {
  const auto checkpoint = MakeDummyCheckpoint(DType::kBFloat16, 1);
  const HostMatrix in = Inputs(device, 2, 4096);
  const auto product = [&](const WeightModule& module) {
    return QuantRig(device, *checkpoint, {QuantOptions("Fp8"), {{module}, in.columns}}).Apply(in);
  };
  CheckIdentical("the last outputs", product({"a", 8208}).Block(0, in.rows, 8184, 24),
                 product({"a", 24, {8184, 0}}));
}

// Hopper has its own kernels for a multiple of 64 inputs, with their own way to the scales.
DEVICE_TEST_CASE(WeightsAreTheSameAtAnyWidth) {
  const TwoModules whole(DType::kBFloat16, 1600);
  MemoryCheckpoint padded;
  HostMatrix wider(whole.weights.rows, whole.weights.columns + 8);
  for (int output = 0; output < wider.rows; ++output)
    std::ranges::copy(whole.weights[output], wider[output].begin());
  padded.AddFloats("a.weight", DType::kBFloat16, wider);
  for (const std::string& options : EveryQuantizer()) {
    const HostMatrix expected =
        QuantRig(device, padded, {options, {{{"a", wider.rows}}, wider.columns}}).Weights();
    // The last group has the zeros, which may change its scale.
    CheckIdentical(options, whole.Load(device, options).Weights().Block(0, wider.rows, 0, 1536),
                   expected.Block(0, wider.rows, 0, 1536));
  }
}

// Where a Linear declines, the steps are queued one by one, as a network does.
DEVICE_TEST_CASE(AStepGivesTheSameBitsWithinAProductAsBeforeIt) {
  const DType type = device.ActivationType();
  const int wide = device.Kind() == DeviceKind::kCuda ? 14336 : 8;
  for (const auto& [rows, inputs] : {std::pair{1, 328}, {5, wide}, {140, wide}}) {
    const QuantRig rig =
        TwoModules(DType::kBFloat16, inputs).Load(device, QuantOptions("Fp8"), {140});
    Linear& linear = rig.GetLinear();
    const HostMatrix values = Inputs(device, rows, 2 * inputs);
    const FramedMatrix both(device, type, values, Layout::kStrided);
    const FramedMatrix between(device, type, rows, inputs);
    const FramedMatrix out(device, type, rows, 72);
    for (const nn::Activation activation : {nn::Activation::kSilu, nn::Activation::kGeluTanh}) {
      if (activation == nn::Activation::kSilu) {
        device.Ops().GatedSilu(both.View(), between.View());
      } else {
        InternalOps(device).GatedGelu(both.View(), between.View());
      }
      if (!linear.ApplyAfterGate(activation, both.View(), out.View()))
        linear.Apply(between.View(), out.View());
      CheckIdentical("after a gate", out.Read(), rig.Apply(between.Read()));
    }

    const auto weights = ToDevice(device, RandomMatrix(1, inputs, {2, 1, 0.5F}).values);
    const auto norm_of = [&](const FramedMatrix& halves, const FramedMatrix& to) {
      return RmsNormArgs{halves.View().Columns(0, inputs), halves.View().Columns(inputs, inputs),
                         weights.Data(), 1e-5F, to.View()};
    };
    device.Ops().RmsNorm(norm_of(both, between));
    const FramedMatrix again(device, type, values);
    const FramedMatrix normed(device, type, rows, inputs);
    if (!linear.ApplyAfterNorm(norm_of(again, normed), out.View())) {
      device.Ops().RmsNorm(norm_of(again, normed));
      linear.Apply(normed.View(), out.View());
    }
    CheckIdentical("the sum", again.Read(), both.Read());
    CheckIdentical("the norm", normed.Read(), between.Read());
    CheckIdentical("after a norm", out.Read(), rig.Apply(between.Read()));
  }
}

// Float outputs show a difference that rounding to 16 bits would mostly hide.
DEVICE_TEST_CASE(ARowsResultDoesNotDependOnTheRowCount) {
  // Hopper fetches the second with its copy engine, and the others as older GPUs do.
  for (const int inputs : {328, device.Kind() == DeviceKind::kCuda ? 4160 : 64,
                           device.Kind() == DeviceKind::kCuda ? 4168 : 8}) {
    const TwoModules model(DType::kBFloat16, inputs);
    for (const std::string& options : EveryQuantizer()) {
      const QuantRig rig = model.Load(device, options, {1024, true});
      const HostMatrix in = Inputs(device, 1024, model.weights.columns);
      const HostMatrix expected = rig.Apply(in);
      for (const int rows :
           {1, 2, 3, 5, 8, 9, 16, 17, 32, 33, 64, 65, 97, 130, 257, 383, 384, 600, 700}) {
        CheckIdentical(fmt::format("{} rows with {}", rows, options), rig.Apply(in.Rows(300, rows)),
                       expected.Rows(300, rows));
      }
    }
  }
}

// On the CPU only the outputs are cut short, which its kernel takes a panel at a time.
DEVICE_TEST_CASE(EveryWidthOfTheSupportedModelsWorks) {
  const bool on_gpu = device.Kind() == DeviceKind::kCuda;
  const int most_rows = on_gpu ? 512 : 8;
  const auto checkpoint = MakeDummyCheckpoint(DType::kBFloat16, 1);
  for (const auto& [hidden, wide] : {std::pair{576, 1536},
                                     {896, 4864},
                                     {960, 2560},
                                     {1024, 3072},
                                     {2048, 8192},
                                     {3584, 18944},
                                     {4096, 12288},
                                     {4096, 14336},
                                     {8192, 28672}}) {
    for (const auto& [all_outputs, inputs] : {std::pair{wide, hidden}, {hidden, wide}}) {
      const int outputs = on_gpu ? all_outputs : 8;
      const HostMatrix in = Inputs(device, most_rows, inputs);
      const FramedMatrix input(device, device.ActivationType(), in);
      const FramedMatrix exact(device, device.ActivationType(), most_rows, outputs);
      device.Ops()
          .LoadMatrix(std::vector{checkpoint->GetFloats("a.weight", {outputs, inputs})},
                      {most_rows})
          ->Apply(input.View(), exact.View());
      const HostMatrix expected = exact.Read();
      for (const auto& [name, error] :
           {std::pair{"Fp8", 0.05}, {"Int8", 0.008}, {"Int4", 0.1}, {"Nf4", 0.14}}) {
        BOOST_TEST_INFO_SCOPE(name << ", " << outputs << " x " << inputs);
        const QuantRig rig(device, *checkpoint,
                           {QuantOptions(name), {{{"a", outputs}}, inputs}, {most_rows}});
        const HostMatrix all = rig.Apply(in);
        BOOST_TEST(Distance(all, expected) < error);
        for (const int rows : {1, 6, 16, 40, 128, 256}) {
          if (rows < most_rows)
            CheckIdentical("the first rows", rig.Apply(in.Rows(0, rows)), all.Rows(0, rows));
        }
      }
    }
  }
}

DEVICE_TEST_CASE(AWeightThatIsNotFiniteIsRefusedByName) {
  for (const float value : {NAN, INFINITY, -INFINITY, 1e5F}) {
    TwoModules model;
    model.weights[30][327] = value;
    model.checkpoint.AddFloats("b.weight", DType::kFloat32, model.weights.Rows(24, 48));
    for (const std::string& options : EveryQuantizer()) {
      BOOST_TEST_INFO_SCOPE(value << ", " << options);
      if (std::isfinite(RoundTo(device.ActivationType(), value))) {
        BOOST_CHECK_NO_THROW(model.Load(device, options));
      } else {
        CheckError([&] { model.Load(device, options); }, {"tensor b.weight holds"});
      }
    }
  }
}

DEVICE_TEST_CASE(ANanInputStaysInItsRow) {
  const TwoModules model;
  for (const std::string& options : EveryQuantizer()) {
    const QuantRig rig = model.Load(device, options);
    for (const int rows : {3, 40, 128}) {
      HostMatrix in(rows, model.weights.columns, NAN);
      const HostMatrix sound = Inputs(device, 1, in.columns);
      std::ranges::copy(sound[0], in[1].begin());
      CheckIdentical(options, rig.Apply(in).Rows(1, 1), rig.Apply(sound));
    }
  }
}

DEVICE_TEST_CASE(BadOptionsAndShapesAreRefused) {
  const TwoModules model;
  CheckError([&] { model.Load(device, QuantOptions("Int4", "group_size: 48")); },
             {"group_size", "48"});
  CheckError([&] { model.Load(device, QuantOptions("Fp8", "group_size: 64")); },
             {"group_size", "64"});
  CheckError([&] { model.Load(device, QuantOptions("Checkpoint")); }, {"not quantized"});
  const QuantRig rig = model.Load(device, QuantOptions("Int8"));
  CheckError([&] { rig.Apply(HostMatrix(1, 64)); }, {"wrong type or shape"});
  CheckError([&] { rig.Apply(HostMatrix(129, 328)); }, {"wrong type or shape"});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
