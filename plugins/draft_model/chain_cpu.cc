#include "chain.h"

namespace outrider::draft_model {

void WriteChainsOnCpu(const Draws& draws, Draft* drafts) {
  for (int index = 0; index < draws.count; ++index) WriteChain(draws, index, drafts);
}

}  // namespace outrider::draft_model
