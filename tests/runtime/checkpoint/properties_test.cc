// Seeded property tests of the safetensors header and of config.json.

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <cmath>
#include <map>
#include <ranges>

#include "runtime/checkpoint/model_config.h"
#include "runtime/checkpoint/safetensors_header.h"
#include "runtime/models/model_blueprint.h"
#include "tests/support/mutations.h"
#include "tests/support/temp_dir.h"

namespace outrider::test {
namespace {

namespace json = boost::json;

constexpr std::string_view kJsonWords[] = {"0", "9", "-", ".5", "e9", "\"",
                                           "[", "]", "{", ",",  " "};

struct ElementSize {
  std::string_view type;
  size_t bytes;
};
constexpr ElementSize kSizes[] = {{"U8", 1}, {"BF16", 2}, {"F16", 2}, {"F32", 4}, {"I64", 8}};

struct WrittenTensor {
  std::string_view type;
  std::vector<int64_t> shape;
  std::string bytes;
};

// A valid file, whose header lists the tensors in another order than its data holds them.
struct TensorFile {
  explicit TensorFile(Dice& dice) {
    std::map<std::string, json::value> entries{{"__metadata__", {{"format", "pt"}}}};
    for (size_t count = 1 + dice.Below(4); count > 0; --count) {
      const std::string name = std::to_string(10 * dice.Below(100) + count);
      auto [type, size] = dice.Pick(kSizes);
      WrittenTensor& tensor = tensors[name] = {.type = type};
      for (size_t rank = dice.Below(4); rank > 0; --rank) {
        size *= tensor.shape.emplace_back(dice.Below(4));
      }
      while (tensor.bytes.size() < size) tensor.bytes += static_cast<char>(dice.Below(256));
      entries[name] = {{"dtype", type},
                       {"shape", json::array(tensor.shape.begin(), tensor.shape.end())},
                       {"data_offsets", {data.size(), data.size() + size}}};
      data += tensor.bytes;
    }
    header = json::object(entries.begin(), entries.end());
  }

  std::string ContentsWith(const json::value& some_header) const {
    const std::string text = json::serialize(some_header);
    const uint64_t length = text.size();
    return std::string(reinterpret_cast<const char*>(&length), sizeof length) + text + data;
  }

  std::map<std::string, WrittenTensor> tensors;
  json::value header;
  std::string data;
};

// Whatever is taken has tensors that lie end to end, up to the end of the file, and fit their
// shapes.
void CheckTensorsTile(std::span<const std::byte> contents) {
  const std::vector<FileTensor> entries = ParseSafetensors(contents, "w.safetensors");
  size_t start = contents.size();
  for (const auto& [tensor, type, copy] : std::views::reverse(entries)) {
    BOOST_REQUIRE(tensor.bytes.size() + sizeof(uint64_t) < start);
    start -= tensor.bytes.size();
    BOOST_CHECK(tensor.bytes.data() == contents.data() + start);
    const auto* size = std::ranges::find(kSizes, type, &ElementSize::type);
    if (size == std::end(kSizes)) continue;
    auto bytes = static_cast<double>(size->bytes);
    for (const int64_t extent : tensor.shape) bytes *= static_cast<double>(extent);
    BOOST_TEST(bytes == tensor.bytes.size());
  }
}

constexpr std::string_view kConfigs[] = {
    R"({"architectures": ["LlamaForCausalLM"], "vocab_size": 100, "hidden_size": 64,
        "intermediate_size": 96, "num_attention_heads": 4, "num_key_value_heads": 2,
        "num_hidden_layers": 2, "max_position_embeddings": 4096, "rms_norm_eps": 1e-5,
        "attention_bias": true, "eos_token_id": [1, 2], "rope_theta": 500000.0,
        "rope_scaling": {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1,
                         "high_freq_factor": 4, "original_max_position_embeddings": 512}})",
    R"({"model_type": "mistral", "hidden_size": 64, "num_attention_heads": 8, "head_dim": 16,
        "sliding_window": 7, "torch_dtype": "bfloat16", "hidden_act": "silu", "eos_token_id": 2,
        "rope_scaling": {"type": "linear", "factor": 2.5}})",
    R"({"architectures": ["Qwen3ForCausalLM"], "num_hidden_layers": 2, "sliding_window": 64,
        "use_sliding_window": true, "layer_types": ["full_attention", "sliding_attention"],
        "rope_parameters": {"rope_type": "yarn", "rope_theta": 1e6, "factor": 4, "beta_fast": 32,
                            "beta_slow": 1, "mscale": 1, "mscale_all_dim": 0.5, "truncate": false,
                            "original_max_position_embeddings": 8192}})"};

