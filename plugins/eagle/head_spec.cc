#include "head_spec.h"

#include <fmt/format.h>

#include <algorithm>

#include "eagle.pb.h"
#include "head_files.h"
#include "outrider/error.h"
#include "stepwise/design.h"

namespace outrider::eagle {
namespace {

constexpr const char* kOutputMatrix = "lm_head.weight";

HeadConfigFile ReadConfigFile(ModelSource& head) {
  HeadConfigFile file;
  heads::ReadConfigKeys(head, file);
  return file;
}

class SpecReader {
 public:
  SpecReader(ModelSource& head, ModelSource& target)
      : head_(head),
        target_(target),
        file_(ReadConfigFile(head)),
        nested_(file_.has_transformer_layer_config()),
        layers_(nested_ ? file_.transformer_layer_config() : file_),
        tensors_(head.OpenCheckpoint()),
        names_(tensors_->Names()) {}

  HeadSpec Read(std::span<const int> taps) && {
    spec_.prefix = HasAny("model.fc.") || HasAny("model.midlayer.") ? "model." : "";
    spec_.first_layer = HasAny(spec_.prefix + "midlayer.") ? "midlayer." : "layers.0.";
    RefuseOtherDrafters();
    spec_.shape = head_.LlamaShape(nested_ ? "transformer_layer_config" : "");
    spec_.is_eagle3 = IsEagle3();
    ReadLayers();
    ReadVariants();
    ReadEmbedding();
    CheckSizes();
    ResolveTaps(taps);
    ReadDraftVocabulary();
    ReadOutput();
    return std::move(spec_);
  }

 private:
  [[noreturn]] void Fail(const std::string& problem) const {
    throw Error(fmt::format("the EAGLE head {} {}", head_.Name(), problem));
  }
  bool IsDummy() const { return names_.empty(); }
  bool Has(const std::string& name) const { return tensors_->Has(spec_.prefix + name); }
  bool LayerHas(const std::string& name) const { return tensors_->Has(spec_.Layer(0) + name); }
  bool HasAny(const std::string& prefix) const {
    return std::ranges::any_of(names_, [&](const auto& name) { return name.starts_with(prefix); });
  }
  // 0 unless the tensor is there, with two dimensions.
  int64_t Extent(const std::string& name, int dimension) const {
    if (!tensors_->Has(name)) return 0;
    const std::vector<int64_t> shape = tensors_->Get(name).shape;
    return shape.size() == 2 ? shape[dimension] : 0;
  }

  void RefuseOtherDrafters() const {
    const std::string& type = file_.speculators_model_type();
    if (!type.empty() && type != "eagle3") {
      Fail(fmt::format("has the speculators_model_type {:?}, and only \"eagle3\" is read", type));
    }
    if (Has("mask_hidden")) Fail("is P-EAGLE, which is not supported");
    if (Has("hidden_norm.weight"))
      Fail("is a block drafter: draft with it by --spec-method dflash");
    if (spec_.prefix.empty() && HasAny("model.layers.0.")) {
      Fail("is a whole model: draft with it by --spec-method draft_model");
    }
  }

  // Any one sign will do, so that a head that lacks a tensor is told which.
  bool IsEagle3() const {
    if (nested_ || (IsDummy() && file_.has_draft_vocab_size())) return true;
    return LayerHas("hidden_norm.weight") || Has("d2t") ||
           Extent(spec_.Layer(0) + "self_attn.q_proj.weight", 1) == int64_t{2} * spec_.shape.hidden;
  }

  // Some heads declare their target's layer count.
  void ReadLayers() {
    ModelShape& shape = spec_.shape;
    int count = nested_ ? shape.Layers() : 1;
    while (HasAny(spec_.Layer(count))) ++count;
    shape.attention.windows.assign(count, 0);
    for (int layer = 0; layer < std::min(count, layers_.layer_types_size()); ++layer) {
      if (layers_.layer_types(layer) != "sliding_attention") continue;
      if (layers_.sliding_window() < 1) Fail("has sliding_attention, but no sliding_window");
      shape.attention.windows[layer] = layers_.sliding_window();
    }
    shape.qkv_bias = LayerHas("self_attn.q_proj.bias") || LayerHas("self_attn.k_proj.bias");
    shape.output_bias = LayerHas("self_attn.o_proj.bias");
    shape.mlp_bias = LayerHas("mlp.gate_proj.bias") || LayerHas("mlp.down_proj.bias");
    // Outside speculators, a head may call itself qwen3 and have no such norms.
    shape.qk_norm = LayerHas("self_attn.q_norm.weight") || LayerHas("self_attn.k_norm.weight") ||
                    (nested_ && layers_.model_type() == "qwen3");
  }

