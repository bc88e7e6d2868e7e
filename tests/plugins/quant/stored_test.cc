// The readers of ready-made checkpoints, on tensors packed here. test_checkpoints.py has those that
// the formats' own libraries packed.
#include <fmt/format.h>

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <boost/test/unit_test.hpp>
#include <random>

#include "runtime/checkpoint/dummy_checkpoint.h"
#include "tests/plugins/quant/quant_rig.h"
#include "tests/runtime/device/each_device.h"
#include "tests/support/errors.h"
#include "tests/support/mutations.h"

namespace outrider::test {
namespace {

enum class Format { kAwq, kGptq, kGptqV2, kWords, kBytes, kFloats };

struct Spec {
  Format format;
  int bits = 4;
  int group_size = 32;
  bool has_zeros = true;
  bool act_order = false;
};

constexpr int kInputs = 288;
constexpr int kOutputs = 24;

template <typename T>
void AddIntegers(MemoryCheckpoint& checkpoint, const std::string& name, std::vector<int64_t> shape,
                 const std::vector<T>& values) {
  checkpoint.Add(name, sizeof(T) == 1 ? DType::kInt8 : DType::kInt32, std::move(shape),
                 std::as_bytes(std::span(values)));
}

HostMatrix Transposed(const HostMatrix& matrix) {
  HostMatrix result(matrix.columns, matrix.rows);
  for (int i = 0; i < matrix.rows; ++i) {
    for (int j = 0; j < matrix.columns; ++j) result[j][i] = matrix[i][j];
  }
  return result;
}

// Modules a, b and so on, with random codes, and the weights that those stand for.
class Stack {
 public:
  explicit Stack(const std::vector<Spec>& specs) {
    for (const Spec& spec : specs) Add(spec);
  }

  QuantRig Load(Device& device, const std::string& config) const {
    return {device, checkpoint, {QuantOptions("Checkpoint"), stack_, {128}, config}};
  }

  void Check(Device& device, const std::string& config) const {
    CheckClose(config, Load(device, config).Weights(), weights_,
               {Precision(device.ActivationType()), 0});
  }

  // Of the first module.
  void CheckPart(Device& device, const std::string& config, const Cut& outputs,
                 const Cut& inputs) const {
    const int rows = kOutputs - outputs.Stored(0);
    const int columns = kInputs - inputs.Stored(0);
    const QuantRig rig(
        device, checkpoint,
        {QuantOptions("Checkpoint"), {{{"a", rows, outputs}}, columns, inputs}, {128}, config});
    CheckClose(config, rig.Weights(), weights_.Block(outputs.before, rows, inputs.before, columns),
               {Precision(device.ActivationType()), 0});
  }

  MemoryCheckpoint checkpoint;

 private:
  // Unsigned integers as [output][input] and [output][group].
  struct Values {
    HostMatrix codes, zeros, scales;
    std::vector<int32_t> groups;
  };

  void Add(const Spec& spec) {
    const std::string name(1, static_cast<char>('a' + stack_.modules.size()));
    stack_.modules.push_back({name, kOutputs});
    const Values values = Draw(spec);
    const bool is_gptq = spec.format == Format::kGptq || spec.format == Format::kGptqV2;
    if (spec.format == Format::kFloats) {
      checkpoint.AddFloats(name + ".weight", DType::kFloat16,
                           weights_.Rows(weights_.rows - kOutputs, kOutputs));
    } else if (is_gptq || spec.format == Format::kAwq) {
      AddWords(name + ".qweight", is_gptq ? values.codes : Transposed(values.codes), spec, is_gptq);
      const uint32_t ones = spec.bits == 4 ? 0x11111111 : 0x01010101;
      AddWords(name + ".qzeros", Transposed(values.zeros), spec, false,
               spec.format == Format::kGptq ? ones : 0);
      checkpoint.AddFloats(name + ".scales", DType::kFloat16, Transposed(values.scales));
    } else {
      AddCompressed(name, spec, values);
    }
    if (is_gptq || spec.act_order) {
      AddIntegers(checkpoint, name + (is_gptq ? ".g_idx" : ".weight_g_idx"), {kInputs},
                  values.groups);
    }
  }

