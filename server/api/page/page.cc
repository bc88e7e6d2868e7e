#include "server/api/page/page.h"

#include <algorithm>
#include <string>

namespace outrider {
namespace {

constexpr std::string_view kScriptType = "text/javascript; charset=utf-8";

constexpr PageFile kPageFiles[] = {
    {
        "/",
        "text/html; charset=utf-8",
#include "page/index.html.inc"
    },
    {
        "/page/answer.js",
        kScriptType,
#include "page/answer.js.inc"
    },
    {
        "/page/client.js",
        kScriptType,
#include "page/client.js.inc"
    },
    {
        "/page/icon.svg",
        "image/svg+xml",
#include "page/icon.svg.inc"
    },
    {
        "/page/main.js",
        kScriptType,
#include "page/main.js.inc"
    },
    {
        "/page/style.css",
        "text/css; charset=utf-8",
#include "page/style.css.inc"
    },
};

constexpr std::string_view kPagePolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'";

}  // namespace

const PageFile* FindPageFile(std::string_view path) {
  const PageFile* file = std::ranges::find(kPageFiles, path, &PageFile::path);
  return file == std::end(kPageFiles) ? nullptr : file;
}

void SendPageFile(const PageFile& file, HttpReply& reply) {
  reply.AddHeader("Content-Security-Policy", kPagePolicy);
  reply.AddHeader("X-Content-Type-Options", "nosniff");
  // So that an upgrade never mixes two versions' files.
  reply.AddHeader("Cache-Control", "no-cache");
  reply.Send(200, std::string(file.text), file.content_type);
}

}  // namespace outrider
