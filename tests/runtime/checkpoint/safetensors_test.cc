#include <fmt/core.h>

#include "runtime/checkpoint/weights.h"
#include "tests/support/errors.h"
#include "tests/support/saved_forms.h"
#include "tests/support/temp_dir.h"

namespace outrider::test {
namespace {

std::string Entry(std::string_view name, std::string_view type, std::string_view shape, int begin,
                  int end) {
  return fmt::format(R"("{}": {{"dtype": "{}", "shape": [{}], "data_offsets": [{}, {}]}})", name,
                     type, shape, begin, end);
}

std::string Contents(const std::string& entries, std::string_view data) {
  const uint64_t length = entries.size() + 2;
  return fmt::format("{}{{{}}}{}", std::string_view(reinterpret_cast<const char*>(&length), 8),
                     entries, data);
}

std::string ThreeTensors() {
  return Contents(R"("__metadata__": {"format": "pt"},)" + Entry("w", "BF16", "2, 1", 1, 5) + "," +
                      Entry("empty", "F32", "0, 3", 1, 1) + "," + Entry("q", "F8_E4M3", "", 0, 1),
                  "qwxyz");
}

std::string_view Text(const StoredTensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.bytes.data()), tensor.bytes.size()};
}

struct ModelFolder : TempDir {
  void CheckRefused(std::initializer_list<std::string_view> parts) const {
    CheckError([&] { OpenWeights(Path()); }, parts);
  }

  void CheckFileRefused(const std::string& contents, std::string_view cause) const {
    Write("model.safetensors", contents);
    CheckRefused({"model.safetensors", cause});
  }

  void WriteIndex(std::string_view file_of_b) const {
    Write("one.safetensors", Contents(Entry("a", "F16", "1", 0, 2), "aa"));
    Write("model.safetensors.index.json",
          fmt::format(R"({{"weight_map": {{"a": "one.safetensors", "b": "{}"}}}})", file_of_b));
  }
};

BOOST_FIXTURE_TEST_SUITE(safetensors, ModelFolder)

BOOST_AUTO_TEST_CASE(ReadsOneFile) {
  Write("model.safetensors", ThreeTensors());
  const auto checkpoint = OpenWeights(Path());
  BOOST_TEST(checkpoint->Names() == (std::vector<std::string>{"empty", "q", "w"}));
  BOOST_TEST(Text(checkpoint->GetFloats("w", {2, 1})) == "wxyz");
  BOOST_CHECK(checkpoint->Get("w").type == DType::kBFloat16);
  BOOST_TEST(Text(checkpoint->Get("q")) == "q");
  BOOST_CHECK(checkpoint->Get("q").type == DType::kFloat8);
  CheckError([&] { checkpoint->Get("v"); }, {"model.safetensors", "v is missing"});
  CheckError([&] { checkpoint->GetFloats("q", {}); }, {"model.safetensors", "q has type F8_E4M3"});
  CheckError([&] { checkpoint->GetFloats("w", {1, 2}); }, {"w has shape [2, 1]", "[1, 2]"});
}

BOOST_AUTO_TEST_CASE(ReadsOnlyTheShardsThatTheIndexNames) {
  WriteIndex("two.safetensors");
  Write("two.safetensors", Contents(Entry("b", "F16", "1", 0, 2), "bb"));
  Write("consolidated.safetensors", "never opened");
  const auto checkpoint = OpenWeights(Path());
  BOOST_TEST(Text(checkpoint->Get("a")) == "aa");
  BOOST_TEST(Text(checkpoint->Get("b")) == "bb");
  CheckError([&] { checkpoint->GetFloats("b", {2}); }, {"two.safetensors", "b has shape"});
}

BOOST_AUTO_TEST_CASE(TheIndexReadsTheSameHoweverItWasSaved) {
  Write("one.safetensors", Contents(Entry("a", "F16", "1", 0, 2), "aa"));
  for (const std::string& form : SavedJsonForms(R"({"weight_map": {"a": "one.safetensors"}})")) {
    Write("model.safetensors.index.json", form);
    BOOST_TEST(Text(OpenWeights(Path())->Get("a")) == "aa");
  }
}

BOOST_AUTO_TEST_CASE(RefusesShardsThatDisagreeWithTheIndex) {
  WriteIndex("two.safetensors");
  CheckRefused({"two.safetensors: is missing", "places b"});
  Write("two.safetensors", Contents(Entry("c", "F16", "1", 0, 2), "cc"));
  CheckRefused({"two.safetensors: lacks a tensor", "places b"});
  Write("two.safetensors", Contents(Entry("a", "F16", "1", 0, 2), "aa"));
  CheckRefused({"two.safetensors: a is also in", "one.safetensors"});
  for (const char* outside :
       {"../two.safetensors", "/two.safetensors", "x/../../two.safetensors", ""}) {
    WriteIndex(outside);
    CheckRefused({"model.safetensors.index.json", "weight_map.b", "inside the model's folder"});
  }
}

BOOST_AUTO_TEST_CASE(RefusesAFileCutAtAnyByte) {
  const std::string whole = ThreeTensors();
  for (size_t size = 0; size < whole.size(); ++size)
    CheckFileRefused(whole.substr(0, size), "truncated");
}

BOOST_AUTO_TEST_CASE(RefusesBadHeaders) {
  CheckFileRefused("version https://git-lfs.github.com/spec/v1\noid sha256:00\n", "Git LFS");
  CheckFileRefused("<!DOCTYPE html>", "not a safetensors file");
  CheckFileRefused(Contents("nonsense", ""), "not valid JSON");
  CheckFileRefused(Contents(R"("w": 3)", ""), "w must be an object");
  CheckFileRefused(Contents(Entry("w", "F7", "1", 0, 1), "x"), "w.dtype");
  CheckFileRefused(Contents(Entry("w", "U8", "-1", 0, 1), "x"), "w.shape[0]");
  CheckFileRefused(Contents(Entry("w", "U8", "1", 1, 0), "x"), "w.data_offsets[1]");
  CheckFileRefused(Contents(Entry("w", "F32", "4294967296, 4294967296", 0, 0), ""), "overflows");
  CheckFileRefused(Contents(Entry("w", "F32", "3", 0, 2), "xx"),
                   "w has offsets that span 2 bytes, but F32 [3] takes 12");
}

BOOST_AUTO_TEST_CASE(RefusesOverlapsAndGaps) {
  const std::string first = Entry("a", "U8", "2", 0, 2) + ",";
  CheckFileRefused(Contents(first + Entry("b", "U8", "2", 1, 3), "xyz"), "b overlaps");
  CheckFileRefused(Contents(first + Entry("b", "U8", "1", 3, 4), "wxyz"), "b follows bytes");
  CheckFileRefused(ThreeTensors() + "..", "2 bytes after");
}

BOOST_AUTO_TEST_CASE(SaysWhatIsThereInstead) {
  CheckRefused({"has no model.safetensors"});
  const std::filesystem::path shard = Write("pytorch_model-1-of-2.bin", "");
  CheckRefused({"pytorch_model-1-of-2.bin is not loaded without one"});
  std::filesystem::rename(shard, Path() / "q4.gguf");
  CheckRefused({"q4.gguf is GGUF"});
  std::filesystem::create_symlink("deleted-blob", Path() / "model.safetensors");
  CheckRefused({"model.safetensors", "No such file"});
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
