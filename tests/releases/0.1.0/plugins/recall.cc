#include <algorithm>

#include "outrider/host_proposer.h"
#include "outrider/plugin.h"
#include "recall.pb.h"

namespace example {

class Recall final : public outrider::HostProposer {
 public:
  using Options = RecallConfig;
  static constexpr const char* kMethod = "recall";

  Recall(const Options& options, const outrider::CreateContext& context)
      : HostProposer(context.device), match_(options.has_match() ? options.match() : 2) {
    if (match_ == 0) throw outrider::Error("recall: match must be at least 1");
  }

  using HostProposer::Propose;
  void Propose(const outrider::Request& /*request*/, std::span<const outrider::TokenId> history,
               outrider::DraftBuilder& draft) override {
    if (history.size() <= match_) return;
    const auto found =
        std::ranges::find_end(history.first(history.size() - 1), history.last(match_));
    if (found.empty()) return;
    float confidence = 1;
    for (const outrider::TokenId token : std::span(found.end(), history.end())) {
      confidence *= 0.7F;
      if (!draft.Append(token, confidence)) break;
    }
  }

 private:
  size_t match_;
};

}  // namespace example

OUTRIDER_PLUGIN(example::Recall)
