// Models with DeltaNet layers, on each device and under a GPU's rules on the CPU.
#include <numeric>

#include "core/internal/model.h"
#include "runtime/checkpoint/dummy_checkpoint.h"
#include "runtime/library/device_spec.h"
#include "runtime/network/builder.h"
#include "runtime/network/dense_loader.h"
#include "runtime/network/network_model.h"
#include "tests/support/device_data.h"
#include "tests/support/errors.h"
#include "tests/support/graph_device.h"
#include "tests/support/state_walk.h"
#include "tests/support/test_device.h"

namespace outrider::test {
namespace {

constexpr int kHybridWidth = 64;
constexpr int kHybridTokens = 40;
constexpr TokenId kOverflowing = kHybridTokens - 1;
const nn::DeltaNet kSmallDelta = {"", 2, 6, 16, 24, 4};

// Dummy weights, but that states fade slowly. One token's embedding may overflow a norm, and a
// block named "packed" has a quantized gate.
class SlowlyFading final : public Checkpoint {
 public:
  explicit SlowlyFading(bool overflows) {
    HostMatrix table = RandomMatrix(kHybridTokens, kHybridWidth, {1, 0, 1});
    if (overflows) std::ranges::fill(table[kOverflowing], 1e30F);
    table_.emplace(DType::kFloat32, table);
  }

  bool Has(const std::string& name) const override { return name == "0packed.in_proj_a.qweight"; }
  std::vector<std::string> Names() const override { return {}; }
  StoredTensor Get(const std::string& name) const override { return dummy_->Get(name); }
  StoredTensor GetFloats(const std::string& name,
                         const std::vector<int64_t>& shape) const override {
    if (name == "embedding.weight") return table_->AsMatrix();
    StoredTensor tensor = dummy_->GetFloats(name, shape);
    if (name.ends_with("A_log") && tensor.dummy) tensor.dummy->mean = -4;
    return tensor;
  }

