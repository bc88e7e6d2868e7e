#include <cub/block/block_reduce.cuh>

#include "outrider/cuda_check.h"
#include "typicality.h"

namespace outrider::typical {
namespace {

constexpr int kScanThreads = 256;

// A block for each slice of each row. It leaves at once unless the verdict may depend on its scan.
__global__ void __launch_bounds__(kScanThreads) ScanKernel(Evidence evidence, Scan* scans) {
  using Reduce = cub::BlockReduce<Scan, kScanThreads>;
  __shared__ Reduce::TempStorage storage;

  const int row = blockIdx.x;
  const int thread = threadIdx.x;
  const Node node = evidence.nodes[row];
  const Case c = evidence.cases[node.case_index];
  if (!NeedsScan(evidence, c, row - c.first_row)) return;
  const bool blocks_path = thread < c.size && (node.path >> thread & 1) != 0 &&
                           Hopeless(evidence, ProbabilityOfGuess(evidence, c, thread));
  if (__syncthreads_or(blocks_path) != 0) return;

  const Scan own = ScanSlice(evidence, row, blockIdx.y, thread, kScanThreads);
  const Scan joined =
      Reduce(storage).Reduce(own, [](const Scan& a, const Scan& b) { return Join(a, b); });
  if (thread == 0) scans[row * kSlices + blockIdx.y] = joined;
}

// A block for each request, and a thread for each node. A node that cannot be reached may read
// stale scans, and nothing asks for its outcome.
__global__ void __launch_bounds__(kMaxDraftNodes)
    DecideKernel(Evidence evidence, const Scan* scans, Verdict* verdicts) {
  __shared__ Outcome outcomes[kMaxDraftNodes];

  const Case c = evidence.cases[blockIdx.x];
  const int own = threadIdx.x;
  if (own < c.size) {
    const Scan* slices = scans + ptrdiff_t{c.first_row + own} * kSlices;
    outcomes[own] = Examine(evidence, c, own, [slices](int slice) { return slices[slice]; });
  }
  __syncthreads();
  if (own != 0) return;
  verdicts[blockIdx.x] = FollowLongestPath(evidence, c, [&](int node) { return outcomes[node]; });
}

}  // namespace

void DecideOnCuda(Device& device, const Evidence& evidence, Scan* scans, Verdict* verdicts) {
  if (evidence.odds != nullptr) {
    const dim3 slices(evidence.processed.rows, kSlices);
    ScanKernel<<<slices, kScanThreads, 0, StreamOf(device)>>>(evidence, scans);
    CheckCuda(cudaGetLastError(), "the typical verifier's scan");
  }
  DecideKernel<<<evidence.count, kMaxDraftNodes, 0, StreamOf(device)>>>(evidence, scans, verdicts);
  CheckCuda(cudaGetLastError(), "the typical verifier");
}

}  // namespace outrider::typical
