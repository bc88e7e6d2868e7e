#include "tests/support/graph_device.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>
#include <vector>

#include "core/internal/operations.h"
#include "runtime/argument_checks.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/cuda/cuda_sizes.h"
#include "runtime/delta_rule.h"
#include "runtime/routing.h"

namespace outrider::test {
namespace {

using Recording = std::vector<std::function<void()>>;

struct CallQueue {
  void Add(const std::function<void()>& call) const {
    if (recording == nullptr) return call();
    recording->push_back(call);
  }
  void RequireNotRecording() const {
    if (recording != nullptr) throw Error("this call cannot be recorded");
  }

  Recording* recording = nullptr;
};

class GraphLinear final : public InternalLinear {
 public:
  GraphLinear(const CallQueue& queue, std::unique_ptr<DenseLinear> inner, const LinearUse& use)
      : queue_(queue), inner_(std::move(inner)), use_(use) {}

  void Apply(const Matrix& in, const Matrix& out) override {
    if (in.rows > use_.max_rows) throw Error("a Linear gets more rows than it was made for");
    queue_.Add([=, this] { inner_->Apply(in, out); });
  }
  void LookUp(const TokenId* ids, const Matrix& out) override {
    queue_.Add([=, this] { inner_->LookUp(ids, out); });
  }
  void Rescore(const Matrix& in, const Matrix& logits) override {
    queue_.Add([=, this] { Internal(*inner_).Rescore(in, logits); });
  }

 private:
  const CallQueue& queue_;
  std::unique_ptr<DenseLinear> inner_;
  LinearUse use_;
};

class GraphExperts final : public Linear {
 public:
  GraphExperts(const CallQueue& queue, std::unique_ptr<Linear> inner)
      : queue_(queue), inner_(std::move(inner)) {}

  void Apply(const Matrix& in, const Matrix& out) override {
    queue_.Add([=, this] { inner_->Apply(in, out); });
  }

 private:
  const CallQueue& queue_;
  std::unique_ptr<Linear> inner_;
};

class GraphAttention final : public InternalAttention {
 public:
  GraphAttention(const CallQueue& queue, std::unique_ptr<InternalAttention> inner)
      : queue_(queue), inner_(std::move(inner)) {}

  void Prepare(const RaggedRows& rows) override {
    queue_.RequireNotRecording();
    inner_->Prepare(rows);
    rows_ = rows.Size();
  }
  void Store(int layer, const Matrix& qkv, const QkvAdjustment& adjustment) override {
    queue_.Add([=, this] { inner_->Store(layer, Unpadded(qkv), adjustment); });
  }
  void Attend(int layer, const Matrix& queries, const Matrix& out, const float* sinks) override {
    queue_.Add([=, this] {
      inner_->Attend(layer, Unpadded(queries), Unpadded(out), sinks);
      for (int row = rows_; row < out.rows; ++row) {
        std::fill_n(out.Row<float>(row), out.columns, NAN);
      }
    });
  }
  void Move(std::span<const KvMove> moves) override {
    queue_.RequireNotRecording();
    inner_->Move(moves);
  }
  const KvPlacement& Placement() const override { return inner_->Placement(); }
  void ClearPage(PageId page) override {
    queue_.RequireNotRecording();
    inner_->ClearPage(page);
  }

 private:
  Matrix Unpadded(const Matrix& matrix) const {
    CheckMatrix("attention's matrix", matrix, matrix.type, CudaRowBucket(rows_), matrix.columns);
    return matrix.Rows(0, rows_);
  }

  const CallQueue& queue_;
  std::unique_ptr<InternalAttention> inner_;
  int rows_ = 0;
};

class GraphOperations final : public InternalOperations {
 public:
  GraphOperations(const CallQueue& queue, InternalOperations& inner)
      : queue_(queue), inner_(inner) {}

  DeviceArray<float> LoadVector(std::span<const StoredTensor> parts) override {
    return inner_.LoadVector(parts);
  }
  std::unique_ptr<DenseLinear> LoadMatrix(std::span<const StoredTensor> parts,
                                          const LinearUse& use) override {
    return std::make_unique<GraphLinear>(queue_, inner_.LoadMatrix(parts, use), use);
  }
  std::unique_ptr<Linear> BorrowMatrix(const Matrix& /*weights*/,
                                       const LinearUse& /*use*/) override {
    throw Error("a GraphDevice borrows no matrices");
  }
  std::unique_ptr<InternalAttention> PlaceAttention(const AttentionShape& shape,
                                                    const PassLimits& limits, int page_count,
                                                    const KvPlacement* placement) override {
    return std::make_unique<GraphAttention>(
        queue_, inner_.PlaceAttention(shape, limits, page_count, placement));
  }
  std::unique_ptr<Sampler> MakeSampler(int max_rows, int vocabulary) override {
    return inner_.MakeSampler(max_rows, vocabulary);
  }

