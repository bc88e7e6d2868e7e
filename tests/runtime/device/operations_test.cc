#include "core/internal/operations.h"

#include <boost/test/unit_test.hpp>
#include <cmath>
#include <functional>
#include <numbers>
#include <vector>

#include "tests/runtime/device/each_device.h"
#include "tests/support/device_data.h"
#include "tests/support/errors.h"

namespace outrider::test {
namespace {

constexpr float kEpsilon = 1e-5F;

struct Case {
  int rows;
  int columns;
  Layout layout;
};

void ForEachCase(const std::function<void(const Case&)>& body) {
  for (const auto& [rows, columns] :
       {std::pair{1, 8}, {3, 72}, {130, 576}, {5, 4096}, {2, 14344}}) {
    for (const Layout layout : {Layout::kCompact, Layout::kStrided}) {
      BOOST_TEST_CONTEXT(rows << " x " << columns << ", " << LayoutName(layout)) {
        body({rows, columns, layout});
      }
    }
  }
}

HostMatrix Activations(Device& device, const Case& shape, uint64_t seed, float spread) {
  return RandomMatrix(shape.rows, shape.columns, {seed, 0, spread})
      .RoundedTo(device.ActivationType());
}

// For a result that may be rounded `roundings` times on its way. The floor is float16's.
Tolerance Roundings(Device& device, int roundings) {
  return {roundings * Precision(device.ActivationType()), 2e-7};
}

HostMatrix ReferenceNorm(const HostMatrix& in, const HostMatrix& weight) {
  HostMatrix out = in;
  for (int row = 0; row < in.rows; ++row) {
    double squares = 0;
    for (const double value : in[row]) squares += value * value;
    const double rms = std::sqrt(squares / in.columns + kEpsilon);
    for (int i = 0; i < in.columns; ++i) out[row][i] = in[row][i] / rms * weight[0][i];
  }
  return out;
}

BOOST_AUTO_TEST_SUITE(row_operations)

DEVICE_TEST_CASE(LoadVectorJoinsTensorsOfEveryType) {
  const HostMatrix values = RandomMatrix(1, 13, {1, 0, 3});
  const TestTensor full(DType::kFloat32, values);
  const TestTensor half(DType::kFloat16, values);
  const TestTensor brain(DType::kBFloat16, values);
  const DummyValues dummy{2, 1, 0.5F};
  const std::vector<StoredTensor> parts{full.AsVector(),
                                        half.AsVector(),
                                        brain.AsVector(),
                                        {"dummy", DType::kFloat32, {13}, {}, dummy}};

  HostMatrix expected = values;
  expected.AddRow(values.RoundedTo(DType::kFloat16)[0]);
  expected.AddRow(values.RoundedTo(DType::kBFloat16)[0]);
  expected.AddRow(RandomMatrix(1, 13, dummy)[0]);
  const DeviceArray<float> loaded = device.Ops().LoadVector(parts);
  BOOST_TEST_REQUIRE(loaded.Size() == expected.values.size());
  HostMatrix actual(4, 13);
  actual.values = ToHost(device, loaded);
  CheckIdentical("the vector", actual, expected);
}

DEVICE_TEST_CASE(WeightsThatAreNotFiniteAreRefusedByName) {
  const DType own = device.ActivationType();
  const HostMatrix values = RandomMatrix(37, 328, {1, 0, 3});
  for (const DType stored : {DType::kFloat32, DType::kFloat16, DType::kBFloat16}) {
    for (const float value : {NAN, -INFINITY, 65'519.0F, -65'520.0F, 3.4e38F}) {
      for (const size_t place : {size_t{0}, values.values.size() - 1}) {
        BOOST_TEST_INFO_SCOPE(value << " as " << TypeName(stored) << " at " << place);
        HostMatrix changed = values;
        changed.values[place] = value;
        const TestTensor first(stored, values);
        const TestTensor second(stored, changed);
        std::vector parts = {first.AsMatrix(), second.AsMatrix()};
        parts[1].name = "second";
        const auto load_matrix = [&] { return device.Ops().LoadMatrix(parts, {1}); };
        const auto load_vector = [&] { return device.Ops().LoadVector(parts); };
        const float kept = RoundTo(stored, value);
        if (std::isfinite(RoundTo(own, kept))) {
          BOOST_CHECK_NO_THROW(load_matrix());
          BOOST_CHECK_NO_THROW(load_vector());
          continue;
        }
        const char* cause = std::isfinite(kept) ? "overflows" : "damaged";
        CheckError(load_matrix, {"tensor second", cause});
        CheckError(load_vector, {"tensor second", cause});
      }
    }
  }
}

DEVICE_TEST_CASE(ZeroNonFiniteMarksAndClearsJustWhatIsNot) {
  for (const DType type : {DType::kFloat32, DType::kFloat16, DType::kBFloat16}) {
    for (const int columns : {1, 259, 20'011}) {
      BOOST_TEST_INFO_SCOPE(columns << " of " << TypeName(type));
      HostMatrix expected = RandomMatrix(5, columns + 1, {1, 0, 60'000}).RoundedTo(type);
      HostMatrix values = expected;
      for (const auto& [row, column, value] :
           {std::tuple{0, 0, NAN}, {2, columns / 2, -INFINITY}, {3, columns - 1, INFINITY}}) {
        values[row][column] = value;
        expected[row][column] = 0;
      }
      // Past the columns that it is given.
      values[1][columns] = expected[1][columns] = INFINITY;
      const FramedMatrix matrix(device, type, values, Layout::kStrided);
      const auto found = ToDevice(device, std::vector<uint8_t>{0, 0, 0, 0, 1, 0});
      InternalOps(device).ZeroNonFinite(matrix.View().Columns(0, columns), found.Data());
      CheckIdentical("the matrix", matrix.Read(), expected);
      BOOST_TEST(ToHost(device, found) == (std::vector<uint8_t>{1, 0, 1, 1, 1, 0}));
    }
  }
}

DEVICE_TEST_CASE(RmsNormShowsAnOverflow) {
  HostMatrix values = RandomMatrix(1, 72, {1, 0, 2});
  values[0][9] = 1e30F;
  const auto weights = ToDevice(device, std::vector<float>(72, 1));
  const FramedMatrix matrix(device, device.ActivationType(), values);
  device.Ops().RmsNorm({matrix.View(), {}, weights.Data(), kEpsilon, matrix.View()});
  BOOST_TEST(std::ranges::all_of(matrix.Read().values, [](float x) { return std::isnan(x); }));
}

DEVICE_TEST_CASE(RmsNormMatchesTheReference) {
  ForEachCase([&](const Case& shape) {
    // The smallest is ruled by epsilon, and the squares of the largest overflow float16.
    for (const float spread : {0.002F, 2.0F, 3000.0F}) {
      BOOST_TEST_INFO_SCOPE("spread " << spread);
      const HostMatrix values = Activations(device, shape, 1, spread);
      const HostMatrix weight = RandomMatrix(1, shape.columns, {2, 1, 0.5F});
      const auto weights = ToDevice(device, weight.values);
      const FramedMatrix in(device, device.ActivationType(), values, shape.layout);
      const FramedMatrix out(device, device.ActivationType(), shape.rows, shape.columns);
      RmsNormArgs args{
          .in = in.View(), .weight = weights.Data(), .epsilon = kEpsilon, .out = out.View()};
      device.Ops().RmsNorm(args);
      CheckClose("the norm", out.Read(), ReferenceNorm(values, weight), Roundings(device, 3));
      CheckIdentical("the input", in.Read(), values);

      args.out = in.View();
      device.Ops().RmsNorm(args);
      CheckIdentical("the norm in place", in.Read(), out.Read());
    }
  });
}

DEVICE_TEST_CASE(RmsNormAddsAResidualFirst) {
  ForEachCase([&](const Case& shape) {
    for (const bool into_addend : {false, true}) {
      BOOST_TEST_INFO_SCOPE("into the addend: " << into_addend);
      const DType type = device.ActivationType();
      HostMatrix sum = Activations(device, shape, 1, 2);
      const HostMatrix added = Activations(device, shape, 2, 1);
      const HostMatrix weight = RandomMatrix(1, shape.columns, {3, 1, 0.5F});
      const auto weights = ToDevice(device, weight.values);
      const FramedMatrix in(device, type, sum);
      const FramedMatrix addend(device, type, added, shape.layout);
      const FramedMatrix separate(device, type, shape.rows, shape.columns, shape.layout);
      const FramedMatrix& out = into_addend ? addend : separate;
      device.Ops().RmsNorm({in.View(), addend.View(), weights.Data(), kEpsilon, out.View()});

      for (size_t i = 0; i < sum.values.size(); ++i) sum.values[i] += added.values[i];
      CheckClose("the sum", in.Read(), sum, Roundings(device, 1));
      CheckClose("the norm", out.Read(), ReferenceNorm(sum, weight), Roundings(device, 4));
    }
  });
}

void CheckGate(Device& device, decltype(&InternalOperations::GatedGelu) gate,
               double (*activation)(double), const Tolerance& tolerance) {
  ForEachCase([&](const Case& shape) {
    HostMatrix values = Activations(device, {shape.rows, 2 * shape.columns}, 1, 6);
    std::ranges::copy(std::vector<float>{0, 96, -96, 4096, -4096}, values[0].begin());
    const FramedMatrix in(device, device.ActivationType(), values, shape.layout);
    const FramedMatrix out(device, device.ActivationType(), shape.rows, shape.columns,
                           shape.layout);
    (InternalOps(device).*gate)(in.View(), out.View());

    HostMatrix expected(shape.rows, shape.columns);
    for (int row = 0; row < shape.rows; ++row) {
      for (int i = 0; i < shape.columns; ++i) {
        expected[row][i] = activation(values[row][i]) * values[row][shape.columns + i];
      }
    }
    CheckClose("the product", out.Read(), expected, tolerance);
  });
}

DEVICE_TEST_CASE(GatedSiluMatchesTheReference) {
  const auto silu = [](double x) { return x / (1 + std::exp(-x)); };
  CheckGate(device, &Operations::GatedSilu, silu, Roundings(device, 3));
}

DEVICE_TEST_CASE(GatedGeluMatchesTheReference) {
  const auto gelu = [](double x) {
    return x / 2 * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
  };
  CheckGate(device, &InternalOperations::GatedGelu, gelu, Roundings(device, 4));
}

DEVICE_TEST_CASE(ScaleAddMatchesTheReference) {
  const auto check = [&](const Case& shape, DType type) {
    const HostMatrix values = Activations(device, shape, 1, 2);
    const HostMatrix added = Activations(device, shape, 2, 1);
    const FramedMatrix in(device, type, values, shape.layout);
    const FramedMatrix addend(device, type, added, shape.layout);
    const FramedMatrix out(device, type, shape.rows, shape.columns, shape.layout);
    device.Ops().ScaleAdd(in.View(), 0.22F, addend.View(), out.View());
    device.Ops().ScaleAdd(in.View(), 12, {}, in.View());

    HostMatrix sums = values;
    HostMatrix scaled = values;
    for (size_t i = 0; i < values.values.size(); ++i) {
      sums.values[i] = double{0.22F} * values.values[i] + added.values[i];
      scaled.values[i] *= 12;
    }
    CheckClose("the sum", out.Read(), sums, Roundings(device, 1));
    CheckClose("the scaled matrix", in.Read(), scaled, Roundings(device, 1));
  };
  ForEachCase([&](const Case& shape) { check(shape, device.ActivationType()); });
  for (const int logits : {1, 211, 4099}) check({3, logits, Layout::kStrided}, DType::kFloat32);
}

DEVICE_TEST_CASE(AddBiasMatchesTheReference) {
  ForEachCase([&](const Case& shape) {
    HostMatrix values = Activations(device, shape, 1, 2);
    const HostMatrix bias = Activations(device, {1, shape.columns}, 2, 1);
    const auto biases = ToDevice(device, bias.values);
    const FramedMatrix matrix(device, device.ActivationType(), values, shape.layout);
    device.Ops().AddBias(matrix.View(), biases.Data());

    for (int row = 0; row < shape.rows; ++row) {
      for (int i = 0; i < shape.columns; ++i) values[row][i] += bias[0][i];
    }
    CheckClose("the sum", matrix.Read(), values, Roundings(device, 1));
  });
}

DEVICE_TEST_CASE(SquashMatchesTheReference) {
  ForEachCase([&](const Case& shape) {
    const DType type = device.ActivationType();
    HostMatrix values = Activations(device, shape, 1, 6);
    values.values.front() = -256;
    values.values.back() = 256;
    const HostMatrix factors = Activations(device, shape, 2, 2);
    const FramedMatrix in(device, type, values, shape.layout);
    const FramedMatrix factor(device, type, factors, shape.layout);
    InternalOps(device).Squash(nn::Curve::kSigmoid, in.View(), factor.View(), factor.View());
    InternalOps(device).Squash(nn::Curve::kTanh, in.View(), {}, in.View());

    HostMatrix gated = factors;
    for (size_t i = 0; i < values.values.size(); ++i) {
      gated.values[i] = factors.values[i] / (1 + std::exp(-double{values.values[i]}));
      values.values[i] = std::tanh(double{values.values[i]});
    }
    CheckClose("the sigmoid's product", factor.Read(), gated, Roundings(device, 4));
    CheckClose("the tanh", in.Read(), values, Roundings(device, 4));
  });
}

DEVICE_TEST_CASE(ConvolveMatchesTheReferenceWithinEachRun) {
  constexpr int kTaps = 3;
  constexpr int kGroup = 4;
  constexpr int kPeriod = 7;
  ForEachCase([&](const Case& shape) {
    const DType type = device.ActivationType();
    const int groups = shape.columns / kGroup;
    const HostMatrix values = Activations(device, shape, 1, 2);
    const HostMatrix kernel = Activations(device, {kTaps, shape.columns}, 2, 1);
    // Those that count start at an odd column.
    const HostMatrix shifts = Activations(device, {shape.rows, 4 * groups}, 3, 1);
    const auto device_kernel = ToDevice(device, kernel.values);
    const FramedMatrix in(device, type, values, shape.layout);
    const FramedMatrix device_shifts(device, type, shifts, shape.layout);
    const FramedMatrix out(device, type, shape.rows, shape.columns, shape.layout);
    ConvolutionArgs args = {in.View(),
                            device_kernel.Data(),
                            device_shifts.View().Columns(1, kTaps * groups),
                            kTaps,
                            kGroup,
                            kPeriod,
                            out.View()};
    InternalOps(device).Convolve(args);

    HostMatrix expected(shape.rows, shape.columns);
    for (int row = 0; row < shape.rows; ++row) {
      for (int i = 0; i < shape.columns; ++i) {
        double sum = 0;
        for (int from = std::max(row - kTaps + 1, row / kPeriod * kPeriod); from <= row; ++from) {
          const double shift = shifts[row][1 + (row - from) * groups + i / kGroup];
          sum += (kernel[row - from][i] + shift) * values[from][i];
        }
        expected[row][i] = sum;
      }
    }
    CheckClose("the convolution", out.Read(), expected, {Precision(type), 2e-6});
    args.group = 5;
    CheckError([&] { InternalOps(device).Convolve(args); }, {"groups of 5"});
  });
}

DEVICE_TEST_CASE(CopyRowsCopiesOrGathers) {
  ForEachCase([&](const Case& shape) {
    const DType type = device.ActivationType();
    const HostMatrix values = Activations(device, shape, 1, 2);
    const FramedMatrix in(device, type, values, shape.layout);
    const FramedMatrix copy(device, type, shape.rows, shape.columns);
    device.Ops().CopyRows(in.View(), nullptr, copy.View());
    CheckIdentical("the copy", copy.Read(), values);

    const std::vector<int32_t> rows{shape.rows - 1, 0, shape.rows / 2, 0};
    const auto indexes = ToDevice(device, rows);
    const FramedMatrix gathered(device, type, 4, shape.columns, shape.layout);
    device.Ops().CopyRows(in.View(), indexes.Data(), gathered.View());
    HostMatrix expected;
    for (const int32_t row : rows) expected.AddRow(values[row]);
    CheckIdentical("the gathered rows", gathered.Read(), expected);
  });
}

DEVICE_TEST_CASE(ARowDoesNotDependOnTheOthers) {
  for (const int columns : {576, 4096}) {
    const DType type = device.ActivationType();
    const FramedMatrix in(device, type, Activations(device, {300, columns}, 1, 3));
    const auto weights = ToDevice(device, RandomMatrix(1, columns, {2, 1, 0.5F}).values);
    const auto norm_and_gate = [&](int first, int rows) {
      const FramedMatrix normed(device, type, rows, columns);
      const FramedMatrix gated(device, type, rows, columns / 2);
      device.Ops().RmsNorm(
          {in.View().Rows(first, rows), {}, weights.Data(), kEpsilon, normed.View()});
      device.Ops().GatedSilu(normed.View(), gated.View());
      return gated.Read();
    };
    const HostMatrix all = norm_and_gate(0, 300);
    for (const int rows : {1, 2, 7, 33, 150}) {
      CheckIdentical(fmt::format("{} x {}", rows, columns), norm_and_gate(101, rows),
                     all.Rows(101, rows));
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
