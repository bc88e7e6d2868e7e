// What the machine offers this process, within the limits of its control groups.
#pragma once

#include <filesystem>

#include "outrider/device.h"

namespace outrider::cpu {

// `root` is the folder that holds proc/ and sys/. File caches count as free.
MemoryInfo MachineMemory(const std::filesystem::path& root = "/");

// Physical cores in the process's affinity mask, or its CPU quota if that is less. At least 1.
int UsableCores(const std::filesystem::path& root = "/");

}  // namespace outrider::cpu
