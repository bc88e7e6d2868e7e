// Checks that both devices make before a kernel could read or write out of bounds.
#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <span>

#include "core/internal/operations.h"
#include "outrider/checkpoint.h"
#include "outrider/error.h"
#include "outrider/matrix.h"
#include "outrider/model_shape.h"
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

// `slots` counts the spare states too.
inline void CheckSlots(const RaggedRows& batch, int slots) {
  for (const RowGroup& group : batch.groups) {
    if (group.slot >= kNoSlot && group.slot < slots) continue;
    throw Error(fmt::format("there is no slot {} among {}", group.slot, slots));
  }
}

inline void CheckMatrix(const char* what, const Matrix& matrix, DType type, int rows, int columns) {
  if (matrix.type != type) throw Error(fmt::format("{} has the wrong element type", what));
  if (matrix.rows != rows || matrix.columns != columns) {
    throw Error(fmt::format("{} is {} x {}, but must be {} x {}", what, matrix.rows, matrix.columns,
                            rows, columns));
  }
}

inline void CheckAttentionShape(const AttentionShape& shape) {
  if (shape.kv_heads < 1 || shape.heads < 1 || shape.heads % shape.kv_heads != 0) {
    throw Error(fmt::format("{} attention heads cannot share {} KV heads evenly", shape.heads,
                            shape.kv_heads));
  }
  if (shape.head_dim < 8 || shape.head_dim % 8 != 0) {
    throw Error(fmt::format("head_dim is {}, but must be a multiple of 8", shape.head_dim));
  }
  if (!std::isnormal(shape.Scale()) || shape.scale < 0) {
    throw Error(fmt::format("attention's scale is {}, but must be above 0", shape.scale));
  }
  if (std::ssize(shape.rope.frequencies) > shape.head_dim / 2) {
    throw Error(fmt::format("a head_dim of {} takes at most {} rotary frequencies, not {}",
                            shape.head_dim, shape.head_dim / 2, shape.rope.frequencies.size()));
  }
  if (!shape.fp8_scales.empty() && std::ssize(shape.fp8_scales) != shape.Layers()) {
    throw Error(fmt::format("{} layers of KV cannot have {} pairs of FP8 scales", shape.Layers(),
                            shape.fp8_scales.size()));
  }
  for (const auto& [key, value] : shape.fp8_scales) {
    if (std::isnormal(key) && std::isnormal(value) && key > 0 && value > 0) continue;
    throw Error(fmt::format("KV's FP8 scales are {} and {}, but must be above 0", key, value));
  }
}

// The columns from one query to the next, in a matrix that has `others` after them: twice a head's
// if gates lie between. Throws Error if it is of neither width.
inline int CheckQueryStride(const char* what, const Matrix& matrix, DType type, int rows,
                            const AttentionShape& shape, int others) {
  const int stride = shape.head_dim * (matrix.columns == 2 * shape.QueryWidth() + others ? 2 : 1);
  CheckMatrix(what, matrix, type, rows, shape.heads * stride + others);
  return stride;
}

// The columns that follow the queries.
inline int KvColumns(const AttentionShape& shape, KvSource source) {
  if (source == KvSource::kNone) return 0;
  return shape.KvWidth() * (source == KvSource::kKeys ? 1 : 2);
}

inline void CheckLayer(int layer, const AttentionShape& shape) {
  if (layer < 0 || layer >= shape.Layers()) {
    throw Error(fmt::format("there is no layer {} among {}", layer, shape.Layers()));
  }
}

inline void CheckMoves(std::span<const KvMove> moves, const PassLimits& limits, int pool_pages) {
  if (std::ssize(moves) > limits.rows) {
    throw Error(fmt::format("{} KV moves exceed the limit of {}", moves.size(), limits.rows));
  }
  for (const KvMove& move : moves) {
    if (std::min(move.from, move.to) < 0 ||
        std::max(move.from, move.to) / kPageTokens >= pool_pages) {
      throw Error(fmt::format("a move from {} to {} leaves the KV pool", move.from, move.to));
    }
  }
}

inline void CheckLogits(const Matrix& logits, size_t rows, int max_rows, int vocabulary) {
  CheckMatrix("the matrix of logits", logits, DType::kFloat32, static_cast<int>(rows),
              logits.columns);
  if (logits.rows > max_rows || logits.columns < 1 || logits.columns > vocabulary) {
    throw Error(fmt::format("a sampler for {} x {} logits cannot take {} x {}", max_rows,
                            vocabulary, rows, logits.columns));
  }
}

