#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <iostream>

#include "server/commands/bench/page.h"
#include "server/commands/bench/result_file.h"
#include "server/commands/bench/sweep.h"
#include "server/commands/bench/tables.h"
#include "server/commands/bench/text.h"
#include "server/commands/bench/verdict.h"
#include "server/commands/commands.h"
#include "server/commands/held_signals.h"

namespace outrider {
namespace {

std::vector<bench::Prompt> ReadAllPrompts(const bench::Options& options) {
  if (options.prompt_files.empty()) return bench::BuiltInPrompts();
  std::vector<bench::Prompt> prompts;
  for (const std::filesystem::path& file : options.prompt_files) {
    std::ranges::move(bench::ReadPrompts(file), std::back_inserter(prompts));
  }
  return prompts;
}

// Each stream is a connection. If this fails, those past the limit show as failed requests.
void AllowMoreOpenFiles() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

bool Bench(const bench::Options& options) {
  // Whatever can be wrong is found before the long wait.
  std::vector<bench::Prompt> prompts = ReadAllPrompts(options);
  const std::filesystem::path earlier_file = bench::FindResult(options.compare);
  const bench::Result earlier =
      earlier_file.empty() ? bench::Result() : bench::ReadResult(earlier_file);
  AllowMoreOpenFiles();
  std::signal(SIGPIPE, SIG_IGN);
  const bench::Sweep sweep(options, std::move(prompts));
  bench::PrepareFolder(options.output_dir);

  HeldSignals stops = {SIGINT, SIGTERM};
  bench::Result result = sweep.Measure([&] { return stops.TakeOne(); });
  if (!earlier_file.empty()) {
    *result.mutable_comparison() = bench::Compare(earlier, result);
    result.mutable_comparison()->set_file(bench::OneLine(earlier_file.string()));
  }
  std::cout << bench::TerminalReport(result) << std::flush;
  const std::filesystem::path file =
      bench::WriteResult(result, bench::HtmlReport(result), options.output_dir);
  std::cout << "Wrote " << file.string() << " and "
            << std::filesystem::path(file).replace_extension(".html").string() << '\n';
  return !result.interrupted() &&
         std::none_of(result.cells().begin(), result.cells().end(), [](const bench::Cell& cell) {
           return cell.verdict().kind() == bench::Verdict::NONE;
         });
}

}  // namespace outrider
