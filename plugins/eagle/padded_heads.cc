#include "padded_heads.h"

#include <algorithm>
#include <cmath>

namespace outrider::eagle {

void PadHeads(ModelShape& shape) {
  AttentionShape& attention = shape.attention;
  const int padded = attention.head_dim <= 64 ? 64 : 128;
  if (attention.head_dim >= padded) return;
  const double growth = static_cast<double>(padded) / attention.head_dim;
  // Scores are divided by the root of head_dim, and this scale is in both query and key. A norm
  // over the padded head has already multiplied each by the root of the growth.
  attention.rope.scale *= static_cast<float>(std::pow(growth, shape.qk_norm ? -0.25 : 0.25));
  attention.rope.frequencies.resize(padded / 2);
  attention.head_dim = padded;
}

StoredTensor PaddedHeads::GetFloats(const std::string& name,
                                    const std::vector<int64_t>& shape) const {
  if (half_ == stored_half_ || name.find(".self_attn.") == std::string::npos ||
      name.ends_with("o_proj.bias")) {
    return stored_.GetFloats(name, shape);
  }
  const bool by_columns = name.ends_with("o_proj.weight");
  std::vector<int64_t> stored_shape = shape;
  int64_t& extent = stored_shape[by_columns ? 1 : 0];
  extent = extent / half_ * stored_half_;
  StoredTensor tensor = stored_.GetFloats(name, stored_shape);
  tensor.shape = shape;
  if (tensor.dummy) return tensor;

  const size_t step = SizeOf(tensor.type) * (by_columns || shape.size() == 1 ? 1 : shape[1]);
  std::vector<std::byte>& copy = copies_.emplace_back(tensor.Elements() * SizeOf(tensor.type));
  for (size_t half = 0; half < copy.size() / (half_ * step); ++half) {
    std::ranges::copy(tensor.bytes.subspan(half * stored_half_ * step, stored_half_ * step),
                      copy.data() + half * half_ * step);
  }
  tensor.bytes = copy;
  return tensor;
}

}  // namespace outrider::eagle
