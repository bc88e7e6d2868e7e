// What a form of call needs to read its calls from an answer, as the text comes.
#pragma once

#include <algorithm>
#include <boost/json/value.hpp>
#include <string>
#include <string_view>

#include "server/text/answer/markup.h"

namespace outrider {

// The text that a reader has yet to take, and where it tells of the calls that it finds.
class CallText {
 public:
  virtual ~CallText() = default;

  // Valid until the reader returns.
  virtual std::string_view Rest() const = 0;
  // Whether no more text will follow.
  virtual bool IsLast() const = 0;
  // Whether that is because the model has ended it.
  virtual bool IsWhole() const = 0;
  virtual void Skip(size_t bytes) = 0;
  // Whether the rest begins with one of the form's markers.
  virtual Match AtMarker() const = 0;

  // Of the tools that the answer may call.
  virtual bool IsTool(std::string_view name) const = 0;
  virtual bool BeginsATool(std::string_view name) const = 0;
  // Its schema, for a form with tags, or else null. Valid until the reader returns.
  virtual const boost::json::value& ParametersOf(std::string_view name) const = 0;

  // The client hears of these at once, so none can be taken back.
  virtual void BeginCall(std::string name) = 0;
  // A piece of their JSON.
  virtual void AddArguments(std::string_view text) = 0;
  virtual void EndCall() = 0;

  // Returns whether any text is left.
  bool SkipAny(std::string_view bytes) {
    Skip(std::min(Rest().find_first_not_of(bytes), Rest().size()));
    return !Rest().empty();
  }

  // Skips `literal` if it comes next.
  Match Take(std::string_view literal) {
    if (!Rest().starts_with(literal)) {
      return literal.starts_with(Rest()) ? Match::kNotYet : Match::kNo;
    }
    Skip(literal.size());
    return Match::kYes;
  }
};

enum class Reading {
  // It is called again when there is more text.
  kWaiting,
  kEnded,
  // What it has taken since its last call, or else since the opening, is content after all.
  kNoCall,
};

// Reads what follows one opening of calls. It must find the same however the text is split.
class CallReader {
 public:
  virtual ~CallReader() = default;

  // It may still be waiting, even within a call, when the text ends.
  virtual Reading Read(CallText& text) = 0;
};

}  // namespace outrider
