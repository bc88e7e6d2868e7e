#include "runtime/library/model_library.h"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "outrider/config.pb.h"
#include "outrider/context.h"
#include "outrider/error.h"
#include "runtime/checkpoint/config_file.h"
#include "runtime/checkpoint/dummy_checkpoint.h"
#include "runtime/checkpoint/model_config.h"
#include "runtime/checkpoint/vocabulary_file.h"
#include "runtime/checkpoint/weights.h"
#include "runtime/library/kv_choice.h"
#include "runtime/library/spread_model.h"
#include "runtime/library/tensor_log.h"
#include "runtime/library/weight_format.h"
#include "runtime/log/long_task.h"
#include "runtime/models/model_blueprint.h"
#include "runtime/network/expert_tensors.h"
#include "runtime/network/network_model.h"
#include "runtime/network/page_layout.h"
#include "runtime/network/plugin_network.h"

namespace outrider {
namespace {

// Random attention adds much the same to all rows of a text, and over many layers that would send
// them to the same experts. So a token outweighs it, unless that would swamp tied logits too.
std::optional<float> DummyEmbeddingDeviation(const ModelShape& shape) {
  if (shape.experts.count == 0 || shape.tied_embedding) return std::nullopt;
  return std::sqrt(static_cast<float>(shape.Layers())) / 2;
}

}  // namespace

class ModelLibrary::Source final : public ModelSource {
 public:
  Source(ModelLibrary& library, ModelConfig config)
      : library_(library),
        config_(std::move(config)),
        folder_(Locate(ModelFiles::kDescription)),
        overrides_(IsTarget() ? library_.hf_overrides_ : ""),
        format_(library_.plugins_, config_, ReadStoredFormat(folder_, overrides_)),
        kv_scheme_(ReadKvScheme(folder_, overrides_)),
        ledger_(library_.ledgers_[std::filesystem::canonical(folder_)]) {
    if (!format_.IsStored() || config_.has_quantizer()) return;
    if (library_.stored_format_reader_.empty()) {
      throw Error(Name() + ": the checkpoint is quantized, and no quantizer is set to read it");
    }
    config_.mutable_quantizer()->set_type_url("type.googleapis.com/" +
                                              library_.stored_format_reader_);
  }

  const std::string& Name() const override { return config_.path(); }
  const std::filesystem::path& Folder() override { return folder_; }
  bool IsQuantized() override { return config_.has_quantizer(); }
  bool HasQuantizedHead() override {
    return format_.AsksForHead() || KnownLayout().head_is_quantized;
  }
  const ModelShape& Shape() override {
    if (!shape_) shape_ = ReadModelShape(folder_, ModelOverrides());
    return *shape_;
  }

  const Vocabulary& GetVocabulary() override {
    if (!vocabulary_) vocabulary_ = ReadVocabulary(folder_);
    return *vocabulary_;
  }

  int Ranks() override {
    const int all = library_.ranks_;
    if (!config_.has_tensor_parallel_size()) return Divides(all, Shape()) ? all : 1;
    const int wanted = config_.tensor_parallel_size();
    if (wanted != 1 && wanted != all) {
      throw Error(fmt::format("{}: its tensor_parallel_size must be 1 or the target's {}, not {}",
                              Name(), all, wanted));
    }
    // The target's size was checked before the ranks started.
    if (!Divides(wanted, Shape())) {
      throw Error(fmt::format("{}: {} ranks do not divide it; set its tensor_parallel_size to 1",
                              Name(), wanted));
    }
    return wanted;
  }

  MemoryNeeds Needs(const ModelOptions& options) override { return Needs(options, {}).memory; }

  TargetNeeds Needs(const ModelOptions& options, const WindowOptions& windows) {
    const int ranks = Ranks();
    if (ranks > 1) {
      const ModelOptions others = {.limits = options.limits, .spare_states = options.spare_states};
      library_.other_ranks_ += ShardNeeds({1, ranks}, others, windows).memory;
    }
    return ShardNeeds({0, ranks}, options, windows);
  }

  std::unique_ptr<Checkpoint> OpenCheckpoint() override { return ledger_.ForPlugin(Tensors()); }

  std::unique_ptr<Model> Load(Device& device, const ModelOptions& options) override {
    return Load(device, options, {});
  }

