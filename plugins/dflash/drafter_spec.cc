#include "drafter_spec.h"

#include <fmt/format.h>

#include <algorithm>

#include "dflash.pb.h"
#include "head_files.h"
#include "outrider/error.h"
#include "ranking.h"
#include "vocabulary_map.h"

namespace outrider::dflash {
namespace {

// As speculators_model_type has it, or else from the name of the architecture. Empty for any other.
std::string KindOf(const DrafterConfigFile& file) {
  const std::string& type = file.speculators_model_type();
  if (!type.empty()) return type.starts_with("dflash") || type == "dspark" ? type : "";
  for (const std::string& name : file.architectures()) {
    if (name.find("DSpark") != name.npos) return "dspark";
    if (name.find("DFlash") != name.npos) return name.starts_with("DFlash2") ? "dflash2" : "dflash";
  }
  return "";
}

class SpecReader {
 public:
  SpecReader(ModelSource& drafter, ModelSource& target)
      : drafter_(drafter), target_(target), tensors_(drafter.OpenCheckpoint()) {
    heads::ReadConfigKeys(drafter, keys_);
    kind_ = KindOf(keys_);
    nested_ = keys_.has_transformer_layer_config();
    // Each layout has a key in one place at most.
    keys_.MergeFrom(DrafterConfigFile(keys_.transformer_layer_config()));
    keys_.MergeFrom(DrafterConfigFile(keys_.dflash_config()));
    if (kind_ == "dflash" && keys_.projector_type() == "dspark") kind_ = "dspark";
    if (kind_ == "dflash" && (keys_.has_conv_kernel_size() || keys_.has_selector_rank()))
      kind_ = "dflash2";
  }

  DrafterSpec Read(std::span<const int> taps) && {
    RefuseOtherKinds();
    ReadShape();
    ReadBlock();
    if (kind_ == "dflash2") ReadConvolutionsAndSelector();
    if (kind_ == "dspark") {
      ReadMarkovHead();
      ReadConfidenceHead();
    }
    ReadAttention();
    ReadTaps(taps);
    ReadTables();
    return std::move(spec_);
  }

 private:
  [[noreturn]] void Fail(const std::string& problem) const {
    throw Error(fmt::format("the block drafter {} {}", drafter_.Name(), problem));
  }

  // Other variants have tensors that nothing reads, which stops the start too.
  void RefuseOtherKinds() const {
    if (kind_.empty()) Fail("is neither DFlash nor DSpark, by its config.json");
    const auto refuse = [&](bool asked, const char* what) {
      if (asked) Fail(fmt::format("has {}, which is not supported", what));
    };
    refuse(!keys_.no_rope_layers().empty(), "no_rope_layers");
    refuse(keys_.has_attention_value_scale() && keys_.attention_value_scale() != 1,
           "an attention_value_scale");
    refuse(keys_.has_output_multiplier() && keys_.output_multiplier() != 1, "an output_multiplier");
    refuse(keys_.final_logit_softcapping() != 0, "final_logit_softcapping");
    refuse(keys_.has_is_neox_style() && !keys_.is_neox_style(), "is_neox_style false");
    refuse(keys_.has_use_aux_hidden_state() && !keys_.use_aux_hidden_state(),
           "use_aux_hidden_state false");
    refuse(std::filesystem::exists(drafter_.Folder() / "mask_embedding.pt"), "a mask_embedding.pt");
  }

  void ReadShape() {
    spec_.shape = drafter_.LlamaShape(nested_ ? "transformer_layer_config" : "");
    const ModelShape& target = target_.Shape();
    const auto require = [&](const char* what, int ours, int theirs) {
      if (ours == theirs) return;
      Fail(fmt::format("was made for another model: one with a {} of {}, where {} has {}", what,
                       ours, target_.Name(), theirs));
    };
    require("vocab_size", spec_.shape.vocabulary, target.vocabulary);
    require("hidden_size", spec_.shape.hidden, target.hidden);
    if (keys_.has_num_target_layers())
      require("num_hidden_layers", keys_.num_target_layers(), target.Layers());
  }

