#include "server/text/answer/harmony_header.h"

#include "server/text/answer/markup.h"
#include "server/text/answer/thought_form.h"

namespace outrider::harmony {
namespace {

// A header is read anew as each piece of it comes.
constexpr size_t kMostHeaderBytes = 2048;
constexpr std::string_view kTo = "to=";
constexpr std::string_view kPartOpenings[] = {kStart, kChannel, kConstrain, kMessage, kTo};

bool TakePrefix(std::string_view& text, std::string_view prefix) {
  if (!text.starts_with(prefix)) return false;
  text.remove_prefix(prefix.size());
  return true;
}

std::string_view TakeWord(std::string_view& text) {
  const std::string_view word = text.substr(0, text.find_first_of(kWordEnds));
  text.remove_prefix(word.size());
  return word;
}

// Takes one of kPartOpenings, and what is known to follow it.
void TakePart(std::string_view& text, Header& header) {
  if (TakePrefix(text, kStart)) {
    TakePrefix(text, "assistant");
  } else if (TakePrefix(text, kConstrain)) {
    TakePrefix(text, "json");
  } else if (TakePrefix(text, kChannel)) {
    for (const std::string_view channel : {"analysis", "commentary", "final"}) {
      if (!TakePrefix(text, channel)) continue;
      if (header.channel.empty()) header.channel = channel;
      break;
    }
  } else if (TakePrefix(text, kTo)) {
    const std::string_view word = TakeWord(text);
    if (word != "assistant" && word != "user" && word != "all") header.recipient = word;
  } else if (TakePrefix(text, kMessage)) {
    header.end = Header::End::kAtMessage;
  }
}

}  // namespace

Header ReadHeader(std::string_view text) {
  text = text.substr(0, kMostHeaderBytes);
  Header header;
  while (header.end != Header::End::kAtMessage) {
    std::string_view rest = WithoutLeadingSpace(text.substr(header.size));
    Match next = BeginsWithAny(rest, kPartOpenings);
    // Another word, such as a type of content, is the header's only if that goes on after it.
    if (next == Match::kNo && header.size > 0) {
      TakeWord(rest);
      rest = WithoutLeadingSpace(rest);
      next = BeginsWithAny(rest, std::span(kPartOpenings).subspan(1));
    }
    if (next == Match::kNotYet && text.size() < kMostHeaderBytes) header.end = Header::End::kNotYet;
    if (next != Match::kYes) break;
    TakePart(rest, header);
    header.size = text.size() - rest.size();
  }
  return header;
}

}  // namespace outrider::harmony
