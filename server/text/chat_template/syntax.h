#pragma once

#include <string>
#include <vector>

#include "server/text/chat_template/value.h"

// A parsed template.
namespace outrider::jinja {

struct Expression {
  enum class Kind {
    kLiteral,      // `literal`
    kVariable,     // `name`
    kList,         // [operands...]
    kTuple,        // (operands...)
    kDict,         // {operands[0]: operands[1], ...}
    kAttribute,    // operands[0].name
    kItem,         // operands[0][operands[1]]
    kSlice,        // operands[0][operands[1]:operands[2]:operands[3]]
    kCall,         // operands[0](arguments)
    kFilter,       // operands[0] | name(arguments)
    kTest,         // operands[0] is name(arguments)
    kNot,          // not operands[0]
    kSign,         // name operands[0], where the name is + or -
    kArithmetic,   // operands[0] name operands[1]
    kComparison,   // operands[0] labels[0] operands[1] labels[1] operands[2] ...
    kAnd,          // operands[0] and operands[1]
    kOr,           // operands[0] or operands[1]
    kConditional,  // operands[0] if operands[1] else operands[2]
  };

  Kind kind = Kind::kLiteral;
  int line = 0;
  int height = 1;
  std::string name;
  Value literal;
  // A call's arguments follow operands[0], and `labels` has the name of each, or an empty string,
  // or "**" for a dict of named arguments.
  std::vector<Expression> operands;
  std::vector<std::string> labels;
};

struct Statement;
using Block = std::vector<Statement>;

// The variable through which a kCapture's filters read its text. No template can spell it.
constexpr char kCapturedText[] = "<captured>";

struct Statement {
  enum class Kind {
    kPrint,    // {{ expressions[0] }}, or plain text
    kIf,       // blocks[i] if expressions[i]; one more block is the else
    kFor,      // for targets[0] in expressions[0] if expressions[1]: blocks[0], else blocks[1]
    kSet,      // targets[0] = expressions[0]
    kCapture,  // renders blocks[0], then expressions[0]; sets targets[0], or prints if there is
               // none
    kWith,     // blocks[0], with each of the targets set to its expression
    kMacro,    // name(targets, of which the last default to the expressions): blocks[0]
    kBreak,
    kContinue,
  };

  Kind kind;
  int line = 0;
  std::string name;
  std::vector<Expression> targets;  // Variables, attributes of variables, and tuples of targets.
  std::vector<Expression> expressions;
  std::vector<Block> blocks;
};

}  // namespace outrider::jinja
