#include "draft_sampler.h"

#include <algorithm>

#include "vocabulary_map.h"

namespace outrider::heads {
namespace {

// Logits by token are large, and their memory comes out of the KV pool.
int SpreadRows(int max_rows) { return std::min(max_rows, 64); }

// For a text of `length` tokens.
bool NamesTokens(const SamplingSettings& settings, const LogitEdits& edits, int length) {
  return settings.Penalizes() || edits.bias_count > 0 || length < edits.min_length;
}

}  // namespace

bool NeedsSampler(const ProposeItem& item) {
  const SamplingSettings& settings = item.request->sampling;
  const bool filters = settings.min_p > 0 || settings.top_k > 0 || settings.top_p < 1;
  return (filters && !settings.Greedy()) ||
         NamesTokens(settings, item.edits, static_cast<int>(item.tokens.size()));
}

MemoryNeeds DraftSampler::Needs(int max_rows, int draft_vocabulary, int vocabulary) {
  size_t bytes = (static_cast<size_t>(draft_vocabulary) + max_rows) * sizeof(TokenId);
  if (draft_vocabulary < vocabulary) {
    bytes += vocabulary * sizeof(int32_t) +
             DeviceMatrix::Bytes(DType::kFloat32, SpreadRows(max_rows), vocabulary);
  }
  return {.workspace_bytes = bytes};
}

DraftSampler::DraftSampler(int max_rows, std::span<const TokenId> target_ids,
                           const CreateContext& context)
    : sampler_(context.sampler),
      target_ids_(context.device, target_ids.size()),
      drawn_(context.device, max_rows) {
  target_ids_.Upload(target_ids);
  const int vocabulary = context.target.Shape().vocabulary;
  if (std::ssize(target_ids) == vocabulary) return;
  gather_ = MakeGather(context.device);
  columns_ = DeviceArray<int32_t>(context.device, vocabulary);
  columns_.Upload(RowsOfTokens(target_ids, vocabulary));
  spread_ = DeviceMatrix(context.device, DType::kFloat32, SpreadRows(max_rows), vocabulary);
}

void DraftSampler::Process(const Matrix& logits, std::span<const SampleRow> rows) {
  // Filters go by the logits alone, and their sums are exact, so they need no columns by token.
  const auto names_tokens = [](const SampleRow& row) {
    return NamesTokens(row.settings, row.edits, row.text.length);
  };
  if (columns_.Size() == 0 || std::ranges::none_of(rows, names_tokens))
    return sampler_.Sample(logits, rows, drawn_.Data(), nullptr);
  const int most = SpreadRows(logits.rows);
  for (int first = 0; first < logits.rows; first += most) {
    const Matrix piece = logits.Rows(first, std::min(most, logits.rows - first));
    const Matrix spread = spread_.FirstRows(piece.rows);
    gather_(piece, columns_.Data(), spread);
    sampler_.Sample(spread, rows.subspan(first, piece.rows), drawn_.Data(), nullptr);
    gather_(spread, target_ids_.Data(), piece);
  }
}

}  // namespace outrider::heads