  std::unique_ptr<Model> Load(Device& device, const ModelOptions& options,
                              const WindowOptions& windows) {
    std::unique_ptr<Model> model;
    if (Ranks() > 1) {
      RankGroup& group = *library_.group_;
      // The other ranks know neither the engine's setting nor the target's.
      ModelConfig settled = config_;
      settled.set_kv_cache_dtype(KvFormat().fp8 ? EngineConfig::FP8 : EngineConfig::FLOAT32);
      model = LoadSpreadModel(group, device, settled, ConfigJson(), options, windows, [&] {
        return LoadShard(device, &group.GetExchange(), options, windows);
      });
    } else {
      if (library_.ranks_ > 1 && !config_.has_tensor_parallel_size()) {
        spdlog::info("{} runs on rank 0 alone, since {} ranks do not divide it", Name(),
                     library_.ranks_);
      }
      model = LoadShard(device, nullptr, options, windows).model;
    }
    if (device.Kind() != DeviceKind::kCpu) {
      const LongTask task("Warming up " + Name());
      nn::WarmUp(*model, device, options.limits);
    }
    return model;
  }

  LoadedShard LoadShard(Device& device, Exchange* exchange, const ModelOptions& options,
                        const WindowOptions& windows) {
    const std::unique_ptr<Checkpoint> stored = Tensors(DummyEmbeddingDeviation(Shape()));
    const TensorLog read;
    const std::unique_ptr<Checkpoint> checkpoint = read.Watch(*stored);
    const TensorLayout layout = FindTensorLayout(*checkpoint, Shape().tied_embedding);
    const Shard shard = exchange != nullptr ? Shard{exchange->Rank(), exchange->Ranks()} : Shard();
    if (shard.rank == 0 && layout.tied != Shape().tied_embedding) {
      spdlog::warn(
          "{}: config.json says tie_word_embeddings, but the stored lm_head.weight differs from "
          "the embedding, and is used",
          Name());
    }
    const nn::Blueprint blueprint =
        ModelBlueprint(layout, shard, {device.Kind(), device.ActivationType()}, options, windows);
    auto quantizer = MatrixLoader(device, blueprint.matrices,
                                  {device.RowBucket(options.limits.rows)}, Shape().stored_type);
    auto head = format_.HeadLoader(device, blueprint, options.limits, layout.head_is_quantized);
    auto model = nn::LoadModel(
        blueprint, {*checkpoint, std::move(quantizer), LoadTask(shard), std::move(head)},
        {.device = device,
         .limits = options.limits,
         .page_count = options.page_count,
         .exchange = exchange,
         .spare_states = options.spare_states,
         .kv_memory = options.kv_memory});
    if (shard.rank == 0) LogKvFormat(blueprint, *stored);
    std::vector<std::string> unread = read.Unread(stored->Names());
    const auto own = std::ranges::stable_partition(unread, [&](const std::string& name) {
      return layout.IsForeign(name) || HasAnyPrefix(name, blueprint.unused_prefixes);
    });
    ledger_.NoteModel(Name(), {own.begin(), own.end()}, {unread.begin(), own.begin()});
    return {std::move(model), exchange != nullptr ? Fingerprint(*stored) : ""};
  }

  MemoryNeeds NetworkNeeds(const nn::Definition& define, const DescribeContext& context) override {
    const auto [blueprint, limits] = PlanNetwork(define, context);
    if (const int layers = blueprint.summary.Layers(); layers > 0)
      CheckSkippedLayers(blueprint.settings.kv, Name(), layers);
    const std::unique_ptr<Checkpoint> tensors = Tensors();
    const DType stored = StoredTypeOf(blueprint, *tensors);
    MemoryNeeds needs = nn::DeviceNetwork::Needs(blueprint, limits, context.sizes, stored);
    needs +=
        MatrixNeeds(blueprint.matrices, {context.sizes.RowBucket(limits.rows)}, stored, blueprint);
    const DType head_type = blueprint.copies_head ? TargetOf(context).Shape().stored_type : stored;
    if (blueprint.copies_head) {
      const WeightStack& head = blueprint.tables[blueprint.own_head];
      const int rows = head.modules.front().outputs;
      needs.weight_bytes += context.sizes.MatrixBytes(rows, head.inputs, head_type);
      needs.weight_bytes -= context.sizes.MatrixBytes(rows, head.inputs, stored);
    }
    return format_.WithHead(needs, library_.device_, blueprint, limits,
                            HeadIsQuantized(blueprint, *tensors), head_type);
  }