  void RmsNorm(const RmsNormArgs& args) override { Queue(&InternalOperations::RmsNorm, args); }
  void GatedSilu(const Matrix& gate_up, const Matrix& out) override {
    Queue(&InternalOperations::GatedSilu, gate_up, out);
  }
  void GatedGelu(const Matrix& gate_up, const Matrix& out) override {
    Queue(&InternalOperations::GatedGelu, gate_up, out);
  }
  void ScaleAdd(const Matrix& in, float factor, const Matrix& addend, const Matrix& out) override {
    Queue(&InternalOperations::ScaleAdd, in, factor, addend, out);
  }
  void AddBias(const Matrix& matrix, const float* bias) override {
    Queue(&InternalOperations::AddBias, matrix, bias);
  }
  void CopyRows(const Matrix& in, const int32_t* rows, const Matrix& out) override {
    Queue(&InternalOperations::CopyRows, in, rows, out);
  }
  void ZeroNonFinite(const Matrix& matrix, uint8_t* found) override {
    Queue(&InternalOperations::ZeroNonFinite, matrix, found);
  }
  void Squash(nn::Curve curve, const Matrix& in, const Matrix& factor, const Matrix& out) override {
    Queue(&InternalOperations::Squash, curve, in, factor, out);
  }
  void Convolve(const ConvolutionArgs& args) override {
    Queue(&InternalOperations::Convolve, args);
  }
  void DeltaRule(const DeltaRuleArgs& args) override {
    Queue(&InternalOperations::DeltaRule, args);
  }
  void ReplayDeltaRule(const DeltaScanArgs& args, int layers) override {
    Queue(&InternalOperations::ReplayDeltaRule, args, layers);
  }
  std::unique_ptr<Linear> LoadExperts(std::span<const StoredTensor> parts,
                                      const ExpertRouting& routing) override {
    return std::make_unique<GraphExperts>(queue_, inner_.LoadExperts(parts, routing));
  }
  void Route(const RouterArgs& args) override { Queue(&InternalOperations::Route, args); }
  void SumExperts(const ExpertSum& sum, const Matrix& out) override {
    Queue(&InternalOperations::SumExperts, sum, out);
  }
  void AddExpertBias(const Matrix& pairs, const ExpertBias& bias) override {
    Queue(&InternalOperations::AddExpertBias, pairs, bias);
  }
  void ClampedSwiglu(const Matrix& gate_up, const ExpertBias& bias, const Matrix& out) override {
    Queue(&InternalOperations::ClampedSwiglu, gate_up, bias, out);
  }
  void CapLogits(const Matrix& logits, float cap) override {
    Queue(&InternalOperations::CapLogits, logits, cap);
  }
  void ClearPages(std::byte* pool, size_t page_bytes, const PageId* pages, int count) override {
    Queue(&InternalOperations::ClearPages, pool, page_bytes, pages, count);
  }

 private:
  void Queue(auto method, auto... arguments) {
    queue_.Add([=, this] { (inner_.*method)(arguments...); });
  }

  const CallQueue& queue_;
  InternalOperations& inner_;
};

class RecordingDevice final : public GraphDevice {
 public:
  explicit RecordingDevice(DeviceKind kind) : kind_(kind) {}

  int Recordings() const override { return static_cast<int>(recordings_.size()); }

  DeviceKind Kind() const override { return kind_; }
  std::string Name() const override { return "a CPU with graphs"; }
  DType ActivationType() const override { return cpu_->ActivationType(); }
  MemoryInfo Memory() const override { return cpu_->Memory(); }
  void* Stream() override { return nullptr; }
  Operations& Ops() override { return ops_; }
  void* Allocate(size_t bytes) override { return cpu_->Allocate(bytes); }
  void Free(void* memory) noexcept override { cpu_->Free(memory); }

  void Upload(void* to, const void* from, size_t bytes) override {
    queue_.RequireNotRecording();
    cpu_->Upload(to, from, bytes);
  }
  void Scatter(int32_t* to, std::span<const IndexedValue> values) override {
    queue_.RequireNotRecording();
    cpu_->Scatter(to, values);
  }
  void Download(void* to, const void* from, size_t bytes) override {
    queue_.RequireNotRecording();
    cpu_->Download(to, from, bytes);
  }
  void Copy(void* to, const void* from, size_t bytes) override {
    queue_.Add([=, this] { cpu_->Copy(to, from, bytes); });
  }
  void Clear(void* memory, size_t bytes) override {
    queue_.Add([=, this] { cpu_->Clear(memory, bytes); });
  }
  void Wait() override {
    queue_.RequireNotRecording();
    cpu_->Wait();
  }
  bool HasDownloads() const override { return cpu_->HasDownloads(); }

  void Replay(ReplayKey key, const std::function<void()>& work) override {
    queue_.RequireNotRecording();
    const auto [place, is_new] = recordings_.try_emplace({key.owner, key.variant});
    if (is_new) {
      queue_.recording = &place->second;
      work();
      queue_.recording = nullptr;
    }
    for (const auto& call : place->second) call();
  }
  void Forget(const void* owner) noexcept override {
    std::erase_if(recordings_, [owner](const auto& entry) { return entry.first.first == owner; });
  }
  int RowBucket(int rows) const override { return CudaRowBucket(rows); }

  void MarkTime(int /*mark*/) override {}
  double SecondsBetween(int /*first_mark*/, int /*second_mark*/) override { return 1e-3; }

 private:
  DeviceKind kind_;
  std::unique_ptr<Device> cpu_ = MakeCpuDevice(1);
  CallQueue queue_;
  GraphOperations ops_{queue_, InternalOps(*cpu_)};
  std::map<std::pair<const void*, uint64_t>, Recording> recordings_;
};

}  // namespace

std::unique_ptr<GraphDevice> MakeGraphDevice(DeviceKind kind) {
  return std::make_unique<RecordingDevice>(kind);
}

}  // namespace outrider::test
