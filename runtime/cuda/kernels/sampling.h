// The sampler's kernels. All pointers are device memory, with one element for each row of logits.
#pragma once

#include <cstdint>

#include "kernel_parts/queue.h"
#include "outrider/matrix.h"
#include "outrider/sampler.h"

namespace outrider {

// A row's filters, reduced to one comparison.
struct Cutoff {
  float best;
  uint32_t last_rank;
};

// What one block found in its chunk of a row.
struct ChunkResult {
  // Of the chunk's winner: with noise, and without.
  float score;
  float logit;
  TokenId token;
  // The highest processed logit, and the sum of exp(logit - maximum).
  float maximum;
  float total;
};

struct DrawArgs {
  Matrix logits;
  const SampleRow* rows;
  const Cutoff* cutoffs;
  // Workspace: one for each kSamplerChunk logits of each row.
  ChunkResult* chunks;
  TokenId* tokens;
  // Optional.
  RowOdds* odds;
};

void LaunchEdit(const CudaQueue& queue, const Matrix& logits, const SampleRow* rows);
void LaunchPenalize(const CudaQueue& queue, const Matrix& logits, const SampleRow* rows);
// Writes the cutoffs of the rows that have filters.
void LaunchFindCutoffs(const CudaQueue& queue, const Matrix& logits, const SampleRow* rows,
                       Cutoff* cutoffs);
void LaunchDraw(const CudaQueue& queue, const DrawArgs& args);
void LaunchProbabilities(const CudaQueue& queue, const Matrix& processed, const RowOdds* odds,
                         const Matrix& out);
// `queries` and `results` have `count` elements instead.
void LaunchLogprobs(const CudaQueue& queue, const Matrix& logits, const LogprobQuery* queries,
                    int count, TokenLogprobs* results);

}  // namespace outrider
