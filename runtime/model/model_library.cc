#include "runtime/model/model_library.h"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <optional>
#include <utility>

#include "outrider/config.pb.h"
#include "outrider/error.h"
#include "runtime/checkpoint/dummy_checkpoint.h"
#include "runtime/checkpoint/model_config.h"
#include "runtime/checkpoint/vocabulary_file.h"
#include "runtime/checkpoint/weights.h"
#include "runtime/model/dense_loader.h"
#include "runtime/model/spread_model.h"
#include "runtime/model/transformer.h"

namespace outrider {

class ModelLibrary::Source final : public ModelSource {
 public:
  Source(ModelLibrary& library, ModelConfig config)
      : library_(library),
        config_(std::move(config)),
        folder_(Locate(ModelFiles::kDescription)),
        stored_format_(ReadStoredFormat(folder_)) {
    if (stored_format_.empty() || config_.has_quantizer()) return;
    if (library_.stored_format_reader_.empty()) {
      throw Error(Name() + ": the checkpoint is quantized, and no quantizer is set to read it");
    }
    config_.mutable_quantizer()->set_type_url("type.googleapis.com/" +
                                              library_.stored_format_reader_);
  }

  const std::string& Name() const override { return config_.path(); }
  const std::filesystem::path& Folder() override { return folder_; }
  const ModelShape& Shape() override {
    if (!shape_) shape_ = ReadModelShape(folder_);
    return *shape_;
  }

  const Vocabulary& GetVocabulary() override {
    if (!vocabulary_) vocabulary_ = ReadVocabulary(folder_);
    return *vocabulary_;
  }

  MemoryNeeds Needs(const ModelOptions& options) override {
    const int ranks = Ranks();
    if (ranks > 1) library_.other_ranks_ += ShardNeeds(1, ranks, {options.limits});
    return ShardNeeds(0, ranks, options);
  }

  std::unique_ptr<Checkpoint> OpenCheckpoint() override {
    if (config_.load_format() == ModelConfig::DUMMY) {
      return MakeDummyCheckpoint(ReadStoredType(folder_), /*seed=*/0);
    }
    return OpenWeights(Locate(ModelFiles::kWithWeights));
  }

  std::unique_ptr<Model> Load(Device& device, const ModelOptions& options) override {
    std::unique_ptr<Model> model;
    if (Ranks() > 1) {
      RankGroup& group = *library_.group_;
      model = LoadSpreadModel(group, device, config_, ConfigJson(), options,
                              [&] { return LoadShard(device, &group.GetExchange(), options); });
    } else {
      if (library_.ranks_ > 1 && !config_.has_tensor_parallel_size()) {
        spdlog::info("{} runs on rank 0 alone, since {} ranks do not divide it", Name(),
                     library_.ranks_);
      }
      model = LoadShard(device, nullptr, options).model;
    }
    if (device.Kind() != DeviceKind::kCpu) WarmUp(*model, device, options.limits);
    return model;
  }

  LoadedShard LoadShard(Device& device, Exchange* exchange, const ModelOptions& options) {
    const LinearUse use = {device.RowBucket(options.limits.rows)};
    const Shard shard =
        exchange != nullptr ? ShardFor(exchange->Rank(), exchange->Ranks(), use) : Shard(Shape());
    auto loader = MatrixLoader(device, shard.AllStacks(), use, Shape().stored_type);
    const std::unique_ptr<Checkpoint> checkpoint = OpenCheckpoint();
    return {LoadTransformer({device, shard, *checkpoint, std::move(loader), exchange}, options),
            exchange != nullptr ? Fingerprint(*checkpoint) : ""};
  }

  std::string ConfigJson() override { return ReadConfigJson(folder_); }
  ModelShape LlamaShape(const std::string& section) override {
    return ReadLlamaShape(folder_, section);
  }

  MemoryNeeds MatrixNeeds(std::span<const WeightStack> stacks, const LinearUse& use,
                          DType stored) override {
    return NeedsOfQuantizer(stacks, use, stored).memory;
  }

