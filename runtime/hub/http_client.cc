#include "runtime/hub/http_client.h"

#include <curl/curl.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <boost/algorithm/string/case_conv.hpp>
#include <boost/algorithm/string/trim.hpp>
#include <charconv>
#include <climits>
#include <ctime>
#include <exception>

namespace outrider {
namespace {

// One request in flight. Exceptions wait here, because they must not unwind through libcurl.
class Transfer {
 public:
  Transfer(CURL* curl, std::string_view enough, const HttpClient::Receiver* receiver)
      : curl_(curl), enough_(enough), receiver_(receiver) {}

  HttpResponse Run() {
    std::array<char, CURL_ERROR_SIZE> detail{};
    curl_easy_setopt(curl_, CURLOPT_ERRORBUFFER, detail.data());
    curl_easy_setopt(curl_, CURLOPT_HEADERFUNCTION, &Forward<&Transfer::TakeHeaderLine>);
    curl_easy_setopt(curl_, CURLOPT_HEADERDATA, this);
    curl_easy_setopt(curl_, CURLOPT_WRITEFUNCTION, &Forward<&Transfer::TakeBody>);
    curl_easy_setopt(curl_, CURLOPT_WRITEDATA, this);
    const CURLcode code = curl_easy_perform(curl_);
    curl_easy_reset(curl_);
    if (failure_) std::rethrow_exception(failure_);
    if (code != CURLE_OK && !stopped_) {
      throw TransientError(detail[0] != 0 ? detail.data() : curl_easy_strerror(code));
    }
    return std::move(response_);
  }

 private:
  template <void (Transfer::*Take)(std::string_view)>
  static size_t Forward(char* data, size_t /*one*/, size_t count, void* self) {
    auto& transfer = *static_cast<Transfer*>(self);
    try {
      (transfer.*Take)({data, count});
    } catch (...) {
      transfer.failure_ = std::current_exception();
    }
    return transfer.failure_ || transfer.stopped_ ? 0 : count;
  }

  void TakeHeaderLine(std::string_view line) {
    if (line.starts_with("HTTP/")) {
      std::erase_if(response_.headers,
                    [](auto& header) { return !header.first.starts_with("x-"); });
    } else if (const size_t colon = line.find(':'); colon != std::string_view::npos) {
      response_.headers.emplace(boost::to_lower_copy(std::string(line.substr(0, colon))),
                                boost::trim_copy(std::string(line.substr(colon + 1))));
    } else if (line == "\r\n" || line == "\n") {
      EndHeaders();
    }
  }

  void EndHeaders() {
    long status = 0;
    curl_easy_getinfo(curl_, CURLINFO_RESPONSE_CODE, &status);
    response_.status = static_cast<int>(status);
    stopped_ = response_.IsRedirect() && !enough_.empty() && response_.headers.contains(enough_);
    if (response_.IsSuccess() && receiver_ != nullptr) receiver_->start(response_);
  }

  void TakeBody(std::string_view bytes) {
    stopped_ = !response_.IsSuccess() || receiver_ == nullptr;
    if (!stopped_) receiver_->bytes(bytes);
  }

  CURL* curl_;
  std::string_view enough_;
  const HttpClient::Receiver* receiver_;
  HttpResponse response_;
  bool stopped_ = false;
  std::exception_ptr failure_;
};

// The count that follows `label`.
std::optional<uint64_t> CountAfter(std::string_view label, std::string_view text) {
  const size_t at = text.find(label);
  if (at == std::string_view::npos) return std::nullopt;
  text.remove_prefix(at + label.size());
  uint64_t count = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), count).ec != std::errc())
    return std::nullopt;
  return count;
}

}  // namespace

std::string WithoutUser(std::string url) {
  const size_t end = url.rfind('@');
  if (end == std::string::npos) return url;
  const size_t scheme = url.find("://");
  const size_t start = scheme < end ? scheme + 3 : 0;
  return url.erase(start, end + 1 - start);
}

std::string HttpResponse::Header(std::string_view name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

std::optional<uint64_t> HttpResponse::CountHeader(std::string_view name) const {
  const std::string text = Header(name);
  uint64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || *end != 0) return std::nullopt;
  return count;
}

std::chrono::seconds HttpResponse::AskedWait() const {
  // Such as "resolvers";r=0;t=55: no request remains, for 55 seconds.
  std::string limit = Header("ratelimit");
  std::erase(limit, ' ');
  std::optional<uint64_t> seconds = CountHeader("retry-after");
  if (status == 429 && CountAfter(";r=", limit) == 0U) {
    seconds = std::max(seconds, CountAfter(";t=", limit));
  }
  if (!seconds) {
    const std::time_t date = curl_getdate(Header("retry-after").c_str(), nullptr);
    seconds = std::max<std::time_t>(date - std::time(nullptr), 0);
  }
  return std::chrono::seconds(std::min<uint64_t>(*seconds, INT_MAX));
}

HttpClient::HttpClient(const HubSettings& settings)
    : settings_(settings), curl_(curl_easy_init(), curl_easy_cleanup) {
  if (!curl_) throw Error("libcurl could not start");
}

void HttpClient::Prepare(const std::string& url) {
  CURL* curl = curl_.get();
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  // A file's hash may come from the last of the redirects, so what starts encrypted stays so.
  curl_easy_setopt(curl, CURLOPT_REDIR_PROTOCOLS_STR,
                   url.starts_with("https:") ? "https" : "http,https");
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "outrider");
  curl_easy_setopt(curl, CURLOPT_ACCEPT_ENCODING, "identity");
  if (!settings_.token.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, settings_.token.c_str());
  }
  const auto& [bundle, folder] = settings_.authorities;
  if (!bundle.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, bundle.c_str());
  if (!folder.empty()) curl_easy_setopt(curl, CURLOPT_CAPATH, folder.c_str());
}

HttpResponse HttpClient::Head(const std::string& url, std::string_view enough,
                              std::chrono::seconds timeout) {
  Prepare(url);
  curl_easy_setopt(curl_.get(), CURLOPT_NOBODY, 1L);
  curl_easy_setopt(curl_.get(), CURLOPT_TIMEOUT, long{timeout.count()});
  return Transfer(curl_.get(), enough, nullptr).Run();
}

HttpResponse HttpClient::Get(const std::string& url, uint64_t offset, const Receiver& receiver) {
  Prepare(url);
  const long patience = settings_.stall_timeout.count();
  curl_easy_setopt(curl_.get(), CURLOPT_CONNECTTIMEOUT, patience);
  curl_easy_setopt(curl_.get(), CURLOPT_LOW_SPEED_TIME, patience);
  curl_easy_setopt(curl_.get(), CURLOPT_LOW_SPEED_LIMIT, 1024L);
  curl_easy_setopt(curl_.get(), CURLOPT_BUFFERSIZE, 512L * 1024);
  if (offset > 0) curl_easy_setopt(curl_.get(), CURLOPT_RANGE, fmt::format("{}-", offset).c_str());
  return Transfer(curl_.get(), "", &receiver).Run();
}

std::string HttpClient::Escape(std::string_view segment) const {
  const std::unique_ptr<char, void (*)(void*)> escaped(
      curl_easy_escape(curl_.get(), std::string(segment).c_str(), 0), curl_free);
  if (!escaped) throw std::bad_alloc();
  return escaped.get();
}

}  // namespace outrider
