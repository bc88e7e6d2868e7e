// Runs a device's sampler, and checks it against a reference in double precision.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "outrider/sampler.h"
#include "tests/support/device_data.h"

namespace outrider::test {

inline constexpr SamplingSettings kGreedy{.temperature = 0};

// Temperatures and filters, alone and together.
const std::vector<SamplingSettings>& EverySetting();
std::string Describe(const SamplingSettings& settings);
std::vector<SampleRow> RowsWith(const std::vector<SamplingSettings>& settings, uint64_t seed = 1);

// Few likely tokens and a long tail. They lie on a grid, so ties are common, and no filter's edge
// is within rounding of a token.
HostMatrix RandomLogits(int rows, int vocabulary);
HostMatrix Repeated(const std::vector<float>& row, size_t count);

struct Sampled {
  std::vector<TokenId> tokens;
  std::vector<RowOdds> odds;
  HostMatrix processed;
  HostMatrix probabilities;
};

Sampled Sample(Device& device, const HostMatrix& logits, const std::vector<SampleRow>& rows,
               Layout layout = Layout::kCompact);

// One row after its temperature and filters.
struct Reference {
  Reference(std::span<const float> logits, const SamplingSettings& settings);

  double Probability(TokenId token) const;
  double Score(TokenId token, uint64_t noise_key) const;

  std::vector<double> processed;
  TokenId likeliest = 0;
  double log_total = 0;
};

// `logits` must already have the edits and penalties of `rows`.
void CheckSampled(const Sampled& sampled, const HostMatrix& logits,
                  const std::vector<SampleRow>& rows);

}  // namespace outrider::test
