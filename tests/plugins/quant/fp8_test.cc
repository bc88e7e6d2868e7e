// E4M3, and FP8 checkpoints packed here. test_fp8.py has those that their own libraries packed.
#include <fmt/format.h>

#include <boost/test/unit_test.hpp>
#include <cmath>
#include <random>

#include "kernel_parts/float_formats.h"
#include "runtime/checkpoint/dummy_checkpoint.h"
#include "tests/plugins/quant/quant_rig.h"
#include "tests/runtime/device/each_device.h"
#include "tests/support/errors.h"

namespace outrider::test {
namespace {

// By the format's definition.
float E4m3Value(int code) {
  const int exponent = code >> 3 & 15;
  const float size = std::ldexp((exponent > 0 ? 8 : 0) + code % 8, std::max(exponent, 1) - 10);
  return code < 128 ? size : -size;
}

// Neither is a whole number of blocks.
constexpr int kFp8Outputs = 136;
constexpr int kFp8Inputs = 424;

struct Fp8Layout {
  int block_outputs = 128;
  int block_inputs = 128;
  std::string scale = "weight_scale_inv";
  DType scale_type = DType::kFloat32;
  // If absent, the numbers of blocks.
  std::optional<std::vector<int64_t>> scale_shape;
};

Fp8Layout ByRow(std::vector<int64_t> shape) {
  return {1, kFp8Inputs, "weight_scale", DType::kFloat32, shape};
}

Fp8Layout ByTensor(std::vector<int64_t> shape = {}, const std::string& scale = "weight_scale") {
  return {kFp8Outputs, kFp8Inputs, scale, DType::kFloat32, shape};
}

// Modules m.0.a, m.0.b and so on with every code but NaN, and the weights that those stand for.
class Fp8Stack {
 public:
  explicit Fp8Stack(const std::vector<Fp8Layout>& layouts) {
    for (const Fp8Layout& layout : layouts) Add(layout);
  }

  QuantRig Load(Device& device, const std::string& config,
                const std::string& options = QuantOptions("Checkpoint")) const {
    return {device, checkpoint, {options, stack_, {128}, config}};
  }

  void Check(Device& device, const std::string& config,
             const std::string& options = QuantOptions("Checkpoint")) const {
    CheckClose(config, Load(device, config, options).Weights(), weights_, Rounding(device));
  }

  // Of the first module.
  void CheckPart(Device& device, const std::string& config, const Cut& outputs,
                 const Cut& inputs) const {
    const int rows = kFp8Outputs - outputs.Stored(0);
    const int columns = kFp8Inputs - inputs.Stored(0);
    const QuantRig rig(
        device, checkpoint,
        {QuantOptions("Checkpoint"), {{{"m.0.a", rows, outputs}}, columns, inputs}, {128}, config});
    CheckClose(config, rig.Weights(), weights_.Block(outputs.before, rows, inputs.before, columns),
               Rounding(device));
  }

  // Adds or replaces a tensor of the first module, whose bytes are all the same.
  void Fill(const std::string& ending, DType type, const std::vector<int64_t>& shape, int byte) {
    const StoredTensor tensor = {.shape = shape};
    checkpoint.Add("m.0.a." + ending, type, shape,
                   std::vector(tensor.Elements() * SizeOf(type), static_cast<std::byte>(byte)));
  }

  MemoryCheckpoint checkpoint;

 private:
  static Tolerance Rounding(const Device& device) {
    return {2 * Precision(device.ActivationType()), device.Kind() == DeviceKind::kCpu ? 0 : 1e-6};
  }

  void Add(const Fp8Layout& layout) {
    const std::string name = fmt::format("m.0.{:c}", 'a' + static_cast<int>(stack_.modules.size()));
    stack_.modules.push_back({name, kFp8Outputs});
    const HostMatrix scales = AddScales(name + "." + layout.scale, layout);
    std::vector<std::byte> codes;
    for (int output = 0; output < kFp8Outputs; ++output) {
      std::vector<float> row(kFp8Inputs);
      for (int input = 0; input < kFp8Inputs; ++input) {
        const int code = static_cast<int>(random_() % 127 + random_() % 2 * 128);
        codes.push_back(static_cast<std::byte>(code));
        row[input] =
            E4m3Value(code) * scales[output / layout.block_outputs][input / layout.block_inputs];
      }
      weights_.AddRow(row);
    }
    checkpoint.Add(name + ".weight", DType::kFloat8, {kFp8Outputs, kFp8Inputs}, codes);
  }