  Values Draw(const Spec& spec) {
    const int size = spec.group_size == -1 ? kInputs : spec.group_size;
    const int levels = 1 << spec.bits;
    const HostMatrix by_group(kOutputs, CeilDiv(kInputs, size));
    Values values = {HostMatrix(kOutputs, kInputs), by_group, by_group};
    for (int input = 0; input < kInputs; ++input) values.groups.push_back(input / size);
    if (spec.act_order) std::ranges::shuffle(values.groups, random_);
    for (float& code : values.codes.values) code = random_() % levels;
    for (float& zero : values.zeros.values)
      zero = spec.has_zeros ? random_() % levels : levels >> 1;
    for (float& scale : values.scales.values) scale = (1 + random_() % 7) * 0x1p-9F;
    for (int output = 0; output < kOutputs; ++output) {
      std::vector<float> row(kInputs);
      for (int input = 0; input < kInputs; ++input) {
        const int group = values.groups[input];
        row[input] = (values.codes[output][input] - values.zeros[output][group]) *
                     values.scales[output][group];
      }
      weights_.AddRow(row);
    }
    return values;
  }

  void AddCompressed(const std::string& name, const Spec& spec, const Values& values) {
    checkpoint.AddFloats(name + ".weight_scale", DType::kBFloat16, values.scales);
    if (spec.has_zeros) AddWords(name + ".weight_zero_point", Transposed(values.zeros), spec, true);
    if (spec.format == Format::kWords)
      return AddWords(name + ".weight_packed", values.codes, spec, false);
    std::vector<int8_t> bytes(values.codes.values.size());
    std::ranges::transform(values.codes.values, bytes.begin(),
                           [](float code) { return code - 128; });
    AddIntegers(checkpoint, name + ".weight", {kOutputs, kInputs}, bytes);
  }

  // Packs each row into words, and subtracts `less` from each word.
  void AddWords(const std::string& name, const HostMatrix& values, const Spec& spec, bool transpose,
                uint32_t less = 0) {
    constexpr int kAwqOrder[] = {0, 2, 4, 6, 1, 3, 5, 7};
    const int per_word = 32 / spec.bits;
    const int columns = values.columns / per_word;
    std::vector<uint32_t> words(values.values.size() / per_word);
    for (int row = 0; row < values.rows; ++row) {
      for (int column = 0; column < columns; ++column) {
        uint32_t& word = words[transpose ? column * values.rows + row : row * columns + column];
        for (int i = 0; i < per_word; ++i) {
          const int from = column * per_word + (spec.format == Format::kAwq ? kAwqOrder[i] : i);
          word |= static_cast<uint32_t>(values[row][from]) << (i * spec.bits);
        }
        word -= less;
      }
    }
    AddIntegers(checkpoint, name,
                {transpose ? columns : values.rows, transpose ? values.rows : columns}, words);
  }

  std::mt19937 random_{1};
  WeightStack stack_ = {{}, kInputs};
  HostMatrix weights_;
};

// In these, a key in `more` wins over the same key before it.
std::string Awq(const std::string& more = "") {
  return R"({"quant_method": "awq", "bits": 4, "group_size": 32)" + more + "}";
}

std::string Gptq(const std::string& more = "") {
  return R"({"quant_method": "gptq", "bits": 4, "group_size": 32)" + more + "}";
}

std::string Compressed(const std::string& more_weights = "", const std::string& more = "",
                       const std::string& more_group = "") {
  return fmt::format(R"({{"quant_method": "compressed-tensors", "format": "pack-quantized",
      "config_groups": {{"group_0": {{"targets": ["Linear"], "weights": {{
        "num_bits": 4, "type": "int", "strategy": "group", "group_size": 32{}}}{}}}}}{}}})",
                     more_weights, more_group, more);
}

