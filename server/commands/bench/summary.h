// From the outcomes of requests to figures.
#pragma once

#include <span>
#include <vector>

#include "outrider/result.pb.h"
#include "server/commands/bench/client.h"
#include "server/commands/bench/workload.h"

namespace outrider::bench {

// Interpolates between the two nearest values, as NumPy and vLLM do. There must be some.
double Percentile(std::vector<double> values, double percent);

Side SummarizeSide(std::span<const Run> runs, const Workload& workload);

// Of runs that come in pairs.
int CountDifferentAnswers(std::span<const Run> on, std::span<const Run> off);

// Leaves out the requests that had another temperature of their own.
Acceptance SummarizeAcceptance(double temperature, Run run, const Workload& workload);

int CountFailed(const google::protobuf::RepeatedPtrField<Failure>& failures);

}  // namespace outrider::bench
