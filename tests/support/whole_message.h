#pragma once

#include <ostream>
#include <string>
#include <vector>

namespace outrider::test {

struct WholeCall {
  bool operator==(const WholeCall&) const = default;

  std::string name;
  std::string arguments;
};

// What a chat's answer adds up to, however it came.
struct WholeMessage {
  bool operator==(const WholeMessage&) const = default;

  friend std::ostream& operator<<(std::ostream& out, const WholeMessage& message) {
    out << "reasoning `" << message.reasoning << "`, content `" << message.content << "`";
    for (const WholeCall& call : message.calls)
      out << ", " << call.name << " `" << call.arguments << "`";
    return out << (message.ends_in_call ? ", cut off" : "");
  }

  std::string reasoning;
  std::string content;
  std::vector<WholeCall> calls;
  bool ends_in_call = false;
};

}  // namespace outrider::test
