#include "stored/stored_module.h"

#include <algorithm>
#include <array>

#include "stored/awq_gptq.h"
#include "stored/compressed_tensors.h"
#include "stored/fp4.h"
#include "stored/fp8.h"

namespace outrider::quant {
namespace {

Module ReadPackedModule(const ModuleTensors& tensors) {
  switch (tensors.scheme.packing) {
    case Scheme::Packing::kFp8:
      return ReadFp8Module(tensors);
    case Scheme::Packing::kCompressedWords:
    case Scheme::Packing::kCompressedBytes:
      return ReadCompressedModule(tensors);
    case Scheme::Packing::kFp4Blocks:
    case Scheme::Packing::kCompressedFp4:
    case Scheme::Packing::kModelOptFp4:
      return ReadFp4Module(tensors);
    default:
      return ReadAwqOrGptqModule(tensors);
  }
}

}  // namespace

Module ReadFloatModule(const WeightRequest& request, const WeightModule& module,
                       const std::optional<Grouping>& grouping) {
  RefuseOtherTensors(request.checkpoint, module.name, {"weight"});
  return FloatModule(request, module, grouping);
}

Module ReadStoredModule(const StoredFormat& format, const WeightRequest& request,
                        const WeightModule& module) {
  const Checkpoint& checkpoint = request.checkpoint;
  const std::string weight = module.name + ".weight";
  const DType type = checkpoint.Has(weight) ? checkpoint.Get(weight).type : DType::kOther;
  const bool holds_floats =
      type == DType::kFloat32 || type == DType::kFloat16 || type == DType::kBFloat16;
  std::optional<Scheme> scheme = format.SchemeOf(module.name);
  if (!scheme && type == DType::kFloat8) scheme = format.Fp8SchemeOf(module.name);
  if (!scheme || holds_floats) return ReadFloatModule(request, module, std::nullopt);
  // Dummy weights have no names. The first test spares a mixture a list of them all for each
  // module.
  const bool is_dummy =
      checkpoint.NamesUnder(module.name + ".").empty() && checkpoint.Names().empty();
  Module read = is_dummy ? FloatModule(request, module, scheme->grouping)
                         : ReadPackedModule({request, module, *scheme});
  read.runs_share_scales = std::ranges::all_of(
      std::array{scheme->block_outputs, module.outputs, module.output_cut.before},
      [](int outputs) { return outputs % kLeastScaleRun == 0; });
  return read;
}

}  // namespace outrider::quant