  HostMatrix AddScales(const std::string& name, const Fp8Layout& layout) {
    HostMatrix scales(CeilDiv(kFp8Outputs, layout.block_outputs),
                      CeilDiv(kFp8Inputs, layout.block_inputs));
    std::vector<std::byte> bytes;
    if (SizeOf(layout.scale_type) == 1) {
      for (float& scale : scales.values) {
        bytes.push_back(static_cast<std::byte>(115 + random_() % 5));
        scale = std::ldexp(1.0F, std::to_integer<int>(bytes.back()) - 127);
      }
    } else {
      std::uniform_real_distribution<float> draw(0.001F, 0.004F);
      for (float& scale : scales.values) scale = RoundTo(layout.scale_type, draw(random_));
      bytes = Encode(layout.scale_type, scales.values);
    }
    checkpoint.Add(name, layout.scale_type,
                   layout.scale_shape.value_or(std::vector<int64_t>{scales.rows, scales.columns}),
                   bytes);
    return scales;
  }

  std::mt19937 random_{1};
  WeightStack stack_ = {{}, kFp8Inputs};
  HostMatrix weights_;
};

// In these, a key in `more` wins over the same key before it.
std::string BlockFp8(const std::string& more = "") {
  return R"({"quant_method": "fp8", "fmt": "e4m3", "activation_scheme": "dynamic",
             "weight_block_size": [128, 128])" +
         more + "}";
}

std::string TensorFp8() { return R"({"quant_method": "fp8", "activation_scheme": "static"})"; }

std::string CompressedFp8(const std::string& more_weights = "", const std::string& more_group = "",
                          const std::string& more = "") {
  return fmt::format(R"({{"quant_method": "compressed-tensors", "format": "float-quantized",
      "config_groups": {{"group_0": {{"targets": ["Linear"],
        "input_activations": {{"num_bits": 8, "type": "float", "dynamic": true}},
        "weights": {{"num_bits": 8, "type": "float", "strategy": "channel"{}}}{}}}}}{}}})",
                     more_weights, more_group, more);
}

std::string ModelOpt(const std::string& algorithm, const std::string& more = "") {
  return fmt::format(R"({{"quant_method": "modelopt", "quant_algo": "{}"{}}})", algorithm, more);
}

std::vector<std::pair<std::string, Fp8Layout>> EveryFp8Layout() {
  std::vector<std::pair<std::string, Fp8Layout>> layouts = {
      {BlockFp8(R"(, "weight_block_size": [1, 128])"), {1, 128}},
      {TensorFp8(), ByTensor()},
      {TensorFp8(), ByTensor({1, 1}, "weight_scale_inv")},
      {CompressedFp8(), ByRow({kFp8Outputs, 1})},
      {CompressedFp8(R"(, "strategy": "tensor")"), ByTensor({1})},
      {CompressedFp8(R"(, "strategy": "block", "block_structure": [48, 128])"),
       {48, 128, "weight_scale"}},
      {CompressedFp8(R"(, "strategy": "group", "group_size": 128)",
                     R"(, "input_activations": null, "format": "naive-quantized")"),
       {1, 128, "weight_scale"}},
      {ModelOpt("FP8"), ByTensor()},
      {ModelOpt("W8A16_FP8"), ByTensor()},
      {ModelOpt("FP8_PER_CHANNEL_PER_TOKEN"), ByRow({kFp8Outputs})},
      {ModelOpt("fp8_pb_wo"), {128, 128, "weight_scale", DType::kFloat32, {{2, 1, 4, 1}}}},
      {ModelOpt("FP8_BLOCK_SCALES"), {}},
      {R"({"producer": {"name": "modelopt"}, "quantization": {"quant_algo": "FP8"}})", ByTensor()}};
  for (const DType type :
       {DType::kFloat32, DType::kBFloat16, DType::kFloat16, DType::kExponent8, DType::kUInt8}) {
    layouts.emplace_back(BlockFp8(), Fp8Layout{.scale_type = type});
  }
  return layouts;
}

BOOST_AUTO_TEST_SUITE(fp8)

