#include "runtime/network/blueprint.h"

#include <algorithm>
#include <functional>
#include <iterator>
#include <tuple>
#include <utility>

namespace outrider::nn {

int OutputsOf(const WeightStack& stack) {
  int outputs = 0;
  for (const WeightModule& module : stack.modules) outputs += module.outputs;
  return outputs;
}

Value Blueprint::NewValue(int width, int lines) {
  places.push_back({.width = width, .lines = lines});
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

CacheLayer Blueprint::AddCacheLayer(const AttentionShape& shape, CacheKind kind) {
  const auto traits = [](const AttentionShape& of) {
    return std::make_tuple(of.heads, of.kv_heads, of.head_dim, std::cref(of.rope), of.scale,
                           of.fp8_scales.empty());
  };
  auto cache = std::ranges::find_if(caches, [&](const AttentionShape& other) {
    return traits(other) == traits(shape) && cache_kinds[&other - caches.data()] == kind;
  });
  if (cache == caches.end()) {
    cache_kinds.push_back(kind);
    cache = caches.insert(cache, shape);
  } else {
    cache->windows.push_back(shape.windows.front());
    std::ranges::copy(shape.fp8_scales, std::back_inserter(cache->fp8_scales));
  }
  const CacheLayer added = {static_cast<int>(cache - caches.begin()), cache->Layers() - 1};
  (shape.windows.front() > 0 ? last_cache_layers.with_window : last_cache_layers.without) = added;
  return added;
}

Value Blueprint::Emit(const Operation& operation) { return operations.emplace_back(operation).out; }

void Blueprint::NameCopiedHead(const Blueprint& target) {
  const auto& theirs = std::get<op::Score>(target.operations.back().kind);
  tables[own_head].modules.front().name = target.tables[theirs.table].modules.front().name;
  for (Operation& step : operations) {
    auto* score = std::get_if<op::Score>(&step.kind);
    if (score == nullptr || score->table != own_head) continue;
    score->scale *= theirs.scale;
    if (score->soft_cap == 0) score->soft_cap = theirs.soft_cap;
  }
}

}  // namespace outrider::nn
