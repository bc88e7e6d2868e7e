#include "stored/stored_module.h"

#include "stored/awq_gptq.h"
#include "stored/compressed_tensors.h"
#include "stored/fp4.h"
#include "stored/fp8.h"

namespace outrider::quant {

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
  if (checkpoint.NamesUnder(module.name + ".").empty() && checkpoint.Names().empty())
    return FloatModule(request, module, scheme->grouping);

  const ModuleTensors tensors(request, module, *scheme);
  switch (scheme->packing) {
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

}  // namespace outrider::quant
