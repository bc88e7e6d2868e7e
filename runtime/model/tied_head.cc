#include "runtime/model/tied_head.h"

#include <cstring>

#include "runtime/float_formats.h"

namespace outrider {

bool StoresDistinctHead(const Checkpoint& checkpoint) {
  const std::string embedding_name = "model.embed_tokens.weight";
  const std::string head_name = "lm_head.weight";
  if (!checkpoint.Has(embedding_name) || !checkpoint.Has(head_name)) return false;
  const std::vector<int64_t> shape = checkpoint.Get(embedding_name).shape;
  const StoredTensor embedding = checkpoint.GetFloats(embedding_name, shape);
  const StoredTensor head = checkpoint.GetFloats(head_name, shape);
  if (head.type == embedding.type) {
    return !head.bytes.empty() &&
           std::memcmp(head.bytes.data(), embedding.bytes.data(), head.bytes.size()) != 0;
  }
  for (int64_t i = 0, count = head.Elements(); i < count; ++i) {
    if (FloatAt(head, i) != FloatAt(embedding, i)) return true;
  }
  return false;
}

}  // namespace outrider
