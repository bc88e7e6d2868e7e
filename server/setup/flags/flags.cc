#include "server/setup/flags/flags.h"

#include <fmt/core.h>

#include <boost/json/serialize.hpp>
#include <filesystem>

#include "outrider/error.h"
#include "outrider/request.h"
#include "server/setup/flags/absent_features.h"
#include "server/setup/flags/answer_flags.h"
#include "server/setup/flags/bench_flags.h"
#include "server/setup/flags/chat_flags.h"
#include "server/setup/flags/kv_dtype.h"
#include "server/text/chat_style.h"

namespace outrider {
namespace {

void SetLoadFormat(const FlagValue& value, FlagTargets& targets) {
  targets.Model().set_load_format(
      value.Choice<ModelConfig::LoadFormat>({{"auto", ModelConfig::SAFETENSORS},
                                             {"hf", ModelConfig::SAFETENSORS},
                                             {"safetensors", ModelConfig::SAFETENSORS},
                                             {"fastsafetensors", ModelConfig::SAFETENSORS},
                                             {"instanttensor", ModelConfig::SAFETENSORS},
                                             {"runai_streamer", ModelConfig::SAFETENSORS},
                                             {"bitsandbytes", ModelConfig::SAFETENSORS},
                                             {"dummy", ModelConfig::DUMMY}}));
  targets.quantization.load_format =
      value.Text() == "bitsandbytes" ? std::optional(value) : std::nullopt;
  targets.speculation.ShareLoadFormat();
}

// Three flags add to the one field, over what a config file has put there.
void AddHfOverrides(const boost::json::object& keys, FlagTargets& targets) {
  if (keys.empty()) return;
  Config& config = targets.settings.config;
  boost::json::object all;
  if (!config.hf_overrides().empty())
    all = FlagValue{"hf_overrides", {config.hf_overrides()}}.Object();
  for (const auto& member : keys) all[member.key()] = member.value();
  config.set_hf_overrides(boost::json::serialize(all));
}

void SetDevice(const FlagValue& value, FlagTargets& targets) {
  targets.Engine().set_device(
      value.Choice<EngineConfig::DeviceChoice>({{"auto", EngineConfig::ANY_DEVICE},
                                                {"cpu", EngineConfig::CPU},
                                                {"cuda", EngineConfig::CUDA}}));
}

void SetDtype(const FlagValue& value, FlagTargets& targets) {
  targets.Engine().set_dtype(
      value.Choice<EngineConfig::Precision>({{"auto", EngineConfig::AUTO},
                                             {"bfloat16", EngineConfig::BFLOAT16},
                                             {"float16", EngineConfig::FLOAT16},
                                             {"half", EngineConfig::FLOAT16},
                                             {"float32", EngineConfig::FLOAT32},
                                             {"float", EngineConfig::FLOAT32}}));
}

void SetKvSkippedLayers(const FlagValue& value, FlagTargets& targets) {
  ModelConfig& model = *targets.settings.config.mutable_model();
  model.mutable_kv_cache_dtype_skip_layers()->Assign(value.words.begin(), value.words.end());
}

void SetSchedulingPolicy(const FlagValue& value, FlagTargets& targets) {
  targets.Server().set_scheduling_policy(value.Choice<ServerConfig::SchedulingPolicy>(
      {{"fcfs", ServerConfig::FCFS}, {"priority", ServerConfig::PRIORITY}}));
}

void SetHubToken(const FlagValue& value, FlagTargets& targets) {
  const std::optional<bool> uses_saved = ParseBool(value.Text());
  if (!uses_saved) targets.settings.hub_token = value.Text();
  targets.settings.sends_hub_token = uses_saved.value_or(true);
}

void SetMaxModelLen(const FlagValue& value, FlagTargets& targets) {
  if (value.Text() == "auto" || value.Text() == "-1") {
    targets.Engine().clear_max_model_len();
  } else {
    targets.Engine().set_max_model_len(value.Size());
  }
}

// vLLM's rule: what is no file, and has a brace or a line break, is the template itself.
void SetChatTemplate(const FlagValue& value, FlagTargets& targets) {
  const std::string text = value.Text();
  std::error_code ignored;
  const bool is_template =
      text.find_first_of("{}\n") != std::string::npos && !std::filesystem::exists(text, ignored);
  targets.Server().set_chat_template(is_template ? "" : text);
  targets.Server().set_chat_template_text(is_template ? text : "");
}

void SetTemplateVariables(const FlagValue& value, FlagTargets& targets) {
  value.Object();  // Refuses anything else before the model is loaded.
  targets.Server().set_default_chat_template_kwargs(value.Text());
}

void SetToolCallParser(const FlagValue& value, FlagTargets& targets) {
  const CallForm& form = CallFormNamed(value.Checked(CallFormNamed));
  targets.Server().set_tool_call_parser(std::string(form.Markup().names.front()));
}

void SetGenerationConfig(const FlagValue& value, FlagTargets& targets) {
  const std::string text = value.Text();
  targets.Server().set_generation_config(text == "auto" ? "" : text == "vllm" ? "none" : text);
}

void SetSamplingDefaults(const FlagValue& value, FlagTargets& targets) {
  using Setter = void (*)(const FlagValue&, SamplingDefaults&);
  static const std::map<std::string_view, Setter> setters = {
      {"temperature", [](auto& v, auto& to) { to.set_temperature(v.NonNegative()); }},
      {"top_p", [](auto& v, auto& to) { to.set_top_p(v.NonNegative()); }},
      {"top_k", [](auto& v, auto& to) { to.set_top_k(v.Int(-1)); }},
      {"min_p", [](auto& v, auto& to) { to.set_min_p(v.NonNegative()); }},
      {"repetition_penalty", [](auto& v, auto& to) { to.set_repetition_penalty(v.NonNegative()); }},
      {"presence_penalty", [](auto& v, auto& to) { to.set_presence_penalty(v.Real()); }},
      {"frequency_penalty", [](auto& v, auto& to) { to.set_frequency_penalty(v.Real()); }},
      {"max_new_tokens", [](auto& v, auto& to) { to.set_max_new_tokens(v.Size()); }},
      {"min_new_tokens", [](auto& v, auto& to) { to.set_min_new_tokens(v.Int(0)); }},
      {"skip_special_tokens", [](auto& v, auto& to) { to.set_skip_special_tokens(v.Bool()); }},
      {"stop_strings",
       [](auto& v, auto& to) {
         to.clear_stop_strings();
         for (const FlagValue& stop : v.Items("a list of strings"))
           to.add_stop_strings(stop.Text());
       }},
      {"suppress_tokens",
       [](auto& v, auto& to) {
         to.clear_suppress_tokens();
         for (const FlagValue& id : v.Items("a list of token ids"))
           to.add_suppress_tokens(id.Int(0));
       }},
  };
  std::vector<std::string_view> working;
  working.reserve(setters.size());
  for (const auto& entry : setters) working.push_back(entry.first);
  for (const auto& [key, member] : value.Members()) {
    if (setters.contains(key)) {
      setters.at(key)(member, *targets.Server().mutable_sampling_defaults());
    } else {
      AcceptKeyIfHarmless(key, member, working, AbsentGenerationKeys(), targets.settings.notes);
    }
  }
}

void SetMaxLogprobs(const FlagValue& value, FlagTargets& targets) {
  const int most = value.Int(-1);
  if (most == -1 || most > kMaxTopLogprobs) {
    throw Error(fmt::format("{} {} is not supported: a request may ask for up to {}", value.source,
                            most, kMaxTopLogprobs));
  }
  targets.Server().set_max_logprobs(most);
}

void SetLongestNgram(const FlagValue& value, FlagTargets& targets) {
  targets.speculation.Set("prompt_lookup_max", value);
  // vLLM's default for this flag. Its JSON key has another.
  targets.speculation.SetDefault("prompt_lookup_min", {value.source, {"1"}});
}

void SetApiKeys(const FlagValue& value, FlagTargets& targets) {
  targets.Server().clear_api_keys();
  for (const std::string& key : value.words) {
    // Most likely an unset variable, and no reason to let everyone in.
    if (key.empty()) throw Error(value.source + " must not be empty");
    targets.Server().add_api_keys(key);
  }
}

// vLLM takes them as one JSON list.
void SetAllowedOrigins(const FlagValue& value, FlagTargets& targets) {
  targets.Server().clear_allowed_origins();
  for (const std::string& word : value.words) {
    const FlagValue origins = {value.source, {word}};
    if (!word.starts_with('[')) {
      targets.Server().add_allowed_origins(origins.Text());
      continue;
    }
    for (const FlagValue& origin : origins.Items(R"(a JSON list, such as '["*"]')")) {
      targets.Server().add_allowed_origins(origin.Text());
    }
  }
}

constexpr Flag kGeneralFlags[] = {
    {"help", "", "Show this help", nullptr, "-h"},
    {"version", "", "Show the version", nullptr, "-v"},
    {"config", "FILE",
     "Settings in Protobuf text format or JSON, or vLLM's flags in a .yaml file; flags override "
     "them",
     nullptr},
    {"print-config", "", "Print the settings as a file for --config, and stop",
     [](auto& v, auto& to) { to.settings.print_config = v.Bool(); }},
    {"log-level", "LEVEL",
     "debug, info, warning, error or critical (default: VLLM_LOGGING_LEVEL, or info)",
     [](auto& v, auto& to) { to.log.level = v; }},
    {"logging-config", "JSON", R"(The same, as {"log_level": "debug"})",
     [](auto& v, auto& to) { to.log.logging_config = v; }},
};

constexpr Flag kModelFlags[] = {
    {"model", "MODEL", "A folder, or a name on the Hugging Face hub",
     [](auto& v, auto& to) { to.Model().set_path(v.Text()); }},
    {"revision", "NAME", "A hub branch, tag or commit (default: main)",
     [](auto& v, auto& to) { to.Model().set_revision(v.Text()); }},
    {"load-format", "FORMAT",
     "auto, safetensors, bitsandbytes (the same, with -q nf4), or dummy for random weights in the "
     "draft model too",
     SetLoadFormat},
    {"quantization", "METHOD",
     "fp8, int8, int4, or nf4 (also bitsandbytes) to quantize at load; an fp8, modelopt, awq, "
     "gptq, "
     "mxfp4 or compressed-tensors checkpoint is recognized without it",
     [](auto& v, auto& to) { to.quantization.method = v; }, "-q"},
    {"hf-overrides", "JSON", "Keys that replace those of the model's config.json",
     [](auto& v, auto& to) { AddHfOverrides(v.Object(), to); }},
    {"rope-scaling", "JSON", R"(One of them, such as {"rope_type": "yarn", "factor": 4})",
     [](auto& v, auto& to) { AddHfOverrides({{"rope_scaling", v.Object()}}, to); }},
    {"rope-theta", "BASE", "Another: the base of RoPE's frequencies",
     [](auto& v, auto& to) { AddHfOverrides({{"rope_theta", v.NonNegative()}}, to); }},
    {"tokenizer", "MODEL", "Where the tokenizer and chat template are (default: with the model)",
     [](auto& v, auto& to) { to.Server().mutable_tokenizer()->set_path(v.Text()); }},
    {"tokenizer-revision", "NAME", "Their hub branch, tag or commit",
     [](auto& v, auto& to) { to.Server().mutable_tokenizer()->set_revision(v.Text()); }},
    {"download-dir", "FOLDER", "Where to keep downloads (default: the Hugging Face cache)",
     [](auto& v, auto& to) { to.settings.config.set_download_dir(v.Text()); }},
    {"hf-token", "[TOKEN]", "For private and gated models (default: HF_TOKEN); false sends none",
     SetHubToken},
};

constexpr Flag kRequestFlags[] = {
    {"chat-template", "FILE", "A Jinja template in place of the model's own: a file, or its text",
     SetChatTemplate},
    {"default-chat-template-kwargs", "JSON", "Template variables, which a request can override",
     SetTemplateVariables},
    {"tool-call-parser", "NAME",
     "The form of tool calls: gemma4, granite, hermes, llama3_json, mistral, openai or qwen3_coder "
     "(default: the template's)",
     SetToolCallParser},
    {"exclude-tools-when-tool-choice-none", "", "Keep such a request's tools out of its prompt",
     [](auto& v, auto& to) { to.Server().set_exclude_tools_when_tool_choice_none(v.Bool()); }},
    {"reasoning-parser", "NAME",
     "Part the model's thinking from its answer: deepseek_r1, gemma4, openai_gptoss or qwen3",
     [](auto& v, auto& to) { to.dependent.reasoning_parser = v; }},
    {"structured-outputs-config", "JSON", R"(The same, as {"reasoning_parser": "qwen3"})",
     [](auto& v, auto& to) { to.dependent.structured_outputs = v; }},
    {"generation-config", "FOLDER",
     "Whose generation_config.json has the sampling defaults: auto for the model's, vllm for none",
     SetGenerationConfig},
    {"override-generation-config", "JSON",
     R"(Sampling defaults that win over that file, such as {"temperature": 0.6})",
     SetSamplingDefaults},
};

constexpr Flag kEngineFlags[] = {
    {"device", "DEVICE", "auto, cpu or cuda", SetDevice},
    {"dtype", "TYPE", "auto, bfloat16, float16 or float32", SetDtype},
    {"kv-cache-dtype", "TYPE", "auto, fp8, or the same as --dtype comes to",
     [](auto& v, auto& to) { to.Engine().set_kv_cache_dtype(ReadKvDtype(v)); }},
    {"kv-cache-dtype-skip-layers", "LAYER...",
     "Layers that stay out of FP8: numbers, or sliding_window", SetKvSkippedLayers},
    {"max-model-len", "SIZE", "Most tokens of prompt and answer together; auto takes what fits",
     SetMaxModelLen},
    {"max-num-seqs", "N", "Most requests that run at once (default: 256; 16 on the CPU)",
     [](auto& v, auto& to) { to.Engine().set_max_num_seqs(v.Int(1)); }},
    {"max-num-active-seqs", "N", "As --max-num-seqs, which it may not exceed",
     [](auto& v, auto& to) { to.dependent.active_requests = v; }},
    {"max-num-batched-tokens", "SIZE",
     "Most tokens in one pass, drafts included (default: 2048, or up to 8192 for a mixture; 512 on "
     "the CPU)",
     [](auto& v, auto& to) { to.Engine().set_max_num_batched_tokens(v.Size()); }},
    {"scheduling-policy", "POLICY",
     "fcfs (the default), or priority, under which requests with a lower priority go first",
     SetSchedulingPolicy},
    {"gpu-memory-utilization", "SHARE", "The share of the GPU's memory to use (default: 0.9)",
     [](auto& v, auto& to) { to.Engine().set_gpu_memory_utilization(v.Real()); },
     "--device-memory-utilization"},
    {"kv-cache-memory-bytes", "SIZE",
     "KV on each device, in place of as much as fits; it may go past that share",
     [](auto& v, auto& to) { to.Engine().set_kv_cache_bytes(v.Bytes()); }},
    {"num-gpu-blocks-override", "N", "KV in blocks, within that share; it wins over the bytes",
     [](auto& v, auto& to) { to.dependent.kv_blocks = v; }},
    {"block-size", "N", "The tokens that such a block stands for (default: 16)",
     [](auto& v, auto& to) { to.dependent.block_size = v; }},
    {"enable-prefix-caching", "", "Reuse the KV of earlier prompts and answers (the default)",
     [](auto& v, auto& to) { to.Engine().set_disable_prefix_caching(!v.Bool()); }},
    {"enforce-eager", "", "Launch kernels one by one, without CUDA graphs",
     [](auto& v, auto& to) { to.Engine().set_enforce_eager(v.Bool()); }},
    {"cpu-threads", "N", "Threads of the CPU device (default: one for each core)",
     [](auto& v, auto& to) { to.Engine().set_cpu_threads(v.Int(1)); }},
    {"seed", "N", "For serve, seeds the requests that bring no seed; for generate, the answer",
     [](auto& v, auto& to) { to.Engine().set_seed(v.Unsigned()); }},
};

constexpr Flag kRankFlags[] = {
    {"tensor-parallel-size", "N",
     "GPUs to spread the model over, with a process for each (default: 1, or as many as a launcher "
     "starts)",
     [](auto& v, auto& to) { to.Model().set_tensor_parallel_size(v.Int(1)); }, "-tp"},
    {"enable-expert-parallel", "", "Give each GPU whole experts, instead of a part of every one",
     [](auto& v, auto& to) { to.Model().set_enable_expert_parallel(v.Bool()); }, "-ep"},
    {"speculative-draft-tensor-parallel-size", "N",
     "The same for a draft model: 1, or the target's (the default)",
     [](auto& v, auto& to) { to.speculation.Set("draft_tensor_parallel_size", v); },
     "-spec-draft-tp"},
    {"nnodes", "N", "With no launcher, how many machines run this command",
     [](auto& v, auto& to) { to.Job().set_nnodes(v.Int(1)); }},
    {"node-rank", "N", "Which of them this is, from 0",
     [](auto& v, auto& to) { to.Job().set_node_rank(v.Int(0)); }},
    {"headless", "", "Stop unless --node-rank is above 0, where no port opens",
     [](auto& v, auto& to) { to.dependent.headless = v; }},
    {"master-addr", "HOST", "Rank 0's machine (default: MASTER_ADDR, or a Slurm step's first)",
     [](auto& v, auto& to) { to.Job().set_master_addr(v.Text()); }},
    {"master-port", "PORT",
     "Where rank 0 awaits the others (default: by MASTER_PORT or the launcher's job id, or 29501)",
     [](auto& v, auto& to) { to.Job().set_master_port(v.Int(1, 65535)); }},
    {"join-timeout", "SECONDS", "How long ranks wait for each other at start (default: 300)",
     [](auto& v, auto& to) { to.Job().set_join_timeout_seconds(v.NonNegative()); },
     "--distributed-timeout-seconds"},
};

constexpr Flag kSpeculationFlags[] = {
    {"plugin", "FILE", "A plugin library to load. Give the flag once for each", nullptr},
    {"speculation", "",
     "Speculate, with suffix and the checkpoint's own head if no proposer is named (the default)",
     [](auto& v, auto& to) { to.settings.config.set_disable_speculation(!v.Bool()); }},
    {"speculative-model", "MODEL",
     "A draft model, a trained head, or [ngram] to draft from the request's own text",
     [](auto& v, auto& to) { to.speculation.Set("model", v); }, "--spec-model"},
    {"speculative-model-quantization", "METHOD", "As --quantization, for the draft model",
     [](auto& v, auto& to) { to.speculation.Set("quantization", v); }},
    {"spec-method", "METHOD",
     "suffix, ngram, draft_model, eagle, eagle3, dflash, dflash2, dspark, mtp or a plugin's method "
     "(default: what fits the model)",
     [](auto& v, auto& to) { to.speculation.Set("method", v); }},
    {"num-speculative-tokens", "N",
     "Most tokens that a draft runs ahead (default: 5, or 32 for suffix and predictions)",
     [](auto& v, auto& to) { to.speculation.Set("num_speculative_tokens", v); }, "--spec-tokens"},
    {"scheduler", "NAME",
     "adaptive drafts only as far as it pays (the default); fcfs always drafts in full",
     [](auto& v, auto& to) { to.speculation.Set("scheduler", v); }},
    {"speculative-slowdown-margin", "SHARE",
     "How much slower than with no speculation a request may get so that others gain (default: "
     "0.04)",
     [](auto& v, auto& to) { to.speculation.Set("slowdown_margin", v); }},
    {"ngram-prompt-lookup-max", "N", "The longest n-gram to look for", SetLongestNgram},
    {"ngram-prompt-lookup-min", "N", "The shortest n-gram to look for",
     [](auto& v, auto& to) { to.speculation.Set("prompt_lookup_min", v); }},
    {"speculative-tree-nodes", "N",
     "A trained head drafts trees of N nodes, at most 64 (default: chains)",
     [](auto& v, auto& to) { to.speculation.Set("tree_nodes", v); }},
    {"speculative-tree-width", "N", "Nodes that each level of a tree expands (default: 8)",
     [](auto& v, auto& to) { to.speculation.Set("tree_width", v); }},
    {"speculative-taps", "JSON", "The layers whose inputs a trained head reads (default: its own)",
     [](auto& v, auto& to) { to.speculation.Set("taps", v); }},
    {"speculative-max-model-len", "SIZE", "Longer requests get no drafts",
     [](auto& v, auto& to) { to.speculation.Set("max_model_len", v); }},
    {"speculative-disable-by-batch-size", "N", "No drafts while this many requests run, or more",
     [](auto& v, auto& to) { to.speculation.Set("disable_by_batch_size", v); }},
    {"spec-decoding-acceptance-method", "METHOD",
     "rejection_sampler, or typical_acceptance_sampler, which accepts more and changes sampled "
     "answers",
     [](auto& v, auto& to) { to.speculation.Set("acceptance_method", v); }},
    {"typical-acceptance-sampler-posterior-threshold", "P",
     "A guess likelier than this always stands (default: 0.09)",
     [](auto& v, auto& to) { to.speculation.Set("posterior_threshold", v); }},
    {"typical-acceptance-sampler-posterior-alpha", "A",
     "The lower it is, the more guesses stand (default: 0.3)",
     [](auto& v, auto& to) { to.speculation.Set("posterior_alpha", v); }},
    {"speculative-config", "JSON",
     R"(The same and more in vLLM's JSON form, such as {"method": "ngram"})",
     [](auto& v, auto& to) { to.speculation.SetFromJson(v); }, "-sc"},
};

constexpr Flag kServeFlags[] = {
    {"host", "HOST", "The address to listen on (default: 127.0.0.1)",
     [](auto& v, auto& to) { to.Server().set_host(v.Text()); }},
    {"port", "PORT", "The port to listen on (default: 8000); 0 takes any free one",
     [](auto& v, auto& to) { to.Server().set_port(v.Int(0, 65535)); }},
    {"ssl-certfile", "FILE", "Serve HTTPS with this certificate and its chain, in PEM format",
     [](auto& v, auto& to) { to.Server().set_ssl_certfile(v.Text()); }},
    {"ssl-keyfile", "FILE", "Its private key (default: in the same file)",
     [](auto& v, auto& to) { to.Server().set_ssl_keyfile(v.Text()); }},
    {"root-path", "PATH", "Serve every route under this path too, for a proxy that leaves it on",
     [](auto& v, auto& to) { to.Server().set_root_path(v.Text()); }},
    {"served-model-name", "NAME...", "What requests call the model (default: MODEL as given)",
     [](auto& v, auto& to) {
       to.Server().mutable_served_model_names()->Assign(v.words.begin(), v.words.end());
     }},
    {"api-key", "KEY...",
     "Requests must bring one as a bearer token (default: OUTRIDER_API_KEY, or VLLM_API_KEY)",
     SetApiKeys},
    {"allowed-origins", "ORIGIN...",
     "Whose web pages may call the server; * for all (default: none)", SetAllowedOrigins},
    {"return-tokens-as-token-ids", "", "Spell the tokens in logprobs as token_id:N",
     [](auto& v, auto& to) { to.Server().set_return_tokens_as_token_ids(v.Bool()); }},
    {"max-logprobs", "N", "Most alternatives that a request may ask for, up to 20 (the default)",
     SetMaxLogprobs},
    {"enable-force-include-usage", "", "Put usage in every event of every stream",
     [](auto& v, auto& to) { to.Server().set_force_include_usage(v.Bool()); }},
    {"sse-keep-alive-interval", "SECONDS",
     "A stream that is silent for this long gets a keep-alive; 0 for none (default: 15)",
     [](auto& v, auto& to) { to.Server().set_keep_alive_seconds(v.NonNegative()); }},
    {"forbid-fixed-drafts", "", "Refuse requests with speculation.fixed, which slow the others",
     [](auto& v, auto& to) { to.Server().set_forbid_fixed_drafts(v.Bool()); }},
    {"enable-log-requests", "", "Log a line for each request, without its text (the default)",
     [](auto& v, auto& to) { to.Server().set_disable_request_log(!v.Bool()); }},
    {"disable-log-requests", "", "Leave those lines out",
     [](auto& v, auto& to) { to.Server().set_disable_request_log(v.Bool()); }},
};

constexpr Flag kLimitFlags[] = {
    {"max-body-bytes", "SIZE", "The largest request body (default: 16M)",
     [](auto& v, auto& to) { to.Limits().set_max_body_bytes(v.Size()); }},
    {"body-memory-bytes", "SIZE",
     "For all bodies that are arriving or being read (default: 512M, or twice --max-body-bytes if "
     "that is more)",
     [](auto& v, auto& to) { to.Limits().set_body_memory_bytes(v.Bytes()); }},
    {"prompt-memory-bytes", "SIZE",
     "For the prompts and settings of all requests that run or wait (default: 1G)",
     [](auto& v, auto& to) { to.Limits().set_prompt_memory_bytes(v.Bytes()); }},
    {"reply-memory-bytes", "SIZE", "For all replies that clients have yet to read (default: 1G)",
     [](auto& v, auto& to) { to.Limits().set_reply_memory_bytes(v.Bytes()); }},
    {"max-connections", "N", "Most open connections (default: 16384)",
     [](auto& v, auto& to) { to.Limits().set_max_connections(v.Int(1)); }},
    {"max-queued-requests", "N", "Most answers that wait beyond --max-num-seqs (default: 16384)",
     [](auto& v, auto& to) { to.Limits().set_max_queued_requests(v.Int(0)); }},
    {"max-num-queued-reqs", "N", "Most answers that run or wait",
     [](auto& v, auto& to) { to.Limits().set_max_requests(v.Int(1)); }},
    {"idle-timeout", "SECONDS", "How long a client may keep the server waiting (default: 75)",
     [](auto& v, auto& to) { to.Limits().set_idle_timeout_seconds(v.NonNegative()); }},
    {"stall-timeout", "SECONDS",
     "A longer step makes the server unhealthy (default: 30; 600 on the CPU)",
     [](auto& v, auto& to) { to.Server().set_stall_timeout_seconds(v.NonNegative()); }},
    {"shutdown-timeout", "SECONDS", "How long requests may go on after SIGTERM (default: 25)",
     [](auto& v, auto& to) { to.Server().set_shutdown_timeout_seconds(v.NonNegative()); }},
};

constexpr Flag kGenerateFlags[] = {
    {"prompt", "TEXT", "The prompt (default: standard input)",
     [](auto& v, auto& to) { to.settings.generate.prompt = v.Text(); }},
    {"raw", "", "Continue the prompt as it is, without the chat template",
     [](auto& v, auto& to) { to.settings.generate.raw = v.Bool(); }},
};

constexpr Flag kPlanFlags[] = {
    {"gpu", "CARD",
     "h100 (the default), h200, b200, a100, a100-40gb, l40s, l4, a10g or rtx4090, or a size in GiB",
     [](auto& v, auto& to) { to.settings.plan.gpu = v.Text(); }},
    {"gpu-count", "N",
     "How many of them. It sets the tensor-parallel size, or is a multiple of it for replicas",
     [](auto& v, auto& to) { to.settings.plan.gpu_count = v.Int(1, 1024); }, "--num-gpus"},
    {"request-tokens", "SIZE",
     "A request's prompt and answer together (default: 4096, or the context)",
     [](auto& v, auto& to) { to.settings.plan.request_tokens = v.Size(); }},
    {"json", "", "Print the plan as JSON, even if the command is refused",
     [](auto& v, auto& to) { to.settings.plan.json = v.Bool(); }},
};

constexpr FlagGroup kFlagGroups[] = {
    {"General", std::nullopt, kGeneralFlags},
    {"Model", std::nullopt, kModelFlags},
    {"Defaults for requests", std::nullopt, kRequestFlags},
    {"Engine", std::nullopt, kEngineFlags},
    {"Several GPUs", std::nullopt, kRankFlags},
    {"Speculation", std::nullopt, kSpeculationFlags},
    {"The server", Command::kServe, kServeFlags},
    {"The server's limits", Command::kServe, kLimitFlags},
    {"The prompt", Command::kGenerate, kGenerateFlags},
    {"The answer", Command::kGenerate, kAnswerFlags},
    {"The plan", Command::kPlan, kPlanFlags},
};

}  // namespace

std::span<const FlagGroup> FlagGroups(FlagSet set) {
  if (set == FlagSet::kServer) return kFlagGroups;
  return set == FlagSet::kBench ? BenchFlagGroups() : ChatFlagGroups();
}

}  // namespace outrider
