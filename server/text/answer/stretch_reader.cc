#include "server/text/answer/stretch_reader.h"

#include <utility>

#include "server/text/answer/harmony_reader.h"
#include "server/text/answer/thought_tag_reader.h"

namespace outrider {

std::vector<Stretch> StretchReader::Push(std::string_view text, TextEnd end) {
  held_ += text;
  end_ = end;
  for (bool moved = true; moved && !Rest().empty();) moved = Read();
  held_.erase(0, std::exchange(next_, 0));
  return std::exchange(stretches_, {});
}

void StretchReader::Take(Stretch::Kind kind, size_t bytes) {
  if (bytes == 0) return;
  if (stretches_.empty() || stretches_.back().kind != kind) stretches_.push_back({kind});
  stretches_.back().text += Rest().substr(0, bytes);
  next_ += bytes;
}

void StretchReader::AddRecipient(std::string_view recipient) {
  stretches_.push_back({Stretch::Kind::kRecipient, std::string(recipient)});
}

std::unique_ptr<StretchReader> NewStretchReader(const StretchOptions& options) {
  if (options.form->HasHeaders()) return std::make_unique<HarmonyReader>(options);
  return std::make_unique<ThoughtTagReader>(options);
}

}  // namespace outrider
