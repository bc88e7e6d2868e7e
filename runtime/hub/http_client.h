#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "outrider/error.h"
#include "runtime/hub/hub.h"

namespace outrider {

// The hub gave no usable answer, or denied access. It says nothing about the model's files.
class HubUnavailable : public Error {
 public:
  using Error::Error;
};

// A failure of the network or the server, which another try might not meet.
class TransientError : public HubUnavailable {
 public:
  explicit TransientError(const std::string& message, std::chrono::seconds asked_wait = {})
      : HubUnavailable(message), wait(asked_wait) {}

  // How long the server asked to be left alone.
  std::chrono::seconds wait;
};

// An address as a message may show it: with no user or password.
std::string WithoutUser(std::string url);

struct HttpResponse {
  int status = 0;
  // By lower-case name. Those of a redirect that begin with "x-" are kept, and win over later ones.
  std::map<std::string, std::string, std::less<>> headers;

  bool IsSuccess() const { return status / 100 == 2; }
  bool IsRedirect() const { return status / 100 == 3; }
  // Empty if it is absent.
  std::string Header(std::string_view name) const;
  // Nothing if it is absent or is not a count.
  std::optional<uint64_t> CountHeader(std::string_view name) const;
  // What RateLimit or Retry-After asks for, or 0.
  std::chrono::seconds AskedWait() const;
};

// Requests with the hub's token, certificates and time-outs, over connections that it keeps open.
// It follows redirects, and sends the token only to the first URL's scheme, host and port. A
// request that gets no whole answer throws TransientError. Not thread-safe.
class HttpClient {
 public:
  // `settings` must outlive it.
  explicit HttpClient(const HubSettings& settings);

  // Stops at a redirect that has the header `enough`.
  HttpResponse Head(const std::string& url, std::string_view enough, std::chrono::seconds timeout);

  struct Receiver {
    // Called before any bytes, and only for a successful response. What either throws, Get throws.
    std::function<void(const HttpResponse&)> start;
    std::function<void(std::string_view)> bytes;
  };
  // Asks for the bytes from `offset` on. The server may send them all regardless.
  HttpResponse Get(const std::string& url, uint64_t offset, const Receiver& receiver);

  // Percent-encodes one segment of a URL's path.
  std::string Escape(std::string_view segment) const;

 private:
  void Prepare(const std::string& url);

  const HubSettings& settings_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

}  // namespace outrider
