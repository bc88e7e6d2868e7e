#include "runtime/checkpoint/dummy_checkpoint.h"

#include <fmt/core.h>

#include <cmath>
#include <numbers>

#include "outrider/error.h"

namespace outrider {
namespace {

bool IsNearOne(std::string_view name) {
  return name.ends_with("norm.weight") || name.find("layernorm_") != std::string_view::npos ||
         name.ends_with("scale") || name.ends_with("scalar");
}

class DummyCheckpoint final : public Checkpoint {
 public:
  DummyCheckpoint(DType type, uint64_t seed, std::optional<float> embedding_deviation)
      : type_(type), seed_(seed), embedding_deviation_(embedding_deviation) {}

  bool Has(const std::string& /*name*/) const override { return false; }
  std::vector<std::string> Names() const override { return {}; }

  StoredTensor Get(const std::string& name) const override {
    throw Error(fmt::format("dummy weights cannot stand in for tensor {}", name));
  }

  StoredTensor GetFloats(const std::string& name,
                         const std::vector<int64_t>& shape) const override {
    DummyValues values{.seed = seed_};
    for (const unsigned char letter : name) values.seed = RandomBits(values.seed, letter);
    if (IsNearOne(name)) {
      values.mean = 1;
      values.spread = 0.1F;
    } else if (shape.size() < 2) {
      values.spread = 0.02F;
    } else if (embedding_deviation_ && name.ends_with("embed_tokens.weight")) {
      values.spread = std::numbers::sqrt3_v<float> * *embedding_deviation_;
    } else {
      // A uniform's variance is spread^2 / 3, and 1 / columns keeps a product at its input's scale.
      values.spread = std::sqrt(3 / static_cast<float>(shape.back()));
    }
    return {.name = name, .type = type_, .shape = shape, .dummy = values};
  }

 private:
  DType type_;
  uint64_t seed_;
  std::optional<float> embedding_deviation_;
};

}  // namespace

std::unique_ptr<Checkpoint> MakeDummyCheckpoint(DType stored_type, uint64_t seed,
                                                std::optional<float> embedding_deviation) {
  return std::make_unique<DummyCheckpoint>(stored_type, seed, embedding_deviation);
}

}  // namespace outrider
