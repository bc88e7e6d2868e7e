// logits_probe FOLDER cpu|bfloat16|float16 TOKEN...: writes every position's logits to stdout, as
// float32. The first half of the text is one prefill, and the rest is decoded a token at a time.
// OUTRIDER_TEST_QUANTIZER may name a quantizer's options, such as "outrider.quant.Nf4Config".
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <numeric>
#include <string>
#include <vector>

#include "runtime/cpu/cpu_device.h"
#include "runtime/cuda/cuda_device.h"
#include "server/assembly/assembly.h"
#include "tests/support/loaded_model.h"

namespace outrider::test {
namespace {

std::unique_ptr<Device> Open(const std::string& name) {
  if (name == "cpu") return MakeCpuDevice(0);
  return MakeCudaDevice({name == "float16" ? DType::kFloat16 : DType::kBFloat16});
}

void Main(const std::vector<std::string>& arguments) {
  std::vector<TokenId> tokens;
  for (size_t i = 2; i < arguments.size(); ++i) tokens.push_back(std::stoi(arguments[i]));
  const int length = static_cast<int>(tokens.size());
  std::vector<PageId> pages(PagesFor(length));
  std::iota(pages.rbegin(), pages.rend(), 1);
  const std::unique_ptr<Device> device = Open(arguments.at(1));
  ModelConfig config = ModelAt(arguments[0], ModelConfig::SAFETENSORS);
  if (const char* quantizer = std::getenv("OUTRIDER_TEST_QUANTIZER")) {
    config.mutable_quantizer()->set_type_url(std::string("type.googleapis.com/") + quantizer);
  }
  const std::unique_ptr<Model> model = LoadModel(
      *device, config, {{length, length, 1, length}, PagesFor(length) + 1}, LoadShippedPlugins());

  for (int begin = 0, end = CeilDiv(length, 2); begin < length; begin = end++) {
    ForwardBatch batch;
    batch.layout.BeginGroup(pages);
    for (int position = begin; position < end; ++position) {
      batch.logit_rows.push_back(batch.layout.Size());
      batch.layout.Add(CausalRow(position));
      batch.tokens.push_back(tokens[position]);
    }
    const Matrix logits = model->Forward(batch).logits;
    std::vector<float> values(logits.columns);
    for (int row = 0; row < logits.rows; ++row) {
      device->Download(values.data(), logits.Row<float>(row), values.size() * sizeof(float));
      device->Wait();
      std::fwrite(values.data(), sizeof(float), values.size(), stdout);
    }
  }
}

}  // namespace
}  // namespace outrider::test

int main(int argc, char** argv) {
  try {
    outrider::test::Main({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
