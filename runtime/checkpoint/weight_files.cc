#include "runtime/checkpoint/weight_files.h"

#include <fmt/core.h>

#include "runtime/checkpoint/files.h"
#include "runtime/checkpoint/json_field.h"
#include "runtime/checkpoint/json_file.h"

namespace outrider {

ShardIndex ReadShardIndex(const std::filesystem::path& folder, const WeightFiles& files) {
  const std::filesystem::path file = folder / files.index;
  const boost::json::value document = ReadJsonObject(file);
  const JsonField weight_map = JsonField(document, file)["weight_map"];
  ShardIndex index;
  for (const std::string_view tensor : weight_map.Keys()) {
    const std::string_view shard = weight_map[tensor].String();
    if (!StaysInsideFolder(shard) || !shard.ends_with(files.shard_extension)) {
      weight_map[tensor].FailExpecting(
          fmt::format("a {} file inside the model's folder", files.shard_extension));
    }
    index.shards.emplace(shard);
    index.shard_of_tensor.emplace(tensor, shard);
  }
  if (index.shards.empty()) weight_map.Fail("names no tensor");
  return index;
}

}  // namespace outrider
