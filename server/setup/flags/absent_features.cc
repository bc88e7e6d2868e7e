#include "server/setup/flags/absent_features.h"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>

#include "core/loader/nearest_name.h"
#include "outrider/error.h"

namespace outrider {
namespace {

constexpr std::string_view kOnlyTensorParallel =
    "Outrider spreads a model by --tensor-parallel-size alone";
constexpr std::string_view kOwnKernels = "Outrider has its own kernels and CUDA graphs";
constexpr std::string_view kNoModelCode = "Outrider never runs code that comes with a model";
constexpr std::string_view kOneGrammarEngine = "structured output has one backend";
constexpr std::string_view kOneScorer = "drafts are scored in one pass, and logprobs stay exact";

constexpr AbsentSetting AnyValue(std::string_view name) { return {name, kAnyValue}; }
constexpr AbsentSetting AnyList(std::string_view name) { return {name, kAnyValue, Arity::kList}; }
constexpr AbsentSetting Never(std::string_view name) { return {name, kNoValue}; }
constexpr AbsentSetting NoList(std::string_view name) { return {name, kNoValue, Arity::kList}; }
constexpr AbsentSetting OnOrOff(std::string_view name) { return {name, kAnyValue, Arity::kSwitch}; }
constexpr AbsentSetting OnlyOff(std::string_view name) { return {name, "false", Arity::kSwitch}; }

std::string FindHarmInAttention(const FlagValue& value) {
  const auto members = value.Members();
  const auto key = members.find("use_non_causal");
  return key != members.end() && key->second.Bool() ? key->first : "";
}

// Other keys name other weights, such as an adapter's.
std::string FindHarmInLoader(const FlagValue& value) {
  const std::vector<std::string_view> harmless = {"enable_multithread_load",
                                                  "num_threads",
                                                  "enable_weights_track",
                                                  "concurrency",
                                                  "memory_limit",
                                                  "distributed"};
  for (const auto& [key, member] : value.Members()) {
    if (std::ranges::count(harmless, key) == 0) return key;
  }
  return "";
}

// vLLM would then load a model's other weights.
std::string FindIgnoredWeights(const FlagValue& value) {
  for (const std::string& pattern : value.words) {
    for (const char* file : {"model.safetensors", "model-00001-of-00002.safetensors"}) {
      if (fnmatch(pattern.c_str(), file, 0) == 0) return pattern;
    }
  }
  return "";
}

std::vector<std::string_view> Words(std::string_view text) {
  std::vector<std::string_view> words;
  while (!text.empty()) {
    words.push_back(text.substr(0, text.find(' ')));
    text.remove_prefix(std::min(text.size(), words.back().size() + 1));
  }
  return words;
}

// However JSON is spaced, and whether or not a number has a fraction.
bool SameValue(std::string_view given, std::string_view harmless) {
  const auto left = ParseJson(given);
  const auto right = ParseJson(harmless);
  if (!left || !right) return given == harmless;
  if (!left->is_number() || !right->is_number()) return *left == *right;
  return left->to_number<double>() == right->to_number<double>();
}

}  // namespace

std::span<const AbsentFeature> AbsentFlags() {
  static const std::vector<AbsentFeature> features = {
      {kOnlyTensorParallel,
       {{"pipeline-parallel-size", "1", Arity::kOne, "-pp"},
        {"data-parallel-size", "1", Arity::kOne, "-dp"},
        {"decode-context-parallel-size", "1", Arity::kOne, "-dcp"},
        {"prefill-context-parallel-size", "1", Arity::kOne, "-pcp"},
        Never("kv-transfer-config")}},
      {"ranks exchange through NCCL", {OnOrOff("disable-custom-all-reduce")}},
      {"CUDA_VISIBLE_DEVICES chooses the GPUs", {Never("device-ids")}},
      {"Outrider is one process for each GPU, with no Python workers",
       {AnyValue("distributed-executor-backend"),
        OnOrOff("worker-use-ray"),
        OnOrOff("engine-use-ray"),
        OnlyOff("ray-workers-use-nsight"),
        AnyValue("max-parallel-loading-workers"),
        AnyValue("renderer-num-workers"),
        AnyValue("cpu-distributed-timeout-seconds"),
        {"api-server-count", kAnyValue, Arity::kOne, "-asc"},
        OnOrOff("disable-frontend-multiprocessing"),
        AnyValue("tokenizer-pool-size"),
        AnyValue("tokenizer-pool-type"),
        AnyValue("tokenizer-pool-extra-config"),
        {"worker-cls", "auto"},
        Never("worker-extension-cls"),
        Never("scheduler-cls"),
        NoList("logits-processors"),
        Never("logits-processor-pattern"),
        Never("middleware")}},
      {kNoModelCode,
       {OnOrOff("trust-remote-code"),
        AnyValue("code-revision"),
        {"model-impl", "auto vllm transformers"}}},
      {"an FP8 KV cache has the scales that the checkpoint stores, or else 1",
       {Never("quantization-param-path"), OnOrOff("calculate-kv-scales")}},
      {kOwnKernels,
       {{"compilation-config", kAnyValue, Arity::kJson, "-cc"},
        {"optimization-level", kAnyValue, Arity::kOne, "-O"},
        AnyValue("performance-mode"),
        AnyValue("attention-backend"),
        {"attention-config", kAnyValue, Arity::kJson, "-ac", FindHarmInAttention},
        {"kernel-config", kAnyValue, Arity::kJson},
        AnyValue("linear-backend"),
        AnyValue("moe-backend"),
        AnyValue("override-neuron-config"),
        OnOrOff("enable-flashinfer-autotune"),
        OnOrOff("disable-cascade-attn"),
        AnyValue("max-seq-len-to-capture"),
        AnyValue("max-context-len-to-capture"),
        AnyValue("max-cudagraph-capture-size"),
        AnyList("cudagraph-capture-sizes"),
        AnyList("cuda-graph-sizes")}},
      {kOneScorer,
       {OnOrOff("speculative-disable-mqa-scorer"),
        {"disable-logprobs-during-spec-decoding", kAnyValue, Arity::kSwitchOrBool}}},
      {"usage.speculation always has a request's counts",
       {{"per-request-spec-decode-metrics", "none"}}},
      {"cached pages are found by a keyed hash, and checked against their tokens",
       {AnyValue("prefix-caching-hash-algo"), AnyValue("prefix-match-unit"),
        AnyValue("prefix-cache-retention-interval")}},
      {"usage always has the prompt's cached tokens", {OnOrOff("enable-prompt-tokens-details")}},
      {"the KV cache is in pages of 16 tokens, and a preempted request is computed again",
       {OnOrOff("enable-extensible-kv-cache"), OnOrOff("use-v2-block-manager"),
        AnyValue("num-lookahead-slots"), AnyValue("swap-space"), AnyValue("preemption-mode"),
        OnOrOff("disable-hybrid-kv-cache-manager")}},
      {"recurrent states are in float32, and the prefix cache chooses which to keep",
       {AnyValue("mamba-cache-mode"),
        AnyValue("mamba-block-size"),
        {"mamba-cache-dtype", "auto float32"},
        {"mamba-ssm-cache-dtype", "auto float32"}}},
      {"the whole model stays on its device",
       {{"cpu-offload-gb", "0"}, OnlyOff("enable-sleep-mode")}},
      {"the scheduler shares each step out itself, chunks long prompts and streams every step",
       {{"enable-chunked-prefill", kAnyValue, Arity::kSwitchOrBool},
        AnyValue("long-prefill-token-threshold"),
        OnOrOff("long-prefill-token-threshold-adaptive"),
        AnyValue("max-num-scheduled-tokens"),
        OnOrOff("scheduler-reserve-full-isl"),
        AnyValue("watermark"),
        AnyValue("prefill-schedule-interval"),
        AnyValue("cache-aware-admission-window"),
        AnyValue("cache-aware-admission-threshold"),
        AnyValue("async-scheduling-depth"),
        AnyValue("max-num-partial-prefills"),
        AnyValue("max-long-partial-prefills"),
        AnyValue("num-scheduler-steps"),
        {"multi-step-stream-outputs", kAnyValue, Arity::kSwitchOrBool},
        AnyValue("scheduler-delay-factor"),
        OnOrOff("async-scheduling"),
        OnOrOff("disable-async-output-proc"),
        AnyValue("stream-interval")}},
      {"--prompt-memory-bytes limits the prompts that wait", {Never("max-num-queued-tokens")}},
      {"a model is what its config.json, tokenizer.json and weights say",
       {{"config-format", "auto hf"},
        {"tokenizer-mode", "auto hf slow"},
        OnlyOff("skip-tokenizer-init"),
        Never("hf-config-path"),
        OnlyOff("disable-sliding-window"),
        {"ignore-patterns", kAnyValue, Arity::kList, "", FindIgnoredWeights},
        AnyValue("safetensors-load-strategy"),
        AnyValue("safetensors-prefetch-num-threads"),
        AnyValue("safetensors-prefetch-block-size"),
        OnOrOff("shuffle-safetensors-files"),
        OnOrOff("release-weight-page-cache"),
        AnyValue("pt-load-map-location"),
        OnOrOff("allow-deprecated-quantization"),
        {"model-loader-extra-config", kAnyValue, Arity::kJson, "", FindHarmInLoader},
        OnOrOff("use-tqdm-on-load")}},
      {"Outrider generates text from text",
       {{"task", "auto generate"},
        {"runner", "auto generate"},
        {"convert", "auto none"},
        OnOrOff("language-model-only"),
        {"limit-mm-per-prompt", kAnyValue, Arity::kJson},
        {"mm-processor-kwargs", kAnyValue, Arity::kJson},
        {"media-io-kwargs", kAnyValue, Arity::kJson},
        AnyValue("mm-processor-cache-gb"),
        AnyValue("mm-processor-cache-type"),
        AnyValue("mm-encoder-tp-mode"),
        AnyValue("mm-encoder-attn-backend"),
        AnyValue("video-pruning-rate"),
        OnOrOff("disable-chunked-mm-input"),
        OnOrOff("disable-mm-preprocessor-cache"),
        OnOrOff("skip-mm-profiling"),
        AnyValue("allowed-local-media-path"),
        AnyValue("override-pooler-config"),
        OnlyOff("enable-prompt-embeds")}},
      {"Outrider has no adapters",
       {OnlyOff("enable-lora"), NoList("lora-modules"), AnyValue("max-loras"),
        AnyValue("max-lora-rank"), AnyValue("max-cpu-loras"), AnyValue("lora-dtype"),
        AnyValue("lora-extra-vocab-size"), AnyValue("long-lora-scaling-factors"),
        OnOrOff("enable-lora-bias"), OnOrOff("fully-sharded-loras"),
        Never("qlora-adapter-name-or-path"), AnyValue("max-prompt-adapters"),
        AnyValue("max-prompt-adapter-token"), OnlyOff("enable-prompt-adapter"),
        NoList("prompt-adapters")}},
      {"tool calls are parsed whenever a request has tools", {OnOrOff("enable-auto-tool-choice")}},
      {"--reasoning-parser alone turns it on", {OnOrOff("enable-reasoning")}},
      {"Outrider runs no Python and no tools",
       {Never("tool-parser-plugin"), Never("reasoning-parser-plugin"), Never("tool-server")}},
      {"a request's tool_choice and strict say what a call must fit",
       {{"tool-strict-level", "auto"}}},
      {kOneGrammarEngine, {AnyValue("guided-decoding-backend")}},
      {"only a request changes how its tokens are drawn",
       {NoList("masked-token-ids"), Never("watermark-config"), OnlyOff("use-fp64-gumbel")}},
      {"logprobs are those of the model's own distribution", {{"logprobs-mode", "raw_logprobs"}}},
      {"the server's template gets a message's content as a string, and the assistant answers",
       {{"chat-template-content-format", "auto string"},
        OnlyOff("trust-request-chat-template"),
        {"response-role", "assistant"}}},
      {"a request's header may have 64 KiB",
       {AnyValue("h11-max-incomplete-event-size"), AnyValue("h11-max-header-count")}},
      {"clients are not asked for certificates, so use --api-key or a proxy",
       {Never("ssl-ca-certs"), {"ssl-cert-reqs", "0"}}},
      {"the certificate is read once, at start", {OnlyOff("enable-ssl-refresh")}},
      {"Outrider serves HTTP on a TCP port", {Never("uds"), OnlyOff("grpc")}},
      {"--allowed-origins admits every method and header, without cookies",
       {OnlyOff("allow-credentials"),
        {"allowed-methods", R"(["*"])", Arity::kJson},
        {"allowed-headers", R"(["*"])", Arity::kJson}}},
      {"answers always have an X-Request-Id header", {OnOrOff("enable-request-id-headers")}},
      {"Outrider has no such route",
       {OnOrOff("disable-fastapi-docs"), OnlyOff("enable-server-load-tracking")}},
      {"/tokenizer_info is always served", {OnOrOff("enable-tokenizer-info-endpoint")}},
      {"the log has one line for a request and none of its text, and /metrics has the figures",
       {OnOrOff("disable-log-stats"), AnyValue("max-log-len"), AnyValue("uvicorn-log-level"),
        OnOrOff("disable-uvicorn-access-log"), AnyValue("disable-access-log-for-endpoints"),
        AnyValue("log-config-file"), OnOrOff("aggregate-engine-logging"),
        OnOrOff("enable-log-deltas"), OnOrOff("log-error-stack"),
        AnyValue("show-hidden-metrics-for-version"), OnlyOff("enable-log-outputs"),
        Never("otlp-traces-endpoint"), NoList("collect-detailed-traces")}},
  };
  return features;
}

std::span<const AbsentFeature> AbsentSpeculationKeys() {
  static const std::vector<AbsentFeature> features = {
      {kOnlyTensorParallel,
       {{"draft_decode_context_parallel_size", "1"}, AnyValue("use_local_argmax_reduction")}},
      {kNoModelCode, {AnyValue("code_revision")}},
      {kOwnKernels,
       {AnyValue("attention_backend"), AnyValue("moe_backend"),
        AnyValue("disable_padded_drafter_batch")}},
      {"--enforce-eager covers the draft model", {AnyValue("enforce_eager")}},
      {kOneScorer, {AnyValue("disable_logprobs"), AnyValue("disable_mqa_scorer")}},
      {"a draft model loads as the target does, and has its tokenizer",
       {Never("draft_load_config"), Never("subfolder"), OnlyOff("use_heterogeneous_vocab")}},
      {"a tree has no fixed shape: give --speculative-tree-nodes",
       {Never("speculative_token_tree")}},
      {"drafts are made token by token", {OnlyOff("parallel_drafting")}},
      {"--scheduler says whether drafts are trimmed, as by default they are",
       {AnyValue("enable_adaptive_verification")}},
      {"it is for a method that Outrider lacks",
       {Never("suffix_decoding_corpus_tokens"), Never("dspark_draft_topk"),
        Never("speculator_options"), Never("fly_window_size"), Never("fly_entropy_threshold"),
        Never("fly_entropy_top_k")}},
  };
  return features;
}

std::span<const AbsentFeature> AbsentStructuredOutputKeys() {
  static const std::vector<AbsentFeature> features = {
      {kOneGrammarEngine,
       {{"backend", "auto xgrammar guidance outlines lm-format-enforcer"},
        OnOrOff("disable_fallback")}},
      {"JSON is on one line, with one space after each comma and colon",
       {OnOrOff("disable_any_whitespace")}},
      {"beside listed properties, others are written only if the schema has additionalProperties",
       {OnOrOff("disable_additional_properties")}},
      {"a format holds for the answer, and not for the thinking before it",
       {OnlyOff("enable_in_reasoning")}},
      {"Outrider runs no Python", {Never("reasoning_parser_plugin")}},
  };
  return features;
}

std::span<const AbsentFeature> AbsentGenerationKeys() {
  static const std::vector<AbsentFeature> features = {
      {"the temperature decides whether to sample, as in vLLM", {AnyValue("do_sample")}},
  };
  return features;
}

void NoteNoEffect(const FlagValue& value, std::string_view reason, Notes& notes) {
  notes.push_back(fmt::format("{} has no effect: {}", value.source, reason));
}

void AcceptIfHarmless(const AbsentSetting& setting, std::string_view reason, const FlagValue& value,
                      Notes& notes) {
  if (const std::string harm = setting.find_harm ? setting.find_harm(value) : ""; !harm.empty()) {
    throw Error(fmt::format("{} in {} is not supported: {}", harm, value.source, reason));
  }
  std::string given = value.words.front();
  if (IsSwitch(setting.arity)) given = value.Bool() ? "true" : "false";
  const std::vector<std::string_view> harmless = Words(setting.harmless);
  if (setting.harmless == kAnyValue ||
      std::ranges::any_of(harmless, [&](auto word) { return SameValue(given, word); })) {
    NoteNoEffect(value, reason, notes);
  } else if (harmless.empty() || IsSwitch(setting.arity)) {
    throw Error(fmt::format("{} is not supported: {}", value.source, reason));
  } else {
    throw Error(fmt::format("{} is supported only as {}, not '{}': {}", value.source,
                            ListChoices(harmless), given, reason));
  }
}

void AcceptKeyIfHarmless(const std::string& key, const FlagValue& value,
                         std::vector<std::string_view> working,
                         std::span<const AbsentFeature> absent, Notes& notes) {
  std::vector<std::string_view> known = std::move(working);
  for (const AbsentFeature& feature : absent) {
    for (const AbsentSetting& setting : feature.settings) {
      if (setting.name == key) return AcceptIfHarmless(setting, feature.reason, value, notes);
      known.push_back(setting.name);
    }
  }
  throw Error(fmt::format("unknown key {}{}", value.source, SuggestNearest(key, known)));
}

}  // namespace outrider
