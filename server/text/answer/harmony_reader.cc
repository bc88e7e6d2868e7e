#include "server/text/answer/harmony_reader.h"

#include "server/text/answer/harmony_header.h"

namespace outrider {
namespace {

constexpr std::string_view kMessageEnds[] = {harmony::kEnd, harmony::kCall, harmony::kReturn};
constexpr std::string_view kHeaderOpenings[] = {harmony::kStart, harmony::kChannel};

}  // namespace

HarmonyReader::HarmonyReader(const StretchOptions& options)
    : has_grammar_(options.has_grammar),
      in_header_(options.thinking == Thinking::kOptional),
      kind_(options.thinking == Thinking::kBegun ? Stretch::Kind::kThought
                                                 : Stretch::Kind::kAnswer) {}

bool HarmonyReader::ReadHeader() {
  const harmony::Header header = harmony::ReadHeader(Rest());
  if (header.end == harmony::Header::End::kNotYet) {
    if (!IsLast()) return false;
    // Its recipient may be only the beginning of a name.
    if (End() == TextEnd::kCutOff && (header.size > 0 || Rest().starts_with('<'))) {
      Take(Stretch::Kind::kCutMarkup, Rest().size());
      return true;
    }
  }
  Take(Stretch::Kind::kMarkup, header.size);
  in_call_ = !header.recipient.empty();
  if (in_call_) AddRecipient(header.recipient);
  in_header_ = false;
  const bool is_thought = header.channel == "analysis" && !in_call_;
  kind_ = is_thought ? Stretch::Kind::kThought : Stretch::Kind::kAnswer;
  is_last_message_ = has_grammar_ && (in_call_ || header.channel == "final");
  return true;
}

bool HarmonyReader::ReadText() {
  const std::string_view rest = Rest();
  for (size_t at = rest.find('<'); at != std::string_view::npos; at = rest.find('<', at + 1)) {
    const Ending ending = EndingAt(rest.substr(at));
    if (ending.match == Match::kNo) continue;
    const bool stays_unfinished = ending.match == Match::kNotYet && IsLast();
    const bool is_likely_text = at + 1 == rest.size() && !in_call_;
    if (stays_unfinished && (End() == TextEnd::kWhole || is_likely_text)) continue;
    Take(kind_, at);
    if (stays_unfinished) Take(Stretch::Kind::kCutMarkup, Rest().size());
    Take(Stretch::Kind::kMarkup, ending.bytes);
    in_header_ = ending.match == Match::kYes;
    return in_header_;
  }
  Take(kind_, rest.size());
  return true;
}

// A text may mention a marker, so one counts only where the format goes on after it.
HarmonyReader::Ending HarmonyReader::EndingAt(std::string_view text) const {
  const Match ends = BeginsWithAny(text, kMessageEnds);
  if (ends == Match::kYes) {
    const std::string_view next = WithoutLeadingSpace(text.substr(text.find('>') + 1));
    Match goes_on = BeginsWithAny(next, kHeaderOpenings);
    if (is_last_message_ && !next.empty()) goes_on = Match::kNo;
    if (goes_on == Match::kNotYet && IsLast()) goes_on = Match::kYes;
    return {goes_on, goes_on == Match::kYes ? text.size() - next.size() : 0};
  }
  if (ends == Match::kNotYet || is_last_message_) return {ends};
  // The model may leave the end out.
  const Match opens = BeginsWithAny(text, kHeaderOpenings);
  if (opens != Match::kYes) return {opens};
  const harmony::Header::End end = harmony::ReadHeader(text).end;
  if (end == harmony::Header::End::kEarly) return {Match::kNo};
  return {end == harmony::Header::End::kAtMessage ? Match::kYes : Match::kNotYet};
}

}  // namespace outrider
