// Tensors that only a plugin knows of do not stop the start.
#include <boost/test/unit_test.hpp>

#include "runtime/checkpoint/weights.h"
#include "runtime/library/module_owner.h"
#include "runtime/library/tensor_log.h"
#include "runtime/network/dense_loader.h"
#include "tests/support/errors.h"
#include "tests/support/loaded_model.h"
#include "tests/support/temp_dir.h"

namespace outrider::test {
namespace {

// A tiny model, with a second shard that holds two more tensors.
struct WithExtraTensors {
  void Write(const std::string& first, const std::string& second) const {
    const std::filesystem::path model = TINY_MODEL;
    std::filesystem::copy(model / "config.json", folder.Path());
    std::filesystem::copy(model / "model.safetensors", folder.Path() / "a.safetensors");
    const std::string header =
        R"({")" + first + R"(": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}, ")" +
        second + R"(": {"dtype": "U8", "shape": [1], "data_offsets": [1, 2]}})";
    const uint64_t size = header.size();
    folder.Write("b.safetensors",
                 std::string(reinterpret_cast<const char*>(&size), sizeof(size)) + header + "xy");
    folder.Write("model.safetensors.index.json",
                 R"({"weight_map": {"model.norm.weight": "a.safetensors", ")" + first +
                     R"(": "b.safetensors"}})");
  }

  TempDir folder;
  std::unique_ptr<Device> device = DeviceSpec().Open({});
};

BOOST_FIXTURE_TEST_SUITE(plugin_tensors, WithExtraTensors)

BOOST_AUTO_TEST_CASE(AProposerMayKeepItsHeadsInTheTargetsFiles) {
  Write("medusa.0.weight", "medusa.1.weight");
  ModelLibrary models({}, {});
  ModelConfig config = ModelAt(folder.Path(), ModelConfig::SAFETENSORS);
  const auto target = models.Open(config).Load(*device, {{4, 4, 1, 16}, 2});

  config.set_tensor_parallel_size(1);
  const auto checkpoint = models.Open(config).OpenCheckpoint();
  checkpoint->Get("model.norm.weight");
  CheckError([&] { models.RequireTensorsRead(); }, {"medusa.0.weight, medusa.1.weight"});
  checkpoint->Get("medusa.0.weight");
  BOOST_CHECK_NO_THROW(models.RequireTensorsRead());
}

BOOST_AUTO_TEST_CASE(AQuantizerMayPassOverTensorsOfItsModulesButForTheBias) {
  const std::string module = "model.layers.0.mlp.up_proj";
  const std::vector<std::string> extras = {module + ".input_scale", module + ".bias"};
  Write(extras[0], extras[1]);
  const TensorLog log;
  const auto checkpoint = log.Watch(OpenWeights(folder.Path()));
  ModuleOwner quantizer(std::make_unique<DenseLoader>(device->Ops(), LinearUse{4}), "dense");
  quantizer.Load({*checkpoint, {{{module, 64}}, 64}});
  BOOST_TEST(log.Unread(extras) == std::vector{extras[1]});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
