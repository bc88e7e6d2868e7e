#include "server/text/tokenizer/post_processor.h"

#include "server/text/tokenizer/fields.h"

namespace outrider {
namespace {

PostProcessor ReadTemplate(const JsonField& field, int vocabulary_size) {
  PostProcessor processor;
  int texts = 0;
  for (const JsonField& item : field["single"].ItemsIfSet()) {
    if (item["Sequence"].IsSet()) {
      ++texts;
      continue;
    }
    const JsonField ids = field["special_tokens"][item["SpecialToken"]["id"].String()]["ids"];
    for (const JsonField& entry : ids.Items()) {
      const TokenId id = ReadTokenId(entry);
      if (id >= vocabulary_size) entry.Fail(std::to_string(id) + " is not in the vocabulary");
      (texts == 0 ? processor.before : processor.after).push_back(id);
    }
  }
  if (texts != 1) field["single"].Fail("must hold exactly one Sequence");
  return processor;
}

}  // namespace

PostProcessor PostProcessor::Read(const JsonField& field, int vocabulary_size) {
  PostProcessor processor;
  bool has_template = false;
  for (const JsonField& step : ReadSteps(field, "processors")) {
    if (step["type"].String() == "ByteLevel") continue;  // It changes only offsets.
    if (step["type"].String() != "TemplateProcessing") Refuse(step["type"]);
    if (has_template) step.Fail("a second TemplateProcessing is not supported");
    processor = ReadTemplate(step, vocabulary_size);
    has_template = true;
  }
  return processor;
}

}  // namespace outrider
