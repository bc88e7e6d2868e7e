#include "server/api/dialects/block_writer.h"

#include "server/api/http/server_sent_event.h"

namespace outrider {
namespace {

// It is kept, and each of the events that end its block and the response has it again.
constexpr size_t kCopiesOfAText = 5;
constexpr size_t kBytesOfABlock = 1024;

}  // namespace

BlockWriter::BlockWriter(ResponseFacts given)
    : ResponseWriter(std::move(given)), parser_(facts.options.message) {}

std::string BlockWriter::Stream(int /*choice*/, const AnswerPiece& piece,
                                const AnswerCounts& counts) {
  counts_ = counts;
  OnPiece();
  Add(piece);
  return TakeEvents();
}

std::string BlockWriter::EndStream(const AnswerCounts& total) {
  counts_ = total;
  CloseLast();
  OnEnd();
  return TakeEvents();
}

std::string BlockWriter::Whole(std::vector<AnswerPiece> answers, const AnswerCounts& total) {
  counts_ = total;
  Add(answers.front());
  CloseLast();
  return FormatWhole();
}

void BlockWriter::Send(std::string_view type, std::string_view data) {
  events_ += ServerSentEvent(type, data);
}

void BlockWriter::Add(const AnswerPiece& piece) {
  using enum MessageEvent::Kind;
  reached_limit_ = piece.finish == FinishReason::kLength;
  stop_string_ = piece.stop_string;
  for (MessageEvent& event : parser_.Push(piece.text, piece.End())) {
    if (event.kind == kCall) {
      Open(kCall, std::move(event.text));
    } else if (event.kind == kCallEnd) {
      Close(AnswerBlock::State::kWhole);
    } else if (event.kind != kReasoning || facts.options.include_reasoning) {
      if (event.kind != kArguments && (blocks_.empty() || blocks_.back().kind != event.kind)) {
        Open(event.kind);
      }
      blocks_.back().text += event.text;
      held_bytes_ += kCopiesOfAText * event.text.size();
      if (facts.options.stream) OnText(event.text);
    }
  }
}

void BlockWriter::Open(MessageEvent::Kind kind, std::string name) {
  Close(AnswerBlock::State::kWhole);
  held_bytes_ += kBytesOfABlock + kCopiesOfAText * name.size();
  blocks_.push_back({kind, std::move(name)});
  GiveIds(blocks_.back());
  if (facts.options.stream) OnOpen();
}

void BlockWriter::Close(AnswerBlock::State state) {
  if (blocks_.empty() || blocks_.back().state != AnswerBlock::State::kOpen) return;
  blocks_.back().state = state;
  if (facts.options.stream) OnClose();
}

void BlockWriter::CloseLast() {
  using enum MessageEvent::Kind;
  // Clients take the first block for granted, and agents ask again if there is only a thought.
  if (blocks_.empty() || (blocks_.back().kind == kReasoning && !reached_limit_)) Open(kContent);
  const bool is_cut_off = reached_limit_ || blocks_.back().kind == kCall;
  Close(is_cut_off ? AnswerBlock::State::kCutOff : AnswerBlock::State::kWhole);
}

}  // namespace outrider
