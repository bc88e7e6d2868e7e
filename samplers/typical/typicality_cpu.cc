#include "typicality.h"

namespace outrider::typical {

void DecideOnCpu(const Evidence& evidence, Verdict* verdicts) {
  for (int index = 0; index < evidence.count; ++index) {
    const Case& c = evidence.cases[index];
    verdicts[index] = FollowLongestPath(evidence, c, [&](int node) {
      return Examine(evidence, c, node, [&](int slice) {
        return ScanSlice(evidence, c.first_row + node, slice, 0, 1);
      });
    });
  }
}

}  // namespace outrider::typical
