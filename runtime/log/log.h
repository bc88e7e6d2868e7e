// The process's log: spdlog's default logger, which plugins share, on standard error.
#pragma once

#include <string_view>

namespace outrider {

// Call it before any file is opened. Until DetachLog, whoever logs a line writes it, as a command
// that also prints to standard output must.
void StartLog();

// From now on, nothing that happens to standard error stalls or kills the process. Lines wait in
// bounded memory, past which they are dropped and counted. exit, quick_exit and a crash flush them,
// but _Exit does not. Call it once.
void DetachLog();

// Adds text as it is, whatever the level, in order with the log's lines.
void WriteToLog(std::string_view text);

// Waits until all that was logged is written, unless the reader has paused.
void FlushLog();

}  // namespace outrider