  std::unique_ptr<nn::Network> LoadNetwork(const nn::Definition& define,
                                           const CreateContext& context) override {
    const auto [blueprint, limits] = PlanNetwork(define, context);
    Device& device = context.device;
    const std::unique_ptr<Checkpoint> tensors = Tensors();
    auto quantizer = MatrixLoader(device, blueprint.matrices, {device.RowBucket(limits.rows)},
                                  StoredTypeOf(blueprint, *tensors));
    auto head = format_.HeadLoader(device, blueprint, limits, HeadIsQuantized(blueprint, *tensors));
    const std::unique_ptr<Checkpoint> checkpoint = OpenCheckpoint();
    const auto targets = blueprint.copies_head ? TargetOf(context).Tensors() : nullptr;
    auto network = std::make_unique<nn::DeviceNetwork>(
        blueprint,
        nn::WeightSource{*checkpoint, std::move(quantizer), LoadTask({}), std::move(head),
                         targets.get()},
        nn::Surroundings{.device = device,
                         .limits = limits,
                         .page_count = context.page_count,
                         .target = &context.target,
                         .kv_memory = context.kv_memory});
    if (device.Kind() != DeviceKind::kCpu) network->WarmUp();
    LogKvFormat(blueprint, *checkpoint);
    ledger_.NoteNetwork(Name(), checkpoint->Names(), blueprint.unused_prefixes);
    return network;
  }

  // Only the tensors tell whether a tied head needs memory after all, and by which names a stored
  // format's rules apply.
  bool PlanDependsOnTensors() {
    return !IsDummy() && (Shape().tied_embedding || format_.IsStored());
  }

  nn::KvFormat KvFormat() const {
    return ChooseKvFormat(config_, library_.kv_cache_dtype_, kv_scheme_);
  }

  std::string ConfigJson() override { return ReadConfigJson(folder_, overrides_); }
  ModelShape LlamaShape(const std::string& section) override {
    return ReadLlamaShape(folder_, overrides_, section);
  }

  MemoryNeeds MatrixNeeds(std::span<const WeightStack> stacks, const LinearUse& use,
                          DType stored) override {
    return MatrixNeeds(stacks, use, stored, {});
  }

  std::unique_ptr<Quantizer> MatrixLoader(Device& device, std::span<const WeightStack> stacks,
                                          const LinearUse& use, DType stored) override {
    return format_.Loader(device, stacks, use, stored);
  }

 private:
  static Source& TargetOf(const DescribeContext& context) {
    return static_cast<Source&>(context.target_source);
  }

  // `blueprint` tells which of them are experts.
  MemoryNeeds MatrixNeeds(std::span<const WeightStack> stacks, const LinearUse& use, DType stored,
                          const nn::Blueprint& blueprint) {
    MemoryNeeds needs = format_.Needs(library_.device_, stacks, use, stored).memory;
    if (format_.IsStored() && !IsDummy() && HasWeights(folder_)) {
      const std::unique_ptr<Checkpoint> tensors = OpenWeights(folder_);
      needs.weight_bytes += format_.UnquantizedBytes(
          library_.device_, stacks, nn::ExpertTensors(*tensors, blueprint), stored);
    }
    return needs;
  }

  TensorLayout KnownLayout() {
    return HasWeights(folder_) ? FindTensorLayout(*Tensors(), Shape().tied_embedding)
                               : PlannedLayout();
  }

  nn::PluginNetwork PlanNetwork(const nn::Definition& define,
                                const DescribeContext& context) const {
    Source& target = TargetOf(context);
    nn::KvFormat kv = KvFormat();
    // The target's numbers are for its own layers, and not for a head in its files.
    if (&target == this) kv.skipped_layers.clear();
    const auto layer = [&](const nn::Layer& like) {
      BuildLikeLastLayer(target.folder_, target.ModelOverrides(), like);
    };
    const auto attention = [&](bool has_window) { return target.LastAttention(has_window); };
    nn::PluginNetwork network(define, context, kv, {layer, attention});
    if (!network.blueprint.copies_head) return network;
    const TensorLayout layout = target.KnownLayout();
    if (layout.head_is_quantized) {
      throw Error(fmt::format(
          "{} cannot have a cheaper copy of the output head of {}, which is stored quantized",
          Name(), target.Name()));
    }
    network.blueprint.NameCopiedHead(
        ReadModelBlueprint(target.folder_, target.ModelOverrides(), {layout}));
    return network;
  }

