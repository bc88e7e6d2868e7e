#pragma once

#include <span>
#include <string>
#include <vector>

#include "outrider/model_source.h"

namespace outrider::eagle {

// What a head computes, and where its tensors are. Plain data.
struct HeadSpec {
  // The head's own. `vocabulary` is the target's.
  ModelShape shape;
  // EAGLE-3 mixes the token in through attention. EAGLE-1 and 2 do so through `fc`.
  bool is_eagle3 = false;
  // Before every name, and then before those of the first layer.
  std::string prefix;
  std::string first_layer;

  // Numbered as in ModelOptions::taps.
  std::vector<int> taps;
  int target_hidden = 0;
  int draft_vocabulary = 0;
  // Without these, it borrows the target's.
  bool own_embedding = false;
  bool own_output = false;

  bool has_fc = true;
  bool fc_bias = false;
  // Before `fc`: one norm over all taps, or one for each.
  bool norm_before_fc = false;
  bool fc_norm = false;
  bool norm_before_residual = false;
  // Whether the next step reads the output after its final norm.
  bool norm_output = false;

  int TapWidth() const { return static_cast<int>(taps.size()) * target_hidden; }
  bool MapsVocabulary() const { return draft_vocabulary != shape.vocabulary; }
  std::string Layer(int index) const {
    return prefix + (index == 0 ? first_layer : "layers." + std::to_string(index) + ".");
  }
};

// Whether the files are an EAGLE head of any version, which need not fit the target. Throws Error
// if they cannot be read.
bool IsHead(ModelSource& draft, ModelSource& target);

// Goes by the head's tensors, and by its config.json for what they cannot tell. Dummy weights have
// only the config. `taps` overrides it, unless empty. Throws Error, naming the head, if it is none
// or does not fit the target.
HeadSpec ReadHeadSpec(ModelSource& head, ModelSource& target, std::span<const int> taps);

// For the log, such as "EAGLE-3, 1 layer, ...".
std::string Summarize(const HeadSpec& spec);

}  // namespace outrider::eagle