BOOST_AUTO_TEST_CASE(EveryCodeConvertsAndEveryValueRoundsToTheNearest) {
  for (int code = 0; code < 256; ++code) {
    BOOST_TEST_INFO_SCOPE(code);
    const float value = E4m3Value(code);
    if (code % 128 == 127) {
      BOOST_TEST(std::isnan(FromE4m3(code)));
      for (const float large : {value, 1e30F * value, INFINITY * value})
        BOOST_TEST(ToE4m3(large) == code - 1);
      continue;
    }
    BOOST_TEST(FromE4m3(code) == value);
    BOOST_TEST(ToE4m3(value) == code);
    if (code % 128 == 126) continue;
    const float tie = (value + E4m3Value(code + 1)) / 2;
    BOOST_TEST(ToE4m3(std::nextafter(tie, value)) == code);
    BOOST_TEST(ToE4m3(tie) == code + code % 2);
    BOOST_TEST(ToE4m3(std::nextafter(tie, 2 * tie)) == code + 1);
  }
  BOOST_TEST(FromE4m3(0x7E) == 448);
  BOOST_TEST(ToE4m3(1e-42F) == 0);
  BOOST_TEST(std::isnan(FromE4m3(ToE4m3(NAN))));
}

DEVICE_TEST_CASE(EveryFp8LayoutGivesItsWeightsAndARanksPart) {
  for (const auto& [config, layout] : EveryFp8Layout()) {
    // Each has scales of its own, and the second begins inside a block of the stack.
    const Fp8Stack stack({layout, layout});
    stack.Check(device, config);
    stack.CheckPart(device, config, {112, 0}, {});
    stack.CheckPart(device, config, {40, 16}, {128, 40});
    stack.CheckPart(device, config, {}, {256, 0});
  }
  const Fp8Stack oblong({Fp8Layout{64, 256}});
  oblong.Check(device, BlockFp8(R"(, "weight_block_size": [64, 256])"));
  // Whole runs of outputs, which then share their scales.
  oblong.CheckPart(device, BlockFp8(R"(, "weight_block_size": [64, 256])"), {16, 8}, {});
  Fp8Stack({Fp8Layout{64, 384}}).Check(device, BlockFp8(R"(, "weight_block_size": [64, 384])"));
}

DEVICE_TEST_CASE(MixedPrecisionGivesEachModuleItsOwnAlgorithm) {
  Fp8Stack({ByTensor(), {128, 128, "weight_scale"}, ByRow({kFp8Outputs})})
      .Check(device, ModelOpt("MIXED_PRECISION", R"(, "quantized_layers": {
          "m.0.a": {"quant_algo": "FP8"}, "m.0.b": {"quant_algo": "FP8_PB_WO"},
          "m.0.c": {"quant_algo": "FP8_PER_CHANNEL_PER_TOKEN"}})"));
}

// Only a GPU that multiplies in FP8 can tell the two apart.
DEVICE_TEST_CASE(ActivationsStayUnroundedUnlessTheCheckpointAsks) {
  const Fp8Stack stack({ByTensor()});
  const HostMatrix in = RandomMatrix(5, kFp8Inputs, {7, 0, 1}).RoundedTo(device.ActivationType());
  const auto apply = [&](const std::string& config, const std::string& options = "") {
    return stack.Load(device, config, options.empty() ? QuantOptions("Checkpoint") : options)
        .Apply(in);
  };
  const HostMatrix unrounded = apply(TensorFp8(), QuantOptions("Fp8", "weights_only: true"));
  for (const std::string& config :
       {ModelOpt("W8A16_FP8"), CompressedFp8("", R"(, "input_activations": null)")}) {
    CheckIdentical(config, apply(config), unrounded);
  }
  for (const std::string& config : {ModelOpt("FP8"), CompressedFp8()}) {
    CheckIdentical(config, apply(config), apply(TensorFp8()));
  }
}

