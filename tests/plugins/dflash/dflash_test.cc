// A block drafter's state and its trees, with dummy weights. test_block_reference.py checks its
// arithmetic.
#include <fmt/core.h>

#include <boost/test/unit_test.hpp>

#include "core/engine/draft_tree.h"
#include "tests/support/cold_drafts.h"

namespace outrider::test {
namespace {

constexpr const char* kFillIn = R"("architectures": ["DFlashDraftModel"], "block_size": 20,
    "dflash_config": {"mask_token_id": 7, "target_layer_ids": [0, 1]}, "sliding_window": 24,
    "layer_types": ["sliding_attention", "full_attention"])";
constexpr const char* kMarkov = R"("architectures": ["Qwen3DSparkModel"], "block_size": 7,
    "mask_token_id": 7, "target_layer_ids": [-1, 1], "markov_rank": 16, "draft_vocab_size": 64,
    "markov_head_type": "rnn", "enable_confidence_head": true)";
constexpr const char* kSelecting = R"("architectures": ["DFlash2DraftModel"], "block_size": 8,
    "dflash_config": {"mask_token_id": 7, "target_layer_ids": [0, 1], "selector_rank": 16})";
constexpr const char* kInt8 = "{ [type.googleapis.com/outrider.quant.Int8Config] {} }";

BOOST_AUTO_TEST_SUITE(dflash)

BOOST_AUTO_TEST_CASE(DraftsEqualAColdRuns) {
  CheckDraftsEqualAColdRuns([](EngineRig& rig) { WithBlockDrafter(rig, kFillIn); });
  CheckDraftsEqualAColdRuns(
      [](EngineRig& rig) { WithBlockDrafter(rig, kMarkov, "tree { nodes: 8 width: 2 }"); });
  CheckDraftsEqualAColdRuns(
      [](EngineRig& rig) { WithBlockDrafter(rig, kSelecting, "tree { nodes: 8 width: 2 }"); });
}

BOOST_AUTO_TEST_CASE(DraftsAfterReplaysEqualAColdRuns) {
  CheckDraftsAfterReplays([](EngineRig& rig) { WithBlockDrafter(rig, kFillIn); });
}

// With more blocks than one pass takes.
BOOST_AUTO_TEST_CASE(AnswersAreTheSameWithChainsAndTrees) {
  const std::vector<Request> requests = MixedRequests(15);
  const Answers expected = EngineRig().Run(requests);
  const auto accepted = [&](const char* keys, const std::string& options) {
    return CheckEverySituation(requests, expected,
                               [&](EngineRig& rig) { WithBlockDrafter(rig, keys, options); })
        .accepted_tokens;
  };
  // A random drafter is right only by the noise that it shares with the target.
  const int64_t by_chains = accepted(kFillIn, "");
  BOOST_TEST(by_chains > 100);
  BOOST_TEST(accepted(kFillIn, "noise_weight: 0") < by_chains / 2);
  BOOST_TEST(accepted(kFillIn, "tree { nodes: 64 width: 16 }") > by_chains);
  BOOST_TEST(accepted(kMarkov, "tree {}") > 100);
  BOOST_TEST(accepted(kSelecting, "") > 100);
}

BOOST_AUTO_TEST_CASE(ItDraftsToTheEndOfTheContextInPlannedMemory) {
  const std::pair<std::string, std::string> options_and_models[] = {
      {"", ""},
      {"", fmt::format("quantizer {}", kInt8)},
      {"output_tokens: 48", ""},
      {fmt::format("output_quantizer {}", kInt8), ""}};
  for (const char* keys : {kFillIn, kMarkov, kSelecting}) {
    for (const auto& [options, model] : options_and_models) {
      BOOST_TEST_INFO_SCOPE(keys << options << model);
      EngineRig rig;
      std::vector<SeenDraft> drafts;
      WithBlockDrafter(rig, keys, options, model).Recording(drafts);
      CheckPlannedMemory(rig.With("engine { max_model_len: 64 num_speculative_tokens: 30 }"));
      BOOST_TEST(rig.RunOne(GreedyRequest(0, 20, 44)).tokens.size() == 44U);
      BOOST_TEST(rig.Start().Stats().proposer_faults == 0);
      BOOST_TEST(drafts.front().draft.size == (keys == kFillIn ? 20 : 8));
      BOOST_TEST(IsChain(drafts.front().draft));
      BOOST_TEST(drafts.back().length > 60);
    }
  }
}

