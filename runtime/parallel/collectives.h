#pragma once

#include <cstddef>

#include "outrider/device.h"
#include "outrider/matrix.h"
#include "runtime/exchange.h"

namespace outrider {

// Operations on matrices of which each rank has a part, with Exchange's contract. A rank's matrix
// has no gap between its rows. A row's result is the same whatever rows are beside it.
class Collectives {
 public:
  // The scratch memory must hold two of the largest matrix for Sum, one of the largest `whole` for
  // Join, and a row of every rank's part for JoinOnFirst. `exchange` must outlive it.
  Collectives(Device& device, Exchange& exchange, size_t scratch_bytes)
      : exchange_(exchange), scratch_(device, scratch_bytes) {}

  // From rank 0.
  void Broadcast(const Matrix& matrix);
  // Leaves the sum of all on every rank. It has a multiple of 8 columns for each rank.
  void Sum(const Matrix& matrix);
  // Lays the ranks' parts side by side, on every rank.
  void Join(const Matrix& own, const Matrix& whole);
  // The same on rank 0 alone, whose `whole` may be narrower than the parts together.
  void JoinOnFirst(const Matrix& own, const Matrix& whole);

 private:
  Matrix InScratch(Matrix shape) const;

  Exchange& exchange_;
  DeviceArray<std::byte> scratch_;
};

}  // namespace outrider