  void ReadVariants() {
    spec_.fc_bias = Has("fc.bias") || (!spec_.is_eagle3 && file_.bias());
    if (!spec_.is_eagle3) return;
    HeadConfigFile flags = file_.eagle_config();
    flags.MergeFrom(file_);
    spec_.has_fc = !flags.has_use_aux_hidden_state() || flags.use_aux_hidden_state();
    spec_.norm_before_fc = spec_.has_fc && (flags.has_norm_before_fc() ? flags.norm_before_fc()
                                                                       : Has("input_norm.weight"));
    spec_.fc_norm =
        spec_.has_fc && (flags.has_fc_norm() ? flags.fc_norm() : Has("fc_norm.0.weight"));
    if (spec_.norm_before_fc && spec_.fc_norm) Fail("has both norm_before_fc and fc_norm");
    // vLLM's default.
    spec_.norm_before_residual =
        flags.has_norm_before_residual() ? flags.norm_before_residual() : nested_;
    spec_.norm_output = flags.norm_output();
  }

  void ReadEmbedding() {
    spec_.own_embedding = spec_.shape.hidden != target_.Shape().hidden ||
                          heads::StoresOwnTable(*tensors_, spec_.prefix + "embed_tokens.weight",
                                                target_, heads::Table::kEmbedding);
  }

  void CheckSizes() {
    const ModelShape& target = target_.Shape();
    const auto require = [&](const char* what, int ours, int theirs) {
      if (ours == theirs) return;
      Fail(fmt::format("was made for another model: one with a {} of {}, where {} has {}", what,
                       ours, target_.Name(), theirs));
    };
    if (layers_.has_vocab_size()) require("vocab_size", layers_.vocab_size(), target.vocabulary);
    if (file_.has_target_hidden_size()) {
      require("hidden_size", file_.target_hidden_size(), target.hidden);
    }
    // Only an embedding of its own and `fc` can bridge two widths.
    const bool bridges = spec_.is_eagle3 && spec_.has_fc &&
                         (file_.has_target_hidden_size() || Has("embed_tokens.weight"));
    if (!bridges) require("hidden_size", spec_.shape.hidden, target.hidden);
    spec_.shape.vocabulary = target.vocabulary;
    spec_.target_hidden = target.hidden;
  }

  // Some keys name the layer whose input is read, and some the layer whose output is.
  std::vector<int> DeclaredTaps() const {
    const int layers = target_.Shape().Layers();
    std::vector<int> usual = {2, layers / 2, layers - 3};
    // Trainers gather the states as the layers run, in whatever order they list them.
    const auto shifted = [](const auto& ids, int shift) {
      std::vector<int> taps;
      taps.reserve(ids.size());
      for (const int id : ids) taps.push_back(std::min(id, INT32_MAX - 1) + shift);
      std::ranges::sort(taps);
      return taps;
    };
    if (!file_.eagle_aux_hidden_state_layer_ids().empty()) {
      return shifted(file_.eagle_aux_hidden_state_layer_ids(), 0);
    }
    if (!file_.target_layer_ids().empty()) return shifted(file_.target_layer_ids(), 1);
    const HeadConfigFile& nested = file_.eagle_config();
    if (!nested.layer_ids().empty()) return shifted(nested.layer_ids(), 0);
    const std::vector<int> ids = shifted(nested.eagle_aux_hidden_state_layer_ids(), 0);
    if (ids.empty() || ids == usual) return usual;
    // SpecForge and ModelOpt write this name.
    const bool by_outputs = std::ranges::count(file_.architectures(), "LlamaForCausalLMEagle3") > 0;
    return shifted(ids, by_outputs || ids[0] == 1 ? 1 : 0);
  }

