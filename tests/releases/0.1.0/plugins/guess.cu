#include "guess.h"
#include "outrider/cuda_check.h"

namespace example {
namespace {

constexpr int kWarp = 32;

// A warp for each text.
__global__ void GuessKernel(const Text* texts, outrider::Draft* drafts) {
  const Text text = texts[blockIdx.x];
  outrider::TokenId token = text.tokens[text.length - 1];
  for (int node = 1; node <= text.depth; ++node) {
    int place = LastPlace(text, token, threadIdx.x, kWarp);
    for (int lanes = kWarp / 2; lanes > 0; lanes /= 2) {
      place = max(place, __shfl_xor_sync(~0U, place, lanes));
    }
    if (place < 0) return;
    token = text.tokens[place + 1];
    if (threadIdx.x == 0) SetNode(drafts[blockIdx.x], node, token);
  }
}

}  // namespace

void GuessOnCuda(outrider::Device& device, const Text* texts, int count, outrider::Draft* drafts) {
  GuessKernel<<<count, kWarp, 0, outrider::StreamOf(device)>>>(texts, drafts);
  outrider::CheckCuda(cudaGetLastError(), "guessing successors");
}

}  // namespace example