 private:
  std::unique_ptr<Checkpoint> dummy_ = MakeDummyCheckpoint(DType::kBFloat16, 0);
  std::optional<TestTensor> table_;
};

nn::Blueprint HybridBlueprint(const nn::DeltaNet& block, const nn::BuildSettings& settings) {
  const auto define = [&](nn::Builder& net) {
    nn::Value stream = net.Embed({"embedding", kHybridTokens, kHybridWidth});
    nn::Layer(net, "0", stream).Residual(nn::RmsNorm{"norm"}, block);
    nn::Layer(net, "1", stream)
        .Residual(nn::RmsNorm{"norm"}, nn::Attention{"", 2, 2, 64, kHybridWidth});
    nn::Layer(net, "2", stream).Residual(nn::RmsNorm{"norm"}, block);
    const nn::Value last = net.Apply(nn::RmsNorm{"norm"}, stream);
    net.Apply(nn::OutputHead{"head", kHybridTokens}, last);
    net.AddPass({.wanted = {last}, .max_rows = kWalkOptions.limits.rows});
  };
  return nn::Build(define, settings);
}

std::unique_ptr<Model> LoadHybrid(Device& device, const nn::DeltaNet& block = kSmallDelta,
                                  const ModelOptions& options = kWalkOptions,
                                  bool overflows = false) {
  const LinearUse use = {device.RowBucket(options.limits.rows)};
  return nn::LoadModel(
      HybridBlueprint(block, {.activation_type = device.ActivationType()}),
      {SlowlyFading(overflows), std::make_unique<DenseLoader>(device.Ops(), use)},
      {device, options.limits, options.page_count, nullptr, nullptr, options.spare_states});
}

// Adds plain text from position `first` on, whose last row has logits.
void AddText(ForwardBatch& batch, int slot, int first, const std::vector<TokenId>& tokens) {
  const PageId page = 1 + slot;
  batch.layout.BeginGroup({&page, 1}, slot);
  for (const TokenId token : tokens) {
    batch.layout.Add(CausalRow(first++));
    batch.tokens.push_back(token);
  }
  batch.logit_rows.push_back(batch.layout.Size() - 1);
}

// A root at position 0, and two children.
ForwardBatch ForkedDraft(const std::vector<TokenId>& tokens) {
  ForwardBatch batch;
  AddText(batch, 0, 0, tokens);
  batch.layout.rows = {{0, 0, 0, 0b1}, {1, 1, 0, 0b11}, {1, 2, 0, 0b101}};
  batch.layout.groups[0].tentative_rows = 3;
  return batch;
}

BOOST_AUTO_TEST_SUITE(delta_net)

BOOST_AUTO_TEST_CASE(EveryKindOfRowHasTheLogitsOfPlainText) {
  std::vector<std::unique_ptr<Device>> devices = TestDevices();
  if (!TestingOnGpu()) devices.push_back(MakeGraphDevice(DeviceKind::kCpu));
  for (const auto& device : devices) {
    BOOST_TEST_INFO_SCOPE(device->Name());
    const auto model = LoadHybrid(*device);
    BOOST_TEST(model->Shape().recurrent_layers == 2);
    BOOST_TEST(model->Shape().Layers() == 3);
    nn::WarmUp(*model, *device, kWalkOptions.limits);
    CheckStateWalk(*device, *model, 40);
    CheckStateWalk(*device, *LoadHybrid(*device, {"", 1, 2, 128, 128, 4}), 8);
  }
}

BOOST_AUTO_TEST_CASE(AnOverflowStaysInItsRequestAndItsBranch) {
  // In float16 such a weight is refused.
  const auto device = std::move(TestDevices().front());
  const auto model = LoadHybrid(*device, kSmallDelta, kWalkOptions, /*overflows=*/true);
  const auto run = [&](const ForwardBatch& batch) {
    return DownloadMatrix(*device, model->Forward(batch).logits);
  };
  ForwardBatch alone;
  AddText(alone, 2, 0, {1, 2, 3});
  const HostMatrix expected = run(alone);

  ForwardBatch start;
  AddText(start, 0, 0, {1, kOverflowing});
  AddText(start, 1, 0, {1, 2});
  run(start);
  ForwardBatch next;
  AddText(next, 0, 2, {3});
  AddText(next, 1, 2, {3});
  const HostMatrix both = run(next);
  BOOST_TEST(std::isnan(both[0][0]));
  CheckIdentical("the neighbour", both.Rows(1, 1), expected);

  // A later row of the same chunk, and a state that has taken that in.
  ForwardBatch later;
  AddText(later, 0, 0, {1, 2, 3, kOverflowing, 4, 5, 6, 7, 8});
  later.logit_rows = {2, 8};
  const HostMatrix around = run(later);
  CheckIdentical("before the overflow", around.Rows(0, 1), expected);
  BOOST_TEST(std::isnan(around[1][0]));

  // In the spoilt slot.
  const ForwardBatch draft = ForkedDraft({1, kOverflowing, 2});
  run(draft);
  Internal(*model).Accept(draft.layout, std::array{0, 2});
  ForwardBatch after;
  AddText(after, 0, 2, {3});
  CheckIdentical("after the draft", run(after), expected);
}

BOOST_AUTO_TEST_CASE(RequestsMayStartFromOneCopyAndWorkInASpareState) {
  for (const auto& device : TestDevices()) {
    const auto model = LoadHybrid(*device);
    ForwardBatch whole;
    AddText(whole, 0, 0, {5, 6, 7, 8});
    whole.layout.state_copies = {{0, 1, 4}, {0, 3, 4}};
    const HostMatrix expected = DownloadMatrix(*device, model->Forward(whole).logits);
    ForwardBatch rest;
    for (const int slot : {1, 2}) {
      AddText(rest, slot, 3, {8});
      rest.layout.groups.back().source_state = 4;
    }
    ForwardBatch start;
    for (const int slot : {1, 2}) AddText(start, slot, 0, {5, 6, 7});
    model->Forward(start);
    rest.layout.groups.back().slot = 5;
    const HostMatrix logits = DownloadMatrix(*device, model->Forward(rest).logits);
    for (const int row : {0, 1}) CheckIdentical("from the copy", logits.Rows(row, 1), expected);
  }
}

BOOST_AUTO_TEST_CASE(ThePlanIsWhatStatesAllocate) {
  for (const auto& device : TestDevices()) {
    const DeviceSpec spec(device->Kind(), device->ActivationType());
    const nn::RecurrentStates::Size size = {
        {2, 6, 16, 24, 4, spec.activation_type}, 2, kWalkOptions.limits, 5};
    const MemoryNeeds needs = nn::RecurrentStates::Needs(size, spec);
    const size_t before = device->Memory().allocated_bytes;
    const nn::RecurrentStates states(*device, size);
    BOOST_TEST(device->Memory().allocated_bytes - before ==
               needs.workspace_bytes + size.limits.requests * needs.bytes_per_slot);

    const auto blueprint = HybridBlueprint(kSmallDelta, {.activation_type = spec.activation_type});
    const MemoryNeeds few = nn::ModelNeeds(blueprint, {size.limits}, spec);
    BOOST_TEST(few.bytes_per_slot == needs.bytes_per_slot);
    BOOST_TEST(nn::ModelNeeds(blueprint, kWalkOptions, spec).workspace_bytes >=
               few.workspace_bytes + kWalkOptions.spare_states * needs.bytes_per_slot);
  }
}

BOOST_AUTO_TEST_CASE(BadLayoutsAreRefused) {
  const auto device = std::move(TestDevices().front());
  ModelOptions options = kWalkOptions;
  options.limits.logit_rows = 4;
  const auto model = LoadHybrid(*device, kSmallDelta, options);
  ForwardBatch good = ForkedDraft({1, 2, 3});
  AddText(good, 1, 4, {4, 5});
  const auto refuses = [&](const char* message, const std::function<void(RaggedRows&)>& spoil) {
    ForwardBatch batch = good;
    spoil(batch.layout);
    CheckError([&] { model->Forward(batch); }, {message});
  };
  refuses("must be tentative", [](auto& rows) { rows.groups[0].tentative_rows = 2; });
  refuses("cannot be tentative", [](auto& rows) { rows.groups[1].tentative_rows = 3; });
  refuses("5 tentative rows", [](auto& rows) { rows.groups[1].tentative_rows = 2; });
  refuses("no slot 6", [](auto& rows) { rows.groups[1].slot = 6; });
  refuses("no recurrent state 6", [](auto& rows) { rows.groups[1].source_state = 6; });
  refuses("uses it twice", [](auto& rows) { rows.groups[1].slot = 0; });
  refuses("uses it twice", [](auto& rows) { rows.groups[1].source_state = 0; });
  refuses("uses it twice", [](auto& rows) { rows.state_copies = {{0, 1, 3}, {1, 5, 3}}; });
  refuses("uses it twice", [](auto& rows) {
    rows.groups[1].source_state = 3;
    rows.state_copies = {{1, 5, 3}};
  });
  refuses("no recurrent state 6", [](auto& rows) { rows.state_copies = {{0, 1, 6}}; });
  refuses("uses it twice", [](auto& rows) { rows.state_copies = {{0, 1, 0}}; });
  refuses("names group 2", [](auto& rows) { rows.state_copies = {{2, 1, 3}}; });
  refuses("ordered by group", [](auto& rows) { rows.state_copies = {{1, 5, 3}, {0, 1, 4}}; });
  refuses("in order", [](auto& rows) { rows.rows[4] = CausalRow(7); });
  refuses("in order", [](auto& rows) { rows.rows[2].position = 2; });

  model->Forward(good);
  CheckError([&] { Internal(*model).Accept(good.layout, std::array{0, 1, 2}); },
             {"row 2", "one path"});
  CheckError([&] { Internal(*model).Accept(good.layout, std::array{1}); }, {"row 1", "one path"});
  CheckError([&] { Internal(*model).Accept(good.layout, std::array{0, 5}); },
             {"rows of the last pass"});
}

BOOST_AUTO_TEST_CASE(WhatNoDeviceRunsIsNamed) {
  CheckError([] { LoadHybrid(*TestDevices().front(), {"packed", 1, 1, 8, 8, 4}); },
             {"in_proj_a is stored quantized"});
  CheckError([] { HybridBlueprint({"", 2, 3, 16, 16, 4}, {}); }, {"3 value heads"});
  CheckError([] { HybridBlueprint({"", 2, 2, 256, 16, 4}, {}); }, {"up to 128, not 256"});
  CheckError([] { HybridBlueprint({"", 2, 2, 16, 16, 5}, {}); }, {"1 to 4 taps"});
  CheckError([] { HybridBlueprint({"", 3, 6, 16, 16, 4}, {.shard = {0, 2}}); },
             {"2 ranks", "key heads"});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
