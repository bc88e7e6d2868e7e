#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <span>
#include <string>

#include "outrider/checkpoint.h"
#include "outrider/device.h"
#include "outrider/memory_needs.h"
#include "outrider/model.h"
#include "outrider/quantizer.h"
#include "outrider/vocabulary.h"

namespace outrider {

class ModelConfig;
struct CreateContext;
struct DescribeContext;

namespace nn {
class Builder;
class Network;
}  // namespace nn

// A model's files, found on disk or fetched from the hub when first needed. Any method may throw
// Error, naming the file and the cause.
class ModelSource {
 public:
  virtual ~ModelSource() = default;

  // As the user gave it.
  virtual const std::string& Name() const = 0;

  // These need no weights and no device.

  // Holds config.json and the tokenizer.
  virtual const std::filesystem::path& Folder() = 0;
  virtual const ModelShape& Shape() = 0;
  virtual const Vocabulary& GetVocabulary() = 0;
  // Whether its layers are quantized, as stored or at load; and whether its output head is.
  virtual bool IsQuantized() = 0;
  virtual bool HasQuantizedHead() = 0;
  // How many devices Load will spread it over.
  virtual int Ranks() = 0;
  // What Load will allocate. Call it in Describe, once for each Load to come, so that the other
  // devices of a model that is spread are planned too. `options.page_count` is ignored.
  virtual MemoryNeeds Needs(const ModelOptions& options) = 0;

  // All of its tensors, including those that a transformer does not use. Such a tensor stops the
  // start of a model that is loaded, unless a plugin has read one of them when it is created.
  virtual std::unique_ptr<Checkpoint> OpenCheckpoint() = 0;
  virtual std::unique_ptr<Model> Load(Device& device, const ModelOptions& options) = 0;

  // These are for a plugin that builds its own network, from files that may be no whole model.

  // config.json, checked to be a JSON object.
  virtual std::string ConfigJson() = 0;
  // As Shape, but with a Llama's keys and defaults whatever the architecture, and from the object
  // under the key `section` unless that is empty.
  virtual ModelShape LlamaShape(const std::string& section) = 0;
  // What LoadNetwork will allocate. `define` is an nn::Definition, from network.h.
  virtual MemoryNeeds NetworkNeeds(const std::function<void(nn::Builder&)>& define,
                                   const DescribeContext& context) = 0;
  // Loads it on rank 0, quantized if the config or the checkpoint says so. A tensor that neither it
  // nor the plugin has read, and that it does not leave unused, stops the start.
  virtual std::unique_ptr<nn::Network> LoadNetwork(const std::function<void(nn::Builder&)>& define,
                                                   const CreateContext& context) = 0;

  // These are for matrices that no block of a network can apply.

  // What the Linears of a MatrixLoader will allocate, if their weights are of type `stored`.
  virtual MemoryNeeds MatrixNeeds(std::span<const WeightStack> stacks, const LinearUse& use,
                                  DType stored) = 0;
  // Makes the Linears for `stacks`: quantized if the config or the checkpoint says so.
  virtual std::unique_ptr<Quantizer> MatrixLoader(Device& device,
                                                  std::span<const WeightStack> stacks,
                                                  const LinearUse& use, DType stored) = 0;
};

// Finds models. It owns what it returns, and gives the same object for an equal config.
class ModelCatalog {
 public:
  virtual ~ModelCatalog() = default;
  virtual ModelSource& Open(const ModelConfig& config) = 0;
};

}  // namespace outrider