std::string ConfigOf(const Spec& spec) {
  if (spec.format == Format::kWords || spec.format == Format::kBytes) {
    return Compressed(
        fmt::format(
            R"(, "num_bits": {}, "group_size": {}, "strategy": "{}", "symmetric": {}, "actorder": "{}")",
            spec.bits, spec.group_size, spec.group_size == -1 ? "channel" : "group",
            !spec.has_zeros, spec.act_order ? "group" : "weight"),
        spec.format == Format::kBytes ? R"(, "format": "int-quantized")" : "");
  }
  const std::string sizes =
      fmt::format(R"(, "bits": {}, "group_size": {})", spec.bits, spec.group_size);
  if (spec.format == Format::kAwq) return Awq(sizes);
  return Gptq(sizes + fmt::format(R"(, "desc_act": {}, "checkpoint_format": "{}")", spec.act_order,
                                  spec.format == Format::kGptq ? "gptq" : "gptq_v2"));
}

std::vector<Spec> EveryLayout(int group_size) {
  std::vector<Spec> specs = {{Format::kAwq, 4, group_size}, {Format::kBytes, 8, group_size, false}};
  for (const int bits : {4, 8}) {
    for (const bool act_order : {false, true}) {
      specs.insert(specs.end(), {{Format::kGptq, bits, group_size, true, act_order},
                                 {Format::kGptqV2, bits, group_size, true, act_order},
                                 {Format::kWords, bits, group_size, true, act_order},
                                 {Format::kWords, bits, group_size, false, act_order}});
    }
  }
  return specs;
}

constexpr Spec kSymmetric = {.format = Format::kWords, .has_zeros = false};

BOOST_AUTO_TEST_SUITE(stored)

DEVICE_TEST_CASE(ThePublishedVectorsDecode) {
  const auto read = [&](const MemoryCheckpoint& checkpoint, const std::string& config) {
    return QuantRig(device, checkpoint,
                    {QuantOptions("Checkpoint"), {{{"a", 8}}, 32}, {128}, config})
        .Weights();
  };
  const auto words = [](size_t count, uint32_t word) { return std::vector(count, word); };
  // Each run of eight inputs holds the codes 0 to 7, and the zero point is 8.
  HostMatrix by_input(8, 32);
  // Output i holds the code i, and the zero point is 8.
  HostMatrix by_output(8, 32);
  for (int output = 0; output < 8; ++output) {
    for (int input = 0; input < 32; ++input) {
      by_input[output][input] = input % 8 - 8;
      by_output[output][input] = output - 8;
    }
  }

  MemoryCheckpoint checkpoint;
  checkpoint.AddFloats("a.scales", DType::kFloat16, HostMatrix(1, 8, 1));
  AddIntegers(checkpoint, "a.qweight", {32, 1}, words(32, 0x75316420));
  AddIntegers(checkpoint, "a.qzeros", {1, 1}, words(1, 0x88888888));
  CheckClose("AWQ", read(checkpoint, Awq()), by_output, {});
  AddIntegers(checkpoint, "a.qweight", {4, 8}, words(32, 0x76543210));
  CheckClose("GPTQ v2", read(checkpoint, Gptq(R"(, "format": "gptq_v2")")), by_input, {});
  AddIntegers(checkpoint, "a.qzeros", {1, 1}, words(1, 0x77777777));
  CheckClose("GPTQ v1", read(checkpoint, Gptq()), by_input, {});

  MemoryCheckpoint compressed;
  AddIntegers(compressed, "a.weight_packed", {8, 4}, words(32, 0x76543210));
  for (const auto& [strategy, shape] :
       std::vector<std::pair<std::string, std::vector<int64_t>>>{{"group", {8, 1}},
                                                                 {"channel", {8, 1}},
                                                                 {"channel", {8}},
                                                                 {"tensor", {1}},
                                                                 {"tensor", {}}}) {
    const std::vector<float> ones(strategy == "tensor" ? 1 : 8, 1);
    compressed.Add("a.weight_scale", DType::kFloat32, shape, Encode(DType::kFloat32, ones));
    CheckClose(strategy,
               read(compressed, Compressed(fmt::format(R"(, "strategy": "{}")", strategy))),
               by_input, {});
  }
}

