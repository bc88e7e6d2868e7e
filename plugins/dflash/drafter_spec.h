#pragma once

#include <span>
#include <string>
#include <vector>

#include "outrider/model_source.h"

namespace outrider::dflash {

// A row's mask has a bit for each of a block's entries, after the rest of the text's last page.
inline constexpr int kLargestBlock = kMaxDraftNodes - kPageTokens;

// What a block drafter is. Plain data.
struct DrafterSpec {
  // The deepest draft.
  int Depth() const { return block - FirstGuess(); }
  // The row of a block that guesses the token after the anchor, which is the text's last.
  int FirstGuess() const { return from_anchor ? 0 : 1; }
  int DraftVocabulary() const { return static_cast<int>(target_ids.size()); }

  // Of its layers, with the target's vocabulary.
  ModelShape shape;
  // For each layer, whether a block's rows see its later ones.
  std::vector<bool> looks_ahead;
  int block = 0;
  TokenId mask_token = 0;
  bool from_anchor = false;
  // Numbered as in ModelOptions::taps.
  std::vector<int> taps;
  // For each row of its output matrix.
  std::vector<TokenId> target_ids;
  // Without these, it borrows the target's.
  bool own_embedding = false;
  bool own_output = false;
  // Of DSpark's head, which shifts a row's logits by the token before. 0 for DFlash.
  int markov_rank = 0;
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