BOOST_AUTO_TEST_CASE(ItIsQuantizedByDefaultIfItsTargetIs) {
  const auto bytes = [](const std::string& target, const std::string& options = "",
                        const std::string& model = "", int vocabulary = kVocabulary) {
    EngineRig rig({.vocabulary = vocabulary});
    const std::string keys = fmt::format(R"({}, "vocab_size": {})", kFillIn, vocabulary);
    CheckPlannedMemory(WithBlockDrafter(rig, keys, options, model).With("model {" + target + "}"));
    BOOST_TEST(rig.RunOne(GreedyRequest(0, 20, 8)).tokens.size() == 8U);
    return std::ranges::find(rig.Facts().memory, "dflash", &MemoryUse::owner)->weight_bytes;
  };
  const std::string eight_bits =
      fmt::format("quantizer {{ [type.googleapis.com/outrider.quant.{}Config] {{}} }}",
                  EngineRig().GetDevice().Kind() == DeviceKind::kCuda ? "Fp8" : "Int8");
  const std::string int4 = "quantizer { [type.googleapis.com/outrider.quant.Int4Config] {} }";
  BOOST_TEST(bytes(int4) != bytes(""));
  BOOST_TEST(bytes(int4) == bytes("", "output_" + eight_bits, eight_bits));
  BOOST_TEST(bytes(int4, "keep_precision: true") == bytes(""));
  BOOST_TEST(bytes(int4, "", int4) == bytes("", "", int4));
  // A copy of the head would take more than these layers save.
  BOOST_TEST(bytes(int4, "", "", 8192) == bytes("", "", eight_bits, 8192));
  // Such a head is borrowed.
  BOOST_TEST(bytes(R"(quantizer { [type.googleapis.com/outrider.quant.Int4Config] {
      quantize_output_head: true } })") == bytes("", "", eight_bits));
}

BOOST_AUTO_TEST_CASE(TreesHaveNoTokenThatAFilterOrTheDrafterLacks) {
  Request request = GreedyRequest(0, 3, 12);
  request.sampling = {.temperature = 1, .top_k = 3};
  EngineRig rig;
  std::vector<SeenDraft> drafts;
  WithBlockDrafter(rig, kMarkov, "tree { nodes: 64 }").Recording(drafts).RunOne(request);
  const Draft& draft = drafts.at(0).draft;
  BOOST_TEST(draft.size == 1 + 3 * drafts[0].depth);
  for (int node = 1; node < draft.size; ++node) BOOST_TEST(draft.token[node] % 3 != 2);
}

// A bias sends the logits through the sampler, as test_block_reference.py needs, and else they go
// around it.
BOOST_AUTO_TEST_CASE(TheSamplerChangesNoDraftByItself) {
  for (const char* keys : {kFillIn, kMarkov, kSelecting}) {
    for (const float temperature : {0.0F, 0.7F}) {
      Request request = GreedyRequest(0, 20, 12);
      request.sampling = {.temperature = temperature, .seed = 5};
      request.seeded = true;
      EngineRig rig;
      std::vector<SeenDraft> drafts;
      WithBlockDrafter(rig, keys, "tree {}").Recording(drafts).RunOne(request);
      const Draft around = drafts.at(0).draft;
      drafts.clear();
      request.logit_bias = {{0, 0}};
      rig.RunOne(request);
      BOOST_TEST(around.size == 32);
      BOOST_TEST(SameGuesses(around, drafts.at(0).draft));
    }
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