  void ReadBlock() {
    spec_.from_anchor =
        keys_.has_sample_from_anchor() ? keys_.sample_from_anchor() : kind_ == "dspark";
    spec_.block = keys_.block_size();
    if (spec_.block < 2 || spec_.block > kLargestBlock) {
      Fail(fmt::format("needs a block_size from 2 to {}", kLargestBlock));
    }
    spec_.mask_token = keys_.has_mask_token_id() ? keys_.mask_token_id() : -1;
    if (spec_.mask_token < 0 || spec_.mask_token >= spec_.shape.vocabulary) {
      Fail(fmt::format("needs a mask_token_id below {}", spec_.shape.vocabulary));
    }
  }

  void ReadConvolutionsAndSelector() {
    spec_.convolution_taps = keys_.has_conv_kernel_size() ? keys_.conv_kernel_size() : 2;
    if (spec_.convolution_taps < 1 || spec_.convolution_taps > spec_.block)
      Fail(fmt::format("needs a conv_kernel_size from 1 to its block_size, {}", spec_.block));
    spec_.convolution_group = keys_.has_conv_group_size() ? keys_.conv_group_size() : 16;
    if (spec_.convolution_group < 1 || spec_.shape.hidden % spec_.convolution_group != 0)
      Fail(fmt::format("needs a conv_group_size that divides {}", spec_.shape.hidden));
    spec_.selector_rank =
        Rank("selector_rank", keys_.has_selector_rank() ? keys_.selector_rank() : 256);
    const int candidates = keys_.has_selector_top_k() ? keys_.selector_top_k() : 16;
    if (candidates < 1) Fail("needs a selector_top_k of at least 1");
    spec_.candidates = std::min(candidates, heads::kMostWidth);
  }

  void ReadMarkovHead() {
    const int rank = keys_.has_markov_rank() ? keys_.markov_rank() : 256;
    if (rank == 0) return;
    spec_.markov_rank = Rank("markov_rank", rank);
    const std::string& type = keys_.markov_head_type();
    if (type == "gated") {
      spec_.markov_kind = MarkovKind::kGated;
    } else if (type == "rnn") {
      spec_.markov_kind = MarkovKind::kRecurrent;
    } else if (!type.empty() && type != "vanilla") {
      Fail(fmt::format("has the markov_head_type '{}', and not vanilla, gated or rnn", type));
    }
  }

  int Rank(const char* key, int rank) const {
    constexpr int kLargest = 8192;
    if (rank >= 8 && rank <= kLargest && rank % 8 == 0) return rank;
    Fail(fmt::format("needs a {} that is a multiple of 8, up to {}", key, kLargest));
  }

  // The layouts' defaults differ, so where a key is absent, the tensor decides.
  void ReadConfidenceHead() {
    const std::string weight = "confidence_head.proj.weight";
    const bool stored = tensors_->Has(weight);
    if (!(keys_.has_enable_confidence_head() ? keys_.enable_confidence_head() : stored)) return;
    const int hidden = spec_.shape.hidden;
    const bool with_markov = keys_.has_confidence_head_with_markov()
                                 ? keys_.confidence_head_with_markov()
                                 : !stored || tensors_->Get(weight).Elements() > hidden;
    spec_.confidence_inputs = hidden + (with_markov ? spec_.markov_rank : 0);
  }

  void ReadAttention() {
    const auto& types = keys_.layer_types();
    const int layers = spec_.shape.Layers();
    if (!types.empty() && types.size() != layers)
      Fail("must have one of layer_types for each layer");
    const bool all_slide = keys_.use_swa() && std::ranges::count(types, "sliding_attention") == 0;
    const int window =
        keys_.has_swa_window_size() ? keys_.swa_window_size() : keys_.sliding_window();
    const bool windows_look_ahead = keys_.has_sliding_window_non_causal()
                                        ? keys_.sliding_window_non_causal()
                                        : kind_ == "dflash2";
    for (int layer = 0; layer < layers; ++layer) {
      const bool slides = !types.empty() && types[layer] == "sliding_attention";
      bool causal = slides && !windows_look_ahead;
      if (keys_.has_causal()) causal = keys_.causal();
      if (keys_.has_is_causal()) causal = keys_.is_causal();
      spec_.looks_ahead.push_back(!causal);
      if (!slides && !all_slide) continue;
      if (window < 1) Fail("has sliding_attention, but no sliding_window");
      // A window counts back from the last key that a row sees, and training's from the anchor.
      spec_.shape.attention.windows[layer] =
          std::min(window, INT32_MAX - kLargestBlock) + (causal ? 0 : spec_.block);
    }
  }

