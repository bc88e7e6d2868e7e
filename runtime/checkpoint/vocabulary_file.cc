#include "runtime/checkpoint/vocabulary_file.h"

#include <fmt/core.h>

#include "runtime/checkpoint/files.h"
#include "runtime/checkpoint/json_field.h"
#include "runtime/checkpoint/json_file.h"

namespace outrider {
namespace {

// Bounds the memory that one wrong id can claim.
constexpr int kLargestId = (1 << 22) - 1;

VocabularyEntry& EntryFor(const JsonField& id_field, Vocabulary& vocabulary) {
  const int64_t id = id_field.Integer(0, kLargestId);
  if (id >= std::ssize(vocabulary)) vocabulary.resize(id + 1);
  return vocabulary[id];
}

}  // namespace

Vocabulary ReadVocabulary(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / "tokenizer.json";
  if (!IsListed(file)) return {};
  const boost::json::value document = ReadJsonObject(file);
  const JsonField tokenizer(document, file);
  if (const JsonField type = tokenizer["model"]["type"]; type.String("BPE") != "BPE") {
    type.FailExpecting("BPE");
  }

  Vocabulary vocabulary;
  const JsonField ids = tokenizer["model"]["vocab"];
  for (const std::string_view text : ids.Keys()) {
    VocabularyEntry& entry = EntryFor(ids[text], vocabulary);
    if (!entry.text.empty()) ids[text].Fail(fmt::format("has the same id as \"{}\"", entry.text));
    entry.text = text;
  }
  for (const JsonField& token : tokenizer["added_tokens"].ItemsIfSet()) {
    EntryFor(token["id"], vocabulary) = {std::string(token["content"].String()), true};
  }
  return vocabulary;
}

}  // namespace outrider
