// The work between a drafter's logits and its drafts, for host and device. Pointers are device
// memory.
//
// But for Ranking, a step is called once for every index below its Count, in any order, by all
// members of a team: a warp, or one thread of the CPU. A team has
//   Element            the activation type
//   kSize, Member()    how many it has, and which one calls
//   Sum(x), Max(key)   over its members, for each of them
//   Shared<T>(), Sync()  memory that they share, and what makes their writes to it seen.
#pragma once

#include <cmath>
#include <cstdint>

#include "levels.h"
#include "outrider/draft.h"

namespace outrider::dflash {

// Finds the `width` best tokens of the rows from `first_row` on, and lists the best of those.
struct Ranking {
  // One row's scores, by column of the draft vocabulary.
  struct Scores {
    OUTRIDER_HOST_DEVICE float operator()(int column) const {
      const TokenId token = target_ids[column];
      return scoring(logits[column], token);
    }

    const float* logits;
    const TokenId* target_ids;
    heads::Scoring scoring;
  };

  OUTRIDER_HOST_DEVICE Scores ScoresOf(int index) const {
    const int level = levels.LevelOf(first_row + index);
    const TreePlan& plan = levels.plans[first_row + index - levels.first_rows[level]];
    const uint64_t key = NoiseKey(plan.seed, plan.length + level, NoiseUse::kTarget);
    return {logits.Row<float>(index), target_ids, {plan.temperature, key, processed, noise_weight}};
  }

  OUTRIDER_HOST_DEVICE void Keep(int index, int rank, const heads::RankedColumn& found) const {
    const int row = first_row + index;
    const TokenId token = found.column < 0 ? kNoToken : target_ids[found.column];
    const int32_t next = rank > 0 && only_best_go_on ? kNoList : 0;
    ranked[row].of[rank] = {token, found.score, found.chance, next};
    if (rank < levels.listed) levels.tokens[levels.Listed(row) + rank] = token;
  }

  Levels levels;
  int32_t first_row;
  // float32, of just those rows. Column c of the draft vocabulary is token target_ids[c].
  Matrix logits;
  const TokenId* target_ids;
  int32_t draft_vocabulary;
  // Whether the sampler has been over them.
  bool processed;
  float noise_weight;
  int32_t width;
  // For a drafter whose guesses hold only after the best token before them.
  bool only_best_go_on;
  // By row.
  Choices* ranked;
};

// DFlash 2's selector. A row's listed tokens are its candidates, and it gets a list of them after
// each candidate of the row before, or one after the anchor.
struct Select {
  int Count() const { return levels.Rows() * levels.listed; }
  template <typename Team>
  OUTRIDER_HOST_DEVICE void operator()(int index, const Team& team) const {
    using T = typename Team::Element;
    const int row = index / levels.listed;
    const int list = index % levels.listed;
    const int level = levels.LevelOf(row);
    const int tree = row - levels.first_rows[level];
    if (level == 0 && list > 0) return;

    const T* state = states.Row<T>(tree, level);
    const T* before = as_predecessors.Row<T>(levels.ListedBefore(tree, level) + list);
    float scores[kMostWidth] = {};
    for (int i = team.Member(); i < as_successors.columns; i += Team::kSize) {
      const float context = static_cast<float>(before[i]) * static_cast<float>(state[i]);
      for (int c = 0; c < kMostWidth; ++c) {
        const T* after = as_successors.Row<T>(levels.Listed(row) + (c < levels.listed ? c : 0));
        scores[c] = fmaf(context, static_cast<float>(after[i]), scores[c]);
      }
    }
    const Choice* candidates = ranked[row].of;
    // The selector learns to choose among the candidates, so they keep the chance that they had
    // together.
    float covered = 0;
    for (int c = 0; c < kMostWidth; ++c) {
      const float edge = team.Sum(scores[c]);
      const bool exists = c < levels.listed && candidates[c].token != kNoToken;
      scores[c] = exists ? heads::Rankable(candidates[c].score + edge) : -INFINITY;
      covered += exists ? candidates[c].chance : 0;
    }
    for (int c = team.Member(); c < levels.listed; c += Team::kSize) {
      const float own = scores[c];
      int rank = 0;
      float total = 0;
      for (int other = 0; other < kMostWidth; ++other) {
        rank += scores[other] > own || (scores[other] == own && other < c) ? 1 : 0;
        total += expf(scores[other] - own);
      }
      lists[index].of[rank] = {own > -INFINITY ? candidates[c].token : kNoToken, own,
                               covered / total, c};
    }
  }

