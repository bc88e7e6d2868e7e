#include "runtime/models/tensor_layout.h"

#include <algorithm>
#include <cstring>
#include <vector>

#include "runtime/checkpoint/weights.h"
#include "runtime/float_formats.h"

namespace outrider {
namespace {

// Multimodal models have these, by their family and by the transformers that saved them.
constexpr const char* kNestedBodies[] = {"model.language_model.", "language_model.model.",
                                         "model.text_model."};

bool TablesDiffer(const Checkpoint& checkpoint, const std::string& first,
                  const std::string& second) {
  const std::vector<int64_t> shape = checkpoint.Get(first).shape;
  const StoredTensor embedding = checkpoint.GetFloats(first, shape);
  const StoredTensor head = checkpoint.GetFloats(second, shape);
  if (head.type == embedding.type) {
    return !head.bytes.empty() &&
           std::memcmp(head.bytes.data(), embedding.bytes.data(), head.bytes.size()) != 0;
  }
  for (int64_t i = 0, count = head.Elements(); i < count; ++i) {
    if (FloatAt(head, i) != FloatAt(embedding, i)) return true;
  }
  return false;
}

}  // namespace

bool TensorLayout::IsForeign(const std::string& name) const {
  return body != TensorLayout().body && !name.starts_with(body) && !name.starts_with(head + ".");
}

TensorLayout FindTensorLayout(const Checkpoint& checkpoint, bool tied) {
  const std::vector<std::string> names = checkpoint.Names();
  const auto has_any = [&](const std::string& prefix) {
    return std::ranges::any_of(names, [&](const auto& name) { return name.starts_with(prefix); });
  };
  TensorLayout layout = {.tied = tied};
  for (const std::string body : kNestedBodies) {
    if (!has_any(body + "layers.")) continue;
    layout.body = body;
    layout.embedding = body + "embed_tokens";
    if (has_any("language_model.lm_head.")) layout.head = "language_model.lm_head";
  }
  const std::string embedding = layout.embedding + ".weight";
  const std::string head = layout.head + ".weight";
  layout.head_is_quantized = IsStoredQuantized(checkpoint, layout.head);
  if (layout.head_is_quantized) layout.tied = false;
  if (!layout.tied || !checkpoint.Has(head)) return layout;
  if (checkpoint.Has(embedding)) {
    layout.tied = !TablesDiffer(checkpoint, embedding, head);
  } else {
    // A tied checkpoint may keep its one table under either name.
    layout.embedding = layout.head;
  }
  return layout;
}

}  // namespace outrider
