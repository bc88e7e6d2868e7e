#include "server/tokenizer/post_processor.h"

namespace outrider {
namespace {

PostProcessor ReadTemplate(const TokenizerField& field, int vocabulary_size) {
  PostProcessor processor;
  int texts = 0;
  for (const TokenizerField& item : field["single"].Elements()) {
    if (item["Sequence"].IsSet()) {
      ++texts;
      continue;
    }
    const TokenizerField ids = field["special_tokens"][item["SpecialToken"]["id"].String()]["ids"];
    for (size_t i = 0; i < ids.Array().size(); ++i) {
      const TokenId id = ids.At(i).Id();
      if (id >= vocabulary_size) ids.At(i).Fail(std::to_string(id) + " is not in the vocabulary");
      (texts == 0 ? processor.before : processor.after).push_back(id);
    }
  }
  if (texts != 1) field["single"].Fail("must hold exactly one Sequence");
  return processor;
}

}  // namespace

PostProcessor PostProcessor::Read(const TokenizerField& field, int vocabulary_size) {
  PostProcessor processor;
  bool has_template = false;
  for (const TokenizerField& step : field.Steps("processors")) {
    if (step.Type() == "ByteLevel") continue;  // It changes only offsets.
    if (step.Type() != "TemplateProcessing") step["type"].Refuse();
    if (has_template) step.Fail("a second TemplateProcessing is not supported");
    processor = ReadTemplate(step, vocabulary_size);
    has_template = true;
  }
  return processor;
}

}  // namespace outrider
