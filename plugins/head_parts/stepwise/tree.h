// How a draft grows, shared by the kernels and their CPU twins. A chain is a tree of width 1.
//
// Each pass expands some nodes of a request, one in each of its lanes, and gives each `width`
// candidates. The likeliest of those take the lanes of the next pass, and at the end the likeliest
// of all become the draft.
#pragma once

#include <cmath>
#include <cstdint>

#include "outrider/draft.h"
#include "outrider/matrix.h"
#include "outrider/noise.h"
#include "ranking.h"

namespace outrider::heads {

// The confidence of a candidate for which there was no token left.
inline constexpr float kDead = -1;

struct TreePlan {
  // Which of the batch's drafts it fills.
  int32_t item;
  int32_t depth;
  int32_t nodes;
  int32_t lanes;
  // The row of lane 0, in every pass but the first, which has one row for each tree.
  int32_t first_lane;
  // Of the request's text.
  int32_t length;
  float temperature;
  uint64_t seed;

  OUTRIDER_HOST_DEVICE int Rows(int pass) const { return pass == 0 ? 1 : lanes; }
  // Expanded nodes are numbered from the root, 0, as their KV entries and their bits in a mask are.
  OUTRIDER_HOST_DEVICE int Expanded(int pass, int lane) const {
    return pass == 0 ? 0 : 1 + (pass - 1) * lanes + lane;
  }
};

struct Candidate {
  TokenId token;
  float confidence;
  // Its place in the finished draft.
  int32_t node;
};

struct Expansion {
  int32_t candidate;
  uint64_t mask;
};

// One pass's view of the trees that take part in it. Device memory.
struct Forest {
  const TreePlan* plans;
  int32_t count;
  int32_t pass;
  int32_t width;

  // float32. Column c of the draft vocabulary is token target_ids[c].
  Matrix logits;
  const TokenId* target_ids;
  int32_t draft_vocabulary;
  // Whether the sampler has been over them.
  bool processed;

  // kMaxDraftNodes expansions for each tree, and `width` candidates for each of those.
  Expansion* expansions;
  Candidate* candidates;

  // For each row of the next pass.
  TokenId* tokens;
  int32_t* sources;
  uint64_t* masks;
  // The tokens from the root on, kMaxDraftNodes apart.
  TokenId* paths;

  Draft* drafts;
};

// One tree in one pass. Methods with `first` and `step` take every step-th piece of work from
// `first` on, and all of one must end before the next begins.
class Tree {
 public:
  OUTRIDER_HOST_DEVICE Tree(const Forest& forest, int index)
      : forest_(forest),
        plan_(forest.plans[index]),
        first_row_(forest.pass == 0 ? index : plan_.first_lane),
        noise_key_(NoiseKey(plan_.seed, plan_.length + forest.pass, NoiseUse::kTarget)),
        expansions_(forest.expansions + int64_t{index} * kMaxDraftNodes),
        candidates_(forest.candidates + int64_t{index} * kMaxDraftNodes * forest.width) {}

  OUTRIDER_HOST_DEVICE int Lanes() const { return plan_.Rows(forest_.pass); }
  OUTRIDER_HOST_DEVICE int RowOf(int lane) const { return first_row_ + lane; }

  OUTRIDER_HOST_DEVICE float Score(int lane, int column) const {
    const TokenId token = forest_.target_ids[column];
    const float logit = forest_.logits.Row<float>(RowOf(lane))[column];
    return Scoring{plan_.temperature, noise_key_, forest_.processed}(logit, token);
  }

  // Sets a lane's candidate of this rank. A negative `column` means that there is none.
  OUTRIDER_HOST_DEVICE void Offer(int lane, int rank, int column, float chance) const {
    const int parent = plan_.Expanded(forest_.pass, lane);
    const float before = parent == 0 ? 1 : candidates_[expansions_[parent].candidate].confidence;
    candidates_[parent * forest_.width + rank] =
        column < 0 || before == kDead
            ? Candidate{0, kDead, 0}
            : Candidate{forest_.target_ids[column], before * fminf(chance, 1), 0};
  }

  OUTRIDER_HOST_DEVICE void Select(int first, int step) const {
    const int begin = IsLastPass() ? 0 : plan_.Expanded(forest_.pass, 0) * forest_.width;
    for (int index = begin + first; index < End(); index += step) {
      // A tie goes to the earlier one, so a parent comes before its child.
      const float confidence = candidates_[index].confidence;
      int rank = 0;
      int living = 0;
      for (int other = begin; other < End(); ++other) {
        const float rival = candidates_[other].confidence;
        rank += rival > confidence || (rival == confidence && other < index) ? 1 : 0;
        living += rival != kDead ? 1 : 0;
      }
      if (!IsLastPass()) {
        if (rank < plan_.lanes) Expand(index, rank);
        continue;
      }
      candidates_[index].node = rank + 1;
      if (rank == 0) Out().size = living < plan_.nodes ? living + 1 : plan_.nodes;
    }
  }

  OUTRIDER_HOST_DEVICE void Finish(int first, int step) const {
    if (!IsLastPass()) return;
    Draft& draft = Out();
    for (int index = first; index < End(); index += step) {
      const Candidate candidate = candidates_[index];
      if (candidate.node >= draft.size) continue;
      const int parent = index / forest_.width;
      draft.token[candidate.node] = candidate.token;
      draft.parent[candidate.node] =
          parent == 0 ? 0 : candidates_[expansions_[parent].candidate].node;
      draft.confidence[candidate.node] = candidate.confidence;
    }
  }

 private:
  OUTRIDER_HOST_DEVICE bool IsLastPass() const { return forest_.pass + 1 == plan_.depth; }
  OUTRIDER_HOST_DEVICE int End() const {
    return plan_.Expanded(forest_.pass + 1, 0) * forest_.width;
  }
  OUTRIDER_HOST_DEVICE Draft& Out() const { return forest_.drafts[plan_.item]; }

  OUTRIDER_HOST_DEVICE void Expand(int index, int lane) const {
    const int parent = index / forest_.width;
    const int own = plan_.Expanded(forest_.pass + 1, lane);
    const uint64_t mask = (parent == 0 ? 1 : expansions_[parent].mask) | uint64_t{1} << own;
    expansions_[own] = {index, mask};

    const int row = plan_.first_lane + lane;
    forest_.tokens[row] = candidates_[index].token;
    forest_.sources[row] = RowOf(parent - plan_.Expanded(forest_.pass, 0));
    forest_.masks[row] = mask;
    TokenId* path = forest_.paths + int64_t{row} * kMaxDraftNodes;
    for (int level = forest_.pass, at = index; level >= 0; --level) {
      path[level] = candidates_[at].token;
      at = expansions_[at / forest_.width].candidate;
    }
  }

  const Forest& forest_;
  TreePlan plan_;
  int first_row_;
  uint64_t noise_key_;
  Expansion* expansions_;
  Candidate* candidates_;
};

}  // namespace outrider::heads
