#include "acceptance.h"

namespace outrider::rejection {

void DecideOnCpu(const Evidence& evidence, Verdict* verdicts) {
  for (int index = 0; index < evidence.count; ++index) {
    const Case& c = evidence.cases[index];
    Verdict verdict = Judge(evidence, c);
    if (NeedsResample(c, verdict)) verdict.next_token = Resample(evidence, c, verdict, 0, 1).token;
    verdicts[index] = verdict;
  }
}

}  // namespace outrider::rejection
