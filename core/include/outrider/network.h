// Networks made of blocks. A function describes one to a Builder, and ModelSource runs that
// function twice: dry for the memory plan, and then to load it.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "outrider/blocks.h"
#include "outrider/matrix.h"
#include "outrider/rows.h"

namespace outrider::nn {

// Names a matrix with a row for each row of a pass. It is valid with the Builder that gave it, and
// with the Network that is loaded from that.
struct Value {
  int id = -1;
  int width = 0;
};

// One way to run a network. It stores every attention block's KV for its rows, and besides that
// computes only what leads from `given` to `wanted`.
struct Pass {
  // The caller fills these before Network::Run: Inputs, or values that other passes compute.
  std::vector<Value> given;
  std::vector<Value> wanted;
  int max_rows = 0;
  // If set, every attention block makes this pass's keys and values of it, in place of its input.
  Value kv_source;
  // Without this, it stores no KV that `wanted` does not need, and with none, its rows are only
  // counted.
  bool stores_kv = true;
};

// Takes down a network, and touches no device or file. It lasts for one call of a Definition. Its
// methods throw Error for sizes that do not fit together.
class Builder {
 public:
  virtual ~Builder() = default;

  // A value that only the caller can fill.
  virtual Value Input(int width) = 0;
  virtual Value Embed(const Embedding& block) = 0;

  virtual Value Apply(const RmsNorm& block, Value in) = 0;
  virtual Value Apply(const Projection& block, Value in) = 0;
  virtual Value Apply(const Attention& block, Value in) = 0;
  virtual Value Apply(const TargetAttention& block, Value in) = 0;
  virtual Value Apply(const DeltaNet& block, Value in) = 0;
  virtual Value Apply(const GatedMlp& block, Value in) = 0;
  // The router reads `routed`.
  virtual Value Apply(const Experts& block, Value in, Value routed) = 0;
  Value Apply(const Experts& block, Value in) { return Apply(block, in, in); }
  virtual Value Apply(const Scale& block, Value in) = 0;
  virtual Value Apply(const StoredScale& block, Value in) = 0;
  virtual Value Apply(const OutputHead& block, Value in) = 0;
  // `factor` may be unset.
  virtual Value Apply(const Squash& block, Value in, Value factor) = 0;
  virtual Value Apply(const Convolution& block, Value in, Value shifts) = 0;

  // It costs no kernel of its own if the next block is a norm of the sum.
  virtual Value Add(Value stream, Value update) = 0;
  // Side by side. Only a part that is itself a part of another value is copied.
  virtual Value Concatenate(std::span<const Value> parts) = 0;
  virtual Value Columns(Value whole, int first, int count) = 0;

  // Returns its number for Network::Run.
  virtual int AddPass(Pass pass) = 0;
  // Tensors whose names begin so may stay unread. Any other that does stops the start.
  virtual void LeaveUnused(std::string prefix) = 0;

  // Takes `stream` through a layer like the target's last one with attention, of whatever family,
  // whose modules lie under `prefix`, such as "mtp.layers.0.". It has Attention::separate_queries.
  virtual Value TargetLayer(const std::string& prefix, Value stream) = 0;
};

// It must describe the same network at each call.
using Definition = std::function<void(Builder&)>;

// Applies blocks whose modules lie under one prefix, such as "model.layers.3.", to a residual
// stream. An empty module is the layer itself. `net` and `stream` must outlive it.
class Layer {
 public:
  Layer(Builder& net, std::string prefix, Value& stream)
      : net_(net), prefix_(std::move(prefix)), stream_(stream) {}

  template <typename Block, typename... Others>
  Value Apply(Block block, Value in, Others... others) {
    if constexpr (requires { block.module; }) {
      block.module.insert(0, prefix_);
      if (block.module.ends_with('.')) block.module.pop_back();
    }
    return net_.Apply(block, in, others...);
  }

  // Takes the stream through the blocks in turn, and adds the result to it.
  template <typename... Blocks>
  void Residual(const Blocks&... blocks) {
    Value update = stream_;
    ((update = Apply(blocks, update)), ...);
    stream_ = Add(stream_, update);
  }

  // For layers of other forms.
  Value& Stream() { return stream_; }
  Value Add(Value first, Value second) { return net_.Add(first, second); }

 private:
  Builder& net_;
  std::string prefix_;
  Value& stream_;
};

// A network on a device, with its weights, buffers and KV. The device and the target must outlive
// it. A row's results are the same, bit for bit, in any batch.
class Network {
 public:
  virtual ~Network() = default;

  // The first rows of a value that a pass is given or wants: device memory, which never moves. What
  // a pass wants is valid until the next Run, and filling what is given does not change it unless
  // the one is a part of the other. Throws Error for another value, or too many rows.
  virtual Matrix View(Value value, int rows) const = 0;

  // Queues a pass, as one CUDA graph on a GPU, so it cannot be recorded by Device::Replay. `tokens`
  // is device memory with a token for each row, or null if the pass embeds none. Throws Error past
  // the pass's rows or the PassLimits.
  virtual void Run(int pass, const RaggedRows& rows, const TokenId* tokens) = 0;
};

}  // namespace outrider::nn
