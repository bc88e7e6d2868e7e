// A plugin as an outsider would write it: it guesses that the text repeats with a fixed period.
#include "outrider/host_proposer.h"
#include "outrider/plugin.h"
#include "repeat.pb.h"

namespace acme {

class Repeat final : public outrider::HostProposer {
 public:
  using Options = RepeatConfig;
  using HostProposer::Propose;

  Repeat(const Options& options, const outrider::CreateContext& context)
      : HostProposer(context.device), period_(options.period()) {}

  void Propose(const outrider::Request& /*request*/, std::span<const outrider::TokenId> history,
               outrider::DraftBuilder& draft) override {
    if (history.size() < period_) return;
    for (const outrider::TokenId token : history.last(period_)) draft.Append(token, 0.5F);
  }

 private:
  size_t period_;
};

}  // namespace acme

OUTRIDER_PLUGIN(acme::Repeat)
