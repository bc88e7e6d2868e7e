// Takes the place of NCCL in a build without its header.
#include "outrider/error.h"
#include "runtime/cuda/nccl_exchange.h"

namespace outrider {
namespace {

[[noreturn]] void Refuse() {
  throw Error("several GPUs need NCCL, and this build has none: install libnccl-dev and rebuild");
}

}  // namespace

std::string NcclGpuIdentity() { Refuse(); }
std::string MakeNcclId() { Refuse(); }

std::unique_ptr<Exchange> MakeNcclExchange(Device& /*device*/, const std::string& /*id*/,
                                           int /*rank*/, int /*ranks*/) {
  Refuse();
}

}  // namespace outrider
