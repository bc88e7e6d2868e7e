#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "outrider/checkpoint.h"
#include "outrider/device.h"
#include "outrider/memory_needs.h"
#include "outrider/model.h"
#include "outrider/vocabulary.h"

namespace outrider {

class ModelConfig;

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
  // What Load will allocate. `options.page_count` is ignored.
  virtual MemoryNeeds Needs(const ModelOptions& options) = 0;

  // All of its tensors, including those that a transformer does not use.
  virtual std::unique_ptr<Checkpoint> OpenCheckpoint() = 0;
  virtual std::unique_ptr<Model> Load(Device& device, const ModelOptions& options) = 0;
};

// Finds models. It owns what it returns, and gives the same object for an equal config.
class ModelCatalog {
 public:
  virtual ~ModelCatalog() = default;
  virtual ModelSource& Open(const ModelConfig& config) = 0;
};

}  // namespace outrider
