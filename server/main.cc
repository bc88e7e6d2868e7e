#include <spdlog/spdlog.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>

#include "outrider/error.h"
#include "runtime/checkpoint/json_file.h"
#include "runtime/log/log.h"
#include "runtime/parallel/job.h"
#include "server/commands/commands.h"
#include "server/commands/standard_output.h"
#include "server/setup/assembly/assembly.h"
#include "server/setup/assembly/ranks.h"
#include "server/setup/flags/bench_flags.h"
#include "server/setup/flags/chat_flags.h"
#include "server/setup/flags/command_line.h"
#include "server/setup/flags/help.h"
#include "server/setup/flags/resolve_settings.h"
#include "server/setup/named_target.h"

namespace outrider {
namespace {

spdlog::level::level_enum LevelFor(const Config& config) {
  switch (config.log_level()) {
    case Config::DEBUG:
      return spdlog::level::debug;
    case Config::WARNING:
      return spdlog::level::warn;
    case Config::ERROR:
      return spdlog::level::err;
    case Config::CRITICAL:
      return spdlog::level::critical;
    default:
      return spdlog::level::info;
  }
}

int Print(const std::string& text) {
  WriteOutput(text);
  return EXIT_SUCCESS;
}

// So that a mistyped path fails now, and not after the wait for the model.
void RequireNamedFiles(const ServerConfig& server) {
  if (!server.chat_template().empty()) ReadTextFile(server.chat_template());
  const std::filesystem::path folder = server.generation_config();
  if (!folder.empty() && folder != "none") ReadTextFile(folder / "generation_config.json");
}

// Returns only on rank 0, where it is null if there is no other.
std::unique_ptr<Job> StartRanks(const Config& config, const PluginRegistry& plugins) {
  const Placement placement = FindPlacement(config);
  if (placement.rank == 0) RequireNamedFiles(config.server());
  if (placement.ranks == 1) return nullptr;
  if (!placement.is_child && placement.children + 1 < placement.ranks) RefuseBlankJobSecret();
  CheckRankCount(config, plugins, placement);
  const ChildCommand children =
      ChildCommandFor(config, std::filesystem::read_symlink("/proc/self/exe"));
  if (placement.rank > 0) RunOtherRank(config, plugins, placement, children);
  return std::make_unique<Job>(placement, children);
}

// `job` is the caller's, so that an error is reported before the other ranks exit.
int Run(const CommandLine& command_line, std::unique_ptr<Job>& job) {
  if (command_line.asks_for_help) return Print(HelpText(command_line.command));
  if (command_line.asks_for_version) return Print("outrider " OUTRIDER_VERSION "\n");
  StartLog();
  if (command_line.command == Command::kBench) {
    return Bench(ResolveBenchOptions(command_line)) ? EXIT_SUCCESS : EXIT_FAILURE;
  }
  if (command_line.command == Command::kChat) {
    Chat(ResolveChatOptions(command_line));
    return EXIT_SUCCESS;
  }
  PluginRegistry plugins = LoadShippedPlugins();
  const Settings settings = ResolveSettings(command_line, plugins, [&](Settings& given) {
    spdlog::set_level(LevelFor(given.config));
    if (command_line.command == Command::kPlugins || given.print_config) return;
    if (command_line.command == Command::kServe) DetachLog();
    ExportHubToken(given);
    ServeTargetOfHead(given.config);
  });
  for (const std::string& note : settings.notes) spdlog::info("{}", note);
  if (command_line.command == Command::kPlugins) return Print(ListPlugins(plugins));
  if (settings.print_config) return Print(PrintConfigWithoutSecrets(settings.config));
  RemoveApiKeyVariables();
  if (command_line.command == Command::kPlan) {
    Plan(settings, plugins);
    return EXIT_SUCCESS;
  }
  job = StartRanks(settings.config, plugins);

  if (command_line.command == Command::kServe) {
    return Serve(settings.config, plugins, job.get()) ? EXIT_SUCCESS : EXIT_FAILURE;
  }
  if (command_line.command == Command::kCheck) {
    return Check(settings.config, plugins, job.get()) ? EXIT_SUCCESS : EXIT_FAILURE;
  }
  Generate(settings, plugins, job.get());
  return EXIT_SUCCESS;
}

}  // namespace
}  // namespace outrider

int main(int argc, char** argv) {
  std::unique_ptr<outrider::Job> job;
  try {
    return outrider::Run(outrider::ParseCommandLine({argv + 1, argv + argc}), job);
  } catch (const std::exception& error) {
    std::string message = error.what();
    std::ranges::replace(message, '\n', ' ');
    // In one write, since ranks share the stream.
    outrider::WriteToLog("outrider: " + message + '\n');
    if (job) job->Abandon(message);
    return EXIT_FAILURE;
  }
}