// What the code that sizes buffers and launches kernels takes for granted.
void CheckUsable(const ModelShape& shape) {
  const AttentionShape& attention = shape.attention;
  for (const int size : {shape.vocabulary, shape.hidden, shape.intermediate, shape.context,
                         shape.Layers(), attention.kv_heads, attention.QkvWidth()}) {
    BOOST_REQUIRE(size > 0);
  }
  BOOST_TEST(attention.heads % attention.kv_heads == 0);
  BOOST_TEST(2 * std::ssize(attention.rope.frequencies) == attention.head_dim);
  BOOST_TEST(std::ranges::min(attention.windows) >= 0);
  const auto is_positive = [](float number) { return std::isfinite(number) && number > 0; };
  BOOST_TEST(std::ranges::all_of(attention.rope.frequencies, is_positive));
  BOOST_TEST(is_positive(attention.rope.scale));
  BOOST_TEST(is_positive(shape.norm_epsilon));
}

BOOST_FIXTURE_TEST_SUITE(properties, Dice)

BOOST_AUTO_TEST_CASE(TensorsAreReadAsTheyWereWritten) {
  for (int trial = 0; trial < 500; ++trial) {
    const TensorFile file(*this);
    const std::string contents = file.ContentsWith(file.header);
    const auto entries = ParseSafetensors(std::as_bytes(std::span(contents)), "w.safetensors");
    BOOST_TEST(entries.size() == file.tensors.size());
    for (const auto& [tensor, type, copy] : entries) {
      const WrittenTensor& written = file.tensors.at(tensor.name);
      BOOST_TEST(type == written.type);
      BOOST_TEST(tensor.shape == written.shape);
      BOOST_TEST(std::ranges::equal(tensor.bytes, std::as_bytes(std::span(written.bytes))));
    }
  }
}

BOOST_AUTO_TEST_CASE(ADamagedHeaderIsRefusedOrStaysInsideItsFile) {
  Trials trials("w.safetensors: ");
  for (int trial = 0; trial < 5000; ++trial) {
    const TensorFile file(*this);
    const std::string damaged = OneIn(3)
                                    ? MutateText(file.ContentsWith(file.header), kJsonWords, *this)
                                    : file.ContentsWith(MutateJson(file.header, *this));
    // With no spare room, so that a sanitizer sees a read past the end.
    const std::vector<char> contents(damaged.begin(), damaged.end());
    trials.Run(damaged, [&] { CheckTensorsTile(std::as_bytes(std::span(contents))); });
  }
  trials.CheckBothHappened();
}

BOOST_AUTO_TEST_CASE(ADamagedConfigIsRefusedOrUsable) {
  const TempDir folder;
  Trials trials("config.json:");
  for (int trial = 0; trial < 3000; ++trial) {
    const std::string config(Pick(kConfigs));
    const std::string damaged = OneIn(4) ? MutateText(config, kJsonWords, *this)
                                         : json::serialize(MutateJson(json::parse(config), *this));
    const std::filesystem::path file = folder.Write("config.json", damaged);
    trials.Run(damaged, [&] {
      CheckUsable(ReadModelShape(folder.Path()));
      for (const TokenId token : ReadEndTokens(folder.Path())) BOOST_TEST(token >= 0);
    });
    std::filesystem::remove(file);  // Some file systems flush a file that is written over.
  }
  trials.CheckBothHappened();
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
