#include "server/tokenizer/pre_tokenizer.h"

#include <string>
#include <utility>

#include "outrider/error.h"
#include "server/tokenizer/byte_alphabet.h"
#include "server/tokenizer/normalizer.h"
#include "server/tokenizer/utf8.h"

namespace outrider {
namespace {

constexpr std::string_view kGpt2Pattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

SplitPattern ReadPattern(const TokenizerField& field) {
  const std::string_view pattern = field.String();
  try {
    return SplitPattern(pattern);
  } catch (const Error& error) {
    field.Fail(error.what());
  }
}

void SplitBefore(std::string_view mark, std::string_view text, const PieceSink& sink) {
  for (size_t at = text.find(mark, 1); at != std::string_view::npos; at = text.find(mark, 1)) {
    sink(text.substr(0, at));
    text.remove_prefix(at);
  }
  sink(text);
}

}  // namespace

PreTokenizer::PreTokenizer(const TokenizerField& field) {
  for (const TokenizerField& step : field.Steps("pretokenizers")) {
    const std::string_view type = step.Type();
    if (type == "Split") {
      AddSplit(step);
    } else if (type == "Digits") {
      AddPattern(SplitPattern(step["individual_digits"].BoolOr(false) ? R"(\p{N})" : R"(\p{N}+)"));
    } else if (type == "ByteLevel") {
      AddByteLevel(step);
    } else if (type == "Metaspace") {
      AddMetaspace(step);
    } else {
      step["type"].Refuse();
    }
  }
}

void PreTokenizer::AddPattern(SplitPattern pattern) {
  steps_.emplace_back(
      [pattern = std::move(pattern)](std::string_view text, bool, const PieceSink& sink) {
        pattern.Split(text, sink);
      });
}

void PreTokenizer::AddSplit(const TokenizerField& field) {
  if (field["behavior"].String() != "Isolated") field["behavior"].Refuse();
  if (field["invert"].BoolOr(false)) field["invert"].Refuse();
  const TokenizerField pattern = field["pattern"];
  if (!pattern["Regex"].IsSet()) pattern.Refuse();
  AddPattern(ReadPattern(pattern["Regex"]));
}

void PreTokenizer::AddByteLevel(const TokenizerField& field) {
  if (field["add_prefix_space"].BoolOr(true)) {
    steps_.emplace_back([](std::string_view text, bool, const PieceSink& sink) {
      sink(std::string(text.starts_with(' ') ? "" : " ").append(text));
    });
  }
  if (field["use_regex"].BoolOr(true)) AddPattern(SplitPattern(kGpt2Pattern));
  steps_.emplace_back(
      [](std::string_view text, bool, const PieceSink& sink) { sink(ToByteAlphabet(text)); });
}

void PreTokenizer::AddMetaspace(const TokenizerField& field) {
  const std::string mark(field["replacement"].NonEmptyString());
  if (utf8::First(mark).size != mark.size()) field["replacement"].Fail("must be one character");
  // Older files say add_prefix_space in place of a scheme.
  std::string_view scheme = field["add_prefix_space"].BoolOr(true) ? "always" : "never";
  if (field["prepend_scheme"].IsSet()) scheme = field["prepend_scheme"].String();
  const bool always = scheme == "always";
  const bool first = scheme == "first";
  if (!always && !first && scheme != "never") field["prepend_scheme"].Refuse();
  const bool split = field["split"].BoolOr(true);

  steps_.emplace_back([=](std::string_view text, bool at_start, const PieceSink& sink) {
    std::string marked = Replacement{" ", mark}(text);
    if ((always || (first && at_start)) && !marked.starts_with(mark)) marked.insert(0, mark);
    split ? SplitBefore(mark, marked, sink) : sink(marked);
  });
}

void PreTokenizer::SplitFrom(size_t step, std::string_view text, bool at_start,
                             const PieceSink& sink) const {
  if (step == steps_.size()) return sink(text);
  const auto pass_on = [&](std::string_view piece) {
    SplitFrom(step + 1, piece, std::exchange(at_start, false), sink);
  };
  steps_[step](text, at_start, std::cref(pass_on));
}

}  // namespace outrider
