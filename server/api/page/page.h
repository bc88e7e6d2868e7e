// The web page at /, whose files are in the program.
#pragma once

#include <string_view>

#include "server/api/http/handler.h"

namespace outrider {

struct PageFile {
  std::string_view path;
  std::string_view content_type;
  std::string_view text;
};

// Null if the page has nothing at this path.
const PageFile* FindPageFile(std::string_view path);

// With a policy that lets the page load and call only this server, and make no markup from text.
void SendPageFile(const PageFile& file, HttpReply& reply);

}  // namespace outrider
