#include "server/cli/flags.h"

namespace outrider {
namespace {

void SetLoadFormat(const FlagValue& value, FlagTargets& targets) {
  targets.Model().set_load_format(
      value.Choice<ModelConfig::LoadFormat>({{"auto", ModelConfig::SAFETENSORS},
                                             {"safetensors", ModelConfig::SAFETENSORS},
                                             {"dummy", ModelConfig::DUMMY}}));
  targets.speculation.ShareLoadFormat();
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

constexpr Flag kGeneralFlags[] = {
    {"help", "", "Show this help", nullptr, "-h"},
    {"version", "", "Show the version", nullptr},
    {"config", "FILE", "Settings in Protobuf text format or JSON; flags override them", nullptr},
};

constexpr Flag kModelFlags[] = {
    {"model", "MODEL", "A folder, or a name on the Hugging Face hub",
     [](auto& v, auto& to) { to.Model().set_path(v.Text()); }},
    {"revision", "NAME", "A hub branch, tag or commit (default: main)",
     [](auto& v, auto& to) { to.Model().set_revision(v.Text()); }},
    {"load-format", "FORMAT",
     "auto, safetensors, or dummy for random weights; it covers the draft model too",
     SetLoadFormat},
    {"chat-template", "FILE", "A Jinja template in place of the model's own",
     [](auto& v, auto& to) { to.Server().set_chat_template(v.Text()); }},
};

constexpr Flag kEngineFlags[] = {
    {"device", "DEVICE", "auto, cpu or cuda", SetDevice},
    {"dtype", "TYPE", "auto, bfloat16, float16 or float32", SetDtype},
    {"max-model-len", "N", "Most tokens of prompt and answer together",
     [](auto& v, auto& to) { to.Engine().set_max_model_len(v.Int(1)); }},
    {"max-num-seqs", "N", "Most requests that run at once",
     [](auto& v, auto& to) { to.Engine().set_max_num_seqs(v.Int(1)); }},
    {"max-num-batched-tokens", "N", "Most tokens in one pass, drafts included",
     [](auto& v, auto& to) { to.Engine().set_max_num_batched_tokens(v.Int(1)); }},
    {"gpu-memory-utilization", "SHARE", "The share of the GPU's memory to use (default: 0.9)",
     [](auto& v, auto& to) { to.Engine().set_gpu_memory_utilization(v.Real()); }},
    {"num-gpu-blocks-override", "N", "KV pages of 16 tokens, in place of as many as fit",
     [](auto& v, auto& to) { to.Engine().set_kv_pages(v.Int(1)); }},
    {"enforce-eager", "", "Launch kernels one by one, without CUDA graphs",
     [](auto&, auto& to) { to.Engine().set_enforce_eager(true); }},
    {"cpu-threads", "N", "Threads of the CPU device (default: one for each core)",
     [](auto& v, auto& to) { to.Engine().set_cpu_threads(v.Int(1)); }},
    {"seed", "N", "For serve, seeds the requests that bring no seed; for generate, the answer",
     [](auto& v, auto& to) { to.Engine().set_seed(v.Unsigned()); }},
};

constexpr Flag kSpeculationFlags[] = {
    {"speculative-model", "MODEL", "A draft model, or [ngram] to draft from the request's own text",
     [](auto& v, auto& to) { to.speculation.Set("model", v); }},
    {"num-speculative-tokens", "N", "Most tokens that a draft runs ahead (default: 5)",
     [](auto& v, auto& to) { to.speculation.Set("num_speculative_tokens", v); }},
    {"ngram-prompt-lookup-max", "N", "The longest n-gram to look for",
     [](auto& v, auto& to) { to.speculation.Set("prompt_lookup_max", v); }},
    {"ngram-prompt-lookup-min", "N", "The shortest n-gram to look for",
     [](auto& v, auto& to) { to.speculation.Set("prompt_lookup_min", v); }},
    {"speculative-max-model-len", "N", "The draft model leaves longer requests alone",
     [](auto& v, auto& to) { to.speculation.Set("max_model_len", v); }},
    {"speculative-config", "JSON",
     R"(The same in vLLM's JSON form, such as {"method": "ngram", "num_speculative_tokens": 4})",
     [](auto& v, auto& to) { to.speculation.SetFromJson(v); }, "-sc"},
};

constexpr Flag kServeFlags[] = {
    {"host", "HOST", "The address to listen on (default: 127.0.0.1)",
     [](auto& v, auto& to) { to.Server().set_host(v.Text()); }},
    {"port", "PORT", "The port to listen on (default: 8000); 0 takes any free one",
     [](auto& v, auto& to) { to.Server().set_port(v.Int(0)); }},
    {"served-model-name", "NAME...", "What requests call the model (default: MODEL as given)",
     [](auto& v, auto& to) {
       to.Server().mutable_served_model_names()->Assign(v.words.begin(), v.words.end());
     }},
};

constexpr Flag kGenerateFlags[] = {
    {"prompt", "TEXT", "The prompt (default: standard input)",
     [](auto& v, auto& to) { to.settings.generate.prompt = v.Text(); }},
    {"raw", "", "Continue the prompt as it is, without the chat template",
     [](auto&, auto& to) { to.settings.generate.raw = true; }},
    {"max-tokens", "N", "Most tokens in the answer (default: until the context is full)",
     [](auto& v, auto& to) { to.RequestField("max_tokens") = v.Int(1); }},
    {"temperature", "T", "0 picks the most likely token (default: 1)",
     [](auto& v, auto& to) { to.RequestField("temperature") = v.Real(); }},
    {"top-p", "P", "Sample from the most likely tokens that hold this share",
     [](auto& v, auto& to) { to.RequestField("top_p") = v.Real(); }},
    {"top-k", "N", "Sample from this many of the most likely tokens",
     [](auto& v, auto& to) { to.RequestField("top_k") = v.Int(-1); }},
    {"min-p", "P", "Sample from tokens at least this fraction as likely as the best",
     [](auto& v, auto& to) { to.RequestField("min_p") = v.Real(); }},
    {"stop", "TEXT", "End the answer just before this text",
     [](auto& v, auto& to) { to.RequestField("stop") = v.Text(); }},
    {"ignore-eos", "", "Go on past the model's end token",
     [](auto&, auto& to) { to.RequestField("ignore_eos") = true; }},
};

constexpr FlagGroup kFlagGroups[] = {
    {"General", std::nullopt, kGeneralFlags},
    {"Model", std::nullopt, kModelFlags},
    {"Engine", std::nullopt, kEngineFlags},
    {"Speculation", std::nullopt, kSpeculationFlags},
    {"Only for serve", Command::kServe, kServeFlags},
    {"Only for generate", Command::kGenerate, kGenerateFlags},
};

}  // namespace

std::span<const FlagGroup> FlagGroups() { return kFlagGroups; }

}  // namespace outrider