  AttentionShape LastAttention(bool has_window) {
    if (Ranks() > 1)
      throw Error(Name() + " is spread over ranks, so a drafter on one cannot read its KV");
    const nn::Blueprint whole =
        ReadModelBlueprint(folder_, ModelOverrides(), {.settings = {.kv = KvFormat()}});
    const std::optional<nn::CacheLayer>& last = whole.last_cache_layers.Of(has_window);
    if (!last) {
      throw Error(fmt::format("{} has no layer {} a window, whose KV its drafter reads", Name(),
                              has_window ? "with" : "without"));
    }
    AttentionShape shape = whole.caches[last->cache];
    shape.windows = {shape.windows[last->layer]};
    if (!shape.fp8_scales.empty()) shape.fp8_scales = {shape.fp8_scales[last->layer]};
    return shape;
  }

  bool IsTarget() const {
    return config_.path() == library_.target_.path() &&
           config_.revision() == library_.target_.revision();
  }
  bool IsDummy() const { return config_.load_format() == ModelConfig::DUMMY; }

  std::string LoadTask(const Shard& shard) const {
    const bool quantizes = config_.has_quantizer() && !format_.IsStored();
    return fmt::format("{} {}{}", quantizes ? "Quantizing" : "Loading", Name(),
                       shard.ranks > 1 ? fmt::format(" on rank {}", shard.rank) : "");
  }

  void LogKvFormat(const nn::Blueprint& blueprint, const Checkpoint& checkpoint) const {
    if (!blueprint.fp8_layers.empty()) {
      const bool scaled = std::ranges::any_of(blueprint.fp8_layers, [&](const auto& layer) {
        return nn::ReadKvScales(checkpoint, layer.second) != KvScales();
      });
      spdlog::info("{} keeps the KV of {} of its {} layers in FP8, with {}", Name(),
                   blueprint.fp8_layers.size(), blueprint.summary.Layers(),
                   scaled ? "stored scales" : "scales of 1");
    } else if (kv_scheme_ == KvScheme::kUnsupported) {
      spdlog::info(
          "{} is made for a kind of quantized KV cache that Outrider lacks, so its KV is not "
          "quantized",
          Name());
    }
  }

  std::unique_ptr<Checkpoint> Tensors(std::optional<float> dummy_embedding_deviation = {}) const {
    if (!IsDummy()) return OpenWeights(Locate(ModelFiles::kWithWeights));
    return MakeDummyCheckpoint(ReadStoredType(folder_, overrides_), /*seed=*/0,
                               dummy_embedding_deviation);
  }

  std::string ModelOverrides() const {
    return IsTarget() ? overrides_ : RopeOverrides(library_.hf_overrides_);
  }

  // Weights that are not here yet are not fetched for a plan.
  const TensorLayout& PlannedLayout() {
    if (!planned_layout_) {
      const bool tied = Shape().tied_embedding;
      planned_layout_ = PlanDependsOnTensors() && HasWeights(folder_)
                            ? FindTensorLayout(*OpenWeights(folder_), tied)
                            : TensorLayout{.tied = tied};
    }
    return *planned_layout_;
  }

  DType StoredTypeOf(const nn::Blueprint& blueprint, const Checkpoint& stored) const {
    const auto& stacks = blueprint.matrices.empty() ? blueprint.tables : blueprint.matrices;
    const std::string module = stacks.empty() ? "" : stacks.back().modules.front().name;
    const nn::ExpertTensors checkpoint(stored, blueprint);
    const std::string name = module + ".weight";
    return checkpoint.Has(name) && !IsStoredQuantized(checkpoint, module)
               ? checkpoint.Get(name).type
               : ReadStoredType(folder_, overrides_);
  }

  static bool HeadIsQuantized(const nn::Blueprint& blueprint, const Checkpoint& checkpoint) {
    return blueprint.own_head != nn::kNone && !blueprint.copies_head &&
           IsStoredQuantized(checkpoint, blueprint.tables[blueprint.own_head].modules.front().name);
  }

