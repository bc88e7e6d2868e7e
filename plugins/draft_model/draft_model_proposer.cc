#include <algorithm>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "chain.h"
#include "draft_model.pb.h"
#include "outrider/noise.h"
#include "outrider/plugin.h"
#include "tokenizer_match.h"

namespace outrider::draft_model {
namespace {

// A pass scores one row for each request. A recurrent model takes a request's guesses into a spare
// state.
ModelOptions DraftOptions(const Limits& limits, const ModelShape& shape) {
  ModelOptions options = {limits.pass};
  options.limits.logit_rows = limits.pass.requests;
  options.spare_states = shape.recurrent_layers > 0 ? limits.pass.requests : 0;
  return options;
}

std::unique_ptr<Model> LoadDraftModel(ModelSource& source, const CreateContext& context) {
  ModelOptions options = DraftOptions(context.limits, source.Shape());
  options.page_count = context.page_count;
  options.kv_memory = context.kv_memory;
  return source.Load(context.device, options);
}

// Ids that only one of the two has are padding, and are never drafted.
int SharedVocabulary(const ModelShape& draft, const ModelShape& target) {
  return std::min(draft.vocabulary, target.vocabulary);
}

// KV for drafted tokens is never kept: accepted ones come back as catch-up rows in the next step's
// first pass. So there is no state here for a rejection, a pause or preemption to invalidate.
class DraftModelProposer final : public Proposer {
 public:
  using Options = DraftModelConfig;
  static constexpr const char* kMethod = "draft_model";

  static ProposerNeeds Describe(const Options& options, const DescribeContext& context) {
    if (options.has_max_model_len() && options.max_model_len() < 1) {
      throw Error("draft_model: max_model_len must be at least 1, not " +
                  std::to_string(options.max_model_len()));
    }
    ModelSource& source = context.models.Open(options.model());
    CheckSameTokenizer(source, context.target_source,
                       options.model().load_format() == ModelConfig::DUMMY);

    size_t draw_bytes = sizeof(TokenId) + sizeof(RowOdds);
    if (options.sampling() == Options::INDEPENDENT) {
      draw_bytes += DeviceMatrix::Bytes(
          DType::kFloat32, 1, SharedVocabulary(source.Shape(), context.target_source.Shape()));
    }
    MemoryNeeds memory = source.Needs(DraftOptions(context.limits, source.Shape()));
    memory.bytes_per_slot += sizeof(Chain) + context.limits.draft_depth * draw_bytes;
    return {
        .memory = memory,
        .context = options.has_max_model_len() ? options.max_model_len() : source.Shape().context,
        .catches_up = true,
        .keeps_slot_state = source.Shape().recurrent_layers > 0,
        .borrows_pages = true};
  }

  DraftModelProposer(const Options& options, const CreateContext& context)
      : device_(context.device),
        sampler_(context.sampler),
        model_(LoadDraftModel(context.models.Open(options.model()), context)),
        independent_(options.sampling() == Options::INDEPENDENT),
        width_(SharedVocabulary(model_->Shape(), context.target.Shape())),
        slots_(context.limits.pass.requests),
        device_chains_(device_, slots_),
        tokens_(device_, static_cast<size_t>(slots_) * context.limits.draft_depth),
        odds_(device_, tokens_.Size()),
        probabilities_(device_, DType::kFloat32,
                       independent_ ? static_cast<int>(tokens_.Size()) : 0, width_) {}

  void Propose(const ProposeBatch& batch, const ProposeOutput& out) override {
    PlanChains(batch.items);
    Matrix logits = model_->Forward(CatchUpPass(batch.items)).logits;
    if (chains_.empty()) return;
    for (int pass = 0; pass < chains_.front().depth; ++pass) {
      if (pass > 0) logits = model_->Forward(FollowingPass(batch.items, pass)).logits;
      Draw(batch.items, pass, logits.Columns(0, width_));
    }
    WriteOutput(out);
  }

 private:
  // Deepest first, so that the chains still going in any pass are a prefix of the list.
  void PlanChains(std::span<const ProposeItem> items) {
    chains_.clear();
    for (int item = 0; item < std::ssize(items); ++item) {
      const Request& request = *items[item].request;
      const bool independent = independent_ && !request.seeded && !request.sampling.Greedy();
      if (items[item].depth > 0) chains_.push_back({item, items[item].depth, independent});
    }
    std::ranges::stable_sort(chains_, std::greater(), &Chain::depth);
  }

