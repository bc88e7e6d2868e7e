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
  std::string_view theirs = "embed_tokens.weight";
  std::string_view if_tied = "lm_head.weight";
  if (table == Table::kOutputHead) std::swap(theirs, if_tied);
  const std::unique_ptr<Checkpoint> stored = target.OpenCheckpoint();
  const std::vector<std::string> names = stored->Names();
  // A multimodal target has a prefix of its own, and its multi-token head may have tables too.
  const auto find = [&](std::string_view ending) {
    return std::ranges::find_if(names, [&](const std::string& other) {
      return other.ends_with(ending) && !other.starts_with("mtp.");
    });
  };
  auto found = find(theirs);
  // A tied target may keep its one table under either name.
  if (found == names.end()) found = find(if_tied);
  if (found == names.end()) return true;
  const StoredTensor ours = tensors.Get(name);
  const StoredTensor other = stored->Get(*found);
  return ours.type != other.type || ours.shape != other.shape ||
         !std::ranges::equal(ours.bytes, other.bytes);
}

}  // namespace outrider::heads