  // The quantizer says where the whole model's matrices may be cut.
  nn::Blueprint ModelBlueprint(const TensorLayout& layout, Shard shard, const DeviceSpec& device,
                               const ModelOptions& options, const WindowOptions& windows) {
    const nn::KvFormat kv = KvFormat();
    CheckSkippedLayers(kv, Name(), Shape().Layers());
    const auto read = [&](const Shard& part) {
      return ReadModelBlueprint(
          folder_, ModelOverrides(),
          {layout,
           {.shard = part, .activation_type = device.activation_type, .kv = kv, .windows = windows},
           options.limits.rows,
           options.taps});
    };
    if (shard.ranks > 1) {
      shard.expert_parallel = config_.enable_expert_parallel();
      const LinearUse use = {device.RowBucket(options.limits.rows)};
      shard.input_step =
          format_.Needs(library_.device_, read({}).matrices, use, Shape().stored_type).input_step;
    }
    return read(shard);
  }

  TargetNeeds ShardNeeds(const Shard& shard, const ModelOptions& options,
                         const WindowOptions& windows) {
    const DeviceSpec& device = library_.device_;
    const nn::Blueprint blueprint =
        ModelBlueprint(PlannedLayout(), shard, device, options, windows);
    const DType stored = Shape().stored_type;
    MemoryNeeds needs = nn::ModelNeeds(blueprint, options, device);
    needs +=
        MatrixNeeds(blueprint.matrices, {device.RowBucket(options.limits.rows)}, stored, blueprint);
    const std::optional<nn::PageLayout> pages = nn::PageLayout::Of(blueprint);
    return {format_.WithHead(needs, library_.device_, blueprint, options.limits,
                             PlannedLayout().head_is_quantized, stored),
            pages ? pages->parts : 0};
  }

  std::filesystem::path Locate(ModelFiles files) const {
    return LocateModel(config_.path(), config_.revision(), files, library_.hub_);
  }

  ModelLibrary& library_;
  ModelConfig config_;
  std::filesystem::path folder_;
  std::string overrides_;
  std::optional<ModelShape> shape_;
  std::optional<TensorLayout> planned_layout_;
  WeightFormat format_;
  KvScheme kv_scheme_;
  std::optional<Vocabulary> vocabulary_;
  TensorLedger& ledger_;
};

ModelLibrary::ModelLibrary(PluginRegistry plugins, HubSettings hub,
                           std::string stored_format_reader)
    : plugins_(std::move(plugins)),
      hub_(std::move(hub)),
      stored_format_reader_(std::move(stored_format_reader)) {}

void ModelLibrary::Override(const ModelConfig& target, std::string hf_overrides) {
  target_ = target;
  hf_overrides_ = std::move(hf_overrides);
}

ModelSource& ModelLibrary::Open(const ModelConfig& config) {
  if (config.path().empty()) throw Error("a model needs a path: a folder or a name on the hub");
  std::unique_ptr<ModelSource>& source = sources_[config.SerializeAsString()];
  if (!source) source = std::make_unique<Source>(*this, config);
  return *source;
}

bool ModelLibrary::KeepKvAs(const ModelConfig& target, EngineConfig::Precision dtype) {
  kv_cache_dtype_ = target.has_kv_cache_dtype() ? target.kv_cache_dtype() : dtype;
  const bool fp8 = static_cast<Source&>(Open(target)).KvFormat().fp8;
  // Any type but AUTO and FP8 means that of the activations.
  kv_cache_dtype_ = fp8 ? EngineConfig::FP8 : EngineConfig::FLOAT32;
  return fp8;
}

TargetNeeds ModelLibrary::NeedsOfTarget(ModelSource& target, const ModelOptions& options,
                                        const WindowOptions& windows) {
  return static_cast<Source&>(target).Needs(options, windows);
}

std::unique_ptr<Model> ModelLibrary::LoadTarget(ModelSource& target, Device& device,
                                                const ModelOptions& options,
                                                const WindowOptions& windows) {
  return static_cast<Source&>(target).Load(device, options, windows);
}

void ModelLibrary::FetchForExactPlan(const ModelConfig& config) {
  auto& source = static_cast<Source&>(Open(config));
  if (source.PlanDependsOnTensors()) source.OpenCheckpoint();
}

void ModelLibrary::RequireTensorsRead() {
  for (const auto& [folder, ledger] : ledgers_) ledger.RequireAllRead();
}

LoadedShard ModelLibrary::LoadShard(const ModelConfig& config, Device& device, Exchange& exchange,
                                    const ModelOptions& options, const WindowOptions& windows) {
  return static_cast<Source&>(Open(config)).LoadShard(device, &exchange, options, windows);
}

}  // namespace outrider
