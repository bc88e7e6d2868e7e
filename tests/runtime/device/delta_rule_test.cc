// One layer's gated delta rule, against its definition in double precision.
#include <numeric>

#include "runtime/network/recurrent_states.h"
#include "tests/runtime/device/each_device.h"
#include "tests/support/device_data.h"

namespace outrider::test {
namespace {

constexpr int kDeltaRows = 190;
constexpr int kDeltaRequests = 19;
constexpr float kDeltaEpsilon = 1e-5F;

struct DeltaInputs {
  DeltaInputs(const DeltaShape& of, int width)
      : shape(of),
        projected(Rounded(kDeltaRows, of.Channels() + of.ValueWidth(), {1, 0, 2})),
        hidden(Rounded(kDeltaRows, width, {2, 0, 1})),
        gate_weights(
            Rounded(2 * of.value_heads, width, {3, 0, 5 / std::sqrt(static_cast<float>(width))})),
        convolution(RandomMatrix(of.Channels(), of.taps, {4, 0, 1})),
        // From states that last for a row to those that outlast the text.
        decay_logs(RandomMatrix(1, of.value_heads, {5, -2, 4})),
        decay_biases(RandomMatrix(1, of.value_heads, {6, 0, 1})),
        norm(RandomMatrix(1, of.value_dim, {7, 1, 0.5F})) {}

  HostMatrix Rounded(int rows, int columns, const DummyValues& values) const {
    return RandomMatrix(rows, columns, values).RoundedTo(shape.type);
  }

  DeltaShape shape;
  HostMatrix projected;
  HostMatrix hidden;
  HostMatrix gate_weights;
  HostMatrix convolution;
  HostMatrix decay_logs;
  HostMatrix decay_biases;
  HostMatrix norm;
};

using Doubles = std::vector<double>;

double Logistic(double x) { return 1 / (1 + std::exp(-x)); }

double DotOf(const auto& first, const auto& second) {
  return std::inner_product(first.begin(), first.end(), second.begin(), 0.0);
}

Doubles ConvolvedHead(const DeltaInputs& in, int row, int first, int count) {
  Doubles head;
  for (int channel = first; channel < first + count; ++channel) {
    double sum = 0;
    for (int age = 0; age < in.shape.taps && age <= row; ++age) {
      sum += double{in.convolution[channel][in.shape.taps - 1 - age]} *
             in.projected[row - age][channel];
    }
    head.push_back(sum * Logistic(sum));
  }
  return head;
}

Doubles WithLength(Doubles head, double length) {
  const double scale = length / std::sqrt(DotOf(head, head) + 1e-6);
  for (double& value : head) value *= scale;
  return head;
}

HostMatrix DeltaReference(const DeltaInputs& in) {
  const DeltaShape& shape = in.shape;
  HostMatrix out(kDeltaRows, shape.ValueWidth());
  for (int head = 0; head < shape.value_heads; ++head) {
    const int key_at = head / shape.Sharing() * shape.key_dim;
    const int value_at = head * shape.value_dim;
    std::vector<Doubles> columns(shape.value_dim, Doubles(shape.key_dim));
    for (int row = 0; row < kDeltaRows; ++row) {
      const Doubles query =
          WithLength(ConvolvedHead(in, row, key_at, shape.key_dim), 1 / std::sqrt(shape.key_dim));
      const Doubles key =
          WithLength(ConvolvedHead(in, row, shape.KeyWidth() + key_at, shape.key_dim), 1);
      const Doubles value =
          ConvolvedHead(in, row, 2 * shape.KeyWidth() + value_at, shape.value_dim);
      const double a = DotOf(in.gate_weights[head], in.hidden[row]) + in.decay_biases[0][head];
      const double decay = std::exp(-std::exp(in.decay_logs[0][head]) * std::log1p(std::exp(a)));
      const double rate =
          Logistic(DotOf(in.gate_weights[shape.value_heads + head], in.hidden[row]));
      Doubles result;
      for (int j = 0; j < shape.value_dim; ++j) {
        Doubles& column = columns[j];
        for (double& held : column) held *= decay;
        const double change = rate * (value[j] - DotOf(column, key));
        for (int i = 0; i < shape.key_dim; ++i) column[i] += key[i] * change;
        result.push_back(DotOf(column, query));
      }
      const double rms = std::sqrt(DotOf(result, result) / shape.value_dim + kDeltaEpsilon);
      for (int j = 0; j < shape.value_dim; ++j) {
        const double z = in.projected[row][shape.Channels() + value_at + j];
        out[row][value_at + j] =
            static_cast<float>(result[j] / rms * in.norm[0][j] * z * Logistic(z));
      }
    }
  }
  return out;
}

class DeltaRig {
 public:
  DeltaRig(Device& device, const DeltaInputs& in)
      : device_(device),
        in_(in),
        states_(device,
                {in.shape, 2, {.rows = kDeltaRows, .logit_rows = 40, .requests = kDeltaRequests}}),
        gate_weights_(device, in.shape.type, in.gate_weights),
        convolution_(ToDevice(device, in.convolution.values)),
        decay_logs_(ToDevice(device, in.decay_logs.values)),
        decay_biases_(ToDevice(device, in.decay_biases.values)),
        norm_(ToDevice(device, in.norm.values)) {}

