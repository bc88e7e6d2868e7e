#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>

#include "server/text/grammar/grammar_spec.h"
#include "server/text/grammar/rules.h"
#include "server/text/grammar/schema_document.h"
#include "server/text/grammar/schema_quoted.h"
#include "server/text/grammar/schema_strings.h"
#include "server/text/grammar/schema_tags.h"
#include "server/text/grammar/schema_values.h"

namespace outrider::schema {

// Rewrites JSON schemas into the part of the language that XGrammar enforces exactly, since it
// passes over the rest in silence, and into rules of our own. Whatever fits the result fits the
// original. One rewriter makes one document out of any number, and applies the limits to them
// together.
class Rewriter {
 public:
  // With `has_quoted_values`, all is written as quoted_values.h says, in place of JSON.
  explicit Rewriter(bool has_quoted_values = false);
  Rewriter(const Rewriter&) = delete;
  Rewriter& operator=(const Rewriter&) = delete;

  // The result is for a part of the root. Throws Error, naming the place in `schema`.
  json::value Add(const json::value& schema) { return Add(schema, Notation()); }
  // The same for a tool's parameters, as a rule of their own, whose name it returns.
  std::string AddRule(const json::value& parameters, const std::optional<ArgumentTags>& tags);
  // The grammar in EBNF, with the rule `root`.
  std::string Finish(json::value root);
  // The EBNF for AddRule's names. Its `root` is any of them.
  std::string FinishRules() { return Finish(json::object{{"anyOf", named_}}); }

 private:
  // How a value is written: as JSON, unless one of these is set. What is nested in a bare one is
  // JSON.
  struct Notation {
    const TaggedArguments* tagged = nullptr;
    std::optional<Bare> bare;
  };
  // The target of a `$ref`, which is rewritten once for each way that it is written.
  using Target = std::pair<std::string, std::optional<Bare>>;

  json::value Add(const json::value& schema, const Notation& notation);
  std::string NameRule(json::value rewritten);
  json::value Rewrite(const Node& node, const Notation& notation);
  json::value RewriteKeywords(const Node& node, const Notation& notation);
  json::value RewriteChild(const Node& parent, const json::value& schema, std::string_view step,
                           const std::optional<Bare>& bare = {});
  json::value RewriteTypes(const Node& node, const Notation& notation);
  json::value RewriteEnum(const Node& node, const std::optional<Bare>& bare);
  // EBNF for each way to write each of them.
  std::vector<std::string> Literals(const Node& node, const json::array& values,
                                    const std::optional<Bare>& bare);
  json::value RewriteReference(const Node& node, const std::optional<Bare>& bare);
  json::value RewriteArray(const Node& node);
  json::value RewriteObject(const Node& node, const TaggedArguments* tagged);
  bool AddProperties(const Node& node, const TaggedArguments* tagged, json::object& out);
  void AddOtherKeys(const Node& node, const TaggedArguments* tagged, json::object& out);
  bool Progresses(const json::value& schema, std::set<std::string>& open,
                  std::set<std::string>& checked) const;
  json::object Marked(json::object schema);
  std::string Comma() const { return quoted_ ? "," : ", "; }
  Values GetValues() { return {*document_, strings_}; }

  Budget budget_;
  Rules rules_;
  Strings strings_{rules_};
  std::optional<QuotedValues> quoted_;
  int marks_ = 0;
  json::object definitions_;
  // A reference to each of NameRule's.
  json::array named_;
  // Of the schema being added: the names given to the targets of its references, and those of them
  // that are yet to be rewritten.
  std::optional<Document> document_;
  std::map<Target, std::string> names_;
  std::vector<std::tuple<std::string, Node, std::optional<Bare>>> pending_;
  // Why the last schema that was rewritten accepts nothing, if it does not.
  std::string impossible_at_;
};

}  // namespace outrider::schema
