#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "core/internal/model.h"
#include "runtime/network/blueprint.h"

namespace outrider::nn {

// How a network's layers of KV share pages of one size, so that one pool serves both kinds. A page
// holds the layers with no window, and perhaps some with one. The rest fill the parts of its
// WindowPage. Plain data.
struct PageLayout {
  struct Layer {
    // kNone for the page itself.
    int part = kNone;
    // In bytes for each token.
    size_t offset = 0;
  };

  // Nothing, unless the settings ask for it and it saves memory. It is the same on every rank.
  static std::optional<PageLayout> Of(const Blueprint& blueprint);

  size_t bytes_per_token = 0;
  int parts = 0;
  // By cache, and then by layer.
  std::vector<std::vector<Layer>> layers;
};

// Of one layer of a cache.
size_t KvBytesPerToken(const Blueprint& blueprint, const AttentionShape& cache);

}  // namespace outrider::nn
