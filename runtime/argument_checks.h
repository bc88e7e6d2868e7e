// Checks that both devices make before a kernel could read or write out of bounds.
#pragma once

#include <fmt/core.h>

#include <bit>
#include <span>

#include "outrider/checkpoint.h"
#include "outrider/error.h"
#include "outrider/matrix.h"
#include "outrider/rows.h"

namespace outrider {

// How many keys a row sees, before any window.
constexpr int KeyCount(const Row& row) { return row.block_start + std::popcount(row.mask); }

inline void CheckRows(const RaggedRows& batch, const PassLimits& limits, int pool_pages) {
  if (batch.Size() > limits.rows || std::ssize(batch.groups) > limits.requests) {
    throw Error(fmt::format("a pass of {} rows in {} requests exceeds the limit of {} in {}",
                            batch.Size(), batch.groups.size(), limits.rows, limits.requests));
  }
  for (const PageId page : batch.pages) {
    if (page < 0 || page >= pool_pages) throw Error(fmt::format("there is no KV page {}", page));
  }
  for (const RowGroup& group : batch.groups) {
    if (group.page_count > PagesFor(limits.context)) {
      throw Error(fmt::format("a request's {} pages exceed the context of {} tokens",
                              group.page_count, limits.context));
    }
    const int entries = group.page_count * kPageTokens;
    for (const Row& row : std::span(batch.rows).subspan(group.first_row, group.row_count)) {
      const int seen_end = row.block_start + static_cast<int>(std::bit_width(row.mask));
      if (row.entry < 0 || row.entry >= entries || row.block_start < 0 || seen_end < 1 ||
          seen_end > entries) {
        throw Error(
            fmt::format("the row at position {} reaches outside its request's {} KV entries",
                        row.position, entries));
      }
    }
  }
}

inline void CheckMatrix(const char* what, const Matrix& matrix, DType type, int rows, int columns) {
  if (matrix.type != type) throw Error(fmt::format("{} has the wrong element type", what));
  if (matrix.rows != rows || matrix.columns != columns) {
    throw Error(fmt::format("{} is {} x {}, but must be {} x {}", what, matrix.rows, matrix.columns,
                            rows, columns));
  }
}

struct StackedShape {
  int outputs = 0;
  int inputs = 0;
};

// The shape of the matrix that Operations::LoadMatrix makes from `parts`.
inline StackedShape CheckStack(std::span<const StoredTensor> parts) {
  if (parts.empty()) throw Error("a weight matrix needs at least one tensor");
  StackedShape stack;
  for (const StoredTensor& part : parts) {
    const bool is_float = part.type == DType::kFloat32 || part.type == DType::kFloat16 ||
                          part.type == DType::kBFloat16;
    if (!is_float || part.shape.size() != 2 || part.shape[1] != parts[0].shape[1] ||
        part.shape[1] % 8 != 0) {
      throw Error(fmt::format("tensor {} must be a float matrix as wide as {}, a multiple of 8",
                              part.name, parts[0].name));
    }
    stack = {stack.outputs + static_cast<int>(part.shape[0]), static_cast<int>(part.shape[1])};
  }
  return stack;
}

}  // namespace outrider