inline void CheckQueries(const Matrix& logits, std::span<const LogprobQuery> queries,
                         int max_rows) {
  CheckMatrix("the matrix of logits", logits, DType::kFloat32, logits.rows, logits.columns);
  const auto fits = [&](const LogprobQuery& query) {
    return query.row >= 0 && query.row < logits.rows && query.token >= 0 &&
           query.token < logits.columns && query.top >= 0 && query.top <= kMaxTopLogprobs;
  };
  if (std::ssize(queries) > max_rows || !std::ranges::all_of(queries, fits)) {
    throw Error(fmt::format(
        "up to {} logprob queries must each name a row and a token that exist, and list at most {}",
        max_rows, kMaxTopLogprobs));
  }
}

inline void CheckExpertSum(const ExpertSum& sum, const Matrix& out, DType type) {
  CheckMatrix("the experts' sum", out, type, out.rows, out.columns);
  CheckMatrix("the experts' results", sum.parts, type, out.rows * sum.choices, out.columns);
  if (sum.shared.data != nullptr)
    CheckMatrix("the shared expert's result", sum.shared, type, out.rows, out.columns);
}

inline void CheckRmsNorm(const RmsNormArgs& args, DType type) {
  if (args.sum.parts.data != nullptr) {
    CheckExpertSum(args.sum, args.in, type);
    if (args.addend.data == nullptr) throw Error("a norm of the experts' sum needs an addend");
  }
  const Matrix& in = args.in;
  CheckMatrix("a norm's input", in, type, in.rows, in.columns);
  CheckMatrix("a norm's output", args.out, type, in.rows, in.columns);
  if (args.addend.data != nullptr) {
    CheckMatrix("a norm's addend", args.addend, type, in.rows, in.columns);
  }
}

inline void CheckGate(const Matrix& gate_up, const Matrix& out, DType type) {
  CheckMatrix("a gate's input", gate_up, type, out.rows, 2 * out.columns);
  CheckMatrix("a gate's output", out, type, out.rows, out.columns);
}

inline void CheckScaleAdd(const Matrix& in, const Matrix& addend, const Matrix& out, DType type) {
  if (in.type == DType::kFloat32) type = in.type;
  CheckMatrix("a scaled matrix", in, type, out.rows, out.columns);
  CheckMatrix("a sum", out, type, out.rows, out.columns);
  if (addend.data != nullptr) CheckMatrix("an addend", addend, type, out.rows, out.columns);
}

inline void CheckSquash(const Matrix& in, const Matrix& factor, const Matrix& out, DType type) {
  CheckMatrix("a squashed matrix", in, type, out.rows, out.columns);
  CheckMatrix("a squash's output", out, type, out.rows, out.columns);
  if (factor.data != nullptr) CheckMatrix("a factor", factor, type, out.rows, out.columns);
}

inline void CheckConvolution(const ConvolutionArgs& args, DType type) {
  const Matrix& in = args.in;
  if (std::min({args.taps, args.group, args.period}) < 1 || in.columns % args.group != 0) {
    throw Error(
        fmt::format("{} columns cannot be convolved by {} taps, in groups of {} and runs of {}",
                    in.columns, args.taps, args.group, args.period));
  }
  CheckMatrix("a convolution's input", in, type, in.rows, in.columns);
  CheckMatrix("a convolution's output", args.out, type, in.rows, in.columns);
  CheckMatrix("the matrix of shifts", args.shifts, type, in.rows,
              args.taps * (in.columns / args.group));
}

inline void CheckCopyRows(const Matrix& in, const int32_t* rows, const Matrix& out, DType type) {
  CheckMatrix("a copy's input", in, type, rows != nullptr ? in.rows : std::max(in.rows, out.rows),
              out.columns);
  CheckMatrix("a copy's output", out, type, out.rows, out.columns);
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

inline void CheckRescoring(const Matrix& in, const Matrix& logits, DType type,
                           const StackedShape& stack) {
  CheckMatrix("what is rescored", in, type, in.rows, stack.inputs);
  CheckMatrix("the rescored logits", logits, DType::kFloat32, in.rows,
              std::min(logits.columns, stack.outputs));
}

// `stack` has every expert's outputs.
inline void CheckExpertProduct(const ExpertRouting& routing, const Matrix& in, const Matrix& out,
                               DType type, const StackedShape& stack) {
  const int rows = std::max(out.rows / routing.choices, 1);
  CheckMatrix("the experts' input", in, type, in.rows == out.rows ? in.rows : rows, stack.inputs);
  CheckMatrix("the experts' output", out, type, rows * routing.choices,
              stack.outputs / routing.experts);
}

}  // namespace outrider
