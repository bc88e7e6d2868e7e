// Qwen3.8-27B's shape in block FP8, of whose layers three in four keep a recurrent state.
#include <fmt/core.h>

#include <numeric>

#include "outrider/operations.h"
#include "runtime/checkpoint/dummy_checkpoint.h"
#include "runtime/cuda/cuda_device.h"
#include "runtime/models/model_blueprint.h"
#include "runtime/network/recurrent_states.h"
#include "tools/benchmark/dummy_server.h"

namespace outrider::benchmark {
namespace {

constexpr const char* kHybridShape = "27b-fp8";
constexpr int kHybridStreams = 256;

nn::Blueprint HybridBlueprint(const Setting& setting) {
  return ReadModelBlueprint(setting.ShapeFolder(kHybridShape), "",
                            {.settings = {.activation_type = DType::kBFloat16}});
}

// At the read limit. A step reads a request's tiles, and writes them once in a chunk.
double StateSeconds(const Setting& setting) {
  const nn::Blueprint net = HybridBlueprint(setting);
  return (1 + 1.0 / kChunkRows) * net.summary.recurrent_layers * net.delta_shape.WindowAt() /
         setting.limits.read_bytes_per_second;
}

DummyServer HybridServer(const Setting& setting, int requests, const std::string& fields = "") {
  return DummyServer(
      setting,
      fmt::format("engine {{ max_num_seqs: {} max_model_len: 8192 }} {}", requests, fields),
      kHybridShape);
}

Result HybridRead(const Setting& setting, DummyServer& server, const Workload& workload,
                  std::optional<Goal> goal) {
  const Timing timing = server.Run(workload);
  return {fmt::format("27B, decoding {}: bytes / read limit", workload.requests),
          server.ReadShare(timing, setting.limits) +
              workload.requests * StateSeconds(setting) / timing.median_step_seconds,
          goal, Pace(timing)};
}

constexpr int kHybridRounds = 3;

std::vector<Result> HybridDecode(const Setting& setting) {
  DummyServer server = HybridServer(setting, 8);
  const Result decode =
      HybridRead(setting, server, {.steps = 24, .rounds = kHybridRounds}, Goal::AtLeast(0.78));
  const double seconds =
      server.Run({.prompt_tokens = 2048, .steps = 0, .rounds = 5}).prefill_seconds;
  return {decode,
          {"27B, prefill 2048: thousands of tok/s", 2.048 / seconds, std::nullopt,
           fmt::format("{:.1f} ms", seconds * 1e3)}};
}

std::vector<Result> HybridVerify(const Setting& setting) {
  const auto step_seconds = [&](const std::string& fields) {
    return HybridServer(setting, 8, fields)
        .Run({.steps = 24, .rounds = kHybridRounds})
        .median_step_seconds;
  };
  const double four_rows = step_seconds(VerifyingFields(4));
  return {{"27B, verify 4 rows: step / decode step", four_rows / step_seconds(""),
           Goal::AtMost(1.08), fmt::format("{:.3f} ms a step", four_rows * 1e3)}};
}

std::vector<Result> HybridBatch(const Setting& setting) {
  DummyServer server = HybridServer(setting, kHybridStreams);
  const int slots = server.GetAssembly().Facts().limits.pass.requests;
  return {HybridRead(setting, server, {.requests = slots, .prompt_tokens = 32, .steps = 16},
                     std::nullopt)};
}

// What lies between the products of every recurrent layer, alone.
class DeltaRuleTimer {
 public:
  explicit DeltaRuleTimer(const nn::Blueprint& net)
      : shape_(net.delta_shape),
        layers_(net.summary.recurrent_layers),
        states_(*device_, {shape_, layers_, {kMostRows, kMaxDraftNodes, kHybridStreams}}),
        projected_(Random(kMostRows, shape_.Channels() + shape_.ValueWidth())),
        hidden_(Random(kMostRows, net.summary.hidden)),
        gate_weights_(Random(2 * shape_.value_heads, net.summary.hidden)),
        out_(Random(kMostRows, shape_.ValueWidth())) {
    const StoredTensor tensor = values_->GetFloats("weights", {shape_.Channels(), shape_.taps});
    weights_ = device_->Ops().LoadVector({&tensor, 1});
  }

  double Seconds(int requests, int rows_each, bool are_tentative) {
    RaggedRows rows;
    for (int slot = 0; slot < requests; ++slot) {
      rows.BeginGroup({}, slot);
      // So that requests are at every place in a chunk.
      for (int row = 0; row < rows_each; ++row) rows.Add(CausalRow(4 + slot + row));
      rows.groups.back().tentative_rows = are_tentative ? rows_each : 0;
    }
    std::vector<int32_t> kept(rows.Size());
    std::iota(kept.begin(), kept.end(), 0);
    const auto run_layers = [&] {
      const float* weights = weights_.Data();
      for (int layer = 0; layer < layers_; ++layer) {
        states_.Run(layer, projected_.FirstRows(rows.Size()),
                    {.hidden = hidden_.FirstRows(rows.Size()),
                     .gate_weights = gate_weights_.View(),
                     .convolution = weights,
                     .decay_logs = weights,
                     .decay_biases = weights,
                     .norm = weights,
                     .norm_epsilon = 1e-6F,
                     .out = out_.FirstRows(rows.Size())});
      }
    };
    const double seconds = MedianSeconds(*device_, [&] {
      states_.Prepare(rows);
      device_->Replay({this}, run_layers);
      states_.Accept(rows, kept);
    });
    device_->Forget(this);
    return seconds;
  }

 private:
  static constexpr int kMostRows = 2048;

  DeviceMatrix Random(int rows, int columns) const {
    return RandomRows(*device_, *values_, rows, columns);
  }

  std::unique_ptr<Device> device_ = MakeCudaDevice({});
  std::unique_ptr<Checkpoint> values_ = MakeDummyCheckpoint(DType::kBFloat16, 0);
  DeltaShape shape_;
  int layers_;
  nn::RecurrentStates states_;
  DeviceMatrix projected_;
  DeviceMatrix hidden_;
  DeviceMatrix gate_weights_;
  DeviceMatrix out_;
  DeviceArray<float> weights_;
};

std::vector<Result> HybridRule(const Setting& setting) {
  DeltaRuleTimer timer(HybridBlueprint(setting));
  std::vector<Result> results;
  const auto time = [&](const char* what, int requests, int rows_each, bool are_tentative) {
    results.push_back({fmt::format("27B's delta rule, {}: ms", what),
                       timer.Seconds(requests, rows_each, are_tentative) * 1e3});
  };
  time("prefill 2048", 1, 2048, false);
  time("prefill 8 x 256", 8, 256, false);
  time("decoding 1", 1, 1, false);
  time("decoding 32", 32, 1, false);
  time("decoding 256", kHybridStreams, 1, false);
  time("4 rows and their replay", 1, 4, true);
  time("16 x 4 and their replay", 16, 4, true);
  return results;
}

}  // namespace

std::vector<Target> HybridTargets() {
  return {{.name = "hybrid-decode", .measure = HybridDecode, .limits = {.reading = true}},
          {"hybrid-verify", HybridVerify},
          {.name = "hybrid-batch", .measure = HybridBatch, .limits = {.reading = true}},
          {"hybrid-rule", HybridRule}};
}

}  // namespace outrider::benchmark
