#include <algorithm>
#include <string>
#include <vector>

#include "lookup.h"
#include "ngram.pb.h"
#include "outrider/plugin.h"

namespace outrider::ngram {
namespace {

constexpr int kLongestMatch = 32;

MatchLengths ReadLengths(const NgramConfig& options) {
  const int most =
      options.has_max_length() ? options.max_length() : std::max(5, options.min_length());
  const int least = options.has_min_length() ? options.min_length() : std::min(2, most);
  if (least < 1 || least > most || most > kLongestMatch) {
    throw Error("ngram: need 1 <= min_length <= max_length <= " + std::to_string(kLongestMatch) +
                ", but they are " + std::to_string(least) + " and " + std::to_string(most));
  }
  return {least, most};
}

class NgramProposer final : public Proposer {
 public:
  using Options = NgramConfig;
  static constexpr const char* kMethod = "ngram";

  static ProposerNeeds Describe(const Options& options, const DescribeContext& /*context*/) {
    ReadLengths(options);  // Refuses bad options before any weights are loaded.
    if (options.has_max_model_len() && options.max_model_len() < 1) {
      throw Error("ngram: max_model_len must be at least 1, not " +
                  std::to_string(options.max_model_len()));
    }
    return {.memory = {.bytes_per_slot = sizeof(Lookup)}, .context = options.max_model_len()};
  }

  NgramProposer(const Options& options, const CreateContext& context)
      : device_(context.device),
        lengths_(ReadLengths(options)),
        lookups_(device_, context.limits.pass.requests) {}

  void Propose(const ProposeBatch& batch, const ProposeOutput& out) override {
    std::vector<Lookup> lookups;
    lookups.reserve(batch.items.size());
    for (const ProposeItem& item : batch.items) {
      lookups.push_back({item.device_tokens, static_cast<int32_t>(item.tokens.size()), item.depth});
    }
    lookups_.Upload(lookups);
    const int count = static_cast<int>(lookups.size());
#ifdef OUTRIDER_HAS_CUDA
    if (device_.Kind() == DeviceKind::kCuda) {
      LookUpOnCuda(device_, lookups_.Data(), count, lengths_, out.drafts);
      return;
    }
#endif
    LookUpOnCpu(lookups_.Data(), count, lengths_, out.drafts);
  }

 private:
  Device& device_;
  MatchLengths lengths_;
  DeviceArray<Lookup> lookups_;
};

}  // namespace
}  // namespace outrider::ngram

OUTRIDER_PLUGIN(outrider::ngram::NgramProposer)
