#pragma once

#include <cstddef>

#include "outrider/model_shape.h"
#include "outrider/rows.h"
#include "outrider/types.h"

namespace outrider {

// What a device would allocate, known without opening one. Thread-safe, and never fails.
class DeviceSizes {
 public:
  virtual ~DeviceSizes() = default;

  // As Device::RowBucket.
  virtual int RowBucket(int rows) const = 0;
  // For each weight of Operations::LoadMatrix, from a tensor of this type.
  virtual size_t WeightBytes(DType stored) const = 0;
  // Of one such matrix, with its padding.
  virtual size_t MatrixBytes(int outputs, int inputs, DType stored) const = 0;
  // Of Operations::MakeAttention, besides the keys and values.
  virtual size_t AttentionWorkspaceBytes(const AttentionShape& shape,
                                         const PassLimits& limits) const = 0;
};

}  // namespace outrider