  std::unique_ptr<Quantizer> MatrixLoader(Device& device, std::span<const WeightStack> stacks,
                                          const LinearUse& use, DType stored) override {
    if (!config_.has_quantizer()) return std::make_unique<DenseLoader>(device.Ops(), use);
    const DeviceSpec spec = {device.Kind(), device.ActivationType()};
    return Quantizers().create(config_.quantizer(), {Describe(spec, stacks, use, stored), device});
  }

 private:
  int Ranks() {
    const int all = library_.ranks_;
    if (!config_.has_tensor_parallel_size()) return Divides(all, Shape()) ? all : 1;
    const int wanted = config_.tensor_parallel_size();
    if (wanted != 1 && wanted != all) {
      throw Error(fmt::format("{}: its tensor_parallel_size must be 1 or the target's {}, not {}",
                              Name(), all, wanted));
    }
    // The target's size was checked before the ranks started.
    if (!Divides(wanted, Shape())) {
      throw Error(fmt::format("{}: {} ranks do not divide it; set its tensor_parallel_size to 1",
                              Name(), wanted));
    }
    return wanted;
  }

  Shard ShardFor(int rank, int ranks, const LinearUse& use) {
    const QuantizerNeeds whole =
        NeedsOfQuantizer(Shard(Shape()).AllStacks(), use, Shape().stored_type);
    return Shard(Shape(), rank, ranks, whole.input_step);
  }

  MemoryNeeds ShardNeeds(int rank, int ranks, const ModelOptions& options) {
    const LinearUse use = {library_.device_.RowBucket(options.limits.rows)};
    const Shard shard = ShardFor(rank, ranks, use);
    return TransformerNeeds(library_.device_, shard,
                            MatrixNeeds(shard.AllStacks(), use, Shape().stored_type), options);
  }

  QuantizerNeeds NeedsOfQuantizer(std::span<const WeightStack> stacks, const LinearUse& use,
                                  DType stored) const {
    const QuantizerDescribeContext context = Describe(library_.device_, stacks, use, stored);
    if (!config_.has_quantizer()) return DenseLoader::Describe(context);
    try {
      return Quantizers().describe(config_.quantizer(), context);
    } catch (const Error& error) {
      throw Error(Name() + ": " + error.what());
    }
  }

  std::filesystem::path Locate(ModelFiles files) const {
    return LocateModel(config_.path(), config_.revision(), files, library_.hub_);
  }
  QuantizerDescribeContext Describe(const DeviceSpec& device, std::span<const WeightStack> stacks,
                                    const LinearUse& use, DType stored) const {
    return {.stacks = stacks,
            .use = use,
            .device_kind = device.kind,
            .dense_weight_bytes = device.WeightBytes(stored),
            .stored_format = stored_format_};
  }
  const QuantizerFactory& Quantizers() const {
    return library_.plugins_.Find<QuantizerFactory>(config_.quantizer(), "quantizer");
  }

  ModelLibrary& library_;
  ModelConfig config_;
  std::filesystem::path folder_;
  std::optional<ModelShape> shape_;
  std::string stored_format_;
  std::optional<Vocabulary> vocabulary_;
};

ModelLibrary::ModelLibrary(PluginRegistry plugins, HubSettings hub,
                           std::string stored_format_reader)
    : plugins_(std::move(plugins)),
      hub_(std::move(hub)),
      stored_format_reader_(std::move(stored_format_reader)) {}

ModelSource& ModelLibrary::Open(const ModelConfig& config) {
  if (config.path().empty()) throw Error("a model needs a path: a folder or a name on the hub");
  std::unique_ptr<ModelSource>& source = sources_[config.SerializeAsString()];
  if (!source) source = std::make_unique<Source>(*this, config);
  return *source;
}

LoadedShard ModelLibrary::LoadShard(const ModelConfig& config, Device& device, Exchange& exchange,
                                    const ModelOptions& options) {
  return static_cast<Source&>(Open(config)).LoadShard(device, &exchange, options);
}

}  // namespace outrider
