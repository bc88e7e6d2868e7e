#pragma once

namespace outrider::cpu {

// Keeps the kernels at or below the instruction set that OUTRIDER_CPU_ISA names, if it is set:
// avx512, avx2 or portable. Highway dispatches for the whole process, so this holds for every CPU
// device, and no kernel may be running. Throws Error for any other value.
void CapInstructionSet();

}  // namespace outrider::cpu
