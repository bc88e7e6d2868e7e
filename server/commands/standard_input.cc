#include "server/commands/standard_input.h"

#include <fmt/core.h>
#include <unistd.h>

#include <iostream>

#include "outrider/error.h"

namespace outrider {
namespace {

// Linux drops what is typed or pasted beyond it.
constexpr size_t kTerminalLineBytes = 4095;

}  // namespace

std::optional<std::string> ReadInputLine() {
  std::string line;
  if (!std::getline(std::cin, line)) return std::nullopt;
  if (line.size() >= kTerminalLineBytes && isatty(STDIN_FILENO) != 0) {
    throw Error(fmt::format("a terminal cuts lines at {} bytes: pipe so long a text in instead",
                            kTerminalLineBytes));
  }
  // A file is the same text whichever editor saved it.
  if (line.starts_with("\xEF\xBB\xBF")) line.erase(0, 3);
  if (line.ends_with('\r')) line.pop_back();
  return line;
}

}  // namespace outrider
