#pragma once

#include <span>
#include <vector>

#include "draft_sampler.h"
#include "kernels.h"
#include "outrider/context.h"
#include "outrider/proposer.h"
#include "setup.h"

namespace outrider::dflash {

// Finds the best tokens of rows of logits, under their requests' sampling settings and noise.
class Ranker {
 public:
  static MemoryNeeds Needs(const Setup& setup);

  // `kernels` must outlive it.
  Ranker(const Setup& setup, Kernels& kernels, const CreateContext& context);

  // Before any Rank of these trees.
  void Begin(std::span<const ProposeItem* const> items, const Levels& levels);
  // Of `logits`, which has every row, ranks some and uses them up.
  void Rank(const Matrix& logits, int first_row, int count);
  // Device memory, by row.
  Choices* Ranked() const { return ranked_.Data(); }

 private:
  Kernels& kernels_;
  heads::DraftSampler sampler_;
  DeviceArray<Choices> ranked_;
  Ranking ranking_;
  std::vector<SampleRow> sample_rows_;
};

}  // namespace outrider::dflash