DEVICE_TEST_CASE(ListsOfUnquantizedModulesGuideThePlanAndTensorsTheLoad) {
  const Fp8Stack stack({Fp8Layout()});
  const auto bytes = [&](const std::string& config) {
    stack.Check(device, config);
    return stack.Load(device, config).needs.weight_bytes;
  };
  const size_t quantized = bytes(BlockFp8(R"(, "ignored_layers": ["m.1", "m.0.ab", "0.b*"])"));
  for (const char* entry : {"m.0.a", "a", "m.0", "m.0.", "m.*", "*0.a*", "re:.*a$"}) {
    BOOST_TEST_INFO_SCOPE(entry);
    BOOST_TEST(bytes(BlockFp8(fmt::format(R"(, "modules_to_not_convert": ["{}"])", entry))) >
               quantized);
  }
  BOOST_TEST(bytes(BlockFp8(R"(, "ignored_layers": ["a"])")) > quantized);
  BOOST_TEST(bytes(ModelOpt("FP8_PB_WO", R"(, "exclude_modules": ["m.0*"])")) > quantized);
}

DEVICE_TEST_CASE(ScalesOfInputsAndOfTheKvCacheChangeNothing) {
  Fp8Stack stack({ByTensor()});
  for (const char* ending : {"input_scale", "activation_scale", "k_scale", "v_scale"})
    stack.Fill(ending, DType::kFloat32, {}, 0x3C);
  stack.Fill("weight_zero_point", DType::kFloat8, {1}, 0);
  stack.Check(device, ModelOpt("FP8", R"(, "kv_cache_quant_algo": "FP8")"));
  stack.Check(device, CompressedFp8("", "", R"(, "kv_cache_scheme": {"num_bits": 8})"));
}

DEVICE_TEST_CASE(ACheckpointMayQuantizeOnlyItsKvCache) {
  MemoryCheckpoint checkpoint;
  const HostMatrix weights = RandomMatrix(8, 32, {7, 0, 1}).RoundedTo(device.ActivationType());
  checkpoint.AddFloats("k_proj.weight", DType::kFloat32, weights);
  checkpoint.AddFloats("k_proj.k_scale", DType::kFloat32, HostMatrix(1, 1, 0.5F));
  for (const char* config :
       {R"({"quant_method": "modelopt", "quant_algo": null, "kv_cache_quant_algo": "FP8"})",
        R"({"quant_method": "compressed-tensors", "kv_cache_scheme": {"num_bits": 8}})",
        R"({"quant_method": "compressed-tensors", "config_groups": {"0": {
            "targets": ["LlamaAttention"], "input_activations": {"num_bits": 8}}}})"}) {
    const QuantRig rig(device, checkpoint,
                       {QuantOptions("Checkpoint"), {{{"k_proj", 8}}, 32}, {128}, config});
    CheckClose(config, rig.Weights(), weights, {});
  }
}

DEVICE_TEST_CASE(AMethodMustNameItsCheckpointAsInVllm) {
  const Fp8Stack stack({ByTensor()});
  const auto named = [](const char* method) {
    return QuantOptions("Checkpoint", fmt::format("method: '{}'", method));
  };
  stack.Check(device, TensorFp8(), QuantOptions("Fp8"));
  stack.Check(device, CompressedFp8(), named("compressed-tensors"));
  for (const std::string& options :
       {QuantOptions("Fp8"), named("modelopt"), named("compressed-tensors")}) {
    stack.Check(device, ModelOpt("FP8"), options);
  }
  CheckError([&] { stack.Load(device, CompressedFp8(), QuantOptions("Fp8")); },
             {"with compressed-tensors, not fp8"});
  CheckError([&] { stack.Load(device, TensorFp8(), named("modelopt")); },
             {"with fp8, not modelopt"});
  CheckError([&] { stack.Load(device, TensorFp8(), QuantOptions("Int8")); },
             {"already quantized with fp8"});
}

DEVICE_TEST_CASE(DummyWeightsArePlannedAndLoadedAsTheConfigSays) {
  const auto dummy = MakeDummyCheckpoint(DType::kBFloat16, /*seed=*/0);
  const auto load = [&](const std::string& options, const std::string& config) {
    return QuantRig(device, *dummy, {options, {{{"a", 40}}, 256}, {128}, config});
  };
  const QuantRig stored = load(QuantOptions("Checkpoint"), BlockFp8());
  const QuantRig at_load = load(QuantOptions("Fp8", "group_size: 128"), "");
  CheckIdentical("weights", stored.Weights(), at_load.Weights());
  BOOST_TEST(stored.needs.weight_bytes == at_load.needs.weight_bytes);
}

