// Loading plugin libraries, and reading the configs that use them.
#include <google/protobuf/util/message_differencer.h>

#include <array>
#include <boost/test/unit_test.hpp>

#include "core/loader/config_reader.h"
#include "core/loader/nearest_name.h"
#include "core/loader/text_file.h"
#include "tests/support/engine_rig.h"
#include "tests/support/errors.h"

namespace outrider::test {
namespace {

std::filesystem::path Library(const std::string& name) {
  return std::filesystem::path(TEST_LIBRARIES) / ("lib" + name + ".so");
}

Config ReadConfig(const std::filesystem::path& file, PluginRegistry& plugins) {
  return ParseConfig(file, ReadTextFile(file), plugins);
}

struct ConfigFiles {
  Config Read(const std::string& text) {
    return ReadConfig(rig.Folder().Write("server.config", text), rig.plugins);
  }

  EngineRig rig;
};

BOOST_FIXTURE_TEST_SUITE(configs, ConfigFiles)

BOOST_AUTO_TEST_CASE(AConfigBringsItsOwnPlugin) {
  std::filesystem::create_symlink(Library("repeat"), rig.Folder().Path() / "libbeside.so");
  // The options come before the library that defines them.
  const Config text = Read(R"(
      proposers { [type.googleapis.com/acme.RepeatConfig] { period: 3 } }
      plugins: "libbeside.so"  # A comment.
      engine { max_num_seqs: 2 })");
  const Config json = Read(
      "\xEF\xBB\xBF\r\n"
      R"({"plugins": ["libbeside.so"],
      "proposers": [{"@type": "type.googleapis.com/acme.RepeatConfig", "period": 3}],
      "engine": {"max_num_seqs": 2}})");
  BOOST_TEST(google::protobuf::util::MessageDifferencer::Equals(text, json));

  rig.config.MergeFrom(text);
  const std::vector<Request> requests = MixedRequests(3);
  const Answers answers = rig.Run(requests);
  CheckSameTokens(answers, EngineRig().Run(requests));
  BOOST_TEST(Total(answers).drafted_tokens > 2 * Total(answers).steps);
  BOOST_TEST(Total(answers).drafted_tokens <= 3 * Total(answers).steps);
}

BOOST_AUTO_TEST_CASE(AFaultIsNamedWithItsFile) {
  const auto refused = [&](const std::string& text, std::string_view part) {
    CheckError([&] { Read(text); }, {"server.config", part});
  };
  refused("engine {\n max_num_seq: 2 }", "max_num_seq");
  refused("engine {\n max_num_seq: 2 }", "server.config:2:");
  refused("engine { max_num_seqs: many }", "many");
  refused("engine {", "server.config:1:");
  refused("proposers { [type.googleapis.com/acme.Absent] {} }", "acme.Absent");
  refused("proposers { [type.googleapis.com/outrider.ngram.NgramConfig] { size: 1 } }", "size");
  refused(R"({"engine": {"max_num_seq": 2}})", "max_num_seq");
  refused(R"({"proposers": [{"@type": "type.googleapis.com/acme.Absent"}]})", "acme.Absent");
  CheckError([&] { ReadConfig("absent.config", rig.plugins); }, {"absent.config", "No such file"});
}

BOOST_AUTO_TEST_CASE(AMistypedNameGetsTheNearest) {
  const auto suggests = [&](const std::string& text, const std::string& name) {
    CheckError([&] { Read(text); }, {"server.config", "did you mean '" + name + "'?"});
  };
  suggests("modle {}", "model");
  suggests("engine { max_num_sequences: 2 }", "max_num_seqs");
  suggests("engine { dtype: bfloat16 }", "BFLOAT16");
  suggests("proposers { [type.googleapis.com/outrider.NgramConfig] {} }",
           "outrider.ngram.NgramConfig");
  suggests("proposers { [type.googleapis.com/outrider.ngram.NgramConfig] { max_len: 1 } }",
           "max_length");
  suggests(R"({"server": {"servedModelNames": ["a"], "prot": 1}})", "port");
  suggests(R"({"engine": {"draft_limits": [{}, {"max_tokens": 1}]}})", "max_draft_tokens");
  suggests(R"({"engine": {"device": "CUBA"}})", "CUDA");
  suggests(R"({"verifier": {"@type": "type.googleapis.com/outrider.typical.Typical"}})",
           "outrider.typical.TypicalConfig");
  suggests(R"({"proposers": [{"@type": "type.googleapis.com/outrider.ngram.NgramConfig",
                              "min_len": 1}]})",
           "min_length");
  BOOST_TEST(SuggestNearest("colour", std::array{"model", "engine"}).empty());
}

BOOST_AUTO_TEST_CASE(APrintedConfigReadsTheSameFromAnotherFolder) {
  std::filesystem::create_symlink(Library("repeat"), rig.Folder().Path() / "libbeside.so");
  const Config config = Read(R"(plugins: "libbeside.so"  model { path: "模型 \"a\"\n" }
      proposers { [type.googleapis.com/acme.RepeatConfig] { period: 3 } })");
  BOOST_TEST(config.plugins(0) == (rig.Folder().Path() / "libbeside.so").string());
  const std::string printed = PrintConfig(config);
  BOOST_TEST(printed.find("period: 3") != std::string::npos);
  BOOST_TEST(printed.find("模型") != std::string::npos);
  const Config again = ReadConfig(rig.Folder().Write("other/printed", printed), rig.plugins);
  BOOST_TEST(google::protobuf::util::MessageDifferencer::Equals(config, again));
}

BOOST_AUTO_TEST_CASE(OptionsOfTheWrongKindAreRefusedWithTheChoices) {
  rig.With("scheduler { [type.googleapis.com/outrider.ngram.NgramConfig] {} }");
  CheckError([&] { rig.Start(); }, {"scheduler", "NgramConfig", "outrider.fcfs.FcfsConfig"});
}

BOOST_AUTO_TEST_CASE(AnUnfitLibraryIsRefusedWithTheCause) {
  const auto refused = [&](const std::filesystem::path& library, std::string_view part) {
    CheckError([&] { rig.plugins.Load(library); }, {library.filename().c_str(), part});
  };
  refused(Library("other_sdk"), "SDK version " + std::to_string(kSdkVersion + 7));
  refused(Library("other_toolchain"), "built with another compiler");
  refused(Library("no_entry_point"), "not an Outrider plugin");
  refused(Library("absent"), "No such file");
  refused(rig.Folder().Write("libtext.so", std::string(200, 'x')), "ELF");
  rig.plugins.Load(Library("repeat"));
  refused(Library("same_options"), "acme.RepeatConfig is already taken by");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
