#include "tests/server/setup/flags/flag_checks.h"
#include "tests/support/temp_dir.h"

namespace outrider::test {
namespace {

std::string Json(const std::string& members) { return " -sc '{" + members + "}'"; }

std::string Limit(int from, int tokens) {
  return "draft_limits { from_running_requests: " + std::to_string(from) +
         " max_draft_tokens: " + std::to_string(tokens) + " }";
}

BOOST_FIXTURE_TEST_SUITE(speculation, NoKeysInEnvironment)

BOOST_AUTO_TEST_CASE(TheFlagsOf2024MakeAProposer) {
  CheckFlags(
      "--speculative_model [ngram] --num-speculative-tokens 3 --ngram-prompt-lookup-max 4 "
      "--speculative-max-model-len 1K",
      "engine { num_speculative_tokens: 3 }" +
          Ngram("max_length: 4 min_length: 1 max_model_len: 1024"));
  CheckFlags("--ngram-prompt-lookup-min 2 --ngram-prompt-lookup-max 4 --speculative-model [ngram]",
             Ngram("max_length: 4 min_length: 2"));
  CheckConfig("serve m --speculative-model d --speculative-max-model-len 9 --load-format dummy",
              "model { path: 'm' load_format: DUMMY }" +
                  DraftModel("model { path: 'd' load_format: DUMMY } max_model_len: 9"));
  CheckFlags(
      "--speculative-model d -spec-draft-tp 1 --use-v2-block-manager "
      "--speculative-disable-mqa-scorer --disable-logprobs-during-spec-decoding False",
      DraftModel("model { path: 'd' tensor_parallel_size: 1 }"), {"v2", "mqa", "logprobs"});
}

BOOST_AUTO_TEST_CASE(SuffixTakesTheKeysOfVllm) {
  const std::string suffix = "proposers { [type.googleapis.com/outrider.suffix.SuffixConfig] {";
  CheckFlags("--spec-method suffix --spec-model suffix", suffix + "}}");
  CheckFlags(Json(R"("method": "suffix", "suffix_decoding_max_tree_depth": 24, "tree_nodes": 9,
      "suffix_decoding_max_cached_requests": 10000, "suffix_decoding_max_spec_factor": 1.5,
      "suffix_decoding_min_token_prob": 0.1, "warm_start_seconds": 0)"),
             suffix +
                 "max_depth: 24 tree { nodes: 9 } max_spec_factor: 1.5 min_token_prob: 0.1 "
                 "max_cached_requests: 10000 warm_start_seconds: 0 }}");
}

BOOST_AUTO_TEST_CASE(KeysForSuffixReachTheDefault) {
  CheckFlags("--speculative-max-model-len 20 -sc.warm_start_seconds 0",
             "default_proposer { [type.googleapis.com/outrider.suffix.SuffixConfig] { "
             "warm_start_seconds: 0 max_model_len: 20 }}");
}

BOOST_AUTO_TEST_CASE(NoSpeculationWinsOverANamedProposer) {
  CheckFlags("--no-speculation", "disable_speculation: true");
  CheckFlags("--no-speculation --spec-method ngram", "disable_speculation: true", {"go unused"});
}

BOOST_AUTO_TEST_CASE(SpeculativeConfigMakesAProposer) {
  CheckFlags(Json(R"("method": "ngram", "model": null)"), Ngram(""));
  CheckFlags(Json(R"("model": "ngram", "prompt_lookup_max": 4)"),
             Ngram("max_length: 4 min_length: 4"));
  CheckFlags(Json(R"("method": "ngram_gpu", "prompt_lookup_min": 3.0)"),
             Ngram("max_length: 3 min_length: 3"));
  CheckFlags(Json(R"("method": "ngram", "prompt_lookup_min": 1, "prompt_lookup_max": 6)"),
             Ngram("max_length: 6 min_length: 1"));
  CheckFlags(
      Json(R"("model": "d", "revision": "r", "max_model_len": 9,
                     "num_speculative_tokens": 2, "draft_sample_method": "probabilistic")"),
      "engine { num_speculative_tokens: 2 }" +
          DraftModel("model { path: 'd' revision: 'r' } max_model_len: 9 sampling: INDEPENDENT"));
  CheckFlags(Json(R"("model": "d", "draft_tensor_parallel_size": 2, "parallel_drafting": false,
                     "draft_sample_method": "greedy", "prompt_lookup_max": 4)"),
             DraftModel("model { path: 'd' tensor_parallel_size: 2 }"),
             {"parallel_drafting", "prompt_lookup_max in -sc has no effect", "greedy"});
}

BOOST_AUTO_TEST_CASE(TheSchedulerAndItsMarginCanBeChosen) {
  const std::string fcfs = "scheduler { [type.googleapis.com/outrider.fcfs.FcfsConfig] {} }";
  CheckFlags("--scheduler fcfs", fcfs);
  CheckFlags("--speculative-slowdown-margin 0.25",
             "scheduler { [type.googleapis.com/outrider.adaptive.AdaptiveConfig] { "
             "slowdown_margin: 0.25 } }");
  CheckFlags("--scheduler fcfs --speculative-slowdown-margin 0.25", fcfs, {"adaptive scheduler"});
  CheckRefusals({{"serve m --scheduler fifo", "fcfs"},
                 {"serve m --speculative-slowdown-margin=-1", "slowdown-margin"}});
}

BOOST_AUTO_TEST_CASE(ShorthandsAndDottedKeysSayTheSame) {
  for (const std::string& flags : std::vector<std::string>{
           "--spec-method draft_model --spec-model eagle-d --spec-tokens 2",
           "--speculative-config.method draft_model --speculative_config.model=eagle-d "
           "-sc.num-speculative-tokens 2",
           Json(R"("model": "eagle-d", "num_speculative_tokens": 7)") +
               " -sc.num_speculative_tokens 2 --spec-method draft_model"}) {
    CheckFlags(flags,
               "engine { num_speculative_tokens: 2 }" + DraftModel("model { path: 'eagle-d' }"));
  }
}

BOOST_AUTO_TEST_CASE(AMethodOrItsOwnKeysChooseEagle) {
  const auto eagle = [](const std::string& options) {
    return "proposers { [type.googleapis.com/outrider.eagle.EagleConfig] {" + options + "} }";
  };
  CheckFlags(Json(R"("method": "eagle3", "model": "d", "revision": "r", "max_model_len": 9)"),
             eagle("model { path: 'd' revision: 'r' } max_model_len: 9"));
  CheckFlags("--spec-method eagle --spec-model d -sc.draft_sample_method probabilistic",
             eagle("model { path: 'd' }"), {"draft_sample_method"});
  for (const std::string name : {"org/EAGLE3-8B", "org/8B-DFlash"}) {
    CheckFlags("--speculative-model " + name, DraftModel("model { path: '" + name + "' }"));
  }
  CheckFlags(
      "--spec-model d --speculative-tree-nodes 60 -sc.tree_width 10 --speculative-taps [0,5]",
      eagle("model { path: 'd' } tree { nodes: 60 width: 10 } taps: [0, 5]"));
  CheckFlags("--spec-method ngram --speculative-tree-nodes 9 --speculative-taps [1]", Ngram(""),
             {"tree-nodes has no effect", "taps has no effect"});
  CheckRefusals({{"serve m --spec-model d --speculative-taps 3", "a list of layers"}});
}

BOOST_AUTO_TEST_CASE(AMethodOrItsOwnKeysChooseABlockDrafter) {
  const auto dflash = [](const std::string& options) {
    return "proposers { [type.googleapis.com/outrider.dflash.DFlashConfig] { model { path: 'd' } " +
           options + "} }";
  };
  for (const std::string method : {"dflash", "dflash2", "dspark"})
    CheckFlags("--spec-model d --spec-method " + method, dflash(""));
  CheckFlags("--spec-model d -sc.draft_vocab_size 64 -sc.tree_nodes 9",
             dflash("output_tokens: 64 tree { nodes: 9 }"));
  CheckFlags(Json(R"("model": "d", "draft_lm_head_quantization": "fp8")"),
             dflash("output_quantizer { [type.googleapis.com/outrider.quant.Fp8Config] {} }"));
  CheckFlags("--spec-model d --spec-method dflash -sc.quantization none",
             dflash("keep_precision: true"));
  CheckFlags("--spec-method ngram -sc.draft_lm_head_quantization fp8", Ngram(""),
             {"it is for a block drafter"});
  CheckRefusals({{"serve m --spec-model d -sc.draft_lm_head_quantization nvfp4", "nvfp4"}});
}

BOOST_AUTO_TEST_CASE(AMultiTokenHeadNeedsNoModel) {
  const auto mtp = [](const std::string& options) {
    return "proposers { [type.googleapis.com/outrider.mtp.MtpConfig] { " + options + " } }";
  };
  for (const std::string method : {"mtp", "qwen3_5_mtp", "qwen3_next_mtp"})
    CheckFlags("--spec-method " + method, mtp(""));
  CheckFlags(Json(R"("method": "mtp", "model": "m", "tree_nodes": 9, "max_model_len": 99)"),
             mtp("tree { nodes: 9 } max_model_len: 99"));
  CheckFlags("--spec-method mtp -sc.draft_lm_head_quantization int4",
             mtp("output_quantizer { [type.googleapis.com/outrider.quant.Int4Config] {} }"));
  CheckFlags("--spec-method mtp -sc.draft_lm_head_quantization none", mtp("keep_precision: true"));
  CheckFlags("--spec-method mtp --spec-model base", mtp("model { path: 'base' }"));
  CheckFlags(
      "--spec-method mtp -sc.quantization int8",
      mtp("model { path: 'm' quantizer { [type.googleapis.com/outrider.quant.Int8Config] {} } }"));
}

BOOST_AUTO_TEST_CASE(BatchSizesBecomeDraftLimits) {
  CheckFlags("--spec-method ngram --speculative-disable-by-batch-size 8",
             Ngram("") + "engine {" + Limit(8, 0) + "}");
  const std::string ranges =
      "--spec-method ngram -sc.num_speculative_tokens_per_batch_size [[32,64,0],[1,4,7],[5,9,2]]";
  CheckFlags(ranges, Ngram("") + "engine { num_speculative_tokens: 7 " + Limit(1, 7) + Limit(5, 2) +
                         Limit(32, 0) + "}");
  CheckFlags(ranges + " --spec-tokens 3 -sc.disable_by_batch_size 5",
             Ngram("") + "engine { num_speculative_tokens: 3 " + Limit(1, 7) + Limit(5, 0) + "}");
}

BOOST_AUTO_TEST_CASE(TypicalAcceptanceTakesVllmsFlags) {
  const std::string method = " --spec-decoding-acceptance-method typical_acceptance_sampler";
  const std::string alpha = " --typical-acceptance-sampler-posterior-alpha 0.7";
  CheckFlags(method, Typical(""));
  CheckFlags(method + alpha + " --typical-acceptance-sampler-posterior-threshold 0",
             Typical("posterior_threshold: 0 posterior_alpha: 0.7"));
  CheckFlags(Json(R"("acceptance_method": "typical_acceptance_sampler", "posterior_alpha": 0.7)"),
             Typical("posterior_alpha: 0.7"));
  CheckFlags(alpha, "", {"it is for typical acceptance"});

  const TempDir folder;
  const std::string file =
      "--config " + folder.Write("c", Typical("posterior_threshold: 0.2")).string();
  CheckFlags(file + method + alpha, Typical("posterior_threshold: 0.2 posterior_alpha: 0.7"));
  CheckFlags(file + " --spec-decoding-acceptance-method rejection_sampler", "");
}

BOOST_AUTO_TEST_CASE(SyntheticAcceptanceTakesVllmsKeys) {
  const std::string method = R"("rejection_sample_method": "synthetic", )";
  const std::string start =
      "verifier { [type.googleapis.com/outrider.synthetic.SyntheticConfig] { acceptance ";
  CheckFlags(Json(method + R"("synthetic_acceptance_rates": [1, 0.5])"),
             start + "{ rates: [1, 0.5] } } }");
  CheckFlags(Json(method + R"("synthetic_acceptance_length": 2.5)"), start + "{ length: 2.5 } } }");
}

BOOST_AUTO_TEST_CASE(WhatOutriderLacksIsRefusedByName) {
  CheckRefusals({
      {"serve m --spec-method medusa --spec-model d", "'medusa', which is not supported"},
      {"serve m" + Json(R"("method": "fly", "fly_window_size": 4)"), "'fly'"},
      {"serve m --spec-method suffix --spec-model d", "does not fit the model 'd'"},
      {"serve m --spec-model d -sc.quantization gguf", "quantization in --speculative-config"},
      {"serve m --spec-model d -sc.draft_decode_context_parallel_size 2", "only as 1, not '2'"},
      {"serve m --spec-model d -sc.parallel_drafting true", "parallel_drafting"},
      {"serve m -sc.rejection_sample_method block", "'block', which is not supported"},
  });
}

BOOST_AUTO_TEST_CASE(MistakesAreRefusedByName) {
  const std::string ranges = "serve m -sc.num_speculative_tokens_per_batch_size ";
  const std::string synthetic = "serve m -sc.rejection_sample_method synthetic";
  CheckRefusals({
      {"serve m -sc ngram", "-sc must be a JSON object"},
      {"serve m -sc.method n-gram", "did you mean 'ngram'?"},
      {"serve m -sc.num_spec_tokens 1", "did you mean 'num_speculative_tokens'?"},
      {"serve m -sc.tensor_parallel_size 1", "did you mean 'draft_tensor_parallel_size'?"},
      {"serve m --spec-method draft_model", "needs a model"},
      {"serve m --spec-method ngram --spec-model d", "does not fit the model 'd'"},
      {"serve m --spec-model \xFF", "is not UTF-8"},
      {"serve m -sc.model d --spec-model e", "set the same thing"},
      {"serve m --speculative-disable-by-batch-size 1", "an integer from 2"},
      {"serve m --typical-acceptance-sampler-posterior-threshold -0.1", "0 or more"},
      {ranges + "[]", "start at 1"},
      {ranges + "[[2,4,1]]", "start at 1"},
      {ranges + "[[1,4,2],[4,8,1]]", "do not overlap"},
      {ranges + "[[1,4]]", "a list of [low, high, tokens]"},
      {ranges + "[[1,4,1],[9,5,1]]", "a range's end"},
      {ranges + "[[1,4,-1]]", "a range's tokens"},
      {synthetic, "needs either"},
      {synthetic + " -sc.synthetic_acceptance_rates 1", "a list of numbers"},
      {synthetic + " -sc.acceptance_method rejection_sampler", "choose different verifiers"},
      {"serve m -sc.synthetic_acceptance_length 2", "needs the rejection_sample_method"},
  });
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
