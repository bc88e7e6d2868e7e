#pragma once

#include <string>
#include <string_view>

#include "tests/support/mutations.h"

namespace outrider::test {

// Writes random templates whose syntax is valid. Many fault when they run, since types are mixed
// freely. They read the variables a, b, messages and text.
class TemplateGenerator {
 public:
  explicit TemplateGenerator(Dice& dice) : dice_(dice) {}

  std::string Template() { return Expand("{% set ns = namespace(v=[]) %}$S$S", 3); }
  std::string Print() { return Expand("{{ $E }}", 1 + static_cast<int>(dice_.Below(3))); }

 private:
  // In a rule, $S is a statement, $E an expression and $A an atom. The rest are lists of names.
  std::string Expand(std::string_view rule, int depth) {
    std::string text;
    for (size_t at = rule.find('$'); at != rule.npos; at = rule.find('$')) {
      text += rule.substr(0, at);
      text += Expand(Choose(rule[at + 1], depth), depth - 1);
      rule.remove_prefix(at + 2);
    }
    return text += rule;
  }

  std::string_view Choose(char symbol, int depth) {
    if (symbol == 'S') return depth > 0 ? dice_.Pick(kStatements) : "{{ $A }}";
    if (symbol == 'E' && depth > 0 && !dice_.OneIn(5)) return dice_.Pick(kExpressions);
    if (symbol == 'F') return dice_.Pick(kFilters);
    if (symbol == 'M') return dice_.Pick(kMethods);
    if (symbol == 'T') return dice_.Pick(kTests);
    if (symbol == 'O') return dice_.Pick(kOperators);
    return dice_.Pick(kAtoms);
  }

  // clang-format off
  static constexpr std::string_view kStatements[] = {
      "{{ $E }}", "{{- $E -}} \n", "$S$S", " text\n", "{# $A #}", "{% raw %}{{ {% endraw %}",
      "{% set a = $E %}", "{% set a, b = $E, $E %}", "{% set ns.v = [ns.v, $E] %}",
      "{% set b | trim %}$S{% endset %}", "{% filter $F %}$S{% endfilter %}",
      "{% if $E %}$S{% elif $E %}$S{% else %}$S{% endif %}",
      "{% for a in messages %}$S{% set ns.v = loop %}{% endfor %}",
      "{% for b in $E if $E %}$S{{ loop.previtem }}{{ loop.cycle($A) }}{% else %}$S{% endfor %}",
      "{% for a in text %}{% if $E %}{% break %}{% endif %}$S{% continue %}{% endfor %}",
      "{% with a = $E %}$S{% endwith %}", "{% generation %}$S{% endgeneration %}",
      "{% macro f(a, b=$E) %}$S{% endmacro %}{% set ns.f = f %}{{ f($E) }}", "{{ ns.f($A) }}"};
  static constexpr std::string_view kExpressions[] = {
      "($E $O $E)", "($E $O $E)", "($E $O $E)", "(-$E)", "(not $E)", "($E if $E else $E)",
      "($E if $E)", "($E | $F)", "($E | $F)", "($E | $F)", "($E | $F | $F)", "($E is $T)",
      "($E).$M", "text.$M", "text.$M", "($E)[$E]", "($E)[$A:$A]", "($E)[$A::$A]", "($E).role",
      "[$E, $E]", "($E,)", "{$E: $E}", "range($A, $A, $A)", "dict($E, k=$E)", "namespace(**$E)",
      "strftime_now($A)"};
  static constexpr std::string_view kAtoms[] = {
      "a", "b", "messages", "messages[0]", "text", "text", "ns", "ns.v", "loop", "missing", "none",
      "true", "0", "1", "2", "3", "(-1)", "(-400)", "9223372036854775807",
      "(-9223372036854775807 - 1)", "0.5", "1e308", "('nan' | float)", "('-inf' | float)", "''",
      "' '", "'a'", "'role'", "'é\\n🦩'", "'\\x00'", "' 12 '", "'%s'", "'%-5.2f'", "'%#x %%'",
      "'%(k)r'", "'%+.0d'", "'%08.3s'", "'{}{0}{k}'", "[]", "[2, 1, 2]", "['b', 'A']", "{}",
      "{'k': 1}", "(1, 'a')"};
  static constexpr std::string_view kFilters[] = {
      "abs", "capitalize", "default($E, $A)", "dictsort", "dictsort($A, 'value')", "escape",
      "first", "float", "format($E)", "format(k=$E)", "indent($A, $A)", "int", "items", "join($A)",
      "last", "length", "list", "lower", "map('string')", "map(attribute=$A)", "max", "min",
      "reject('in', $E)", "replace($A, $A, $A)", "reverse", "round($A)", "round($A, 'ceil')",
      "select", "selectattr($A, 'eq', $A)", "sort", "sort($A, attribute=$A)", "string", "sum",
      "sum(start=$A)", "title", "tojson", "tojson($A, indent=$A, sort_keys=$A)", "trim", "trim($A)",
      "unique", "upper"};
  static constexpr std::string_view kMethods[] = {
      "count($E)", "endswith($E)", "find($E, $A)", "format($E, k=$A)", "get($E)", "index($E)",
      "isalnum()", "items()", "join($E)", "lstrip($A)", "removeprefix($A)", "removesuffix($A)",
      "replace($A, $E)", "rfind($E)", "rsplit($A, $A)", "rsplit()", "split($A)", "split(none, $A)",
      "splitlines($A)", "startswith($E)", "strip()", "title()", "values()"};
  static constexpr std::string_view kTests[] = {
      "defined", "divisibleby($A)", "even", "in($E)", "iterable", "lower", "lt($E)", "not mapping",
      "sameas($E)"};
  static constexpr std::string_view kOperators[] = {
      "+", "-", "*", "/", "//", "%", "%", "**", "~", "==", "<", ">=", "in", "not in", "and", "or"};
  // clang-format on

  Dice& dice_;
};

}  // namespace outrider::test
