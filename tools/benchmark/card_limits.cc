#include "tools/benchmark/card_limits.h"

#include <algorithm>
#include <functional>
#include <memory>
#include <numeric>

#include "core/engine/time_marks.h"
#include "outrider/error.h"
#include "outrider/operations.h"
#include "runtime/checkpoint/dummy_checkpoint.h"
#include "runtime/cuda/cuda_device.h"
#include "tools/benchmark/read_kernel.h"
#include "tools/benchmark/statistics.h"

namespace outrider::benchmark {
namespace {

struct Product {
  int outputs;
  int inputs;
  bool is_head = false;
};

std::vector<Product> ProductsOf(const ModelShape& shape) {
  std::vector<Product> products;
  for (int layer = 0; layer < shape.Layers(); ++layer) {
    products.insert(products.end(), {{shape.attention.QkvWidth(), shape.hidden},
                                     {shape.hidden, shape.attention.QueryWidth()},
                                     {2 * shape.intermediate, shape.hidden},
                                     {shape.hidden, shape.intermediate}});
  }
  products.push_back({shape.vocabulary, shape.hidden, true});
  return products;
}

double MedianSeconds(Device& device, const std::function<void()>& work) {
  std::vector<double> seconds;
  for (int run = 0; run < 21; ++run) {
    TimeMarks(device).Set(0);
    work();
    TimeMarks(device).Set(1);
    device.Wait();
    seconds.push_back(TimeMarks(device).SecondsBetween(0, 1));
  }
  return Median(seconds);
}

double MeasureReading([[maybe_unused]] Device& device) {
#ifdef OUTRIDER_HAS_CUDA
  const DeviceArray<std::byte> memory(device, size_t{8} << 30);
  const DeviceArray<uint32_t> sink(device, 1);
  FillRandomly(device, memory.Data(), memory.Size());
  return static_cast<double>(memory.Size()) /
         MedianSeconds(device, [&] { ReadAll(device, memory.Data(), memory.Size(), sink.Data()); });
#else
  throw Error("this build has no CUDA support");
#endif
}

// Random, since products of zeros draw less power and run faster.
DeviceMatrix RandomRows(Device& device, const Checkpoint& values, int rows, int columns) {
  const StoredTensor tensor = values.GetFloats("input", {rows, columns});
  std::vector<TokenId> ids(rows);
  std::iota(ids.begin(), ids.end(), 0);
  DeviceArray<TokenId> device_ids(device, rows);
  device_ids.Upload(ids);
  DeviceMatrix matrix(device, device.ActivationType(), rows, columns);
  device.Ops().LoadMatrix({&tensor, 1}, {1})->LookUp(device_ids.Data(), matrix.View());
  return matrix;
}

std::map<int, double> MeasureProducts(Device& device, const ModelShape& shape,
                                      const std::vector<int>& row_counts) {
  const int most_rows = std::ranges::max(row_counts);
  const auto values = MakeDummyCheckpoint(DType::kBFloat16, 0);
  const std::vector<Product> products = ProductsOf(shape);
  std::vector<std::unique_ptr<Linear>> linears;
  for (const Product& product : products) {
    const StoredTensor tensor =
        values->GetFloats(std::to_string(linears.size()), {product.outputs, product.inputs});
    linears.push_back(device.Ops().LoadMatrix({&tensor, 1}, {most_rows, product.is_head}));
  }
  const DeviceMatrix in = RandomRows(device, *values, most_rows, shape.intermediate);
  const DeviceMatrix out(device, DType::kFloat32, most_rows, shape.vocabulary);

  std::map<int, double> seconds;
  for (const int rows : row_counts) {
    const auto pass = [&] {
      for (size_t i = 0; i < products.size(); ++i) {
        const auto [outputs, inputs, is_head] = products[i];
        const DType type = device.ActivationType();
        linears[i]->Apply(
            {in.View().data, type, rows, inputs, inputs},
            {out.View().data, is_head ? DType::kFloat32 : type, rows, outputs, outputs});
      }
    };
    seconds[rows] = MedianSeconds(
        device, [&] { device.Replay({&linears, static_cast<uint64_t>(rows)}, pass); });
  }
  device.Forget(&linears);
  return seconds;
}

}  // namespace

CardLimits MeasureCard(const ModelShape& shape, const std::vector<int>& row_counts) {
  const std::unique_ptr<Device> device = MakeCudaDevice({.only_cublas = true});
  return {device->Name(), device->Memory().total_bytes, MeasureReading(*device),
          MeasureProducts(*device, shape, row_counts)};
}

double WeightBytes(const ModelShape& shape) {
  double bytes = 0;
  for (const Product& product : ProductsOf(shape)) bytes += 2.0 * product.outputs * product.inputs;
  return bytes;
}

double KvBytesPerToken(const ModelShape& shape) {
  return 2.0 * 2 * shape.Layers() * shape.attention.KvWidth();
}

}  // namespace outrider::benchmark
