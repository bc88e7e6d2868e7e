#include "server/setup/flags/yaml_flags.h"

#include <fmt/core.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <boost/algorithm/string/predicate.hpp>
#include <boost/json/serialize.hpp>
#include <sstream>

#include "core/loader/text_file.h"
#include "outrider/error.h"

namespace outrider {
namespace {

namespace json = boost::json;

struct SkipEvents final : YAML::EventHandler {
  void OnDocumentStart(const YAML::Mark&) override {}
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark&, YAML::anchor_t) override {}
  void OnAlias(const YAML::Mark&, YAML::anchor_t) override {}
  void OnScalar(const YAML::Mark&, const std::string&, YAML::anchor_t,
                const std::string&) override {}
  void OnSequenceStart(const YAML::Mark&, const std::string&, YAML::anchor_t,
                       YAML::EmitterStyle::value) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(const YAML::Mark&, const std::string&, YAML::anchor_t,
                  YAML::EmitterStyle::value) override {}
  void OnMapEnd() override {}
};

// YAML::Load drops what follows the first document, and YAML::LoadAll never ends on a stray comma.
YAML::Node LoadOnlyDocument(const std::filesystem::path& file) {
  const std::string text = ReadTextFile(file);
  try {
    std::istringstream stream(text);
    YAML::Parser parser(stream);
    SkipEvents skip;
    if (parser.HandleNextDocument(skip) && parser.HandleNextDocument(skip)) {
      throw Error(file.string() + ": must hold one YAML document, with nothing after it");
    }
    return YAML::Load(text);
  } catch (const YAML::Exception& error) {
    throw Error(fmt::format("{}:{}:{}: {}", file.string(), error.mark.line + 1,
                            error.mark.column + 1, error.msg));
  }
}

json::value ScalarToJson(const YAML::Node& node) {
  const std::string& text = node.Scalar();
  const bool quoted = node.Tag() != "?";
  if (quoted) return json::string(text);
  if (const std::optional<bool> truth = ParseBool(text)) return *truth;
  // To Python, an exponent without a point is text, as it is in a short commit hash.
  const std::optional<json::value> number = ParseJson(text);
  if (number && number->is_number() && (!number->is_double() || text.find('.') != text.npos)) {
    return *number;
  }
  return json::string(text);
}

class JsonConverter {
 public:
  explicit JsonConverter(const std::string& source) : source_(source) {}

  json::value Convert(const YAML::Node& node, int depth = 0) {
    // Aliases can make a small file endless.
    bytes_ += 16 + node.Scalar().size();
    if (depth > kMostDepth || bytes_ > kMostBytes) {
      throw Error(source_ + " is too large, or nested too deeply");
    }
    if (node.IsScalar()) return ScalarToJson(node);
    if (node.IsSequence()) {
      json::array items;
      for (const YAML::Node& item : node) items.push_back(Convert(item, depth + 1));
      return items;
    }
    if (!node.IsMap()) return nullptr;
    json::object members;
    for (const auto& member : node) {
      if (!member.first.IsScalar()) throw Error(source_ + " has a key that is not text");
      bytes_ += member.first.Scalar().size();
      members[member.first.Scalar()] = Convert(member.second, depth + 1);
    }
    return members;
  }

 private:
  static constexpr int kMostDepth = 16;
  static constexpr size_t kMostBytes = 4 << 20;

  const std::string& source_;
  size_t bytes_ = 0;
};

// A key with no value reads as "None", as it does in vLLM.
std::vector<std::string> ReadWords(const YAML::Node& node, const GivenFlag& given) {
  const std::string& source = given.value.source;
  if (node.IsScalar()) return {node.Scalar()};
  if (given.flag->arity == Arity::kList) {
    std::vector<std::string> words;
    if (node.IsSequence()) {
      for (const YAML::Node& item : node) {
        if (item.IsScalar()) words.push_back(item.Scalar());
      }
    }
    if (words.size() != node.size()) throw Error(source + " must be a list of plain values");
    if (words.empty()) words.emplace_back();
    return words;
  }
  if (node.IsNull()) return {"None"};
  if (given.flag->arity == Arity::kJson) {
    return {json::serialize(JsonConverter(source).Convert(node))};
  }
  // YAML takes the [ngram] of `speculative-model: [ngram]` for a list.
  if (node.IsSequence() && node.size() == 1 && node[0].IsScalar()) return {node[0].Scalar()};
  throw Error(source + " must be a single value");
}

GivenFlag ReadEntry(const std::filesystem::path& file, const YAML::Node& name,
                    const YAML::Node& value) {
  const std::string place = fmt::format("{}:{}", file.string(), name.Mark().line + 1);
  const std::string& key = name.Scalar();
  // In "api-key:KEY", the key is all of it, so it is not shown.
  if (key.empty() || key.find_first_of(":= ") < key.find('.')) {
    throw Error(place + ": a key must be the name of a flag, followed by a colon and a space");
  }
  GivenFlag given = FindFlag("--" + key, fmt::format("{} ({})", key, place));
  if (!given.flag->apply) throw Error(given.value.source + " is only for the command line");
  given.value.from_file = true;
  given.SetWords(ReadWords(value, given));
  return given;
}

}  // namespace

bool IsYamlFile(const std::filesystem::path& file) {
  const std::string extension = file.extension();
  return boost::iequals(extension, ".yaml") || boost::iequals(extension, ".yml");
}

std::vector<GivenFlag> ReadYamlFlags(const std::filesystem::path& file, Refusals& refusals) {
  const YAML::Node document = LoadOnlyDocument(file);
  if (!document.IsMap() && !document.IsNull()) {
    throw Error(file.string() + ": must map flags to values, in lines such as 'port: 8000'");
  }
  std::vector<GivenFlag> flags;
  for (const auto& entry : document) {
    refusals.Try([&] { flags.push_back(ReadEntry(file, entry.first, entry.second)); });
  }
  return flags;
}

}  // namespace outrider