DEVICE_TEST_CASE(OtherFloatFormatsAreRefusedByName) {
  const std::pair<std::string, std::string_view> cases[] = {
      {BlockFp8(R"(, "fmt": "e5m2")"), "e5m2"},
      {BlockFp8(R"(, "fmt": "float8_e4m3fnuz")"), "fnuz"},
      {BlockFp8(R"(, "activation_scheme": "other")"), "activation_scheme"},
      {BlockFp8(R"(, "weight_block_size": [1, 32])"), "[1,32]"},
      {BlockFp8(R"(, "weight_block_size": [0, 128])"), "[0,128]"},
      {BlockFp8(R"(, "weight_block_size": 128)"), "weight_block_size is 128"},
      {R"({"quant_method": "mxfp8"})", "mxfp8"},
      {CompressedFp8(R"(, "num_bits": 4)", R"(, "format": "nvfp4-pack-quantized")"), "only 16"},
      {CompressedFp8(R"(, "num_bits": 4)", R"(, "format": "mxfp4-pack-quantized")"), "only 32"},
      {CompressedFp8(R"(, "num_bits": 4)"), "nvfp4-pack-quantized"},
      {CompressedFp8(R"(, "num_bits": 6)"), "num_bits is 6"},
      {CompressedFp8(R"(, "strategy": "group", "group_size": 32)"), "group_size is 32"},
      {CompressedFp8(R"(, "strategy": "block")"), "block_structure is absent"},
      {CompressedFp8(R"(, "symmetric": false)"), "symmetric"},
      {CompressedFp8("", R"(, "input_activations": {"num_bits": 8, "type": "int"})"),
       R"(input_activations.type is "int")"},
      {ModelOpt("NVFP4", R"(, "group_size": 32)"), "group_size is 32"},
      {ModelOpt("MXFP8"), "MXFP8"},
      {ModelOpt("W8A8_SQ_PER_CHANNEL"), "W8A8_SQ_PER_CHANNEL"},
      {ModelOpt("MIXED_PRECISION"), "quantized_layers"},
      {ModelOpt("MIXED_PRECISION", R"(, "quantized_layers": {"z": {"quant_algo": "NVFP4_AWQ"}})"),
       R"(z.quant_algo is "NVFP4_AWQ")"},
  };
  const Fp8Stack stack({Fp8Layout()});
  for (const auto& refusal : cases) {
    CheckError([&] { stack.Load(device, refusal.first); }, {refusal.second, "quantization_config"});
  }
}

DEVICE_TEST_CASE(WrongFp8TensorsAreRefusedByName) {
  const auto check = [&](const std::string& ending, DType type, const std::vector<int64_t>& shape,
                         int byte, std::string_view cause) {
    Fp8Stack stack({Fp8Layout()});
    stack.Fill(ending, type, shape, byte);
    CheckError([&] { stack.Load(device, BlockFp8()); }, {"m.0.a." + ending, cause});
  };
  check("weight", DType::kFloat8, {kFp8Outputs, kFp8Inputs}, 0x7F, "holds NaN");
  check("weight", DType::kFloat8, {kFp8Outputs, kFp8Inputs}, 0xFF, "holds NaN");
  check("weight", DType::kOther, {kFp8Outputs, kFp8Inputs}, 0, "E5M2");
  check("weight", DType::kFloat8, {kFp8Inputs, kFp8Outputs}, 0, "[136, 424]");
  check("weight_scale_inv", DType::kFloat32, {2, 4}, 0xFF, "holds NaN");
  check("weight_scale_inv", DType::kExponent8, {2, 4}, 0xFF, "holds NaN");
  check("weight_scale_inv", DType::kFloat32, {4, 2}, 0, "[2, 4]");
  check("weight_scale_inv", DType::kFloat32, {}, 0, "[2, 4]");
  check("weight_scale_inv", DType::kInt32, {2, 4}, 0, "type");
  check("weight_scale", DType::kFloat32, {2, 4}, 0, "not supported");
  check("weight_scale_2", DType::kFloat32, {}, 0, "not supported");
  check("pre_quant_scale", DType::kFloat32, {kFp8Inputs}, 0, "not supported");
  check("weight_zero_point", DType::kFloat8, {2, 4}, 1, "not all zero");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
