// The work between a drafter's logits and its drafts, for host and device. Each is called once for
// every index below its Count, in any order. Pointers are device memory.
#pragma once

#include <cmath>
#include <cstdint>

#include "outrider/draft.h"
#include "outrider/matrix.h"
#include "outrider/noise.h"
#include "outrider/sampler.h"

namespace outrider::dflash {

// Column t of `out` becomes column columns[t] of `logits`, or -infinity if that is negative.
struct Spread {
  int64_t Count() const { return int64_t{out.rows} * out.columns; }
  OUTRIDER_HOST_DEVICE void operator()(int64_t index) const {
    const auto row = static_cast<int>(index / out.columns);
    const int column = columns[index % out.columns];
    out.Row<float>(row)[index % out.columns] =
        column < 0 ? -INFINITY : logits.Row<float>(row)[column];
  }

  Matrix logits;
  const int32_t* columns;
  Matrix out;
};

struct RowNoise {
  uint64_t key;
  float temperature;
};

// The target's token is the best under this same noise. That is known, so what remains in doubt is
// the drafter's logit, and the softmax of these scores is the chance of being right.
struct AddNoise {
  int64_t Count() const { return int64_t{processed.rows} * processed.columns; }
  OUTRIDER_HOST_DEVICE void operator()(int64_t index) const {
    const auto row = static_cast<int>(index / processed.columns);
    const auto token = static_cast<TokenId>(index % processed.columns);
    const RowNoise noise = rows[row];
    if (noise.temperature == 0) return;
    float& score = processed.Row<float>(row)[token];
    score = (score + weight * GumbelFromBits(RandomBits(noise.key, token))) * noise.temperature;
  }

  // By the sampler.
  Matrix processed;
  const RowNoise* rows;
  float weight;
};

struct TakeBest {
  int64_t Count() const { return count; }
  OUTRIDER_HOST_DEVICE void operator()(int64_t index) const {
    tokens[index] = ranked[index].top[0].token;
  }

  const TokenLogprobs* ranked;
  TokenId* tokens;
  int32_t count;
};

struct TreePlan {
  // Which of the batch's drafts it fills.
  int32_t item;
  int32_t depth;
  int32_t nodes;
};

// Best first: the next node is the likeliest among each node's next sibling and first child. So any
// prefix of a draft is the best tree of its size. A chain is a tree of width 1.
struct GrowTrees {
  struct Candidate {
    float confidence;
    int32_t parent;
    int32_t level;
    int32_t rank;
  };

  int64_t Count() const { return count; }
  OUTRIDER_HOST_DEVICE void operator()(int64_t tree) const {
    const TreePlan plan = plans[tree];
    Draft& draft = drafts[plan.item];
    // Each node takes one away, and adds two at most.
    Candidate frontier[kMaxDraftNodes + 1];
    int size = 0;
    const auto offer = [&](int parent, int level, int rank) {
      if (level == plan.depth || rank >= ranked[first_rows[level] + tree].top_count) return;
      const float logprob = ranked[first_rows[level] + tree].top[rank].logprob;
      if (!(logprob > -INFINITY)) return;
      const float before = parent == 0 ? 1 : draft.confidence[parent];
      frontier[size++] = {before * fminf(expf(logprob), 1), parent, level, rank};
    };
    offer(0, 0, 0);
    int node = 1;
    for (; node < plan.nodes && size > 0; ++node) {
      int best = 0;
      for (int i = 1; i < size; ++i)
        best = frontier[i].confidence > frontier[best].confidence ? i : best;
      const Candidate taken = frontier[best];
      frontier[best] = frontier[--size];
      draft.token[node] = ranked[first_rows[taken.level] + tree].top[taken.rank].token;
      draft.parent[node] = taken.parent;
      draft.confidence[node] = taken.confidence;
      offer(taken.parent, taken.level, taken.rank + 1);
      if (taken.rank == 0 || !only_best_go_on) offer(node, taken.level + 1, 0);
    }
    draft.size = node;
  }

  const TreePlan* plans;
  int32_t count;
  // Tree i's best tokens at a level are ranked[first_rows[level] + i].
  const TokenLogprobs* ranked;
  int32_t first_rows[kMaxDraftNodes];
  // For a drafter whose guesses hold only after the best token before them.
  bool only_best_go_on;
  Draft* drafts;
};

}  // namespace outrider::dflash
