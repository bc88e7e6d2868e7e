#include "runtime/model/model_library.h"

#include <optional>
#include <utility>

#include "outrider/config.pb.h"
#include "outrider/error.h"
#include "runtime/checkpoint/dummy_checkpoint.h"
#include "runtime/checkpoint/model_config.h"
#include "runtime/checkpoint/safetensors.h"
#include "runtime/checkpoint/vocabulary_file.h"
#include "runtime/model/transformer.h"

namespace outrider {

class ModelLibrary::Source final : public ModelSource {
 public:
  Source(const ModelLibrary& library, ModelConfig config)
      : library_(library),
        config_(std::move(config)),
        folder_(Locate(ModelFiles::kDescription)),
        shape_(ReadModelShape(folder_)) {}

  const std::string& Name() const override { return config_.path(); }
  const std::filesystem::path& Folder() override { return folder_; }
  const ModelShape& Shape() override { return shape_; }

  const Vocabulary& GetVocabulary() override {
    if (!vocabulary_) vocabulary_ = ReadVocabulary(folder_);
    return *vocabulary_;
  }

  MemoryNeeds Needs(const ModelOptions& options) override {
    std::optional<QuantizerNeeds> quantizer;
    if (config_.has_quantizer()) {
      quantizer = Quantizers().describe(config_.quantizer(), {shape_, library_.device_.kind});
    }
    return TransformerNeeds(library_.device_, shape_, quantizer, options);
  }

  std::unique_ptr<Checkpoint> OpenCheckpoint() override {
    if (config_.load_format() == ModelConfig::DUMMY) {
      return MakeDummyCheckpoint(shape_.stored_type, /*seed=*/0);
    }
    return OpenSafetensors(Locate(ModelFiles::kWithWeights));
  }

  std::unique_ptr<Model> Load(Device& device, const ModelOptions& options) override {
    std::unique_ptr<Quantizer> quantizer;
    if (config_.has_quantizer()) quantizer = Quantizers().create(config_.quantizer(), {device});
    return LoadTransformer(device, shape_, *OpenCheckpoint(), std::move(quantizer), options);
  }

 private:
  std::filesystem::path Locate(ModelFiles files) const {
    return LocateModel(config_.path(), config_.revision(), files, library_.hub_);
  }
  const QuantizerFactory& Quantizers() const {
    return library_.plugins_.Find<QuantizerFactory>(config_.quantizer(), "quantizer");
  }

  const ModelLibrary& library_;
  ModelConfig config_;
  std::filesystem::path folder_;
  ModelShape shape_;
  std::optional<Vocabulary> vocabulary_;
};

ModelLibrary::ModelLibrary(PluginRegistry plugins, HubSettings hub)
    : plugins_(std::move(plugins)), hub_(std::move(hub)) {}

ModelSource& ModelLibrary::Open(const ModelConfig& config) {
  if (config.path().empty()) throw Error("a model needs a path: a folder or a name on the hub");
  std::unique_ptr<ModelSource>& source = sources_[config.SerializeAsString()];
  if (!source) source = std::make_unique<Source>(*this, config);
  return *source;
}

}  // namespace outrider
