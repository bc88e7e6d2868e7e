#pragma once

#include <memory>

#include "outrider/sampler.h"
#include "runtime/cpu/workers.h"

namespace outrider::cpu {

// As Operations::MakeSampler. It needs no workspace.
std::unique_ptr<Sampler> MakeCpuSampler(Workers& workers, int max_rows, int vocabulary);

}  // namespace outrider::cpu
