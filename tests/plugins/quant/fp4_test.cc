// MXFP4 and NVFP4 as each library stores them.
#include <fmt/core.h>

#include <boost/test/unit_test.hpp>
#include <cmath>

#include "tests/plugins/quant/quant_rig.h"
#include "tests/runtime/device/each_device.h"
#include "tests/support/errors.h"

namespace outrider::test {
namespace {

struct Fp4Form {
  const char* config;
  const char* codes;
  const char* scales;
  int group;
  // Empty for MXFP4. Then, what it holds for a factor of 2^-8.
  std::string_view global_scale;
  float stored_global = 0;
};

constexpr Fp4Form kFp4Forms[] = {
    {R"({"quant_method": "mxfp4"})", "weight_blocks", "weight_scales", 32},
    {R"({"quant_method": "compressed-tensors", "format": "mxfp4-pack-quantized", "config_groups":
       {"a": {"targets": ["Linear"], "weights": {"type": "float", "num_bits": 4, "group_size": 32}}}})",
     "weight_packed", "weight_scale", 32},
    {R"({"quant_method": "compressed-tensors", "format": "nvfp4-pack-quantized", "config_groups":
       {"a": {"targets": ["Linear"], "weights": {"type": "float", "num_bits": 4, "group_size": 16},
              "input_activations": {"type": "float", "num_bits": 4, "dynamic": "local"}}}})",
     "weight_packed", "weight_scale", 16, "weight_global_scale", 256},
    {R"({"quant_method": "modelopt", "quant_algo": "NVFP4", "group_size": 16})", "weight",
     "weight_scale", 16, "weight_scale_2", 1.0F / 256}};

// Two modules that part in the middle of a strip. Every weight is exact in 16 bits.
struct Fp4Modules {
  Fp4Modules(const Fp4Form& the_form, int inputs) : form(the_form), weights(0, inputs) {
    Add("m.experts.a", 24, 1);
    Add("m.experts.b", 48, 2);
  }

  // NVFP4's weights are `times` as large as its form says.
  void Add(const std::string& module, int outputs, float times) {
    constexpr float kSizes[] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};
    const bool is_mx = form.global_scale.empty();
    const int inputs = weights.columns;
    std::vector<std::byte> codes;
    std::vector<std::byte> scales;
    for (int output = 0; output < outputs; ++output) {
      std::vector<float> row;
      float scale = 0;
      for (int input = 0; input < inputs; ++input) {
        const uint64_t bits = RandomBits(weights.rows, input);
        if (input % form.group == 0) {
          const auto stored =
              static_cast<uint8_t>(is_mx ? 118 + bits / 16 % 13 : 0x30 + bits / 16 % 64);
          scales.push_back(std::byte{stored});
          scale = is_mx ? std::ldexp(1.0F, stored - 127) : FromE4m3(stored) * times / 256;
        }
        if (input % 2 == 0) codes.emplace_back();
        codes.back() |= static_cast<std::byte>(bits % 16 << input % 2 * 4);
        row.push_back(kSizes[bits % 8] * (bits % 16 < 8 ? scale : -scale));
      }
      weights.AddRow(row);
    }
    const bool in_blocks = std::string_view(form.codes) == "weight_blocks";
    checkpoint.Add(module + "." + form.codes, DType::kUInt8,
                   in_blocks ? std::vector<int64_t>{outputs, inputs / 32, 16}
                             : std::vector<int64_t>{outputs, inputs / 2},
                   codes);
    checkpoint.Add(module + "." + form.scales, is_mx ? DType::kUInt8 : DType::kFloat8,
                   {outputs, inputs / form.group}, scales);
    if (is_mx) return;
    SetGlobalScale(
        module, form.stored_global < 1 ? form.stored_global * times : form.stored_global / times);
  }

  void SetGlobalScale(const std::string& module, float value) {
    checkpoint.Add(fmt::format("{}.{}", module, form.global_scale), DType::kFloat32, {},
                   std::as_bytes(std::span(&value, 1)));
  }

  QuantRig Load(Device& device, const WeightStack& stack) const {
    return {device, checkpoint, {QuantOptions("Checkpoint"), stack, {512}, form.config}};
  }
  QuantRig Load(Device& device) const {
    return Load(device, {{{"m.experts.a", 24}, {"m.experts.b", 48}}, weights.columns});
  }

  Fp4Form form;
  HostMatrix weights;
  MemoryCheckpoint checkpoint;
};

BOOST_AUTO_TEST_SUITE(fp4)

DEVICE_TEST_CASE(EveryFormGivesItsVeryWeights) {
  for (const Fp4Form& form : kFp4Forms) {
    for (const int inputs : {32, 96, 448}) {
      BOOST_TEST_INFO_SCOPE(form.config << " with " << inputs << " inputs");
      const Fp4Modules modules(form, inputs);
      CheckClose("weights", modules.Load(device).Weights(), modules.weights, {});
    }
    const Fp4Modules modules(form, 448);
    CheckClose("a rank's part",
               modules.Load(device, {{{"m.experts.b", 16, {24, 8}}}, 192, {192, 64}}).Weights(),
               modules.weights.Block(48, 16, 192, 192), {});
  }
}

DEVICE_TEST_CASE(ARowHasTheSameBitsInAnyBatch) {
  for (const Fp4Form& form : {kFp4Forms[0], kFp4Forms[3]}) {
    const QuantRig rig = Fp4Modules(form, 2880).Load(device);
    const HostMatrix in = RandomMatrix(512, 2880, {7, 0, 0.05F}).RoundedTo(device.ActivationType());
    const HostMatrix whole = rig.Apply(in);
    for (const int rows : {1, 8, 24, 64, 128})
      CheckIdentical("fewer rows", rig.Apply(in.Rows(5, rows)), whole.Rows(5, rows));
  }
}

DEVICE_TEST_CASE(DamagedScalesAreRefusedByName) {
  for (const Fp4Form& form : kFp4Forms) {
    Fp4Modules modules(form, 96);
    const std::string name = std::string("m.experts.b.") + form.scales;
    const StoredTensor scales = modules.checkpoint.Get(name);
    std::vector<std::byte> bytes(scales.bytes.begin(), scales.bytes.end());
    bytes.back() = std::byte{0xFF};
    modules.checkpoint.Add(name, scales.type, scales.shape, bytes);
    CheckError([&] { modules.Load(device); }, {name, "not finite"});
    modules.checkpoint.Add(name, scales.type, {scales.shape[1], scales.shape[0]}, bytes);
    CheckError([&] { modules.Load(device); }, {name, "has the shape"});
    if (form.global_scale.empty()) continue;
    modules.SetGlobalScale("m.experts.a", 0);
    CheckError([&] { modules.Load(device); },
               {"m.experts.a.weight_", "one positive finite number"});
  }
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
