#pragma once

#include <span>
#include <string>
#include <vector>

#include "outrider/model_source.h"

namespace outrider::dflash {

// A row's mask has a bit for each of a block's entries, after the rest of the text's last page.
inline constexpr int kLargestBlock = kMaxDraftNodes - kPageTokens;

enum class MarkovKind { kVanilla, kGated, kRecurrent };

// What a block drafter is. Plain data.
struct DrafterSpec {
  // The deepest draft.
  int Depth() const { return block - FirstGuess(); }
  // The row of a block that guesses the token after the anchor, which is the text's last.
  int FirstGuess() const { return from_anchor ? 0 : 1; }
  int DraftVocabulary() const { return static_cast<int>(target_ids.size()); }
  // Keeps only the first rows of its output matrices, if it has more.
  void DraftAmong(int tokens);

  // Of its layers, with the target's vocabulary.
  ModelShape shape;
  // For each layer, whether a block's rows see its later ones.
  std::vector<bool> looks_ahead;
  int block = 0;
  TokenId mask_token = 0;
  bool from_anchor = false;
  // Numbered as in ModelOptions::taps.
  std::vector<int> taps;
  // For each row of its output matrix that it uses, and how many more there are.
  std::vector<TokenId> target_ids;
  int dropped_tokens = 0;
  // Without these, it borrows the target's.
  bool own_embedding = false;
  bool own_output = false;
  float embedding_scale = 1;

  // DFlash 2's convolutions, around each attention and each MLP. No taps means none.
  int convolution_taps = 0;
  int convolution_group = 0;
  // Its selector, which scores each row's best candidates anew after each token before. A rank of 0
  // means none.
  int selector_rank = 0;
  int candidates = 0;

  // DSpark's Markov head, which shifts a row's logits by the token before. A rank of 0 means none.
  int markov_rank = 0;
  MarkovKind markov_kind = MarkovKind::kVanilla;
  // Its confidence head reads a row's state, and then the Markov head's row for the token before if
  // it has more inputs than that. 0 means none.
  int confidence_inputs = 0;
};

// Whether config.json is that of a block drafter, even of a kind that cannot run. Throws Error if
// it cannot be read.
bool IsBlockDrafter(ModelSource& draft);

// `taps` overrides config.json, unless empty. Throws Error, naming the drafter, if it is of a kind
// that is not supported or does not fit the target.
DrafterSpec ReadDrafterSpec(ModelSource& drafter, ModelSource& target, std::span<const int> taps);

// For the log.
std::string Summarize(const DrafterSpec& spec);

}  // namespace outrider::dflash
