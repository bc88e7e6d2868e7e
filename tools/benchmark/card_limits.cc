#include "tools/benchmark/card_limits.h"

#include <algorithm>
#include <functional>
#include <memory>
#include <numeric>
#include <vector>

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

std::map<PassRows, double> MeasureProducts(Device& device, const ModelShape& shape,
                                           const std::set<PassRows>& passes) {
  if (passes.empty()) return {};
  const int most_rows = passes.rbegin()->rows;
  const int most_logit_rows = std::ranges::max(passes, {}, &PassRows::logit_rows).logit_rows;
  const auto values = MakeDummyCheckpoint(DType::kBFloat16, 0);
  const std::vector<Product> products = ProductsOf(shape);
  std::vector<std::unique_ptr<Linear>> linears;
  for (const Product& product : products) {
    const StoredTensor tensor =
        values->GetFloats(std::to_string(linears.size()), {product.outputs, product.inputs});
    const LinearUse use = {product.is_head ? most_logit_rows : most_rows, product.is_head};
    linears.push_back(device.Ops().LoadMatrix({&tensor, 1}, use));
  }
  const DeviceMatrix in = RandomRows(device, *values, most_rows, shape.intermediate);
  const DeviceMatrix out(device, DType::kFloat32, most_rows, shape.vocabulary);

  std::map<PassRows, double> seconds;
  for (const PassRows& size : passes) {
    const auto pass = [&] {
      for (size_t i = 0; i < products.size(); ++i) {
        const auto [outputs, inputs, is_head] = products[i];
        const int rows = is_head ? size.logit_rows : size.rows;
        const DType type = device.ActivationType();
        linears[i]->Apply(
            {in.View().data, type, rows, inputs, inputs},
            {out.View().data, is_head ? DType::kFloat32 : type, rows, outputs, outputs});
      }
    };
    const uint64_t recording = seconds.size();
    seconds[size] = MedianSeconds(device, [&] { device.Replay({&linears, recording}, pass); });
  }
  device.Forget(&linears);
  return seconds;
}

}  // namespace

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

CardLimits MeasureCard(const ModelShape& shape, const LimitsWanted& wanted) {
  const std::unique_ptr<Device> device = MakeCudaDevice({.only_cublas = true});
  return {device->Name(), device->Memory().total_bytes,
          wanted.reading ? MeasureReading(*device) : 0,
          MeasureProducts(*device, shape, wanted.products)};
}

}  // namespace outrider::benchmark
