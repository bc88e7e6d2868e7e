#include "tools/benchmark/dummy_server.h"

#include <fmt/core.h>
#include <google/protobuf/text_format.h>

namespace outrider::benchmark {

DummyServer::DummyServer(const Setting& setting, const std::string& fields, const std::string& size,
                         const std::function<void(PluginRegistry&)>& add_plugins) {
  PluginRegistry plugins = LoadShippedPlugins();
  add_plugins(plugins);
  Config config;
  if (!google::protobuf::TextFormat::MergeFromString(fields, &config)) {
    throw Error("invalid config: " + fields);
  }
  if (config.model().path().empty()) {
    config.mutable_model()->set_path(setting.ShapeFolder(size));
    config.mutable_model()->set_load_format(ModelConfig::DUMMY);
  }
  config.mutable_engine()->set_device(EngineConfig::CUDA);
  config.mutable_engine()->set_seed(0);
  if (!config.has_scheduler()) {
    config.mutable_scheduler()->set_type_url("type.googleapis.com/outrider.fcfs.FcfsConfig");
  }
  assembly_ = std::make_unique<Assembly>(config, plugins);
}

Timing DummyServer::Run(const Workload& workload) {
  if (const int slots = assembly_->Facts().limits.pass.requests; workload.requests > slots)
    throw Error(fmt::format("{} requests do not fit in {} slots", workload.requests, slots));
  return benchmark::Run(GetEngine(), workload);
}

double DummyServer::ReadShare(const Timing& timing, const CardLimits& limits) const {
  const EngineFacts& facts = assembly_->Facts();
  const MemoryUse& target = facts.memory.front();
  const ModelShape& shape = assembly_->Shape();
  const double embedding = shape.tied_embedding ? 0 : 2.0 * shape.vocabulary * shape.hidden;
  const double share_of_pool = timing.mean_context_tokens *
                               facts.windows.KeptShare(timing.mean_context_tokens) /
                               ((facts.pages + 1.0) * kPageTokens);
  const double bytes = static_cast<double>(target.weight_bytes) - embedding +
                       share_of_pool * static_cast<double>(target.kv_bytes);
  return bytes / timing.median_step_seconds / limits.read_bytes_per_second;
}

std::string QuantizerField(const std::string& name) {
  return fmt::format("quantizer {{ [type.googleapis.com/outrider.quant.{}Config] {{}} }}", name);
}

std::string Quantized(const std::string& name) { return "model { " + QuantizerField(name) + " }"; }

std::string VerifyingFields(int rows) {
  return fmt::format(R"(
      proposers {{ [type.googleapis.com/google.protobuf.Empty] {{}} }}
      engine {{ num_speculative_tokens: {} }})",
                     rows - 1);
}

std::string ImposedFields(const std::string& proposer, int depth, int repeat_period) {
  return fmt::format(R"(
      proposers {{ {} }}
      verifier {{ [type.googleapis.com/outrider.synthetic.SyntheticConfig] {{
        acceptance {{ alpha: 0.8 }} repeat_period: {} }} }}
      engine {{ num_speculative_tokens: {} }})",
                     proposer, repeat_period, depth);
}

std::string DraftModelOptions(const Setting& setting, const std::string& size,
                              const std::string& model_fields) {
  return fmt::format(R"([type.googleapis.com/outrider.draft_model.DraftModelConfig] {{
      model {{ path: {:?} load_format: DUMMY {} }} }})",
                     setting.ShapeFolder(size).string(), model_fields);
}

std::string EagleOptions(const Setting& setting, const std::string& fields,
                         const std::string& size) {
  return fmt::format(R"([type.googleapis.com/outrider.eagle.EagleConfig] {{
      model {{ path: {:?} load_format: DUMMY }} {} }})",
                     setting.ShapeFolder(size + "-eagle3").string(), fields);
}

std::string DFlashOptions(const Setting& setting, const std::string& fields,
                          const std::string& model_fields) {
  return fmt::format(R"([type.googleapis.com/outrider.dflash.DFlashConfig] {{
      model {{ path: {:?} load_format: DUMMY {} }} {} }})",
                     setting.ShapeFolder("8b-dflash").string(), model_fields, fields);
}

std::string Pace(const Timing& timing) {
  return fmt::format("{:.3f} ms a step, {:.0f} tok/s", timing.median_step_seconds * 1e3,
                     timing.tokens_per_second);
}

}  // namespace outrider::benchmark
