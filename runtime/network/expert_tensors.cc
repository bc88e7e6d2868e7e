#include "runtime/network/expert_tensors.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <optional>
#include <set>
#include <span>

#include "outrider/error.h"
#include "runtime/checkpoint/strided_view.h"

namespace outrider::nn {
namespace {

// As Qwen, Mixtral and Granite are published, and as transformers holds them.
constexpr std::string_view kRouterNames[] = {"gate.", "router.layer.", "router."};
constexpr std::string_view kGateNames[] = {"gate_proj.", "w1."};
constexpr std::string_view kUpNames[] = {"up_proj.", "w3."};
constexpr std::string_view kDownNames[] = {"down_proj.", "w2."};
constexpr std::string_view kFusedGateUpNames[] = {"experts.gate_up_proj", "input_linear"};
constexpr std::string_view kFusedDownNames[] = {"experts.down_proj", "output_linear"};

// What follows the first of `prefixes` that `name` begins with.
std::optional<std::string_view> After(std::string_view name,
                                      std::span<const std::string_view> prefixes) {
  for (const std::string_view prefix : prefixes) {
    if (name.starts_with(prefix)) return name.substr(prefix.size());
  }
  return std::nullopt;
}

// The ending that one expert's module has for what follows a fused tensor's name.
std::string EndingOfFused(std::string_view rest) {
  if (rest.empty()) return "weight";
  const std::string ending(rest.substr(1));
  return ending.starts_with("scale") || ending == "blocks" ? "weight_" + ending : ending;
}

StoredTensor Transposed(StoredTensor matrix) {
  const std::array<int64_t, 2> strides = {1, matrix.shape[1]};
  std::ranges::reverse(matrix.shape);
  const auto element = static_cast<int64_t>(SizeOf(matrix.type));
  matrix.copy = StridedView(matrix.bytes, element, 0, matrix.shape, strides).Copy();
  matrix.bytes = {matrix.copy.get(), matrix.bytes.size()};
  return matrix;
}

}  // namespace

ExpertTensors::ExpertTensors(const Checkpoint& stored, const Blueprint& blueprint)
    : stored_(stored) {
  for (const Mixture& mixture : blueprint.mixtures) {
    const std::string& module = mixture.block.module;
    const std::string layer = module.substr(0, module.rfind('.') + 1);
    for (const std::string& prefix : std::set{module + ".", layer + "mlp."}) {
      for (const std::string& name : stored.NamesUnder(prefix)) {
        AddAliases(mixture.block, blueprint.own_experts, name,
                   std::string_view(name).substr(prefix.size()));
      }
    }
  }
}

// `within` is the stored name, less the block's.
void ExpertTensors::AddAliases(const Experts& block, IndexRange own, const std::string& stored,
                               std::string_view within) {
  const auto name_of = [&](int expert, const std::string& module, std::string_view ending) {
    return fmt::format("{}.experts.{}.{}.{}", block.module, expert, module, ending);
  };
  if (const auto ending = After(within, kRouterNames))
    return Add(fmt::format("{}.{}.{}", block.module, block.router, *ending), {stored});

  const auto gate_up = After(within, kFusedGateUpNames);
  if (const auto rest = gate_up ? gate_up : After(within, kFusedDownNames)) {
    const std::string ending = EndingOfFused(*rest);
    std::vector<std::string> modules = {block.down};
    if (gate_up && block.clamped_swiglu) modules = {kInterleavedGateUp};
    if (gate_up && !block.clamped_swiglu) modules = {block.gate, block.up};
    const auto parts = static_cast<int>(modules.size());
    for (int expert = own.first; expert < own.first + own.count; ++expert) {
      for (int part = 0; part < parts; ++part) {
        Add(name_of(expert, modules[part], ending),
            {stored, expert, block.count, part, parts, block.intermediate,
             block.clamped_swiglu && ending == "weight"});
      }
    }
    return;
  }

  constexpr std::string_view kExperts = "experts.";
  if (!within.starts_with(kExperts)) return;
  int expert = -1;
  const char* const end = within.data() + within.size();
  const char* const dot = std::from_chars(within.data() + kExperts.size(), end, expert).ptr;
  if (expert < 0 || expert >= block.count || dot == end || *dot != '.') return;
  if (expert < own.first || expert >= own.first + own.count) {
    stored_.Get(stored);
    return;
  }
  for (const auto& [names, module] : {std::pair{std::span(kGateNames), &block.gate},
                                      {kUpNames, &block.up},
                                      {kDownNames, &block.down}}) {
    if (const auto ending = After({dot + 1, end}, names))
      Add(name_of(expert, *module, *ending), {stored});
  }
}

void ExpertTensors::Add(const std::string& name, const Alias& alias) {
  if (name == alias.stored) return;
  const auto [place, is_new] = aliases_.emplace(name, alias);
  if (is_new && !stored_.Has(name)) return;
  throw Error(fmt::format("tensors {} and {} hold the same weights, so one of them is stale",
                          is_new ? name : place->second.stored, alias.stored));
}

bool ExpertTensors::Has(const std::string& name) const {
  return aliases_.contains(name) || stored_.Has(name);
}

std::vector<std::string> ExpertTensors::NamesUnder(const std::string& prefix) const {
  std::vector<std::string> names = stored_.NamesUnder(prefix);
  for (auto next = aliases_.lower_bound(prefix);
       next != aliases_.end() && next->first.starts_with(prefix); ++next) {
    names.push_back(next->first);
  }
  return names;
}

StoredTensor ExpertTensors::Get(const std::string& name) const {
  const auto found = aliases_.find(name);
  if (found == aliases_.end()) return stored_.Get(name);
  const Alias& alias = found->second;
  StoredTensor tensor = stored_.Get(alias.stored);
  tensor.name = name;
  if (alias.experts == 0) return tensor;

  std::vector<int64_t> shape = tensor.shape;
  if (shape.size() == 1) shape.push_back(1);
  // One scale may serve both matrices, but no block of scales may lie across them.
  const int parts = shape.size() > 1 && shape[1] > 1 ? alias.parts : 1;
  const auto divides = [&] {
    const int64_t rows = shape[1] / parts;
    return shape[1] % parts == 0 && alias.outputs % rows == 0 &&
           (shape.size() == 2 || std::has_single_bit(static_cast<uint64_t>(alias.outputs / rows)));
  };
  if (shape.empty() || shape[0] != alias.experts || (parts > 1 && !divides())) {
    throw Error(fmt::format("tensor {} has the shape [{}], which does not divide into {} experts{}",
                            alias.stored, fmt::join(tensor.shape, ", "), alias.experts,
                            parts > 1 ? fmt::format(" with 2 x {} outputs", alias.outputs) : ""));
  }
  const size_t bytes = tensor.bytes.size() / alias.experts / parts;
  tensor.bytes = tensor.bytes.subspan((alias.expert * parts + alias.part % parts) * bytes, bytes);
  tensor.shape.assign(shape.begin() + 1, shape.end());
  tensor.shape.front() /= parts;
  return alias.is_transposed && tensor.shape.size() == 2 ? Transposed(std::move(tensor)) : tensor;
}

StoredTensor ExpertTensors::GetFloats(const std::string& name,
                                      const std::vector<int64_t>& shape) const {
  const auto found = aliases_.find(name);
  if (found == aliases_.end()) return stored_.GetFloats(name, shape);
  const Alias& alias = found->second;
  StoredTensor tensor = Get(name);
  // The files' own check names the tensor as it is stored.
  std::vector<int64_t> whole = shape;
  if (tensor.shape == shape) {
    whole = stored_.Get(alias.stored).shape;
  } else if (alias.experts > 0 && !shape.empty()) {
    if (alias.is_transposed) std::ranges::reverse(whole);
    whole.front() *= alias.parts;
    whole.insert(whole.begin(), alias.experts);
  }
  stored_.GetFloats(alias.stored, whole);
  return tensor;
}

}  // namespace outrider::nn