  const ForwardBatch& CatchUpPass(std::span<const ProposeItem> items) {
    pass_.Clear();
    std::vector<int32_t> last_rows;
    for (const ProposeItem& item : items) {
      pass_.layout.BeginGroup(item.pages, item.slot);
      for (int position = item.caught_up; position < item.caught_up + item.catch_up; ++position) {
        pass_.layout.Add(CausalRow(position));
        pass_.tokens.push_back(item.tokens[position]);
      }
      last_rows.push_back(pass_.layout.Size() - 1);
    }
    for (const Chain& chain : chains_) pass_.logit_rows.push_back(last_rows[chain.item]);
    return pass_;
  }

  // Reads the previous pass's tokens on the device, so that nothing waits in between.
  const ForwardBatch& FollowingPass(std::span<const ProposeItem> items, int pass) {
    pass_.Clear();
    pass_.device_tokens = tokens_.Data() + FirstDraw(pass - 1);
    for (const Chain& chain : chains_) {
      if (chain.depth <= pass) break;
      const ProposeItem& item = items[chain.item];
      pass_.logit_rows.push_back(pass_.layout.Size());
      const bool is_recurrent = model_->Shape().recurrent_layers > 0;
      pass_.layout.BeginGroup(item.pages, item.slot + (is_recurrent ? slots_ : 0));
      if (pass == 1) pass_.layout.groups.back().source_state = item.slot;
      pass_.layout.Add(CausalRow(static_cast<int>(item.tokens.size()) + pass - 1));
    }
    return pass_;
  }

  void Draw(std::span<const ProposeItem> items, int pass, const Matrix& logits) {
    std::vector<SampleRow> rows;
    bool any_independent = false;
    for (int index = 0; index < logits.rows; ++index) {
      const Chain& chain = chains_[index];
      const ProposeItem& item = items[chain.item];
      const SamplingSettings& settings = item.request->sampling;
      const int length = static_cast<int>(item.tokens.size());
      const NoiseUse use = chain.independent ? NoiseUse::kDraft : NoiseUse::kTarget;
      const PrecedingText text = {.tokens = item.device_tokens,
                                  .prompt_length = static_cast<int>(item.request->prompt.size()),
                                  .length = length,
                                  .guesses = tokens_.Data() + index,
                                  .guess_stride = slots_,
                                  .guess_mask = (uint64_t{1} << pass) - 1};
      rows.push_back({settings, NoiseKey(settings.seed, length + pass, use), text, item.edits});
      any_independent |= chain.independent;
    }
    const int first = FirstDraw(pass);
    sampler_.Sample(logits, rows, tokens_.Data() + first, odds_.Data() + first);
    if (any_independent) {
      sampler_.Probabilities(logits, odds_.Data() + first,
                             probabilities_.View().Rows(first, logits.rows));
    }
  }

  void WriteOutput(const ProposeOutput& out) {
    const Matrix& table = probabilities_.View();
    for (int index = 0; index < std::ssize(chains_); ++index) {
      if (!chains_[index].independent) continue;
      out.probabilities[chains_[index].item] = {table.Row<float>(index), slots_ * table.stride,
                                                width_};
    }
    device_chains_.Upload(chains_);
    const Draws draws = {device_chains_.Data(), static_cast<int32_t>(chains_.size()), slots_,
                         tokens_.Data(), odds_.Data()};
#ifdef OUTRIDER_HAS_CUDA
    if (device_.Kind() == DeviceKind::kCuda) {
      WriteChainsOnCuda(device_, draws, out.drafts);
      return;
    }
#endif
    WriteChainsOnCpu(draws, out.drafts);
  }

  int FirstDraw(int pass) const { return pass * slots_; }

  Device& device_;
  Sampler& sampler_;
  std::unique_ptr<Model> model_;
  bool independent_;
  int width_;
  int slots_;
  DeviceArray<Chain> device_chains_;
  DeviceArray<TokenId> tokens_;
  DeviceArray<RowOdds> odds_;
  DeviceMatrix probabilities_;
  std::vector<Chain> chains_;
  ForwardBatch pass_;
};

}  // namespace
}  // namespace outrider::draft_model

OUTRIDER_PLUGIN(outrider::draft_model::DraftModelProposer)
