#include "runtime/parallel/collectives.h"

#include <algorithm>

namespace outrider {
namespace {

// Up to this much, from all ranks together, one exchange is quicker than two smaller ones.
constexpr size_t kMostGatheredBytes = size_t{2} << 20;

int64_t Elements(const Matrix& matrix) { return int64_t{matrix.rows} * matrix.columns; }
size_t Bytes(const Matrix& matrix) { return Elements(matrix) * SizeOf(matrix.type); }

}  // namespace

void Collectives::Broadcast(const Matrix& matrix) {
  exchange_.Broadcast(matrix.data, Bytes(matrix));
}

// Not NCCL's all-reduce, whose order of addition changes with the number of rows. Both ways here
// give the same bits, and the second moves as few bytes as a ring does.
void Collectives::Sum(const Matrix& matrix) {
  const int ranks = exchange_.Ranks();
  const size_t bytes = Bytes(matrix);
  if (ranks == 2 || ranks * bytes <= std::min(kMostGatheredBytes, scratch_.Size())) {
    exchange_.AllGather(matrix.data, scratch_.Data(), bytes);
    exchange_.AddParts(scratch_.Data(), Elements(matrix), matrix.data);
    return;
  }
  const size_t share = bytes / ranks;
  std::byte* own = static_cast<std::byte*>(matrix.data) + exchange_.Rank() * share;
  exchange_.AllToAll(matrix.data, scratch_.Data(), share);
  exchange_.AddParts(scratch_.Data(), Elements(matrix) / ranks, own);
  exchange_.AllGather(own, matrix.data, share);
}

void Collectives::Join(const Matrix& own, const Matrix& whole) {
  exchange_.AllGather(own.data, scratch_.Data(), Bytes(own));
  exchange_.JoinParts(InScratch(own), whole);
}

void Collectives::JoinOnFirst(const Matrix& own, const Matrix& whole) {
  const auto fitting = static_cast<int>(
      std::min<size_t>(scratch_.Size() / exchange_.Ranks() / Bytes(own.Rows(0, 1)), own.rows));
  for (int first = 0; first < own.rows; first += fitting) {
    const Matrix rows = own.Rows(first, std::min(fitting, own.rows - first));
    exchange_.Gather(rows.data, scratch_.Data(), Bytes(rows));
    if (exchange_.Rank() == 0) exchange_.JoinParts(InScratch(rows), whole.Rows(first, rows.rows));
  }
}

Matrix Collectives::InScratch(Matrix shape) const {
  shape.data = scratch_.Data();
  return shape;
}

}  // namespace outrider
