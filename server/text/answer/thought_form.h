// How families of models mark their thinking.
#pragma once

#include <span>
#include <string_view>

namespace outrider {

// Where a prompt leaves the model.
enum class Thinking {
  kNone,
  // It thinks if its answer opens a thought.
  kOptional,
  kBegun,
};

struct ThoughtForm {
  // Whether an answer is a list of messages, each with a header that says what it is.
  constexpr bool HasHeaders() const { return !content_header.empty(); }
  constexpr std::string_view BeforeContent() const { return HasHeaders() ? content_header : end; }

  std::string_view begin;
  // What names the thought after that, on a line of its own.
  std::string_view label;
  std::string_view end;
  // A newline before the end is markup too, since the template puts one back.
  bool ends_own_line = false;
  // So many newlines may part the thinking from the answer.
  int newlines_after = 0;
  // Between the end and any content.
  std::string_view content_header;
  // How a prompt opens and closes a thought.
  std::string_view opening;
  std::string_view closing;
  // Tokens that parsers and grammars must see.
  std::span<const std::string_view> markers;
  // Those are special tokens, without which a client could not tell the thought from the rest. So
  // they are parsed with no flag, and wherever they stand.
  bool is_always_parsed = false;
  // The model's turn ends at these, whether or not its files say so.
  std::span<const std::string_view> end_tokens;
  // If not empty, the only efforts that the model knows, though its template takes any.
  std::span<const std::string_view> efforts;
};

inline constexpr std::string_view kThinkBegin = "<think>";
inline constexpr std::string_view kThinkEnd = "</think>";
inline constexpr std::string_view kThinkMarkers[] = {kThinkBegin, kThinkEnd};
inline constexpr ThoughtForm kThinkTags = {.begin = kThinkBegin,
                                           .end = kThinkEnd,
                                           .newlines_after = 2,
                                           .opening = "<think>\n",
                                           .closing = "\n</think>\n\n",
                                           .markers = kThinkMarkers};

inline constexpr std::string_view kGemmaMarkers[] = {"<|channel>", "<channel|>"};
inline constexpr std::string_view kGemmaEndTokens[] = {"<turn|>", "<|tool_response>"};
inline constexpr ThoughtForm kGemmaThoughts = {.begin = "<|channel>",
                                               .label = "thought",
                                               .end = "<channel|>",
                                               .ends_own_line = true,
                                               .opening = "<|channel>thought\n",
                                               .closing = "<channel|>",
                                               .markers = kGemmaMarkers,
                                               .is_always_parsed = true,
                                               .end_tokens = kGemmaEndTokens};

namespace harmony {

inline constexpr std::string_view kStart = "<|start|>";
inline constexpr std::string_view kChannel = "<|channel|>";
inline constexpr std::string_view kConstrain = "<|constrain|>";
inline constexpr std::string_view kMessage = "<|message|>";
inline constexpr std::string_view kEnd = "<|end|>";
inline constexpr std::string_view kCall = "<|call|>";
inline constexpr std::string_view kReturn = "<|return|>";
inline constexpr std::string_view kMarkers[] = {kStart, kChannel, kConstrain, kMessage,
                                                kEnd,   kCall,    kReturn};
inline constexpr std::string_view kEndTokens[] = {kCall, kReturn};
inline constexpr std::string_view kKnownEfforts[] = {"low", "medium", "high"};

inline constexpr std::string_view kThoughtHeader = "<|channel|>analysis<|message|>";
// Of what the model tells the user before a call.
inline constexpr std::string_view kPreambleHeader = "<|channel|>commentary<|message|>";
// Up to the next header.
inline constexpr std::string_view kNextMessage = "<|end|><|start|>assistant";
inline constexpr std::string_view kToolPrefix = "functions.";
// A word in a header ends at any of these.
inline constexpr std::string_view kWordEnds = " \t\r\n<{";

}  // namespace harmony

inline constexpr ThoughtForm kHarmony = {.begin = harmony::kThoughtHeader,
                                         .end = harmony::kNextMessage,
                                         .content_header = "<|channel|>final<|message|>",
                                         .opening = harmony::kThoughtHeader,
                                         .closing = harmony::kNextMessage,
                                         .markers = harmony::kMarkers,
                                         .is_always_parsed = true,
                                         .end_tokens = harmony::kEndTokens,
                                         .efforts = harmony::kKnownEfforts};

inline constexpr const ThoughtForm* kThoughtForms[] = {&kThinkTags, &kGemmaThoughts, &kHarmony};

}  // namespace outrider
