// NCCL is loaded when first needed, so that one GPU serves without it. All of this throws Error if
// the build or the machine lacks it, and DeviceError if it fails. The program reaches it through
// cuda_library.h.
#pragma once

#include <memory>
#include <string>

#include "outrider/device.h"
#include "runtime/exchange.h"

namespace outrider {

// Names the calling thread's GPU. NCCL cannot connect two ranks for which this is the same.
std::string NcclGpuIdentity();

// What rank 0 gives every rank, so that they find each other. It is a secret of the job.
std::string MakeNcclId();

// Returns once every rank has called it.
std::unique_ptr<Exchange> MakeNcclExchange(Device& device, const std::string& id, int rank,
                                           int ranks);

}  // namespace outrider
