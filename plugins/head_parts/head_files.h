// Reads a trained head's files. All of it throws Error, naming the file.
#pragma once

#include <google/protobuf/message.h>

#include <string>

#include "outrider/model_source.h"

namespace outrider::heads {

// Fills the fields that `keys` has from config.json, and passes over all other keys.
void ReadConfigKeys(ModelSource& head, google::protobuf::Message& keys);

enum class Table { kEmbedding, kOutputHead };

// Whether the tensor `name` is there, and is no copy of that table of the target. Many heads store
// such a copy, which would take as much memory as all the rest.
bool StoresOwnTable(const Checkpoint& tensors, const std::string& name, ModelSource& target,
                    Table table);

}  // namespace outrider::heads
