#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <ostream>
#include <utility>
#include <vector>

#include "outrider/attention.h"
#include "outrider/device.h"
#include "outrider/model_shape.h"
#include "tests/support/device_data.h"

namespace outrider::test {

struct AttentionCase {
  int heads = 0;
  int kv_heads = 0;
  int head_dim = 0;
  // One for each layer.
  std::vector<int> windows = {0};
  bool bias = false;
  bool norm = false;
  float rope_scale = 1;
  // As AttentionShape::scale.
  float scale = 0;
  // Queries are zero and values are one-hot, so that a result counts the keys that its row saw. One
  // key too few in a thousand then shows even in bfloat16.
  bool counting = false;
  // As AttentionShape's.
  std::vector<KvScales> fp8_scales;
  bool sinks = false;
  // Whether a gate follows each query.
  bool gates = false;
  // How many pairs of a head turn. 0 means all.
  int pairs = 0;
};

std::ostream& operator<<(std::ostream& out, const AttentionCase& setup);

// Rows with equal tokens have equal projections. This one's are NaN.
inline constexpr int kNanToken = -1;
// These have one infinite element in each key, or in each value.
inline constexpr int kInfiniteKeyToken = -2;
inline constexpr int kInfiniteValueToken = -3;

struct TestRow {
  Row row;
  int token = 0;
  // If any row of a pass has one, the device is given these in RaggedRows::device_masks.
  std::optional<uint64_t> device_mask;
};

// One request's part of a pass.
struct TestGroup {
  std::vector<PageId> pages;
  std::vector<TestRow> rows;
};

using TestPass = std::vector<TestGroup>;

// Positions [begin, end) of a text whose token at position i is `text` + i.
TestGroup TextRows(const std::vector<PageId>& pages, int begin, int end, int text = 0);

// A tree whose node i has entry `start` + i, parents[i] and tokens[i].
TestGroup TreeRows(const std::vector<PageId>& pages, int start, const std::vector<int>& parents,
                   const std::vector<int>& tokens);

// A device's attention beside a double-precision model of it. A result has a row for each row of
// the pass, which holds every layer's output.
class AttentionRig {
 public:
  static constexpr int kMaxRows = 320;
  static constexpr int kMaxRequests = 40;
  static constexpr int kContext = 1200;
  static constexpr int kPages = 400;

  AttentionRig(Device& device, const AttentionCase& setup);
  AttentionRig(const AttentionRig&) = delete;
  AttentionRig& operator=(const AttentionRig&) = delete;
  ~AttentionRig();

  PagedAttention& Attention() { return *attention_; }

  // Unused pages for a request, in shuffled order.
  std::vector<PageId> TakePages(int tokens);

  // Stores any number of rows, and does not attend.
  void Fill(const TestGroup& group);
  // Stores NaN in entries [begin, end).
  void Poison(const std::vector<PageId>& pages, int begin, int end);
  void Move(const std::vector<KvMove>& moves);

  HostMatrix Run(const TestPass& pass);
  // Runs the pass, and compares its finished queries and its results with the model's.
  HostMatrix RunAndCheck(const TestPass& pass);
  // Runs the pass through Device::Replay, with one recording for each bucket of rows.
  HostMatrix Replay(const TestPass& pass);

 private:
  struct Buffers {
    FramedMatrix qkv;
    FramedMatrix out;
  };

  int Layers() const { return shape_.Layers(); }
  std::vector<float> Projection(int layer, int token) const;
  float Gate(int layer, int token, int column) const;
  int GateWidth() const { return setup_.gates ? shape_.QueryWidth() : 0; }
  // Puts gate(column) among the queries of a row, as the device takes it.
  std::vector<float> WithGates(const std::vector<float>& qkv,
                               const std::function<float(int)>& gate) const;
  // The projection after adjustment and rotation, as the device keeps it. With FP8 KV, as many
  // numbers follow: how far off each may be, where it lies too near a tie to tell.
  std::vector<float> Finished(int layer, const TestRow& row) const;
  // Prepares the pass, and returns each layer's buffers with its projections in them.
  std::vector<Buffers>& Begin(const TestPass& pass);
  void Queue(const std::vector<Buffers>& buffers, bool attend);
  HostMatrix Results(const std::vector<Buffers>& buffers) const;
  // The finished projections of the keys that a row sees, in order.
  std::vector<const float*> SeenBy(int layer, const TestGroup& group, const Row& row);
  void CheckLayer(int layer, const TestPass& pass, const Buffers& buffers);

  Device& device_;
  AttentionCase setup_;
  AttentionShape shape_;
  std::unique_ptr<PagedAttention> attention_;
  std::vector<float> bias_;
  std::vector<float> query_norm_;
  std::vector<float> key_norm_;
  std::vector<float> sinks_;
  std::vector<DeviceArray<float>> device_vectors_;
  QkvAdjustment adjustment_;
  const float* device_sinks_ = nullptr;
  std::vector<PageId> free_pages_;
  DeviceArray<uint64_t> masks_{device_, kMaxRows};
  int pass_rows_ = 0;
  // By bucket of rows.
  std::map<int, std::vector<Buffers>> buffers_;

  // What was stored at each pool index, and its finished projection in the layers that needed it.
  struct Stored {
    TestRow row;
    std::map<int, std::vector<float>> finished;
  };
  std::vector<Stored> pool_;
};

}  // namespace outrider::test
