#include "server/commands/check/watch.h"

#include <fmt/core.h>

#include <map>

#include "outrider/noise.h"
#include "server/commands/check/crash_report.h"

namespace outrider::check {
namespace {

// What a device may add to each allocation, as the CPU does to a matrix.
constexpr size_t kMostPadding = 128 << 10;

// The device as one proposer sees it.
class WatchedDevice final : public Device {
 public:
  WatchedDevice(Device& device, std::string plugin, Conduct& conduct)
      : device_(device), plugin_(std::move(plugin)), conduct_(conduct) {}

  // `method` must be a literal.
  PluginCall Enter(const char* method) {
    step_method_ = method;
    return {plugin_.c_str(), method};
  }

  void Download(void* to, const void* from, size_t bytes) override {
    conduct_.downloads |= step_method_ != nullptr;
    for (size_t i = 0; conduct_.spoils_downloads && i < bytes; ++i)
      static_cast<uint8_t*>(to)[i] = static_cast<uint8_t>(RandomBits(0, i));
    device_.Download(to, from, bytes);
  }
  void Wait() override {
    if (step_method_ != nullptr && conduct_.waited.empty())
      conduct_.waited = fmt::format("{} calls Device::Wait in {}", plugin_, step_method_);
    device_.Wait();
  }

  DeviceKind Kind() const override { return device_.Kind(); }
  std::string Name() const override { return device_.Name(); }
  DType ActivationType() const override { return device_.ActivationType(); }
  MemoryInfo Memory() const override { return device_.Memory(); }
  void* Stream() override { return device_.Stream(); }
  Operations& Ops() override { return device_.Ops(); }
  void* Allocate(size_t bytes) override { return device_.Allocate(bytes); }
  void Free(void* memory) noexcept override { device_.Free(memory); }
  void Upload(void* to, const void* from, size_t bytes) override {
    device_.Upload(to, from, bytes);
  }
  void Scatter(int32_t* to, std::span<const IndexedValue> values) override {
    device_.Scatter(to, values);
  }
  void Copy(void* to, const void* from, size_t bytes) override { device_.Copy(to, from, bytes); }
  void Clear(void* memory, size_t bytes) override { device_.Clear(memory, bytes); }
  bool HasDownloads() const override { return device_.HasDownloads(); }
  void Replay(ReplayKey key, const std::function<void()>& work) override {
    device_.Replay(key, work);
  }
  void Forget(const void* owner) noexcept override { device_.Forget(owner); }
  int RowBucket(int rows) const override { return device_.RowBucket(rows); }
  void BeginRange(const char* name) noexcept override { device_.BeginRange(name); }
  void EndRange() noexcept override { device_.EndRange(); }

 private:
  // Only the engine can call these, and it has the device itself.
  void MarkTime(int /*mark*/) override {}
  double SecondsBetween(int /*first_mark*/, int /*second_mark*/) override { return 0; }

  Device& device_;
  std::string plugin_;
  Conduct& conduct_;
  const char* step_method_ = nullptr;
};

size_t DeclaredBytes(const MemoryNeeds& needs, const CreateContext& context) {
  const size_t pages = context.kv_memory != nullptr ? 0 : context.page_count;
  return needs.weight_bytes + needs.workspace_bytes +
         needs.bytes_per_slot * context.limits.pass.requests +
         needs.bytes_per_token * kPageTokens * pages;
}

class WatchedProposer final : public Proposer {
 public:
  WatchedProposer(const ProposerFactory& factory, const google::protobuf::Any& options,
                  const CreateContext& context, const MemoryNeeds& needs, Conduct& conduct)
      : device_(context.device, factory.options_type, conduct) {
    const MemoryInfo before = device_.Memory();
    const PluginCall call(factory.options_type.c_str(), "its constructor");
    proposer_ = factory.create(
        options, {context, device_, context.target, context.sampler, context.page_count,
                  context.spare_pages, context.kv_memory, context.counters});
    const MemoryInfo after = device_.Memory();
    const size_t declared = DeclaredBytes(needs, context);
    const size_t padding = kMostPadding * (after.allocations - before.allocations);
    if (after.allocated_bytes > before.allocated_bytes + declared + padding &&
        conduct.overdrew.empty()) {
      conduct.overdrew =
          fmt::format("{} allocates {} bytes, but its Describe declares {}", factory.options_type,
                      after.allocated_bytes - before.allocated_bytes, declared);
    }
  }

  void Begin(int slot, const Request& request) override {
    const PluginCall call = device_.Enter("Begin");
    proposer_->Begin(slot, request);
  }
  void Propose(const ProposeBatch& batch, const ProposeOutput& out) override {
    const PluginCall call = device_.Enter("Propose");
    proposer_->Propose(batch, out);
  }
  void Observe(const ObservedBatch& batch) override {
    const PluginCall call = device_.Enter("Observe");
    proposer_->Observe(batch);
  }
  void End(int slot, std::span<const TokenId> tokens, EndReason why) override {
    const PluginCall call = device_.Enter("End");
    proposer_->End(slot, tokens, why);
  }
  void Downloaded() override {
    const PluginCall call = device_.Enter("Downloaded");
    proposer_->Downloaded();
  }

 private:
  WatchedDevice device_;
  std::unique_ptr<Proposer> proposer_;
};

ProposerFactory Watched(const ProposerFactory& factory, Conduct& conduct) {
  using google::protobuf::Any;
  // By the options, since a list may have one plugin twice.
  const auto declared = std::make_shared<std::map<std::string, MemoryNeeds>>();
  ProposerFactory watched = factory;
  watched.describe = [factory, declared](const Any& options, const DescribeContext& context) {
    const PluginCall call(factory.options_type.c_str(), "Describe");
    ProposerNeeds needs = factory.describe(options, context);
    (*declared)[options.value()] = needs.memory;
    return needs;
  };
  watched.create = [factory, declared, &conduct](const Any& options, const CreateContext& context) {
    return std::make_unique<WatchedProposer>(factory, options, context,
                                             declared->at(options.value()), conduct);
  };
  return watched;
}

}  // namespace

void WatchProposers(Conduct& conduct, PluginRegistry& plugins) {
  ReportCrashes();
  for (const auto& [type, entry] : plugins.Entries()) {
    if (const auto* factory = std::get_if<ProposerFactory>(&entry.factory))
      plugins.Replace(Watched(*factory, conduct));
  }
}

}  // namespace outrider::check