  void ResolveTaps(std::span<const int> given) {
    if (!spec_.is_eagle3 || !spec_.has_fc) {
      if (!given.empty()) Fail("reads the target's final state, and takes no taps");
      spec_.taps = {kFinalStateTap};
      return;
    }
    spec_.taps = given.empty() ? DeclaredTaps() : std::vector(given.begin(), given.end());
    const int layers = target_.Shape().Layers();
    const auto exists = [layers](int tap) { return tap >= 0 && tap <= layers; };
    if (!std::ranges::all_of(spec_.taps, exists) || spec_.taps.size() > heads::kMostTaps) {
      Fail(fmt::format("taps layers {}, but can tap at most {} of 0 to {} in {}",
                       fmt::join(spec_.taps, ", "), heads::kMostTaps, layers, target_.Name()));
    }
    const int64_t width = Extent(spec_.prefix + "fc.weight", 1);
    if (width != 0 && width != spec_.TapWidth()) {
      Fail(fmt::format("does not fit {}: its fc.weight reads {} values, and {} taps of {} give {}",
                       target_.Name(), width, spec_.taps.size(), spec_.target_hidden,
                       spec_.TapWidth()));
    }
  }

  void ReadDraftVocabulary() {
    const int vocabulary = spec_.shape.vocabulary;
    int64_t size = spec_.is_eagle3 ? Extent(kOutputMatrix, 0) : vocabulary;
    if (size == 0 && tensors_->Has("d2t")) size = tensors_->Get("d2t").Elements();
    if (size == 0) size = file_.has_draft_vocab_size() ? file_.draft_vocab_size() : vocabulary;
    if (size < 1 || size > vocabulary) {
      Fail(fmt::format("drafts among {} tokens, but {} has {}", size, target_.Name(), vocabulary));
    }
    spec_.draft_vocabulary = static_cast<int>(size);
  }

  void ReadOutput() {
    // The target's scores every token, from a state of the target's width.
    const bool can_borrow = !spec_.MapsVocabulary() && spec_.shape.hidden == spec_.target_hidden;
    spec_.own_output = spec_.is_eagle3 ? !can_borrow || IsDummy() || tensors_->Has(kOutputMatrix)
                                       : heads::StoresOwnTable(*tensors_, kOutputMatrix, target_,
                                                               heads::Table::kOutputHead);
  }

  ModelSource& head_;
  ModelSource& target_;
  HeadConfigFile file_;
  // Whether it has the speculators layout.
  bool nested_;
  const HeadConfigFile& layers_;
  std::unique_ptr<Checkpoint> tensors_;
  std::vector<std::string> names_;
  HeadSpec spec_;
};

}  // namespace

bool IsHead(ModelSource& draft, ModelSource& target) {
  const std::vector<std::string> names = draft.OpenCheckpoint()->Names();
  const auto has = [&](std::string_view part) {
    return std::ranges::any_of(names, [&](const std::string& name) {
      return name.starts_with(part) || name.starts_with(fmt::format("model.{}", part));
    });
  };
  // DFlash has an `fc` too.
  if (has("hidden_norm.")) return false;
  if (!names.empty()) {
    return has("fc.") || has("fusion_fc.") || has("midlayer.") || has("layers.0.hidden_norm.");
  }
  const HeadConfigFile file = ReadConfigFile(draft);
  if (const std::string& type = file.speculators_model_type(); !type.empty()) {
    return type.find("eagle") != type.npos;
  }
  if (file.has_block_size() || file.has_dflash_config()) return false;
  // An EAGLE-1 head's config.json is that of a Llama with one layer, as wide as its target.
  return file.has_draft_vocab_size() ||
         (file.num_hidden_layers() == 1 && file.hidden_size() == target.Shape().hidden &&
          draft.GetVocabulary().empty());
}

HeadSpec ReadHeadSpec(ModelSource& head, ModelSource& target, std::span<const int> taps) {
  return SpecReader(head, target).Read(taps);
}

std::string Summarize(const HeadSpec& spec) {
  const int layers = spec.shape.Layers();
  return fmt::format("EAGLE-{}, {} layer{}, {} of {} tokens; it taps {}",
                     !spec.is_eagle3                    ? "1/2"
                     : spec.fc_norm || spec.norm_output ? "3.1"
                                                        : "3",
                     layers, layers == 1 ? "" : "s", spec.draft_vocabulary, spec.shape.vocabulary,
                     spec.taps.front() == kFinalStateTap
                         ? "the final state"
                         : fmt::format("the inputs of layers {}", fmt::join(spec.taps, ", ")));
}

}  // namespace outrider::eagle
