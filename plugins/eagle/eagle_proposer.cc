#include <spdlog/spdlog.h>

#include <vector>

#include "eagle.pb.h"
#include "network.h"
#include "outrider/plugin.h"
#include "stepwise/proposer.h"
#include "vocabulary_map.h"

namespace outrider::eagle {
namespace {

// All that follows from the options and the head's files, with no device.
struct Setup {
  Setup(const EagleConfig& options, const DescribeContext& context)
      : drafts(heads::DraftOptions::Of("eagle", options)),
        source(context.models.Open(options.model())),
        spec(ReadHeadSpec(source, context.target_source,
                          std::vector<int>(options.taps().begin(), options.taps().end()))) {}

  heads::HeadDesign Design() const {
    return {source, drafts, [this](nn::Builder& net) { return BuildNetwork(spec, net); }, spec.taps,
            heads::ReadTargetIds(*source.OpenCheckpoint(), spec.draft_vocabulary,
                                 spec.shape.vocabulary, source.Name())};
  }

  heads::DraftOptions drafts;
  ModelSource& source;
  HeadSpec spec;
};

class EagleProposer final : public heads::StepwiseProposer {
 public:
  using Options = EagleConfig;
  static constexpr const char* kMethod = "eagle";

  static bool Recognizes(ModelSource& draft, ModelSource& target) { return IsHead(draft, target); }

  static ProposerNeeds Describe(const Options& options, const DescribeContext& context) {
    return Needs(Setup(options, context).Design(), context);
  }

  EagleProposer(const Options& options, const CreateContext& context)
      : EagleProposer(Setup(options, context), context) {}

 private:
  EagleProposer(const Setup& setup, const CreateContext& context)
      : StepwiseProposer(setup.Design(), context) {
    spdlog::info("{} is {}", setup.source.Name(), Summarize(setup.spec));
  }
};

}  // namespace
}  // namespace outrider::eagle

OUTRIDER_PLUGIN(outrider::eagle::EagleProposer)
