#include "tokenizer_match.h"

#include <algorithm>
#include <iomanip>
#include <sstream>

#include "outrider/error.h"

namespace outrider::draft_model {
namespace {

VocabularyEntry EntryAt(const Vocabulary& vocabulary, size_t id) {
  return id < vocabulary.size() ? vocabulary[id] : VocabularyEntry{};
}

bool IsOrdinary(const VocabularyEntry& entry) { return !entry.added && !entry.text.empty(); }

std::ostream& operator<<(std::ostream& out, const VocabularyEntry& entry) {
  return entry.text.empty() ? out << "undefined" : out << std::quoted(entry.text);
}

}  // namespace

void CheckSameTokenizer(ModelSource& draft, ModelSource& target, bool draft_is_dummy) {
  const Vocabulary& ours = draft.GetVocabulary();
  const Vocabulary& theirs = target.GetVocabulary();
  if (theirs.empty() || (ours.empty() && draft_is_dummy)) return;
  if (ours.empty()) {
    throw Error("the draft model " + draft.Name() +
                " has no tokenizer.json, so it cannot be checked against the target's");
  }
  for (size_t id = 0; id < std::max(ours.size(), theirs.size()); ++id) {
    const VocabularyEntry our = EntryAt(ours, id);
    const VocabularyEntry their = EntryAt(theirs, id);
    if (our.text == their.text || !(IsOrdinary(our) || IsOrdinary(their))) continue;
    std::ostringstream message;
    message << "the draft model " << draft.Name() << " has a different tokenizer from "
            << target.Name() << ": in tokenizer.json, token " << id << " is " << our
            << " in the draft and " << their << " in the target";
    throw Error(message.str());
  }
}

}  // namespace outrider::draft_model
