#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

#include "outrider/checkpoint.h"

namespace outrider {

// A tensor as the parser of a weight file finds it.
struct FileTensor {
  // Its bytes point into the file's, or into `copy`.
  StoredTensor tensor;
  // As the format spells it, such as "F8_E4M3". A static string.
  std::string_view type_name;
  // Null unless the file holds the elements in another order than row-major.
  std::unique_ptr<std::byte[]> copy;
};

}  // namespace outrider
