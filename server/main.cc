#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>

#include "outrider/error.h"
#include "runtime/checkpoint/json_file.h"
#include "server/assembly/assembly.h"
#include "server/cli/command_line.h"
#include "server/cli/commands.h"
#include "server/cli/resolve_settings.h"

namespace outrider {
namespace {

// Standard output is for answers.
void LogToStandardError() {
  spdlog::set_default_logger(spdlog::stderr_color_mt("outrider"));
  spdlog::set_pattern("%Y-%m-%d %T.%e %^%l%$ %v");
}

// So that a mistyped path fails now, and not after the wait for the model.
void RequireNamedFiles(const ServerConfig& server) {
  if (!server.chat_template().empty()) ReadTextFile(server.chat_template());
  const std::filesystem::path folder = server.generation_config();
  if (!folder.empty() && folder != "none") ReadTextFile(folder / "generation_config.json");
}

int Run(const CommandLine& command_line) {
  if (command_line.command == Command::kHelp) {
    std::cout << HelpText();
    return EXIT_SUCCESS;
  }
  if (command_line.command == Command::kVersion) {
    std::cout << "outrider " OUTRIDER_VERSION "\n";
    return EXIT_SUCCESS;
  }
  LogToStandardError();
  PluginRegistry plugins = LoadShippedPlugins();
  const Settings settings = ResolveSettings(command_line, plugins);
  for (const std::string& note : settings.notes) spdlog::info("{}", note);
  if (settings.print_config) {
    std::cout << PrintConfigWithoutSecrets(settings.config) << std::flush;
    if (!std::cout) throw Error("cannot write to standard output");
    return EXIT_SUCCESS;
  }
  RequireNamedFiles(settings.config.server());
  if (!settings.hub_token.empty()) setenv("HF_TOKEN", settings.hub_token.c_str(), 1);

  if (command_line.command == Command::kServe) {
    return Serve(settings.config, plugins) ? EXIT_SUCCESS : EXIT_FAILURE;
  }
  Generate(settings, plugins);
  return EXIT_SUCCESS;
}

}  // namespace
}  // namespace outrider

int main(int argc, char** argv) {
  try {
    return outrider::Run(outrider::ParseCommandLine({argv + 1, argv + argc}));
  } catch (const std::exception& error) {
    std::string message = error.what();
    std::ranges::replace(message, '\n', ' ');
    std::cerr << "outrider: " << message << '\n';
    return EXIT_FAILURE;
  }
}
