// logits_probe FOLDER cpu|bfloat16|float16 TOKEN...: writes every position's logits to stdout, as
// float32. The first half of the text is one prefill, and the rest is decoded a token at a time.
// OUTRIDER_TEST_QUANTIZER may name a quantizer's options, such as "outrider.quant.Nf4Config", and
// OUTRIDER_TEST_QUANTIZER_FIELDS set them, as in "group_size: 32".
// Under a launcher, the model is spread over its processes, with whole experts on each if
// OUTRIDER_TEST_EXPERT_PARALLEL is set.
#include <fmt/core.h>
#include <google/protobuf/text_format.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <cstdio>
#include <cstdlib>
#include <iostream>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "runtime/library/rank_group.h"
#include "server/setup/assembly/assembly.h"
#include "server/setup/assembly/ranks.h"

namespace outrider::test {
namespace {

DeviceSpec SpecNamed(const std::string& name) {
  if (name == "cpu") return {};
  return {DeviceKind::kCuda, name == "float16" ? DType::kFloat16 : DType::kBFloat16};
}

void WriteLogits(ModelLibrary& models, const ModelConfig& config, Device& device,
                 const std::vector<TokenId>& tokens) {
  const int length = static_cast<int>(tokens.size());
  std::vector<PageId> pages(PagesFor(length));
  std::iota(pages.rbegin(), pages.rend(), 1);
  const auto model =
      models.Open(config).Load(device, {{length, length, 1, length}, PagesFor(length) + 1});
  models.RequireTensorsRead();

  for (int begin = 0, end = CeilDiv(length, 2); begin < length; begin = end++) {
    ForwardBatch batch;
    batch.layout.BeginGroup(pages, /*slot=*/0);
    for (int position = begin; position < end; ++position) {
      batch.logit_rows.push_back(batch.layout.Size());
      batch.layout.Add(CausalRow(position));
      batch.tokens.push_back(tokens[position]);
    }
    const Matrix logits = model->Forward(batch).logits;
    std::vector<float> values(logits.columns);
    for (int row = 0; row < logits.rows; ++row) {
      device.Download(values.data(), logits.Row<float>(row), values.size() * sizeof(float));
      device.Wait();
      std::fwrite(values.data(), sizeof(float), values.size(), stdout);
    }
  }
}

void Main(const std::vector<std::string>& arguments) {
  spdlog::set_default_logger(spdlog::stderr_logger_mt("probe"));
  std::vector<TokenId> tokens;
  for (size_t i = 2; i < arguments.size(); ++i) tokens.push_back(std::stoi(arguments[i]));
  const PluginRegistry plugins = LoadShippedPlugins();
  Config config;
  ModelConfig& model = *config.mutable_model();
  model.set_path(arguments.at(0));
  model.set_enable_expert_parallel(std::getenv("OUTRIDER_TEST_EXPERT_PARALLEL") != nullptr);
  if (const char* quantizer = std::getenv("OUTRIDER_TEST_QUANTIZER")) {
    const char* fields = std::getenv("OUTRIDER_TEST_QUANTIZER_FIELDS");
    const std::string text = fmt::format("[type.googleapis.com/{}] {{ {} }}", quantizer,
                                         fields != nullptr ? fields : "");
    if (!google::protobuf::TextFormat::ParseFromString(text, model.mutable_quantizer())) {
      throw Error("cannot read " + text);
    }
  }
  const Placement placement = FindPlacement(config);
  if (placement.rank > 0) RunOtherRank(config, plugins, placement, {});
  std::optional<Job> job;
  if (placement.ranks > 1) job.emplace(placement, ChildCommand());

  const DeviceSpec spec = SpecNamed(arguments.at(1));
  const DeviceOptions options = {.local_ranks = placement.local_ranks};
  const std::unique_ptr<Device> device = spec.Open(options);
  ModelLibrary models = LibraryFor(config, plugins);
  ModelSource& source = models.Open(model);
  models.PlanFor(spec, placement.ranks);
  std::optional<RankGroup> group;
  if (job) {
    model.set_tensor_parallel_size(placement.ranks);
    models.SpreadOver(group.emplace(*job, *device, options, source.Shape()));
  }
  WriteLogits(models, model, *device, tokens);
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
