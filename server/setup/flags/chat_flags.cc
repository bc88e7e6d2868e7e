#include "server/setup/flags/chat_flags.h"

#include "server/setup/flags/answer_flags.h"
#include "server/setup/flags/resolve_settings.h"
#include "server/setup/flags/secrets.h"

namespace outrider {
namespace {

constexpr Flag kChatFlags[] = {
    {"help", "", "Show this help", nullptr, "-h"},
    {"url", "URL", "The server, with or without /v1 (default: http://127.0.0.1:8000)",
     [](auto& v, auto& to) { to.settings.chat.url = v.Text(); }, "--base-url"},
    {"model-name", "NAME", "The served name (default: the server's first)",
     [](auto& v, auto& to) { to.settings.chat.model = v.Text(); }, "--model"},
    {"api-key", "KEY", "The server's key (default: OUTRIDER_API_KEY, or VLLM_API_KEY)",
     [](auto& v, auto& to) { to.settings.chat.api_key = v.Text(); }},
    {"system-prompt", "TEXT", "A system message to begin with",
     [](auto& v, auto& to) { to.settings.chat.system_prompt = v.words.front(); }},
    {"quick", "MESSAGE", "Send this one message, print the answer and stop",
     [](auto& v, auto& to) { to.settings.chat.quick = v.Text(); }, "-q"},
    {"stats", "", "After each answer, show its speed and how many drafted tokens were accepted",
     [](auto& v, auto& to) { to.settings.chat.stats = v.Bool(); }},
    {"seed", "N", "Makes sampled answers repeat",
     [](auto& v, auto& to) { to.RequestField("seed") = v.Unsigned(); }},
};

constexpr FlagGroup kChatFlagGroups[] = {
    {"The chat", std::nullopt, kChatFlags},
    {"Each answer", std::nullopt, kAnswerFlags},
};

}  // namespace

std::span<const FlagGroup> ChatFlagGroups() { return kChatFlagGroups; }

ChatOptions ResolveChatOptions(const CommandLine& command_line) {
  Settings settings = ResolveClientSettings(command_line);
  settings.chat.api_key = ChooseClientKey(settings.chat.api_key);
  settings.chat.fields = std::move(settings.request_fields);
  return std::move(settings.chat);
}

}  // namespace outrider