  // They stay in the order of the list, which is how `fc` reads them.
  void ReadTaps(std::span<const int> given) {
    std::vector<int>& taps = spec_.taps;
    taps.assign(given.begin(), given.end());
    const auto& by_inputs = keys_.aux_hidden_state_layer_ids();
    if (taps.empty()) taps.assign(by_inputs.begin(), by_inputs.end());
    if (taps.empty()) {
      for (const int by_output : keys_.target_layer_ids())
        taps.push_back(std::min(by_output, INT32_MAX - 1) + 1);
    }
    if (taps.empty()) Fail("names no layers of the target: give them as --speculative-taps");
    const int layers = target_.Shape().Layers();
    if (std::ranges::any_of(taps, [layers](int tap) { return tap < 0 || tap > layers; })) {
      Fail(fmt::format("taps layers {}, but {} has 0 to {}", fmt::join(taps, ", "), target_.Name(),
                       layers));
    }
  }

  void ReadTables() {
    const int vocabulary = spec_.shape.vocabulary;
    int64_t size = keys_.has_draft_vocab_size() ? keys_.draft_vocab_size() : vocabulary;
    if (tensors_->Has("d2t")) size = tensors_->Get("d2t").Elements();
    if (size < 1 || size > vocabulary) {
      Fail(fmt::format("drafts among {} tokens, but {} has {}", size, target_.Name(), vocabulary));
    }
    spec_.target_ids =
        heads::ReadTargetIds(*tensors_, static_cast<int>(size), vocabulary, drafter_.Name());
    spec_.own_embedding =
        heads::StoresOwnTable(*tensors_, "embed_tokens.weight", target_, heads::Table::kEmbedding);
    if (keys_.has_input_embedding_scale()) spec_.embedding_scale = keys_.input_embedding_scale();
    spec_.own_output =
        size < vocabulary ||
        heads::StoresOwnTable(*tensors_, "lm_head.weight", target_, heads::Table::kOutputHead);
  }

  ModelSource& drafter_;
  ModelSource& target_;
  std::unique_ptr<Checkpoint> tensors_;
  DrafterConfigFile keys_;
  std::string kind_;
  // Whether it has the speculators layout.
  bool nested_;
  DrafterSpec spec_;
};

}  // namespace

void DrafterSpec::DraftAmong(int tokens) {
  if (tokens >= DraftVocabulary()) return;
  dropped_tokens += DraftVocabulary() - tokens;
  target_ids.resize(tokens);
}

bool IsBlockDrafter(ModelSource& draft) {
  DrafterConfigFile file;
  heads::ReadConfigKeys(draft, file);
  return !KindOf(file).empty();
}

DrafterSpec ReadDrafterSpec(ModelSource& drafter, ModelSource& target, std::span<const int> taps) {
  return SpecReader(drafter, target).Read(taps);
}

std::string Summarize(const DrafterSpec& spec) {
  const char* kind = spec.selector_rank > 0 ? "DFlash 2" : "DFlash";
  if (spec.markov_rank > 0) kind = "DSpark";
  return fmt::format(
      "{}, {} layers, up to {} guesses among {} of {} tokens; it taps the inputs of layers {}",
      kind, spec.shape.Layers(), spec.Depth(), spec.DraftVocabulary(), spec.shape.vocabulary,
      fmt::join(spec.taps, ", "));
}

}  // namespace outrider::dflash
