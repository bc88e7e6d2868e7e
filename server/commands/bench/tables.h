// A result in words, for the terminal and the page alike. It is all plain text.
#pragma once

#include <string>
#include <vector>

#include "outrider/result.pb.h"
#include "server/commands/text_table.h"

namespace outrider::bench {

// Such as "16 streams".
std::string LoadOf(const Cell& cell);
// Such as "0.7", or "mixed".
std::string TemperatureOf(const Cell& cell);
std::string NameOf(const Cell& cell);
// Such as "break-even".
std::string NameOf(Verdict::Kind kind);
// Such as "time per output token at P50".
std::string MeasureOf(const Method& method);

// What was measured, and on what.
std::vector<std::string> Introduction(const Result& result);
// The verdicts in one sentence.
std::string Headline(const Result& result);

// Each has no rows, and no notes, if there is nothing to tell.
Table VerdictTable(const Result& result);
Table TimingTable(const Result& result);
Table AcceptanceTable(const Result& result);
Table ComparisonTable(const Result& result);
Table FailureTable(const Result& result);
// From the lowest acceptance up.
Table PromptTable(const Result& result);

std::string TerminalReport(const Result& result);

}  // namespace outrider::bench
