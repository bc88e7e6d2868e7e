#include <fmt/core.h>
#include <unistd.h>

#include <boost/algorithm/string/trim.hpp>
#include <boost/json/serialize.hpp>
#include <iostream>

#include "outrider/error.h"
#include "server/commands/bench/endpoint.h"
#include "server/commands/bench/text.h"
#include "server/commands/commands.h"
#include "server/commands/held_signals.h"
#include "server/commands/printable.h"
#include "server/commands/standard_input.h"
#include "server/commands/standard_output.h"
#include "server/text/tokenizer/utf8.h"

namespace outrider {
namespace {

namespace json = boost::json;

// Shows one answer as it comes. Its thinking goes to standard error.
class AnswerPrinter {
 public:
  void Show(std::string_view thinking, std::string_view content) {
    if (!thinking.empty()) {
      std::cerr << (is_thinking_ ? "" : "Thinking: ") << Printable(std::string(thinking));
      is_thinking_ = true;
    }
    if (content.empty()) return;
    EndThinking();
    std::cout << Printable(std::string(content)) << std::flush;
    content_ += content;
  }

  // Returns the answer as the model wrote it. Throws Error if any of it could not be shown.
  std::string Finish() && {
    EndThinking();
    WriteOutput(content_.empty() ? "" : "\n");
    return std::move(content_);
  }

 private:
  void EndThinking() {
    if (std::exchange(is_thinking_, false)) std::cerr << "\n\n";
  }

  std::string content_;
  bool is_thinking_ = false;
};

std::string DescribeSpeed(const bench::Outcome& outcome) {
  std::string text =
      fmt::format("{} prompt tokens in {:.3f} s; {} tokens generated", outcome.prompt_tokens,
                  outcome.first_token_seconds, outcome.tokens);
  if (outcome.token_seconds) text += fmt::format(" at {:.1f} tokens/s", 1 / *outcome.token_seconds);
  if (outcome.drafted_tokens == 0) return text;
  return text + fmt::format("; {} of {} drafted tokens accepted", outcome.accepted_tokens,
                            outcome.drafted_tokens);
}

class ChatSession {
 public:
  // Throws Error if it has to ask the server for its model and gets none, or for a system prompt
  // that is not text.
  explicit ChatSession(const ChatOptions& options)
      : options_(options),
        client_(options.url, options.api_key, /*timeout_seconds=*/0),
        model_(options.model.empty() ? bench::FirstModel(client_) : options.model) {
    if (options.system_prompt) messages_.push_back(Message("system", *options.system_prompt));
  }

  std::string Greeting() const {
    return fmt::format("Chatting with {} at {}. Ctrl-C stops an answer, and Ctrl-D ends the chat.",
                       bench::OneLine(model_), client_.Url());
  }

  // Prints the answer until `go_on` returns false. Throws Error if it fails. A message stays in the
  // history only if something was answered and nothing failed.
  void Say(const std::string& text, const std::function<bool()>& go_on) {
    json::array messages = messages_;
    messages.push_back(Message("user", text));
    AnswerPrinter printer;
    const bench::Call call = {.path = "/v1/chat/completions",
                              .body = RequestBody(messages),
                              .on_text = std::bind_front(&AnswerPrinter::Show, &printer)};
    const std::optional<bench::Run> run =
        client_.Stream({&call, 1}, 1, [&](int /*ended*/) { return std::cout && go_on(); });
    const std::string answer = std::move(printer).Finish();
    if (run) Conclude(run->outcomes.front());
    if (answer.empty()) return;
    messages.push_back(Message("assistant", answer));
    messages_ = std::move(messages);
  }

 private:
  static json::value Message(std::string_view role, std::string_view content) {
    if (utf8::ValidLength(content) < content.size())
      throw Error(fmt::format("the {} message is not UTF-8 text", role));
    return json::object{{"role", role}, {"content", content}};
  }

  std::string RequestBody(const json::array& messages) const {
    json::object body = options_.fields;
    body["model"] = model_;
    body["messages"] = messages;
    body["stream"] = true;
    body["stream_options"] = json::object{{"include_usage", true}};
    return json::serialize(body);
  }

  void Conclude(const bench::Outcome& outcome) const {
    if (!outcome.failure.empty())
      throw Error(fmt::format("{}: {}", client_.Url(), outcome.failure));
    if (outcome.ran_out) std::cerr << "(Cut off by --max-tokens, or by the server's limit.)\n";
    if (options_.stats) std::cerr << DescribeSpeed(outcome) << '\n';
  }

  const ChatOptions& options_;
  bench::Client client_;
  std::string model_;
  json::array messages_;
};

// Nothing at the end of the input. Blank lines are passed over.
std::optional<std::string> ReadMessage(std::string_view prompt) {
  while (true) {
    std::cerr << prompt;
    std::optional<std::string> line = ReadInputLine();
    if (!line || !boost::trim_copy(*line).empty()) return line;
  }
}

// With someone at the keyboard, neither Ctrl-C nor a failed request loses the history.
void ChatAtTerminal(ChatSession& session) {
  std::cerr << session.Greeting() << '\n';
  while (true) {
    try {
      const std::optional<std::string> message = ReadMessage("\n> ");
      if (!message) break;
      HeldSignals interrupts = {SIGINT};
      session.Say(*message, [&] { return !interrupts.TakeOne(); });
    } catch (const Error& error) {
      if (!std::cout) throw;
      std::cerr << "outrider: " << error.what() << '\n';
    }
  }
  std::cerr << '\n';
}

}  // namespace

void Chat(const ChatOptions& options) {
  std::signal(SIGPIPE, SIG_IGN);
  ChatSession session(options);
  const auto always = [] { return true; };
  if (options.quick) return session.Say(*options.quick, always);
  if (isatty(STDIN_FILENO) != 0) return ChatAtTerminal(session);
  while (const std::optional<std::string> message = ReadMessage("")) session.Say(*message, always);
}

}  // namespace outrider
