#include "runtime/model/model_library.h"

#include <optional>
#include <utility>

#include "outrider/config.pb.h"
#include "outrider/error.h"
#include "runtime/checkpoint/dummy_checkpoint.h"
#include "runtime/checkpoint/model_config.h"
#include "runtime/checkpoint/vocabulary_file.h"
#include "runtime/checkpoint/weights.h"
#include "runtime/model/dense_loader.h"
#include "runtime/model/transformer.h"
#include "runtime/model/transformer_weights.h"

namespace outrider {

class ModelLibrary::Source final : public ModelSource {
 public:
  Source(const ModelLibrary& library, ModelConfig config)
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
    const DeviceSpec& device = library_.device_;
    const MemoryNeeds matrices = MatrixNeeds(
        AllLayerStacks(Shape()), {device.RowBucket(options.limits.rows)}, Shape().stored_type);
    return TransformerNeeds(device, Shape(), matrices, options);
  }

  std::unique_ptr<Checkpoint> OpenCheckpoint() override {
    if (config_.load_format() == ModelConfig::DUMMY) {
      return MakeDummyCheckpoint(ReadStoredType(folder_), /*seed=*/0);
    }
    return OpenWeights(Locate(ModelFiles::kWithWeights));
  }

  std::unique_ptr<Model> Load(Device& device, const ModelOptions& options) override {
    auto loader = MatrixLoader(device, AllLayerStacks(Shape()),
                               {device.RowBucket(options.limits.rows)}, Shape().stored_type);
    return LoadTransformer(device, Shape(), *OpenCheckpoint(), std::move(loader), options);
  }

  std::string ConfigJson() override { return ReadConfigJson(folder_); }
  ModelShape LlamaShape(const std::string& section) override {
    return ReadLlamaShape(folder_, section);
  }

  MemoryNeeds MatrixNeeds(std::span<const WeightStack> stacks, const LinearUse& use,
                          DType stored) override {
    const QuantizerDescribeContext context = Describe(library_.device_, stacks, use, stored);
    if (!config_.has_quantizer()) return DenseLoader::Describe(context);
    try {
      return Quantizers().describe(config_.quantizer(), context);
    } catch (const Error& error) {
      throw Error(Name() + ": " + error.what());
    }
  }

  std::unique_ptr<Quantizer> MatrixLoader(Device& device, std::span<const WeightStack> stacks,
                                          const LinearUse& use, DType stored) override {
    if (!config_.has_quantizer()) return std::make_unique<DenseLoader>(device.Ops(), use);
    const DeviceSpec spec = {device.Kind(), device.ActivationType()};
    return Quantizers().create(config_.quantizer(), {Describe(spec, stacks, use, stored), device});
  }

 private:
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

  const ModelLibrary& library_;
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

}  // namespace outrider
