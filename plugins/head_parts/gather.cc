#include "gather.h"

#include <algorithm>
#include <cmath>

namespace outrider::heads {
namespace {

void GatherOnCpu(const Matrix& logits, const int32_t* columns, const Matrix& out) {
  for (int row = 0; row < out.rows; ++row) {
    const float* from = logits.Row<float>(row);
    std::transform(columns, columns + out.columns, out.Row<float>(row),
                   [from](int column) { return column < 0 ? -INFINITY : from[column]; });
  }
}

}  // namespace

Gather MakeGather([[maybe_unused]] Device& device) {
#ifdef OUTRIDER_HAS_CUDA
  if (device.Kind() == DeviceKind::kCuda) return MakeCudaGather(device);
#endif
  return GatherOnCpu;
}

}  // namespace outrider::heads