  Levels levels;
  const Choices* ranked;
  BlockRows states;
  // For each place in the list of tokens.
  Matrix as_predecessors;
  Matrix as_successors;
  // As many for each row as it has candidates.
  Choices* lists;
};

// DSpark's confidence head. It knows how far the drafter can be trusted at a row, and the softmax
// how clearly the best token won under this noise. So that token gets the mean of their log-odds,
// whose scale and offset the scheduler learns.
struct Reconsider {
  int Count() const { return levels.Rows(); }
  template <typename Team>
  OUTRIDER_HOST_DEVICE void operator()(int row, const Team& team) const {
    using T = typename Team::Element;
    const int level = levels.LevelOf(row);
    const int tree = row - levels.first_rows[level];
    float sum = 0;
    const float* weight = weights;
    const auto read = [&](const T* inputs, int count) {
      for (int i = team.Member(); i < count; i += Team::kSize)
        sum = fmaf(weight[i], static_cast<float>(inputs[i]), sum);
      weight += count;
    };
    read(states.Row<T>(tree, level), states.from_first_guess.columns);
    if (embedded.data != nullptr)
      read(embedded.Row<T>(levels.ListedBefore(tree, level)), embedded.columns);
    const float stated_odds = team.Sum(sum) + *weight;
    if (team.Member() != 0) return;

    // Certainty would outweigh whatever the head says.
    constexpr float kSurest = 0.999F;
    Choice* choices = ranked[row].of;
    const float own = fminf(choices[0].chance, kSurest);
    const float best = 1 / (1 + expf(-(logf(own / (1 - own)) + stated_odds) / 2));
    choices[0].chance = best;
    // The others give up what it gains, and never pass it.
    const float left = fminf((1 - best) / (1 - own), 1);
    for (int rank = 1; rank < width; ++rank)
      choices[rank].chance = fminf(choices[rank].chance * left, best);
  }

  Levels levels;
  BlockRows states;
  // For each place in the list of tokens, or empty if the head reads only the states.
  Matrix embedded;
  // One for each input, and then the bias.
  const float* weights;
  int32_t width;
  Choices* ranked;
};

// Best first: each node offers the likeliest child that it does not have yet, and the best offer
// becomes the next node. So any prefix of a draft is the best tree of its size.
struct GrowTrees {
  struct Node {
    OUTRIDER_HOST_DEVICE void MakeOffer(int width) {
      const bool has_more = children != nullptr && taken < width &&
                            children[taken].token != kNoToken && children[taken].chance >= 0;
      offer = has_more ? confidence * fminf(children[taken].chance, 1) : -INFINITY;
    }

    float confidence;
    int32_t depth;
    // Null for a leaf.
    const Choice* children;
    int32_t taken;
    float offer;
  };
  struct Nodes {
    Node of[kMaxDraftNodes];
  };

  int Count() const { return levels.Trees(0); }
  template <typename Team>
  OUTRIDER_HOST_DEVICE void operator()(int tree, const Team& team) const {
    const TreePlan plan = levels.plans[tree];
    Draft& draft = drafts[plan.item];
    Node* nodes = team.template Shared<Nodes>().of;
    const auto make_node = [&](float confidence, int depth, int list) {
      Node node = {confidence, depth};
      if (depth < plan.depth && list != kNoList)
        node.children = lists[levels.Row(tree, depth) * lists_per_row + list].of;
      node.MakeOffer(width);
      return node;
    };
    const bool leads = team.Member() == 0;
    if (leads) nodes[0] = make_node(1, 0, 0);
    int size = 1;
    for (; size < plan.nodes; ++size) {
      team.Sync();
      heads::Key best = 0;
      for (int node = team.Member(); node < size; node += Team::kSize) {
        const heads::Key key = heads::MakeKey(nodes[node].offer, node);
        best = key > best ? key : best;
      }
      best = team.Max(best);
      team.Sync();
      if (best == 0) break;
      if (!leads) continue;
      Node& parent = nodes[heads::ColumnOf(best)];
      const Choice child = parent.children[parent.taken++];
      draft.token[size] = child.token;
      draft.parent[size] = heads::ColumnOf(best);
      draft.confidence[size] = parent.offer;
      nodes[size] = make_node(parent.offer, parent.depth + 1, child.next);
      parent.MakeOffer(width);
    }
    if (leads) draft.size = size;
  }

  Levels levels;
  const Choices* lists;
  int32_t lists_per_row;
  // The most children of a node.
  int32_t width;
  Draft* drafts;
};

}  // namespace outrider::dflash