DEVICE_TEST_CASE(EveryLayoutGivesItsWeights) {
  // 128 leaves a short last group.
  for (const int size : {32, 96, 128, -1}) {
    // With act-order, the two modules get different orders.
    for (const Spec& spec : EveryLayout(size)) Stack({spec, spec}).Check(device, ConfigOf(spec));
  }
}

DEVICE_TEST_CASE(EveryLayoutGivesARanksPart) {
  for (const int size : {32, 96, -1}) {
    for (const Spec& spec : EveryLayout(size)) {
      const Stack stack({spec});
      stack.CheckPart(device, ConfigOf(spec), {8, 8}, {});
      if (!spec.act_order) stack.CheckPart(device, ConfigOf(spec), {}, {96, 96});
    }
  }
  const Stack reordered({{.format = Format::kGptq, .act_order = true}});
  CheckError([&] { reordered.CheckPart(device, Gptq(), {}, {96, 96}); }, {"a.g_idx", "desc_act"});
}

DEVICE_TEST_CASE(SymmetricAwqHasItsZeroPointsStored) {
  Stack({{.format = Format::kAwq, .has_zeros = false}})
      .Check(device, Awq(R"(, "zero_point": false)"));
}

DEVICE_TEST_CASE(ModulesOfOneStackMayDiffer) {
  const Spec floats = {Format::kFloats};
  Stack({{Format::kGptq, 8, 96, true, true}, floats, {Format::kGptq}})
      .Check(device, Gptq(R"(, "dynamic": {
          "+:a": {"bits": 8, "group_size": 96, "desc_act": true}, "-:[ab]$": {}})"));
  Stack({floats, {Format::kAwq}}).Check(device, Awq(R"(, "modules_to_not_convert": ["a"])"));
  // The tensors decide if the config does not tell.
  Stack({{Format::kAwq}, floats}).Check(device, Awq());
  Stack({kSymmetric, {Format::kBytes, 8, -1, false}, {Format::kWords, 8, 96}, floats})
      .Check(device, R"({
    "quant_method": "compressed-tensors", "format": "mixed-precision", "ignore": ["re:d"],
    "config_groups": {
      "0": {"targets": ["Linear"], "format": "pack-quantized",
            "weights": {"num_bits": 4, "group_size": 32}},
      "1": {"targets": ["re:[bc]"], "format": "naive-quantized",
            "weights": {"num_bits": 8, "group_size": -1}},
      "2": {"targets": ["c"], "format": "pack-quantized",
            "weights": {"num_bits": 8, "group_size": 96, "symmetric": false}}}})");
}

DEVICE_TEST_CASE(ModulesThatTheConfigLeavesOutArePlannedAsFloats) {
  const Stack stack({{Format::kGptq}, {Format::kFloats}});
  const auto bytes = [&](const std::string& more) {
    return stack.Load(device, Gptq(more)).needs.weight_bytes;
  };
  const size_t planned = bytes(R"(, "dynamic": {"-:b": {}})");
  BOOST_TEST(planned > bytes(""));
  BOOST_TEST(planned == bytes(R"(, "modules_in_block_to_quantize": [["a"], ["z"]])"));
}

DEVICE_TEST_CASE(TensorsThatChangeNothingAreAccepted) {
  Stack stack({kSymmetric});
  AddIntegers(stack.checkpoint, "a.weight_g_idx", {kInputs}, std::vector<int32_t>(kInputs, -1));
  AddIntegers(stack.checkpoint, "a.weight_zero_point", {kOutputs, 9},
              std::vector<int8_t>(size_t{kOutputs} * 9));
  stack.Check(device, Compressed());
}

