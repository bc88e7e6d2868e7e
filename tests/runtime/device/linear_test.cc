#include "outrider/linear.h"

#include <algorithm>
#include <array>
#include <boost/test/unit_test.hpp>
#include <cmath>
#include <numeric>
#include <vector>

#include "core/internal/operations.h"
#include "tests/runtime/device/each_device.h"
#include "tests/support/device_data.h"
#include "tests/support/errors.h"

namespace outrider::test {
namespace {

constexpr DType kStoredTypes[] = {DType::kBFloat16, DType::kFloat16, DType::kFloat32};

struct Shape {
  int outputs;
  int inputs;
  bool float_output = false;

  DType OutputType(Device& device) const {
    return float_output ? DType::kFloat32 : device.ActivationType();
  }
};

std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  return out << shape.outputs << " outputs, " << shape.inputs << " inputs"
             << (shape.float_output ? ", float output" : "");
}

// Exact in both the stored and the activation type, and scaled so that outputs are near 1.
HostMatrix Weights(Device& device, const Shape& shape, DType stored, uint64_t seed = 1) {
  const float spread = 3 / std::sqrt(static_cast<float>(shape.inputs));
  return RandomMatrix(shape.outputs, shape.inputs, {seed, 0, spread})
      .RoundedTo(stored)
      .RoundedTo(device.ActivationType());
}

HostMatrix Inputs(Device& device, int rows, int columns, uint64_t seed = 99) {
  return RandomMatrix(rows, columns, {seed, 0, 1}).RoundedTo(device.ActivationType());
}

std::unique_ptr<DenseLinear> Load(Device& device, DType stored, const HostMatrix& weights,
                                  const LinearUse& use) {
  return device.Ops().LoadMatrix(std::vector{TestTensor(stored, weights).AsMatrix()}, use);
}

HostMatrix ReferenceProduct(const HostMatrix& in, const HostMatrix& weights) {
  HostMatrix out(in.rows, weights.rows);
  for (int row = 0; row < in.rows; ++row) {
    for (int output = 0; output < weights.rows; ++output) {
      out[row][output] = std::inner_product(in[row].begin(), in[row].end(), weights[output].begin(),
                                            0.0, std::plus<>(), std::multiplies<double>());
    }
  }
  return out;
}

void CheckProduct(Device& device, Linear& linear, const HostMatrix& weights, DType out_type,
                  int rows, Layout layout) {
  const HostMatrix values = Inputs(device, rows, weights.columns);
  const FramedMatrix in(device, device.ActivationType(), values, layout);
  const FramedMatrix out(device, out_type, rows, weights.rows, layout);
  linear.Apply(in.View(), out.View());
  // Tensor cores truncate as they add.
  const double sum_error = device.Kind() == DeviceKind::kCpu ? 2e-5 : 2e-4;
  CheckClose(fmt::format("the product of {} {} rows", rows, LayoutName(layout)), out.Read(),
             ReferenceProduct(values, weights), {Precision(out_type), sum_error});
}

HostMatrix LookUp(Device& device, DenseLinear& linear, const std::vector<TokenId>& ids,
                  int columns) {
  const auto device_ids = ToDevice(device, ids);
  const FramedMatrix out(device, device.ActivationType(), static_cast<int>(ids.size()), columns,
                         Layout::kStrided);
  linear.LookUp(device_ids.Data(), out.View());
  return out.Read();
}

HostMatrix LookUpAll(Device& device, DenseLinear& linear, const Shape& shape) {
  std::vector<TokenId> ids(shape.outputs);
  std::iota(ids.begin(), ids.end(), 0);
  return LookUp(device, linear, ids, shape.inputs);
}

HostMatrix Rescored(Device& device, DenseLinear& linear, const HostMatrix& values,
                    const HostMatrix& rough) {
  const FramedMatrix in(device, device.ActivationType(), values, Layout::kStrided);
  const FramedMatrix logits(device, DType::kFloat32, rough, Layout::kStrided);
  Internal(linear).Rescore(in.View(), logits.View());
  return logits.Read();
}

BOOST_AUTO_TEST_SUITE(products)

DEVICE_TEST_CASE(ABorrowedMatrixIsReadAtEachCall) {
  const DeviceMatrix memory(device, device.ActivationType(), 40, 136);
  const auto linear = device.Ops().BorrowMatrix(memory.View(), {32});
  for (const uint64_t seed : {1, 2}) {
    const HostMatrix weights = Weights(device, {40, 136}, DType::kFloat32, seed);
    UploadMatrix(device, weights, memory.View());
    CheckProduct(device, *linear, weights, device.ActivationType(), 19, Layout::kStrided);
  }
}

DEVICE_TEST_CASE(ApplyMatchesTheReference) {
  for (const Shape& shape : {Shape{8, 8},
                             {40, 136},
                             {96, 576},
                             {40, 4104},
                             {1, 8, true},
                             {33, 64, true},
                             {1003, 72, true}}) {
    for (const DType stored : kStoredTypes) {
      BOOST_TEST_INFO_SCOPE(shape << ", stored as " << TypeName(stored));
      const HostMatrix weights = Weights(device, shape, stored);
      const auto linear = Load(device, stored, weights, {101, shape.float_output});
      for (const int rows : {1, 5, 19}) {
        CheckProduct(device, *linear, weights, shape.OutputType(device), rows, Layout::kCompact);
      }
      for (const int rows : {2, 101}) {
        CheckProduct(device, *linear, weights, shape.OutputType(device), rows, Layout::kStrided);
      }
    }
  }
}

DEVICE_TEST_CASE(DozensOfRowsMatchTheReferenceWithManyOutputs) {
  // The last has more blocks than a GPU runs at once.
  for (const Shape& shape : {Shape{3979, 192}, {3979, 64, true}, {31001, 448, true}}) {
    BOOST_TEST_INFO_SCOPE(shape);
    const HostMatrix weights = Weights(device, shape, DType::kBFloat16);
    const auto linear = Load(device, DType::kBFloat16, weights, {64, shape.float_output});
    for (const int rows : {17, 64}) {
      CheckProduct(device, *linear, weights, shape.OutputType(device), rows, Layout::kStrided);
    }
  }
}

DEVICE_TEST_CASE(ARowIsIdenticalAtEveryRowCountAndPlace) {
  constexpr int kRows = 300;
  std::vector<Shape> shapes{{40, 136}, {35, 72, true}};
  // Shapes of real models, for which a GPU's library picks among many algorithms.
  if (device.Kind() != DeviceKind::kCpu) {
    shapes.insert(shapes.end(), {{576, 1536}, {512, 8192}, {1027, 576, true}});
    // Enough outputs for pairs of blocks, with a last pair and a last stage that are not full.
    shapes.push_back({3979, 2112});
  }
  for (const Shape& shape : shapes) {
    BOOST_TEST_INFO_SCOPE(shape);
    const auto linear = Load(device, DType::kBFloat16, Weights(device, shape, DType::kBFloat16),
                             {kRows, shape.float_output});
    const FramedMatrix in(device, device.ActivationType(), Inputs(device, kRows, shape.inputs));
    const DeviceMatrix out(device, shape.OutputType(device), kRows, shape.outputs);
    const auto apply = [&](int first, int rows) {
      device.Clear(out.View().data, DeviceMatrix::Bytes(out.View().type, rows, shape.outputs));
      linear->Apply(in.View().Rows(first, rows), out.FirstRows(rows));
      return DownloadMatrix(device, out.FirstRows(rows));
    };
    const HostMatrix all = apply(0, kRows);
    for (int rows = 1; rows < kRows; ++rows) {
      const int first = (rows * 37 + 11) % (kRows - rows + 1);
      CheckIdentical(fmt::format("{} rows from {}", rows, first), apply(first, rows),
                     all.Rows(first, rows));
    }
  }
}

DEVICE_TEST_CASE(ANanStaysInItsRow) {
  const Shape shape{40, 72};
  const auto linear = Load(device, DType::kBFloat16, Weights(device, shape, DType::kBFloat16), {4});
  HostMatrix values = Inputs(device, 4, shape.inputs);
  FramedMatrix in(device, device.ActivationType(), values);
  const FramedMatrix out(device, device.ActivationType(), 4, shape.outputs);
  linear->Apply(in.View(), out.View());
  const HostMatrix clean = out.Read();

  std::ranges::fill(values[0], NAN);
  std::ranges::fill(values[3], NAN);
  in.Write(values);
  linear->Apply(in.View(), out.View());
  CheckIdentical("the other rows", out.Read().Rows(1, 2), clean.Rows(1, 2));
}

DEVICE_TEST_CASE(PartsAreStacked) {
  using Types = std::array<DType, 3>;
  for (const Types& types : {Types{DType::kBFloat16, DType::kBFloat16, DType::kBFloat16},
                             Types{DType::kBFloat16, DType::kFloat32, DType::kFloat16}}) {
    BOOST_TEST_INFO_SCOPE("the second part is " << TypeName(types[1]));
    const std::array outputs{45, 3, 56};
    HostMatrix weights;
    std::vector<TestTensor> tensors;
    for (size_t i = 0; i < types.size(); ++i) {
      const HostMatrix part = Weights(device, {outputs[i], 328}, types[i], i);
      tensors.emplace_back(types[i], part);
      for (int row = 0; row < part.rows; ++row) weights.AddRow(part[row]);
    }
    const auto linear = device.Ops().LoadMatrix(
        std::vector{tensors[0].AsMatrix(), tensors[1].AsMatrix(), tensors[2].AsMatrix()}, {104});
    tensors.clear();
    CheckProduct(device, *linear, weights, device.ActivationType(), 7, Layout::kCompact);
    CheckClose("the rows", LookUpAll(device, *linear, {104, 328}), weights, {});
  }
}

DEVICE_TEST_CASE(DummyTensorsGiveTheirValues) {
  for (const DType stored : kStoredTypes) {
    BOOST_TEST_INFO_SCOPE("stored as " << TypeName(stored));
    const DummyValues first{1, 0, 0.1F};
    const DummyValues second{2, 0.05F, 0.02F};
    const auto linear =
        device.Ops().LoadMatrix(std::vector<StoredTensor>{{"a", stored, {40, 328}, {}, first},
                                                          {"b", stored, {8, 328}, {}, second}},
                                {48});
    const HostMatrix weights = LookUpAll(device, *linear, {48, 328});
    const Tolerance tolerance{Precision(stored) + Precision(device.ActivationType()), 1e-7};
    CheckClose("the first part", weights.Rows(0, 40), RandomMatrix(40, 328, first), tolerance);
    CheckClose("the second part", weights.Rows(40, 8), RandomMatrix(8, 328, second), tolerance);
    CheckProduct(device, *linear, weights, device.ActivationType(), 3, Layout::kCompact);
  }
}

DEVICE_TEST_CASE(LookUpCopiesRowsAndGivesZerosForUnknownIds) {
  for (const DType stored : kStoredTypes) {
    BOOST_TEST_INFO_SCOPE("stored as " << TypeName(stored));
    const HostMatrix weights = RandomMatrix(1003, 72, {1, 0, 2}).RoundedTo(stored);
    const auto linear = Load(device, stored, weights, {16, true});
    const std::vector<TokenId> ids{1002, 0, 17, 17, -1, 1003, 1008, INT32_MAX, INT32_MIN, 512};
    HostMatrix expected;
    for (const TokenId id : ids) {
      expected.AddRow(id >= 0 && id < weights.rows ? weights[id] : HostMatrix(1, 72)[0]);
    }
    CheckIdentical("the rows", LookUp(device, *linear, ids, 72),
                   expected.RoundedTo(device.ActivationType()));
  }
}

DEVICE_TEST_CASE(RescoringMakesTheHighestLogitsExactAndLeavesTheRest) {
  constexpr int kRows = 5;
  for (const auto& [shape, columns] : {std::pair{Shape{3, 8, true}, 3},
                                       {{1003, 1288, true}, 1003},
                                       {{1003, 72, true}, 200},
                                       {{70001, 16, true}, 70001}}) {
    for (const DType stored : kStoredTypes) {
      BOOST_TEST_INFO_SCOPE(shape << ", stored as " << TypeName(stored));
      const HostMatrix weights = Weights(device, shape, stored);
      const auto linear = Load(device, stored, weights, {16, true});
      const HostMatrix values = Inputs(device, kRows, shape.inputs);
      const HostMatrix exact = ReferenceProduct(values, weights.Rows(0, columns));
      // Far above every product. The highest are neighbours, or in the last row, at both ends.
      HostMatrix rough = RandomMatrix(kRows, columns, {7, 100, 1});
      std::vector<std::vector<int>> highest = {{0}, {1, 2}, {columns / 2}, {0, 1, 2}};
      highest.push_back({0, columns - 1});
      for (int row = 0; row < kRows; ++row) {
        for (const int column : highest[row]) rough[row][column] = 200;
      }
      const HostMatrix logits = Rescored(device, *linear, values, rough);
      for (int row = 0; row < kRows; ++row) {
        std::vector<float> replaced;
        for (int column = 0; column < columns; ++column) {
          if (logits[row][column] == rough[row][column]) continue;
          BOOST_TEST(std::abs(logits[row][column] - exact[row][column]) < 2e-4);
          replaced.push_back(rough[row][column]);
        }
        BOOST_TEST(std::ranges::count(replaced, 200) == std::ssize(highest[row]));
        BOOST_TEST(std::ssize(replaced) >= std::min(columns, 16));
        BOOST_TEST(replaced.size() <= 128);
        if (columns > 1000) BOOST_TEST(std::ranges::min(replaced) > 100);
        CheckIdentical("a row alone",
                       Rescored(device, *linear, values.Rows(row, 1), rough.Rows(row, 1)),
                       logits.Rows(row, 1));
      }
    }
  }
}

DEVICE_TEST_CASE(RescoringStaysWithinItsMatrix) {
  const DType type = device.ActivationType();
  const HostMatrix weights = Weights(device, {300, 64}, type);
  const auto linear = Load(device, type, weights, {16, true});
  const HostMatrix values = Inputs(device, 1, 64);
  HostMatrix rough(1, 300, NAN);
  rough[0][299] = 100;
  const float rescored = Rescored(device, *linear, values, rough)[0][299];
  BOOST_TEST(std::abs(rescored - ReferenceProduct(values, weights)[0][299]) < 2e-4);
  CheckError([&] { Rescored(device, *linear, values, HostMatrix(1, 301)); }, {"1 x 300"});
}

DEVICE_TEST_CASE(MisshapenWeightsAreRefused) {
  const auto load = [&](const std::vector<int64_t>& shape, DType type) {
    const std::vector<StoredTensor> parts{{"good", DType::kFloat32, {8, 16}, {}, DummyValues{}},
                                          {"bad", type, shape, {}, DummyValues{}}};
    device.Ops().LoadMatrix(parts, {1});
  };
  CheckError([&] { load({8, 24}, DType::kFloat32); }, {"bad"});
  CheckError([&] { load({16}, DType::kFloat32); }, {"bad"});
  CheckError([&] { load({8, 16}, DType::kInt32); }, {"bad"});
}

DEVICE_TEST_CASE(ReplayGivesWhatDirectCallsGive) {
  const DType type = device.ActivationType();
  const int rows = device.RowBucket(5);
  Operations& ops = device.Ops();
  const auto embedding = Load(device, type, Weights(device, {101, 64}, type), {rows, true});
  const auto gate_up = Load(device, type, Weights(device, {128, 64}, type), {rows});
  const auto vector = ToDevice(device, RandomMatrix(1, 64, {1, 1, 0.5F}).values);
  DeviceArray<TokenId> ids(device, rows);
  const auto picked = ToDevice(device, std::vector<int32_t>{4, 1});
  const DeviceMatrix hidden(device, type, rows, 64);
  const DeviceMatrix wide(device, type, rows, 128);
  const DeviceMatrix gated(device, type, rows, 64);
  FramedMatrix logits(device, DType::kFloat32, 2, 101);
  const auto work = [&] {
    embedding->LookUp(ids.Data(), hidden.View());
    gate_up->Apply(hidden.View(), wide.View());
    ops.GatedSilu(wide.View(), gated.View());
    ops.AddBias(gated.View(), vector.Data());
    ops.RmsNorm({hidden.View(), gated.View(), vector.Data(), 1e-5F, gated.View()});
    ops.CopyRows(gated.View(), picked.Data(), hidden.FirstRows(2));
    embedding->Apply(hidden.FirstRows(2), logits.View());
  };
  for (int round = 0; round < 3; ++round) {
    ids.Upload(std::vector<TokenId>{round, 7 + round, 100, 3, 50 - round});
    logits.Write(HostMatrix(2, 101, NAN));
    device.Replay({&ids}, work);
    const HostMatrix replayed = logits.Read();
    work();
    CheckIdentical(fmt::format("round {}", round), replayed, logits.Read());
  }
  device.Forget(&ids);
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
