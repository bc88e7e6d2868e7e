#include <boost/test/unit_test.hpp>

#include "tests/support/engine_rig.h"

namespace outrider::test {
namespace {

constexpr TinyShape kShape = {.vocabulary = 4000, .hidden = 256, .context = 256};

std::vector<Request> WithEveryOption() {
  std::vector<Request> requests;
  for (int i = 0; i < 20; ++i) {
    Request& request = requests.emplace_back(GreedyRequest(i, 30 + i, 20, kShape.vocabulary));
    request.sampling = {0.8F, 0.01F, 500, 0.9F, 0, 1.1F, 0.1F, 0.1F};
    request.stop_tokens = {1};
    request.min_tokens = 10;
    request.logit_bias = {{2, 1}};
    request.top_logprobs = kMaxTopLogprobs;
    if (i % 4 == 0) request.prompt_logprobs = kMaxTopLogprobs;
  }
  return requests;
}

void CheckMemory(const char* what, EngineRig& rig) {
  BOOST_TEST_INFO_SCOPE(what);
  const size_t allocated = CheckPlannedMemory(rig);
  rig.after_step = [&](Engine& /*engine*/, auto /*progress*/) {
    BOOST_REQUIRE(rig.GetDevice().Memory().allocated_bytes == allocated);
  };
  rig.Run(WithEveryOption());
}

BOOST_AUTO_TEST_CASE(ThePlanCoversAllThatIsAllocatedAndNoStepAddsToIt) {
  const std::string head =
      R"("draft_vocab_size": 1000, "eagle_aux_hidden_state_layer_ids": [0, 1])";
  CheckMemory("no proposer", EngineRig(kShape).With(""));
  CheckMemory("n-gram and a draft model",
              EngineRig(kShape).WithNgram().WithDraftModel(kShape, "sampling: INDEPENDENT"));
  CheckMemory("EAGLE-1", EngineRig(kShape).WithEagle("", "", kShape));
  CheckMemory("EAGLE-3 with trees", EngineRig(kShape).WithEagle(head, "tree {}", kShape));
  for (const std::string method : {"Fp8", "Int8", "Int4", "Nf4"}) {
    const std::string quantizer = "[type.googleapis.com/outrider.quant." + method + "Config] {}";
    CheckMemory(method.c_str(),
                EngineRig(kShape).With("model { quantizer { " + quantizer + " } }"));
  }
  const std::string with_head = R"(model { quantizer {
      [type.googleapis.com/outrider.quant.Fp8Config] { quantize_output_head: true } } })";
  CheckMemory("quantized output heads",
              EngineRig(kShape).With(with_head).WithEagle(head, with_head, kShape));
}

}  // namespace
}  // namespace outrider::test
