#include "runtime/cuda/cuda_sampler.h"

#include <algorithm>

#include "runtime/argument_checks.h"
#include "runtime/cuda/cuda_sizes.h"
#include "runtime/cuda/kernels/sampling.h"
#include "runtime/sampling_math.h"

namespace outrider {
namespace {

static_assert(sizeof(SampleRow) + sizeof(Cutoff) + sizeof(LogprobQuery) + sizeof(ChunkResult) <=
              CudaSamplerWorkspaceBytes(1, 1));

class CudaSampler final : public Sampler {
 public:
  CudaSampler(Device& device, const CudaQueue& queue, int max_rows, int vocabulary)
      : queue_(queue),
        max_rows_(max_rows),
        vocabulary_(vocabulary),
        rows_(device, max_rows),
        cutoffs_(device, max_rows),
        queries_(device, max_rows),
        chunks_(device, rows_.Size() * CeilDiv(vocabulary, kSamplerChunk)) {}

  void Sample(const Matrix& logits, std::span<const SampleRow> rows, TokenId* tokens,
              RowOdds* odds) override {
    CheckLogits(logits, rows.size(), max_rows_, vocabulary_);
    rows_.Upload(rows);
    if (std::ranges::any_of(rows, HasEdits)) LaunchEdit(queue_, logits, rows_.Data());
    if (std::ranges::any_of(rows, &SamplingSettings::Penalizes, &SampleRow::settings)) {
      LaunchPenalize(queue_, logits, rows_.Data());
    }
    if (std::ranges::any_of(rows, HasFilters, &SampleRow::settings)) {
      LaunchFindCutoffs(queue_, logits, rows_.Data(), cutoffs_.Data());
    }
    LaunchDraw(queue_, {logits, rows_.Data(), cutoffs_.Data(), chunks_.Data(), tokens, odds});
  }

  void Probabilities(const Matrix& processed, const RowOdds* odds, const Matrix& out) override {
    CheckMatrix("the probabilities", out, DType::kFloat32, processed.rows, processed.columns);
    LaunchProbabilities(queue_, processed, odds, out);
  }

  void Logprobs(const Matrix& logits, std::span<const LogprobQuery> queries,
                TokenLogprobs* out) override {
    CheckQueries(logits, queries, max_rows_);
    queries_.Upload(queries);
    LaunchLogprobs(queue_, logits, queries_.Data(), static_cast<int>(queries.size()), out);
  }

 private:
  CudaQueue queue_;
  int max_rows_;
  int vocabulary_;
  DeviceArray<SampleRow> rows_;
  DeviceArray<Cutoff> cutoffs_;
  DeviceArray<LogprobQuery> queries_;
  DeviceArray<ChunkResult> chunks_;
};

}  // namespace

std::unique_ptr<Sampler> MakeCudaSampler(Device& device, const CudaQueue& queue, int max_rows,
                                         int vocabulary) {
  return std::make_unique<CudaSampler>(device, queue, max_rows, vocabulary);
}

}  // namespace outrider
