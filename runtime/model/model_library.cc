#include "runtime/model/model_library.h"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <optional>
#include <utility>

#include "outrider/config.pb.h"
#include "outrider/error.h"
#include "outrider/tensor_log.h"
#include "runtime/checkpoint/config_file.h"
#include "runtime/checkpoint/dummy_checkpoint.h"
#include "runtime/checkpoint/model_config.h"
#include "runtime/checkpoint/vocabulary_file.h"
#include "runtime/checkpoint/weights.h"
#include "runtime/log/long_task.h"
#include "runtime/model/dense_loader.h"
#include "runtime/model/module_owner.h"
#include "runtime/model/spread_model.h"
#include "runtime/model/tied_head.h"
#include "runtime/model/transformer.h"

namespace outrider {

class ModelLibrary::Source final : public ModelSource {
 public:
  Source(ModelLibrary& library, ModelConfig config)
      : library_(library),
        config_(std::move(config)),
        folder_(Locate(ModelFiles::kDescription)),
        overrides_(IsTarget() ? library_.hf_overrides_ : ""),
        stored_format_(ReadStoredFormat(folder_, overrides_)),
        read_by_plugins_(library_.read_by_plugins_[std::filesystem::canonical(folder_)]) {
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
    if (!shape_) {
      shape_ =
          ReadModelShape(folder_, IsTarget() ? overrides_ : RopeOverrides(library_.hf_overrides_));
    }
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
    return read_by_plugins_.Watch(Tensors());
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
    if (device.Kind() != DeviceKind::kCpu) {
      const LongTask task("Warming up " + Name());
      WarmUp(*model, device, options.limits);
    }
    return model;
  }

  LoadedShard LoadShard(Device& device, Exchange* exchange, const ModelOptions& options) {
    const LinearUse use = {device.RowBucket(options.limits.rows)};
    const std::unique_ptr<Checkpoint> stored = Tensors();
    const TensorLog read;
    const std::unique_ptr<Checkpoint> checkpoint = read.Watch(*stored);
    const ModelShape shape = StoredShape(*checkpoint);
    const Shard shard = exchange != nullptr
                            ? ShardFor(shape, exchange->Rank(), exchange->Ranks(), use)
                            : Shard(shape);
    if (shard.rank == 0 && shape.tied_embedding != Shape().tied_embedding) {
      spdlog::warn(
          "{}: config.json says tie_word_embeddings, but the stored lm_head.weight differs from "
          "the embedding, and is used",
          Name());
    }
    auto loader = MatrixLoader(device, shard.AllStacks(), use, shape.stored_type);
    auto model = LoadTransformer(
        {device, shard, *checkpoint, std::move(loader), exchange, LoadTask(shard)}, options);
    unread_by_model_ = read.Unread(stored->Names());
    return {std::move(model), exchange != nullptr ? Fingerprint(*stored) : ""};
  }

  void RequireTensorsRead() const {
    const std::vector<std::string> unread = read_by_plugins_.Unread(unread_by_model_);
    // A plugin that keeps its own network in these files may need only a part of that.
    if (unread.size() < unread_by_model_.size()) return NameUnusedTensors(Name(), unread);
    RefuseUnreadTensors(Name(), unread);
  }

  std::string ConfigJson() override { return ReadConfigJson(folder_, overrides_); }
  ModelShape LlamaShape(const std::string& section) override {
    return ReadLlamaShape(folder_, overrides_, section);
  }

  MemoryNeeds MatrixNeeds(std::span<const WeightStack> stacks, const LinearUse& use,
                          DType stored) override {
    return NeedsOfQuantizer(stacks, use, stored).memory;
  }

  std::unique_ptr<Quantizer> MatrixLoader(Device& device, std::span<const WeightStack> stacks,
                                          const LinearUse& use, DType stored) override {
    if (!config_.has_quantizer()) return std::make_unique<DenseLoader>(device.Ops(), use);
    const DeviceSpec spec = {device.Kind(), device.ActivationType()};
    return std::make_unique<ModuleOwner>(
        Quantizers().create(config_.quantizer(), {Describe(spec, stacks, use, stored), device}),
        PluginRegistry::TypeName(config_.quantizer()));
  }

 private:
  bool IsTarget() const {
    return config_.path() == library_.target_.path() &&
           config_.revision() == library_.target_.revision();
  }
  bool IsDummy() const { return config_.load_format() == ModelConfig::DUMMY; }

  std::string LoadTask(const Shard& shard) const {
    const bool quantizes = config_.has_quantizer() && stored_format_.empty();
    return fmt::format("{} {}{}", quantizes ? "Quantizing" : "Loading", Name(),
                       shard.ranks > 1 ? fmt::format(" on rank {}", shard.rank) : "");
  }

  std::unique_ptr<Checkpoint> Tensors() const {
    if (IsDummy()) return MakeDummyCheckpoint(ReadStoredType(folder_, overrides_), /*seed=*/0);
    return OpenWeights(Locate(ModelFiles::kWithWeights));
  }

  ModelShape StoredShape(const Checkpoint& checkpoint) {
    ModelShape shape = Shape();
    shape.tied_embedding = shape.tied_embedding && !StoresDistinctHead(checkpoint);
    return shape;
  }

  // Weights that are not here yet are not fetched for a plan.
  const ModelShape& PlannedShape() {
    if (!planned_shape_) {
      const bool may_untie = Shape().tied_embedding && !IsDummy() && HasWeights(folder_);
      planned_shape_ = may_untie ? StoredShape(*OpenWeights(folder_)) : Shape();
    }
    return *planned_shape_;
  }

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

  Shard ShardFor(const ModelShape& shape, int rank, int ranks, const LinearUse& use) const {
    const QuantizerNeeds whole = NeedsOfQuantizer(Shard(shape).AllStacks(), use, shape.stored_type);
    return Shard(shape, rank, ranks, whole.input_step);
  }

  MemoryNeeds ShardNeeds(int rank, int ranks, const ModelOptions& options) {
    const LinearUse use = {library_.device_.RowBucket(options.limits.rows)};
    const Shard shard = ShardFor(PlannedShape(), rank, ranks, use);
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
  std::string overrides_;
  std::optional<ModelShape> shape_;
  std::optional<ModelShape> planned_shape_;
  std::string stored_format_;
  std::optional<Vocabulary> vocabulary_;
  TensorLog read_by_plugins_;
  std::vector<std::string> unread_by_model_;
};

ModelLibrary::ModelLibrary(PluginRegistry plugins, HubSettings hub,
                           std::string stored_format_reader)
    : plugins_(std::move(plugins)),
      hub_(std::move(hub)),
      stored_format_reader_(std::move(stored_format_reader)) {}

void ModelLibrary::Override(const ModelConfig& target, std::string hf_overrides) {
  target_ = target;
  hf_overrides_ = std::move(hf_overrides);
}

ModelSource& ModelLibrary::Open(const ModelConfig& config) {
  if (config.path().empty()) throw Error("a model needs a path: a folder or a name on the hub");
  std::unique_ptr<ModelSource>& source = sources_[config.SerializeAsString()];
  if (!source) source = std::make_unique<Source>(*this, config);
  return *source;
}

void ModelLibrary::RequireTensorsRead() {
  for (const auto& [config, source] : sources_) {
    if (source) static_cast<const Source&>(*source).RequireTensorsRead();
  }
}

LoadedShard ModelLibrary::LoadShard(const ModelConfig& config, Device& device, Exchange& exchange,
                                    const ModelOptions& options) {
  return static_cast<Source&>(Open(config)).LoadShard(device, &exchange, options);
}

}  // namespace outrider
