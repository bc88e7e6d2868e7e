// Quantized models in the whole engine.
#include <boost/test/unit_test.hpp>

#include "tests/plugins/quant/quant_rig.h"
#include "tests/support/engine_rig.h"

namespace outrider::test {
namespace {

std::string Quantized(const std::string& name, const std::string& fields = "") {
  return "model { quantizer { " + QuantOptions(name, fields) + " } }";
}

BOOST_AUTO_TEST_SUITE(speculation)

BOOST_AUTO_TEST_CASE(AQuantizedTargetGivesTheSameAnswerWithAnyDraft) {
  const std::vector<Request> requests = MixedRequests(8);
  const Answers unquantized = EngineRig().Run(requests);
  for (const auto& [target, draft] :
       {std::pair{Quantized("Int8"), Quantized("Nf4")},
        {Quantized("Int4"), Quantized("Fp8")},
        {Quantized("Nf4"), Quantized("Int4")},
        {Quantized("Fp8"), Quantized("Int8")},
        {Quantized("Fp8", "group_size: 128 quantize_output_head: true"),
         Quantized("Int4", "quantize_output_head: true")}}) {
    BOOST_TEST_INFO_SCOPE(target);
    const Answers expected = EngineRig().With(target).RunOneByOne(requests);
    const SpeculationCounts counts = CheckEverySituation(
        requests, expected, [&, target = target, draft = draft](EngineRig& rig) {
          rig.With(target).WithDraftModel({}, draft);
        });
    BOOST_TEST((counts.accepted_tokens > 0 && counts.accepted_tokens < counts.drafted_tokens));
    const auto changed = [&](const Request& request) {
      return expected.at(request.id).tokens != unquantized.at(request.id).tokens;
    };
    BOOST_TEST((target == Quantized("Int8") || std::ranges::any_of(requests, changed)));
  }
}

// A draft that took on the target's setting, or lost its own, would not be the target's twin.
BOOST_AUTO_TEST_CASE(TargetAndDraftAreQuantizedSeparately) {
  const auto always_right = [](const std::string& target, const std::string& draft) {
    const SpeculationCounts counts =
        Total(EngineRig().With(target).WithDraftModel({}, draft).Run(MixedRequests(8)));
    return counts.accepted_tokens > 0.97 * counts.drafted_tokens;
  };
  BOOST_TEST(always_right(Quantized("Int4"), Quantized("Int4")));
  BOOST_TEST(!always_right(Quantized("Int4"), ""));
  BOOST_TEST(!always_right("", Quantized("Int4")));
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
