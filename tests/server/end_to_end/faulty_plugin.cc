// A proposer that is always wrong, and stalls or fails when a test tells it to.
#include <filesystem>
#include <thread>

#include "faulty.pb.h"
#include "outrider/error.h"
#include "outrider/host_proposer.h"
#include "outrider/plugin.h"

namespace tests {

class Faulty final : public outrider::HostProposer {
 public:
  using Options = FaultyConfig;
  using HostProposer::Propose;

  Faulty(const Options& options, const outrider::CreateContext& context)
      : HostProposer(context.device), switches_(options.switch_folder()) {}

  void Propose(const outrider::Request& /*request*/, std::span<const outrider::TokenId> /*history*/,
               outrider::DraftBuilder& draft) override {
    while (exists(switches_ / "stall")) std::this_thread::sleep_for(std::chrono::milliseconds(5));
    if (exists(switches_ / "fail")) throw outrider::DeviceError("the test broke the device");
    while (draft.Append(kNeverWritten, 0.5F)) {
    }
  }

 private:
  // SmolLM2's <gh_stars>.
  static constexpr outrider::TokenId kNeverWritten = 7;

  std::filesystem::path switches_;
};

}  // namespace tests

OUTRIDER_PLUGIN(tests::Faulty)
