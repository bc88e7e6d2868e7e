#include "runtime/network/blueprint.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace outrider::nn {

Value Blueprint::NewValue(int width) {
  places.push_back({width});
  return {static_cast<int>(places.size()) - 1, width};
}

Value Blueprint::Columns(Value whole, int first, int count) {
  const Value part = NewValue(count);
  places.back().whole = whole.id;
  places.back().first_column = first;
  return part;
}

int Blueprint::AddVector(WeightVector vector) {
  vectors.push_back(std::move(vector));
  return static_cast<int>(vectors.size()) - 1;
}

CacheLayer Blueprint::AddCacheLayer(const AttentionShape& shape) {
  const auto traits = [](const AttentionShape& of) {
    return std::tie(of.heads, of.kv_heads, of.head_dim, of.rope, of.scale);
  };
  auto cache = std::ranges::find(caches, traits(shape), traits);
  if (cache == caches.end()) {
    cache = caches.insert(cache, shape);
  } else {
    cache->windows.push_back(shape.windows.front());
  }
  return {static_cast<int>(cache - caches.begin()), cache->Layers() - 1};
}

Value Blueprint::Emit(const Operation& operation) { return operations.emplace_back(operation).out; }

}  // namespace outrider::nn
