// Part of http_server.cc, which alone may include it.
#pragma once

#include <fmt/core.h>
#include <unistd.h>

#include <boost/asio/ssl/context.hpp>
#include <optional>
#include <string>
#include <system_error>

#include "outrider/error.h"
#include "server/api/http/http_server.h"

namespace outrider::http_detail {

namespace ssl = boost::asio::ssl;

// Returns the words for it in a message.
inline std::string RequireReadable(std::string_view flag, const std::string& path) {
  if (access(path.c_str(), R_OK) != 0) {
    const std::string cause = std::generic_category().message(errno);
    throw Error(fmt::format("cannot read {} {}: {}", flag, path, cause));
  }
  return fmt::format("{} {}", flag, path);
}

// Nothing for plain HTTP. Throws Error, naming the file at fault.
inline std::optional<ssl::context> MakeTlsContext(const TlsFiles& files) {
  if (files.certificate.empty()) {
    if (!files.key.empty()) throw Error("--ssl-keyfile needs --ssl-certfile");
    return std::nullopt;
  }
  const std::string certificate = RequireReadable("--ssl-certfile", files.certificate);
  const std::string key =
      files.key.empty() ? certificate : RequireReadable("--ssl-keyfile", files.key);

  ssl::context context(ssl::context::tls_server);
  context.set_options(ssl::context::no_tlsv1 | ssl::context::no_tlsv1_1);
  // OpenSSL would ask for a password on the terminal.
  context.set_password_callback([](size_t, ssl::context::password_purpose) { return ""; });
  // The key comes first, or a mismatch would read as a bad key.
  boost::system::error_code error;
  std::ignore = context.use_private_key_file(files.key.empty() ? files.certificate : files.key,
                                             ssl::context::pem, error);
  if (error) {
    throw Error(fmt::format("{} has no unencrypted private key in PEM format{}", key,
                            files.key.empty() ? ", and there is no --ssl-keyfile" : ""));
  }
  std::ignore = context.use_certificate_chain_file(files.certificate, error);
  if (error) {
    throw Error(fmt::format("{} has no usable certificate in PEM format: {}", certificate,
                            error.message()));
  }
  if (SSL_CTX_check_private_key(context.native_handle()) != 1) {
    throw Error(fmt::format("the key in {} is not that of {}", key, certificate));
  }
  return context;
}

}  // namespace outrider::http_detail
