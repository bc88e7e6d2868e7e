#include "runtime/checkpoint/safetensors_index.h"

#include "runtime/checkpoint/files.h"
#include "runtime/checkpoint/json_field.h"
#include "runtime/checkpoint/json_file.h"

namespace outrider {

SafetensorsIndex ReadSafetensorsIndex(const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / kSafetensorsIndexFile;
  const boost::json::value document = ReadJsonObject(file);
  const JsonField weight_map = JsonField(document, file)["weight_map"];
  SafetensorsIndex index;
  for (const std::string_view tensor : weight_map.Keys()) {
    const std::string_view shard = weight_map[tensor].String();
    if (!StaysInsideFolder(shard) || !shard.ends_with(".safetensors")) {
      weight_map[tensor].FailExpecting("a .safetensors file inside the model's folder");
    }
    index.shards.emplace(shard);
    index.shard_of_tensor.emplace(tensor, shard);
  }
  if (index.shards.empty()) weight_map.Fail("names no tensor");
  return index;
}

}  // namespace outrider