DEVICE_TEST_CASE(WholeNumbersMayHaveAPoint) {
  Stack({{Format::kGptq}}).Check(device, Gptq(R"(, "bits": 4.0, "group_size": 32.0)"));
}

DEVICE_TEST_CASE(OtherFormatsAreRefusedByName) {
  const std::pair<std::string, std::string_view> cases[] = {
      {R"({"quant_method": "fbgemm_fp8"})", "fbgemm_fp8"},
      {R"({"quant_method": "bitsandbytes", "load_in_4bit": true})", "bitsandbytes"},
      {R"({"bits": 4})", "quant_method is absent"},
      {Awq(R"(, "version": "GEMV")"), "GEMV"},
      {Awq(R"(, "version": "gemm", "checkpoint_format": "marlin")"), "marlin"},
      {Awq(R"(, "version": "gemm", "backend": "llm-awq")"), "llm-awq"},
      {Awq(R"(, "bits": 8)"), "bits is 8"},
      {Awq(R"(, "rotation": "hadamard")"), "rotated"},
      {Gptq(R"(, "activation": {"mode": "w4a_nvfp4"})"), "quantized activations"},
      {Gptq(R"(, "bits": 2)"), "bits is 2"},
      {Gptq(R"(, "bits": 3)"), "bits is 3"},
      {Gptq(R"(, "group_size": 16)"), "group_size is 16"},
      {Gptq(R"(, "checkpoint_format": "marlin")"), "marlin"},
      {Gptq(R"(, "is_marlin_format": true)"), "Marlin"},
      {Gptq(R"(, "dynamic": {"-:(": {}})"), "pattern"},
      {Gptq(R"(, "dynamic": {")" + std::string(100000, '(') + R"(": {}})"), "pattern"},
      {Compressed(R"(, "num_bits": 8)", R"(, "format": "int-quantized")",
                  R"(, "input_activations": {"num_bits": 8})"),
       "quantized activations"},
      {Compressed(R"(, "type": "float")"), "nvfp4-pack-quantized"},
      {Compressed(R"(, "strategy": "block")"), "block"},
      {Compressed("", R"(, "format": "marlin-24")"), "marlin-24"},
      {Compressed("", R"(, "sparsity_config": {"format": "sparse-24-bitmask"})"), "sparse-24"},
  };
  const Stack stack({{Format::kGptq}});
  for (const auto& refusal : cases) {
    CheckError([&] { stack.Load(device, refusal.first); }, {refusal.second, "quantization_config"});
  }
}

DEVICE_TEST_CASE(WrongTensorsAreRefusedByName) {
  const auto check = [&](const Spec& spec, const std::string& name, DType type,
                         const std::vector<int64_t>& shape, std::string_view cause) {
    Stack stack({spec});
    const StoredTensor tensor = {name, type, shape};
    stack.checkpoint.Add(name, type, shape,
                         std::vector(tensor.Elements() * SizeOf(type), std::byte{1}));
    CheckError([&] { stack.Load(device, ConfigOf(spec)); }, {name, cause});
  };
  check({Format::kGptq}, "a.qweight", DType::kInt32, {kInputs, 3}, "[36, 24]");
  check({Format::kGptq}, "a.qweight", DType::kFloat32, {36, kOutputs}, "int32");
  check({Format::kAwq}, "a.qzeros", DType::kInt32, {8, 3}, "[9, 3]");
  check({Format::kAwq}, "a.scales", DType::kFloat16, {kOutputs, 9}, "shape");
  check({Format::kGptq}, "a.g_idx", DType::kInt32, {kInputs}, "share of the inputs");
  check({Format::kGptq}, "a.g_idx", DType::kInt32, {kInputs - 1}, "[288]");
  check({Format::kWords}, "a.weight_zero_point", DType::kInt8, {kOutputs, 9}, "unpacked");
  check(kSymmetric, "a.weight_zero_point", DType::kInt8, {kOutputs, 9}, "symmetric");
  check(kSymmetric, "a.input_scale", DType::kFloat32, {1}, "not supported");
  check({Format::kAwq}, "a.lora_A.weight", DType::kFloat16, {4, kInputs}, "not supported");
  check({Format::kFloats}, "a.weight_scale", DType::kFloat32, {1}, "not supported");

  const Stack plain({kSymmetric});
  CheckError([&] { plain.Load(device, Compressed(R"(, "symmetric": false)")); },
             {"no tensor a.weight_zero_point"});
  CheckError([&] { plain.Load(device, Compressed(R"(, "actorder": "group")")); },
             {"no tensor a.weight_g_idx"});
}

DEVICE_TEST_CASE(AScaleThatIsNotFiniteIsRefusedByName) {
  for (const Format format : {Format::kAwq, Format::kGptq, Format::kWords}) {
    for (const float value : {NAN, INFINITY, 1e5F}) {
      if (std::isfinite(RoundTo(device.ActivationType(), value))) continue;
      Stack stack({{format}});
      const std::string name = format == Format::kWords ? "a.weight_scale" : "a.scales";
      const std::vector<int64_t> shape = stack.checkpoint.Get(name).shape;
      HostMatrix scales(static_cast<int>(shape[0]), static_cast<int>(shape[1]), 1);
      scales.values.back() = value;
      stack.checkpoint.AddFloats(name, DType::kBFloat16, scales);
      CheckError([&] { stack.Load(device, ConfigOf({format})); }, {name, "holds"});
    }
  }
}

DEVICE_TEST_CASE(ADamagedConfigIsReadOrRefused) {
  // Configs with the keys that the libraries write.
  const std::string configs[] = {
      Awq(R"(, "version": "gemm", "zero_point": true, "backend": "autoawq", "do_fuse": false,
          "modules_to_not_convert": ["b", "c"])"),
      Gptq(R"(, "desc_act": true, "sym": true, "static_groups": false, "lm_head": false,
          "checkpoint_format": "gptq", "pack_dtype": "int32", "damp_percent": 0.01,
          "modules_in_block_to_quantize": [["a", "b"]], "dynamic": {"a.*": {"bits": 8}, "-:b": {}})"),
      Compressed(R"(, "symmetric": true, "actorder": "group", "dynamic": false)",
                 R"(, "ignore": ["lm_head", "re:.*b$"], "sparsity_config": {"format": "dense"},
                    "kv_cache_scheme": null, "transform_config": {})",
                 R"(, "input_activations": null)"),
      Compressed(R"(, "type": "float", "num_bits": 8, "strategy": "block",
                    "block_structure": [128, 128])",
                 R"(, "format": "float-quantized")",
                 R"(, "input_activations": {"type": "float", "num_bits": 8})"),
      R"({"quant_method": "fp8", "activation_scheme": "dynamic", "fmt": "e4m3",
          "weight_block_size": [128, 128], "modules_to_not_convert": ["b*", "re:c"]})",
      R"({"producer": {"name": "modelopt"}, "quantization": {"quant_algo": "MIXED_PRECISION",
          "exclude_modules": ["b"], "quantized_layers": {"a": {"quant_algo": "FP8"}}}})"};
  constexpr std::string_view kWords[] = {"re:", "-:", "(", "[",    "*",
                                         "{1,", "9",  "-", "e999", "\\\\"};
  const auto checkpoint = MakeDummyCheckpoint(DType::kBFloat16, /*seed=*/0);
  Dice dice;
  Trials trials("quantization_config");
  for (int trial = 0; trial < 900; ++trial) {
    const std::string& whole = dice.Pick(configs);
    const std::string config =
        dice.OneIn(4) ? MutateText(whole, kWords, dice)
                      : boost::json::serialize(MutateJson(boost::json::parse(whole), dice));
    trials.Run(config, [&] {
      const QuantRig rig(device, *checkpoint,
                         {QuantOptions("Checkpoint"), {{{"a", 8}, {"b", 8}}, 64}, {128}, config});
      BOOST_TEST(rig.needs.weight_bytes > 0);
    });
  }
  trials.CheckBothHappened();
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