  // The text in passes of these lengths, the last of which repeats. A negative one is tentative.
  HostMatrix Run(const std::vector<int>& lengths) {
    HostMatrix out;
    for (size_t pass = 0; out.rows < kDeltaRows; ++pass) {
      const int length = lengths[std::min(pass, lengths.size() - 1)];
      const int count = std::min(std::abs(length), kDeltaRows - out.rows);
      const HostMatrix part = RunPass(out.rows, count, length < 0);
      for (int row = 0; row < count; ++row) out.AddRow(part[row]);
    }
    return out;
  }

  // Every third request has the text, and the others have it from a later row on.
  HostMatrix RunPass(int first, int count, bool is_tentative, int requests = 1) {
    RaggedRows rows;
    for (int request = 0; request < requests; ++request) {
      rows.BeginGroup({}, kDeltaRequests - 1 - request);
      for (int row = first; row < first + count; ++row) rows.Add(CausalRow(row));
      rows.groups.back().tentative_rows = is_tentative ? count : 0;
    }
    const int bucket = device_.RowBucket(rows.Size());
    const auto padded = [&](const HostMatrix& whole) {
      HostMatrix part(bucket, whole.columns, NAN);
      for (int row = 0; row < rows.Size(); ++row)
        std::ranges::copy(whole[rows.rows[row].position + row / count % 3], part[row].begin());
      return FramedMatrix(device_, in_.shape.type, part, Layout::kStrided);
    };
    const FramedMatrix projected = padded(in_.projected);
    const FramedMatrix hidden = padded(in_.hidden);
    const FramedMatrix out(device_, in_.shape.type, bucket, in_.shape.ValueWidth(),
                           Layout::kStrided);
    states_.Prepare(rows);
    states_.Run(1, projected.View(),
                {.hidden = hidden.View(),
                 .gate_weights = gate_weights_.View(),
                 .convolution = convolution_.Data(),
                 .decay_logs = decay_logs_.Data(),
                 .decay_biases = decay_biases_.Data(),
                 .norm = norm_.Data(),
                 .norm_epsilon = kDeltaEpsilon,
                 .out = out.View()});
    std::vector<int32_t> kept(rows.Size());
    std::iota(kept.begin(), kept.end(), 0);
    states_.Accept(rows, kept);
    return out.Read();
  }

 private:
  Device& device_;
  const DeltaInputs& in_;
  nn::RecurrentStates states_;
  FramedMatrix gate_weights_;
  DeviceArray<float> convolution_;
  DeviceArray<float> decay_logs_;
  DeviceArray<float> decay_biases_;
  DeviceArray<float> norm_;
};

BOOST_AUTO_TEST_SUITE(delta_rule)

DEVICE_TEST_CASE(ItMatchesItsDefinitionInAnyChunkAndBatch) {
  const DType type = device.ActivationType();
  const std::pair<DeltaShape, int> cases[] = {{{2, 6, 128, 128, 4, type}, 2312},
                                              {{3, 3, 16, 24, 3, type}, 72},
                                              {{9, 18, 32, 8, 2, type}, 256},
                                              {{1, 8, 8, 16, 1, type}, 8}};
  for (const auto& [shape, width] : cases) {
    BOOST_TEST_INFO_SCOPE(shape.value_heads << " value heads");
    const DeltaInputs in(shape, width);
    DeltaRig rig(device, in);
    const HostMatrix whole = rig.Run({kDeltaRows});
    // The GPU's products are in TF32, and a narrow head's norm magnifies that.
    const double error =
        std::max(Precision(type), device.Kind() == DeviceKind::kCuda ? 0x1p-9 : 2e-5);
    CheckClose("results", whole, DeltaReference(in), {4 * error, 5 * error});
    CheckIdentical("in chunks", rig.Run({1, 1, 2, 16, 33, 1, 3, 64}), whole);
    CheckIdentical("in replayed drafts", rig.Run({-1, -2, 1, -40, 130, -4}), whole);
    for (const int first : {0, 2, 4}) {
      const HostMatrix batch = rig.RunPass(first, 2, first == 2, kDeltaRequests);
      for (int request = 0; request < kDeltaRequests; request += 3)
        CheckIdentical("in a batch", batch.Rows(2 * request, 2), whole.Rows(first, 2));
    }
  }
}

DEVICE_TEST_CASE(AnOverflowReachesEveryLaterRowAndNoEarlierOne) {
  const DeltaShape shape = {1, 2, 32, 24, 1, device.ActivationType()};
  const DeltaInputs finite(shape, 8);
  const HostMatrix expected = DeltaRig(device, finite).Run({kDeltaRows});
  for (const int first : {19, 20}) {
    // In a key, in a value of the last head, and in what makes the gates.
    for (const auto& [matrix, column] : {std::pair(&DeltaInputs::projected, shape.KeyWidth()),
                                         {&DeltaInputs::projected, shape.Channels() - 1},
                                         {&DeltaInputs::hidden, 0}}) {
      BOOST_TEST_INFO_SCOPE("in row " << first << " and column " << column);
      DeltaInputs in = finite;
      (in.*matrix)[first][column] = NAN;
      const HostMatrix out = DeltaRig(device, in).Run({kDeltaRows});
      CheckIdentical("before it", out.Rows(0, first), expected.Rows(0, first));
      for (int row = first; row < kDeltaRows; ++row) BOOST_REQUIRE(std::isnan(out[row].back()));
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
