// How the guesses of some requests lie in memory, for host and device. Pointers are device memory.
//
// Each request grows a tree, of which a chain is one of width 1. Level 0 guesses the token after
// the anchor, which is the text's last.
#pragma once

#include <cstdint>

#include "drafter_spec.h"
#include "outrider/matrix.h"
#include "ranking.h"

namespace outrider::dflash {

using heads::kMostWidth;

struct TreePlan {
  // Which of the batch's drafts it fills.
  int32_t item;
  int32_t depth;
  int32_t nodes;
  // Of the request's text.
  int32_t length;
  float temperature;
  uint64_t seed;
};

// The trees come deepest first. Level by level, there is a row for each that goes so deep.
struct Levels {
  OUTRIDER_HOST_DEVICE int Trees(int level) const {
    return first_rows[level + 1] - first_rows[level];
  }
  OUTRIDER_HOST_DEVICE int Rows() const { return first_rows[depth]; }
  OUTRIDER_HOST_DEVICE int Row(int tree, int level) const { return first_rows[level] + tree; }
  OUTRIDER_HOST_DEVICE int LevelOf(int row) const {
    int level = 0;
    while (first_rows[level + 1] <= row) ++level;
    return level;
  }

  // The list of tokens has the anchors, and then the `listed` best of each row. These are places in
  // it.
  OUTRIDER_HOST_DEVICE int Listed(int row) const { return Trees(0) + row * listed; }
  OUTRIDER_HOST_DEVICE int ListedBefore(int tree, int level) const {
    return level == 0 ? tree : Listed(Row(tree, level - 1));
  }

  const TreePlan* plans;
  int32_t depth;
  int32_t first_rows[kLargestBlock + 1];
  TokenId* tokens;
  int32_t listed;
};

// A value of the backbone, which has a whole block of rows for each tree.
struct BlockRows {
  // One row for each of the first trees.
  Matrix AtLevel(int level, int trees) const {
    Matrix rows = from_first_guess.Rows(level, trees);
    rows.stride *= block;
    return rows;
  }
  template <typename T>
  OUTRIDER_HOST_DEVICE const T* Row(int tree, int level) const {
    return from_first_guess.Row<T>(tree * block + level);
  }

  Matrix from_first_guess;
  int32_t block;
};

// What a pass of the backbone gives.
struct BlockOutputs {
  // float32, over the draft vocabulary, with the rows of Levels. They may be overwritten.
  Matrix logits;
  BlockRows states;
  // Empty with no selector.
  BlockRows selector_states;
};

inline constexpr TokenId kNoToken = -1;
inline constexpr int32_t kNoList = -1;

struct Choice {
  // With kNoToken, the rest means nothing.
  TokenId token;
  float score;
  // That it is right, if the tokens before it are.
  float chance;
  // Which of its tree's lists at the next level follows it, or kNoList.
  int32_t next;
};

// The guesses after one token, likeliest first, as many as were asked for.
struct Choices {
  Choice of[kMostWidth];
};

}  // namespace outrider::dflash
