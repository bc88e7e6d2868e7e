// Where the layers of a PagedAttention lie in device memory, which this does not own. Plain data.
#pragma once

#include <cstddef>
#include <vector>

#include "outrider/types.h"

namespace outrider {

struct KvPlace {
  // In which page of the pool the layer keeps its part of a page that rows name.
  OUTRIDER_HOST_DEVICE PageId Find(PageId page) const {
    return parts != nullptr ? parts[page] : page;
  }

  // Its share of the pool's first page.
  std::byte* data = nullptr;
  // Device memory with one of WindowPage::parts for each page. Null if it lies in the page itself.
  const PageId* parts = nullptr;
};

// Attention multiplies values that a row does not see by zero. So memory that has held anything but
// this layer's kind of KV must be cleared before a row names it.
struct KvPlacement {
  // As [layer][page].
  static KvPlacement LayerByLayer(std::byte* pool, int layers, int pages, size_t page_bytes) {
    KvPlacement placement = {page_bytes};
    for (int layer = 0; layer < layers; ++layer)
      placement.layers.push_back({pool + page_bytes * pages * layer});
    return placement;
  }

  // From one page to the next. A multiple of the bytes in a key.
  size_t page_stride = 0;
  std::vector<KvPlace> layers;
};

}  // namespace outrider
