#pragma once

#include <boost/json/object.hpp>
#include <optional>
#include <string>

namespace outrider {

// What `outrider chat` is told.
struct ChatOptions {
  std::string url = "http://127.0.0.1:8000";
  // Empty for the server's first.
  std::string model;
  std::string api_key;
  std::optional<std::string> system_prompt;
  // The only message. Absent means a message for each line of standard input.
  std::optional<std::string> quick;
  bool stats = false;
  // Further fields of each request, as the HTTP API takes them.
  boost::json::object fields;
};

}  // namespace outrider
