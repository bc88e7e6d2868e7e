#include "head_files.h"

#include <fmt/core.h>
#include <google/protobuf/util/json_util.h>

#include <algorithm>

#include "outrider/error.h"

namespace outrider::heads {

void ReadConfigKeys(ModelSource& head, google::protobuf::Message& keys) {
  google::protobuf::util::JsonParseOptions options;
  options.ignore_unknown_fields = true;
  const auto status =
      google::protobuf::util::JsonStringToMessage(head.ConfigJson(), &keys, options);
  if (!status.ok()) {
    throw Error(fmt::format("{}: {}", (head.Folder() / "config.json").string(),
                            std::string(status.message())));
  }
}

bool StoresOwnTable(const Checkpoint& tensors, const std::string& name, ModelSource& target,
                    Table table) {
  if (!tensors.Has(name)) return false;
  std::string theirs = "model.embed_tokens.weight";
  std::string if_tied = "lm_head.weight";
  if (table == Table::kOutputHead) std::swap(theirs, if_tied);
  const std::unique_ptr<Checkpoint> stored = target.OpenCheckpoint();
  // A tied target may keep its one table under either name.
  if (!stored->Has(theirs)) theirs = if_tied;
  if (!stored->Has(theirs)) return true;
  const StoredTensor ours = tensors.Get(name);
  const StoredTensor other = stored->Get(theirs);
  return ours.type != other.type || ours.shape != other.shape ||
         !std::ranges::equal(ours.bytes, other.bytes);
}

}  // namespace outrider::heads
