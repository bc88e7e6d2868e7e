#include "server/setup/flags/command_list.h"

#include <algorithm>

namespace outrider {
namespace {

constexpr CommandInfo kCommands[] = {
    {Command::kServe, FlagSet::kServer, "serve", "MODEL [FLAGS]", "Serve the OpenAI API over HTTP",
     R"(Flags are read as vLLM reads them. Underscores may stand for dashes, --no-NAME turns a switch off,
and the last of a repeated flag counts. --NAME.KEY VALUE sets one key of a JSON flag. A SIZE may be
32k (32000) or 32K (32768). Of vLLM's other flags, one that cannot change a result is accepted with
a line in the log, and one that asks for something that Outrider lacks is refused.
)"},
    {Command::kGenerate, FlagSet::kServer, "generate", "MODEL [PROMPT] [FLAGS]",
     "Load a model, and stream one answer to the terminal",
     R"(The answer goes to standard output, and its speed to standard error. The flags of serve for the
model, the engine and speculation work here too: see outrider serve --help.
)"},
    {Command::kChat, FlagSet::kChat, "chat", "[FLAGS]", "Talk to a running server in the terminal",
     R"(Each line is a message, which is sent with all that was said before. Ctrl-C stops an answer, and
Ctrl-D ends the chat. Only answers go to standard output.
)"},
    {Command::kPlan, FlagSet::kServer, "plan", "MODEL [FLAGS]",
     "Say whether serve would start on a GPU, and what would fit",
     R"(It needs no GPU, and fetches no weights. It takes every flag of serve, too: see
outrider serve --help.
)"},
    {Command::kBench, FlagSet::kBench, "bench", "[FLAGS]",
     "Measure whether speculation pays on a running server",
     R"(It sends prompts with speculation on and off, and prints a verdict for each load and temperature.
)"},
    {Command::kCheck, FlagSet::kServer, "check", "MODEL [FLAGS]",
     "Test the proposer that serve's flags name",
     R"(It exits with 1 if the proposer breaks its contract. --speculative-model, --speculative-config or
--config must name one, and --plugin FILE loads your own. For the rest, see outrider serve --help.
)"},
    {Command::kPlugins, FlagSet::kServer, "plugins", "[--plugin FILE]...",
     "List the plugins, with their options",
     R"(It lists those that come with Outrider, and those of each library that --plugin or the file of
--config names.
)"},
};

}  // namespace

std::span<const CommandInfo> Commands() { return kCommands; }

const CommandInfo& InfoOn(Command command) {
  return *std::ranges::find(kCommands, command, &CommandInfo::command);
}

const CommandInfo* FindCommand(std::string_view name) {
  const CommandInfo* found = std::ranges::find(kCommands, name, &CommandInfo::name);
  return found == std::end(kCommands) ? nullptr : found;
}

}  // namespace outrider
