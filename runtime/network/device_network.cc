#include "runtime/network/device_network.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "core/internal/model.h"
#include "core/internal/operations.h"
#include "outrider/error.h"
#include "runtime/argument_checks.h"
#include "runtime/row_masks.h"

namespace outrider::nn {
namespace {

template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

DType TypeOf(const Buffer& buffer, const Blueprint& blueprint) {
  return buffer.is_logits ? DType::kFloat32 : blueprint.settings.activation_type;
}

// As Collectives asks, for passes of `rows`.
size_t ScratchBytes(const Blueprint& blueprint, int rows) {
  constexpr int kLeastLogitRows = 64;
  const Shard& shard = blueprint.settings.shard;
  const DType type = blueprint.settings.activation_type;
  size_t most = 0;
  for (const Operation& step : blueprint.operations) {
    const int width = step.out.width;
    if (step.Is<op::SumOverRanks>()) {
      most = std::max(most, DeviceMatrix::Bytes(type, rows, 2 * width));
    } else if (step.Is<op::JoinOverRanks>()) {
      most = std::max(most, DeviceMatrix::Bytes(type, rows, width));
    } else if (step.Is<op::Score>() && shard.ranks > 1) {
      most = std::max(most, DeviceMatrix::Bytes(DType::kFloat32, std::min(rows, kLeastLogitRows),
                                                shard.ranks * shard.VocabularyShare(width)));
    }
  }
  return most;
}

}  // namespace

MemoryNeeds DeviceNetwork::Needs(const Blueprint& blueprint, const PassLimits& limits,
                                 const DeviceSizes& sizes, DType stored, int spare_states) {
  const int rows = sizes.RowBucket(limits.rows);
  MemoryNeeds needs = {
      .weight_bytes = NetworkWeights::Bytes(blueprint, sizes, stored),
      .workspace_bytes = ScratchBytes(blueprint, rows) + ExpertLists::Bytes(blueprint, rows)};
  needs += KvCaches::Needs(blueprint, limits, sizes);
  if (const int layers = blueprint.summary.recurrent_layers; layers > 0) {
    needs += RecurrentStates::Needs({blueprint.delta_shape, layers, limits, spare_states}, sizes);
  }
  for (const Buffer& buffer : Compile(blueprint).buffers) {
    needs.workspace_bytes += DeviceMatrix::Bytes(
        TypeOf(buffer, blueprint), sizes.RowBucket(buffer.rows) * buffer.lines, buffer.columns);
  }
  return needs;
}

DeviceNetwork::DeviceNetwork(const Blueprint& blueprint, WeightSource source,
                             const Surroundings& surroundings)
    : device_(surroundings.device),
      target_(surroundings.target),
      passes_(blueprint.passes),
      program_(Compile(blueprint)),
      expert_lists_(device_, blueprint, device_.RowBucket(surroundings.limits.rows)),
      weights_(blueprint, device_, std::move(source), surroundings.limits, expert_lists_),
      caches_(blueprint, weights_.caches, surroundings),
      slots_(surroundings.limits.requests + surroundings.spare_states) {
  const PassLimits& limits = surroundings.limits;
  if (const int layers = blueprint.summary.recurrent_layers; layers > 0) {
    states_.emplace(device_, RecurrentStates::Size{blueprint.delta_shape, layers, limits,
                                                   surroundings.spare_states});
  }
  for (const Buffer& buffer : program_.buffers) {
    buffers_.emplace_back(device_, TypeOf(buffer, blueprint),
                          device_.RowBucket(buffer.rows) * buffer.lines, buffer.columns);
  }
  if (surroundings.exchange == nullptr) return;
  collectives_.emplace(device_, *surroundings.exchange,
                       ScratchBytes(blueprint, device_.RowBucket(limits.rows)));
}

Matrix DeviceNetwork::View(Value value, int rows) const {
  const auto is_it = [&](Value other) {
    return other.id == value.id && other.width == value.width;
  };
  const auto shows = [&](const Pass& pass) {
    return rows >= 0 && rows <= device_.RowBucket(pass.max_rows) &&
           (std::ranges::any_of(pass.given, is_it) || std::ranges::any_of(pass.wanted, is_it));
  };
  if (std::ranges::none_of(passes_, shows)) {
    throw Error(fmt::format("no pass is given or wants {} rows of that value", rows));
  }
  return Rows(value, rows);
}

void DeviceNetwork::Run(int pass, const RaggedRows& rows, const TokenId* tokens) {
  if (pass < 0 || pass >= std::ssize(passes_))
    throw Error(fmt::format("there is no pass {}", pass));
  const int count = rows.Size();
  if (count < 1 || count > passes_[pass].max_rows) {
    throw Error(fmt::format("a pass of {} rows is outside the limits of 1 and {}", count,
                            passes_[pass].max_rows));
  }
  const std::vector<Operation>& steps = program_.passes[pass];
  if (states_ || std::ranges::any_of(steps, &Operation::Is<op::StoreKv>)) PrepareCaches(rows);
  if (std::ranges::any_of(steps, &Operation::Is<op::Route>)) expert_lists_.Prepare(count);
  for (const Operation& step : steps) {
    if (!step.RunsAhead()) continue;
    if (tokens == nullptr) throw Error(fmt::format("pass {} needs tokens", pass));
    Execute(step, count, tokens);
  }
  if (std::ranges::any_of(steps, &Operation::IsRecorded)) {
    const int bucket = device_.RowBucket(count);
    device_.Replay({this, bucket * passes_.size() + pass}, [&] {
      for (size_t i = 0; i < steps.size(); ++i) {
        if (i + 1 < steps.size() && ExecuteAsOne(steps[i], steps[i + 1], bucket)) {
          ++i;
        } else if (steps[i].IsRecorded()) {
          Execute(steps[i], bucket, nullptr);
        }
      }
    });
  }
  for (const Operation& step : steps) {
    if (step.RunsBehind()) Execute(step, count, nullptr);
  }
}

void DeviceNetwork::FinishLogits(const op::Score& head, const Matrix& logits) const {
  if (head.scale != 1) device_.Ops().ScaleAdd(logits, head.scale, {}, logits);
  if (head.soft_cap != 0) InternalOps(device_).CapLogits(logits, head.soft_cap);
}

void DeviceNetwork::AcceptIntoStates(const RaggedRows& rows, std::span<const int32_t> kept) {
  if (states_) states_->Accept(rows, kept);
}

void DeviceNetwork::WarmUp() {
  for (int pass = 0; pass < std::ssize(passes_); ++pass) {
    const DeviceArray<TokenId> zeros(device_, passes_[pass].max_rows);
    ForEachBucket(device_, passes_[pass].max_rows,
                  [&](const RaggedRows& rows) { Run(pass, rows, zeros.Data()); });
    device_.Wait();
  }
}

void DeviceNetwork::PrepareCaches(const RaggedRows& rows) {
  CheckSlots(rows, slots_);
  caches_.Prepare(rows);
  if (!states_) return;
  // The host plans the walk through a tree.
  if (rows.device_masks != nullptr) return states_->Prepare(WithMasksOnHost(device_, rows));
  states_->Prepare(rows);
}

Matrix DeviceNetwork::Rows(Value value, int count) const {
  if (value.id == kNone) return {};
  const Location& location = program_.locations[value.id];
  return buffers_[location.buffer]
      .FirstRows(count * program_.buffers[location.buffer].lines)
      .Columns(location.first_column, value.width);
}

RmsNormArgs DeviceNetwork::NormOf(const Operation& step, int rows) const {
  const auto& norm = std::get<op::Normalize>(step.kind);
  RmsNormArgs args = {Rows(step.in, rows), Rows(step.addend, rows), weights_.Vector(norm.weight),
                      norm.epsilon, Rows(step.out, rows)};
  if (norm.expert_parts.id != kNone)
    args.sum = expert_lists_.SumOf(Rows(norm.expert_parts, rows), Rows(norm.shared_part, rows));
  return args;
}

bool DeviceNetwork::ExecuteAsOne(const Operation& step, const Operation& next, int rows) {
  const auto* product = std::get_if<op::Multiply>(&next.kind);
  if (product == nullptr || next.in.id != step.out.id) return false;
  Linear& linear = *weights_.matrices[product->matrix];
  const Matrix out = Rows(next.out, rows);
  if (step.Is<op::Normalize>()) return linear.ApplyAfterNorm(NormOf(step, rows), out);
  // A gate's result never leaves its block, so nothing else reads it.
  const auto* gate = std::get_if<op::Gate>(&step.kind);
  return gate != nullptr && linear.ApplyAfterGate(gate->activation, Rows(step.in, rows), out);
}

void DeviceNetwork::Execute(const Operation& step, int rows, const TokenId* tokens) {
  InternalOperations& ops = InternalOps(device_);
  const Matrix in = Rows(step.in, rows);
  const Matrix out = Rows(step.out, rows);
  const Matrix addend = Rows(step.addend, rows);
  const Overloaded run = {
      [&](const op::LookUp& look_up) {
        if (look_up.table == kNone) return target_->Embed(tokens, out);
        Table(look_up.table).LookUp(tokens, out);
      },
      [&](const op::Normalize&) { ops.RmsNorm(NormOf(step, rows)); },
      [&](const op::Multiply& product) { weights_.matrices[product.matrix]->Apply(in, out); },
      [&](const op::AddBias& add) { ops.AddBias(out, weights_.Vector(add.bias)); },
      [&](const op::StoreKv& store) {
        caches_[store.place.cache].Store(
            store.place.layer, Rows(store.qkv, rows),
            {weights_.Vector(store.bias), weights_.Vector(store.query_norm),
             weights_.Vector(store.key_norm), store.norm_epsilon, store.norms_values,
             store.source});
      },
      [&](const op::Attend& attend) {
        caches_[attend.place.cache].Attend(attend.place.layer, in, out,
                                           weights_.Vector(attend.sinks));
      },
      [&](const op::DeltaRule& rule) {
        states_->Run(rule.layer, in,
                     {.hidden = addend,
                      .gate_weights = weights_.delta_gates[rule.layer].View(),
                      .convolution = weights_.Vector(rule.convolution),
                      .decay_logs = weights_.Vector(rule.decay_logs),
                      .decay_biases = weights_.Vector(rule.decay_biases),
                      .norm = weights_.Vector(rule.norm),
                      .norm_epsilon = rule.norm_epsilon,
                      .out = out});
      },
      [&](const op::Route& route) {
        RouterArgs args =
            expert_lists_.RouterOf(route, in, weights_.routers[route.mixture].View(), out);
        args.bias = weights_.Vector(route.bias);
        args.scales = weights_.Vector(route.scales);
        ops.Route(args);
      },
      [&](const op::AddExpertBias& add) {
        ops.AddExpertBias(out, expert_lists_.BiasOf(weights_.Vector(add.bias)));
      },
      [&](const op::ClampedSwiglu& gate) {
        ops.ClampedSwiglu(in, expert_lists_.BiasOf(weights_.Vector(gate.bias)), out);
      },
      [&](op::SumExperts) { ops.SumExperts(expert_lists_.SumOf(in, addend), out); },
      [&](const op::Gate& gate) {
        if (gate.activation == Activation::kSilu) return ops.GatedSilu(in, out);
        ops.GatedGelu(in, out);
      },
      [&](const op::ScaleAdd& sum) {
        ops.ScaleAdd(in, sum.stored == kNone ? sum.factor : weights_.scalars[sum.stored], addend,
                     out);
      },
      [&](const op::Squash& squash) { ops.Squash(squash.curve, in, addend, out); },
      [&](const op::Convolve& mix) {
        const int weights = mix.taps * in.columns;
        const int shifts = weights / mix.group;
        ops.Convolve({in, weights_.Vector(mix.kernel) + ptrdiff_t{mix.set} * weights,
                      addend.Columns(mix.set * shifts, shifts), mix.taps, mix.group, mix.period,
                      out});
      },
      [&](const op::Score& score) {
        if (score.table == kNone) {
          target_->OutputHead(in, out);
        } else {
          Head(score.table).Apply(in, out);
        }
        if (InternalLinear* exact = score.rescores ? Internal(*target_).OutputMatrix() : nullptr)
          exact->Rescore(in, out);
        FinishLogits(score, out);
      },
      [&](op::Broadcast) { GetCollectives()->Broadcast(out); },
      [&](op::SumOverRanks) { GetCollectives()->Sum(out); },
      [&](op::JoinOverRanks) { GetCollectives()->Join(in, out); }};
  std::visit(run, step.kind);
}

RaggedRows WithMasksOnHost(Device& device, RaggedRows rows) {
  std::vector<uint64_t> masks(rows.Size());
  device.Download(masks.data(), std::exchange(rows.device_masks, nullptr),
                  masks.size() * sizeof(uint64_t));
  device.Wait();
  for (size_t row = 0; row < masks.size(); ++row) {
    uint64_t& own = rows.rows[row].mask;
    if (StandsInFor(masks[row], own)) own = masks[row];
  }
  return rows;
}

void ForEachBucket(const Device& device, int most_rows,
                   const std::function<void(const RaggedRows&)>& run) {
  RaggedRows rows;
  rows.BeginGroup({&kNullPage, 1});
  while (rows.Size() < most_rows) {
    const int count = std::min(device.RowBucket(rows.Size() + 1), most_rows);
    while (rows.Size() < count) rows.Add(CausalRow(0));
    run(rows);
  }
}

}  // namespace outrider::nn
