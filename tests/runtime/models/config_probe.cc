// config_probe FOLDER...: prints a line of JSON for each, with what its config files say.
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <iostream>

#include "runtime/checkpoint/model_config.h"
#include "runtime/models/model_blueprint.h"

namespace {

template <typename T>
boost::json::array List(const std::vector<T>& items) {
  return boost::json::array(items.begin(), items.end());
}

boost::json::object Describe(const std::filesystem::path& folder) {
  const outrider::nn::Blueprint blueprint = outrider::ReadModelBlueprint(folder, "", {});
  const outrider::ModelShape& shape = blueprint.summary;
  boost::json::array caches;
  for (const outrider::AttentionShape& cache : blueprint.caches) {
    caches.push_back({List(cache.windows), List(cache.rope.frequencies), cache.Scale()});
  }
  return {{"architecture", shape.architecture},
          {"vocabulary", shape.vocabulary},
          {"hidden", shape.hidden},
          {"intermediate", shape.intermediate},
          {"context", shape.context},
          {"heads", shape.attention.heads},
          {"kv_heads", shape.attention.kv_heads},
          {"head_dim", shape.attention.head_dim},
          {"windows", List(shape.attention.windows)},
          {"frequencies", List(shape.attention.rope.frequencies)},
          {"scale", shape.attention.rope.scale},
          {"norm_epsilon", shape.norm_epsilon},
          {"tied_embedding", shape.tied_embedding},
          {"qkv_bias", shape.qkv_bias},
          {"output_bias", shape.output_bias},
          {"mlp_bias", shape.mlp_bias},
          {"qk_norm", shape.qk_norm},
          {"caches", caches},
          {"end_tokens", List(outrider::ReadEndTokens(folder))}};
}

}  // namespace

int main(int argc, char** argv) try {
  for (int i = 1; i < argc; ++i) std::cout << boost::json::serialize(Describe(argv[i])) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
