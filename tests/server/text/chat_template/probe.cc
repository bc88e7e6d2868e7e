// Reads one request a line: {"source": ...} or {"folder": ...}, with "variables". Answers each
// with a line: {"text": ...} or {"error": ...}.

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>
#include <iostream>
#include <string>

#include "outrider/error.h"
#include "server/text/chat_template/chat_template.h"

namespace {

boost::json::object Answer(const boost::json::object& request) try {
  using outrider::ChatTemplate;
  const ChatTemplate chat_template =
      request.contains("source")
          ? ChatTemplate(std::string(request.at("source").as_string()))
          : ChatTemplate::Load(request.at("folder").as_string().c_str()).value();
  return {{"text", chat_template.Render(request.at("variables").as_object())}};
} catch (const outrider::Error& error) {
  return {{"error", error.what()}};
}

}  // namespace

int main() try {
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << boost::json::serialize(Answer(boost::json::parse(line).as_object())) << '\n'
              << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
