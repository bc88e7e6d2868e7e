#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "server/api/dialects/response_writer.h"

namespace outrider {

// A thought, a text or a call.
struct AnswerBlock {
  // kReasoning, kContent or kCall.
  MessageEvent::Kind kind;
  // A call's tool.
  std::string name;
  // A call's are its arguments.
  std::string text;
  enum class State { kOpen, kWhole, kCutOff } state = State::kOpen;
  // For the dialect to give.
  std::string id;
  std::string call_id;
};

// For an API whose one answer is a list of blocks. A stream and a whole response get them from the
// same code, and so cannot differ.
class BlockWriter : public ResponseWriter {
 public:
  explicit BlockWriter(ResponseFacts given);

  std::string Stream(int choice, const AnswerPiece& piece, const AnswerCounts& counts) final;
  std::string EndStream(const AnswerCounts& total) final;
  std::string Whole(std::vector<AnswerPiece> answers, const AnswerCounts& total) final;
  size_t HeldBytes() const override { return held_bytes_; }

 protected:
  virtual void GiveIds(AnswerBlock& block) = 0;

  // These tell a stream of the last block, by Send.
  virtual void OnPiece() {}
  virtual void OnOpen() = 0;
  virtual void OnText(const std::string& text) = 0;
  virtual void OnClose() = 0;
  virtual void OnEnd() = 0;

  virtual std::string FormatWhole() = 0;

  // `data` has `type` as its own.
  void Send(std::string_view type, std::string_view data);
  std::string TakeEvents() { return std::exchange(events_, {}); }

  const std::vector<AnswerBlock>& Blocks() const { return blocks_; }
  // So far.
  const AnswerCounts& Counts() const { return counts_; }
  // Once the answer has ended.
  bool ReachedLimit() const { return reached_limit_; }
  const std::optional<std::string>& StopString() const { return stop_string_; }

 private:
  void Add(const AnswerPiece& piece);
  void Open(MessageEvent::Kind kind, std::string name = "");
  void Close(AnswerBlock::State state);
  void CloseLast();

  MessageParser parser_;
  std::vector<AnswerBlock> blocks_;
  AnswerCounts counts_;
  bool reached_limit_ = false;
  std::optional<std::string> stop_string_;
  std::string events_;
  size_t held_bytes_ = 0;
};

}  // namespace outrider
