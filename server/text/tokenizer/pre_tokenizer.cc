#include "server/text/tokenizer/pre_tokenizer.h"

#include <string>
#include <utility>

#include "server/text/tokenizer/byte_alphabet.h"
#include "server/text/tokenizer/fields.h"
#include "server/text/tokenizer/normalizer.h"
#include "server/text/tokenizer/utf8.h"

namespace outrider {
namespace {

constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

void SplitBefore(std::string_view mark, std::string_view text, const PieceSink& sink) {
  for (size_t at = text.find(mark, 1); at != std::string_view::npos; at = text.find(mark, 1)) {
    sink(text.substr(0, at));
    text.remove_prefix(at);
  }
  sink(text);
}

}  // namespace

PreTokenizer::PreTokenizer(const JsonField& field) {
  for (const JsonField& step : ReadSteps(field, "pretokenizers")) {
    const std::string_view type = step["type"].String();
    if (type == "Split") {
      AddSplit(Splitter::Read(step));
    } else if (type == "Digits") {
      AddSplit({SplitPattern(step["individual_digits"].Boolean(false) ? R"(\p{N})" : R"(\p{N}+)")});
    } else if (type == "ByteLevel") {
      AddByteLevel(step);
    } else if (type == "Metaspace") {
      AddMetaspace(step);
    } else {
      Refuse(step["type"]);
    }
  }
}

void PreTokenizer::AddSplit(Splitter splitter) {
  steps_.emplace_back(
      [splitter = std::move(splitter)](std::string_view text, bool, const PieceSink& sink) {
        splitter.Split(text, sink);
      });
}

void PreTokenizer::AddByteLevel(const JsonField& field) {
  if (field["add_prefix_space"].Boolean(true)) {
    steps_.emplace_back([](std::string_view text, bool, const PieceSink& sink) {
      sink(std::string(text.starts_with(' ') ? "" : " ").append(text));
    });
  }
  if (field["use_regex"].Boolean(true)) AddSplit({SplitPattern(kGpt2Pattern)});
  steps_.emplace_back(
      [](std::string_view text, bool, const PieceSink& sink) { sink(ToByteAlphabet(text)); });
}

void PreTokenizer::AddMetaspace(const JsonField& field) {
  const std::string mark(ReadNonEmpty(field["replacement"]));
  if (utf8::First(mark).size != mark.size()) field["replacement"].Fail("must be one character");
  // Older files say add_prefix_space in place of a scheme.
  std::string_view scheme = field["add_prefix_space"].Boolean(true) ? "always" : "never";
  if (field["prepend_scheme"].IsSet()) scheme = field["prepend_scheme"].String();
  const bool always = scheme == "always";
  const bool first = scheme == "first";
  if (!always && !first && scheme != "never") Refuse(field["prepend_scheme"]);
  const bool split = field["split"].Boolean(true);

  steps_.emplace_back([=](std::string_view text, bool at_start, const PieceSink& sink) {
    std::string marked = Replacement{" ", mark}(text);
    if ((always || (first && at_start)) && !marked.starts_with(mark)) marked.insert(0, mark);
    split ? SplitBefore(mark, marked, sink) : sink(marked);
  });
}

void PreTokenizer::SplitFrom(size_t step, std::string_view text, bool at_start,
                             const PieceSink& sink) const {
  // Removed text ends here, but what follows it is no longer at the start.
  if (text.empty()) return;
  if (step == steps_.size()) return sink(text);
  const auto pass_on = [&](std::string_view piece) {
    SplitFrom(step + 1, piece, std::exchange(at_start, false), sink);
  };
  steps_[step](text, at_start, std::cref(pass_on));
}

}  // namespace outrider
