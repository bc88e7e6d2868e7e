#pragma once

#include <filesystem>

#include "outrider/vocabulary.h"

namespace outrider {

// The BPE vocabulary and added tokens of a folder's tokenizer.json; empty if it has no such file.
// Throws Error, naming the file and the entry, if it is malformed.
Vocabulary ReadVocabulary(const std::filesystem::path& folder);

}  // namespace outrider
