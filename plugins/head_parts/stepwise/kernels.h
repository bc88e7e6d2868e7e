#pragma once

#include <cstdint>
#include <memory>

#include "design.h"
#include "outrider/device.h"
#include "outrider/matrix.h"
#include "tree.h"

namespace outrider::heads {

// Row to_rows[i] of `to`, or row i if that is null, becomes rows from_rows[i] of the parts, side by
// side. They are equally wide. Device memory.
struct RowCopy {
  Matrix parts[kMostTaps];
  int32_t part_count = 0;
  const int32_t* from_rows = nullptr;
  Matrix to;
  const int32_t* to_rows = nullptr;
  int32_t rows = 0;
};

// What a head needs besides a transformer's operations, on one device. Calls queue work.
class Kernels {
 public:
  virtual ~Kernels() = default;

  virtual void CopyRows(const RowCopy& copy) = 0;
  // Takes every tree through its pass.
  virtual void Grow(const Forest& forest) = 0;
};

struct KernelLimits {
  // Of a draft pass.
  int rows = 0;
  int draft_vocabulary = 0;
  int width = 0;

  size_t ChunkWords() const { return heads::ChunkWords(rows, draft_vocabulary, width); }
};

// `device` must outlive them.
std::unique_ptr<Kernels> MakeCpuKernels(Device& device);
std::unique_ptr<Kernels> MakeCudaKernels(Device& device, const KernelLimits& limits);

}  // namespace outrider::heads
