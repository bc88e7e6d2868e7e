#include "runtime/network/padded_heads.h"

#include <fmt/core.h>

#include <algorithm>
#include <memory>

#include "outrider/error.h"
#include "runtime/checkpoint/weights.h"

namespace outrider::nn {

PaddedHeads::PaddedHeads(const Checkpoint& stored, const std::map<std::string, HeadPadding>& padded)
    : stored_(stored), padded_(padded) {
  for (const auto& [name, heads] : padded) {
    const std::string module = name.substr(0, name.rfind('.'));
    if (!IsStoredQuantized(stored, module)) continue;
    throw Error(
        fmt::format("{} is stored quantized, so its head_dim of {} cannot be padded to {}: load "
                    "float weights, which can then be quantized",
                    module, heads.stored, heads.padded));
  }
}

StoredTensor PaddedHeads::GetFloats(const std::string& name,
                                    const std::vector<int64_t>& shape) const {
  const auto found = padded_.find(name);
  if (found == padded_.end()) return stored_.GetFloats(name, shape);
  const HeadPadding& heads = found->second;
  std::vector<int64_t> stored_shape = shape;
  int64_t& extent = stored_shape[heads.by_columns ? 1 : 0];
  extent = extent / heads.padded * heads.stored;
  StoredTensor tensor = stored_.GetFloats(name, stored_shape);
  tensor.shape = shape;
  if (tensor.dummy) return tensor;

  const size_t step = SizeOf(tensor.type) * (heads.by_columns || shape.size() == 1 ? 1 : shape[1]);
  const size_t stored_half = heads.stored / 2 * step;
  const size_t padded_half = heads.padded / 2 * step;
  const size_t bytes = tensor.Elements() * SizeOf(tensor.type);
  const auto copy = std::make_shared<std::byte[]>(bytes);
  for (size_t half = 0; half < bytes / padded_half; ++half) {
    std::ranges::copy(tensor.bytes.subspan(half * stored_half, stored_half),
                      copy.get() + half * padded_half);
  }
  tensor.bytes = {copy.get(), bytes};
  tensor.copy = copy;
  return tensor;
}

}  // namespace outrider::nn
