#include "server/api/routes/model_routes.h"

#include <curl/curl.h>
#include <fmt/chrono.h>
#include <fmt/format.h>

#include <algorithm>
#include <boost/json/serialize.hpp>
#include <boost/json/value.hpp>
#include <memory>

#include "server/api/http/percent_escape.h"
#include "server/api/request/api_error.h"

namespace outrider {
namespace {

namespace json = boost::json;

std::string PercentUnescape(const std::string& text) {
  int size = 0;
  const std::unique_ptr<char, void (*)(void*)> plain(
      curl_easy_unescape(nullptr, text.c_str(), 0, &size), curl_free);
  if (!plain) throw std::bad_alloc();
  return {plain.get(), static_cast<size_t>(size)};
}

json::object FormatModel(const ModelCard& card, const std::string& name) {
  return {{"id", name},
          {"object", "model"},
          {"created", card.created},
          {"owned_by", "outrider"},
          {"root", card.root},
          {"max_model_len", card.context},
          {"type", "model"},
          {"display_name", name},
          {"created_at", fmt::format("{:%FT%TZ}", fmt::gmtime(card.created))},
          {"lifecycle", "active"},
          {"max_input_tokens", card.context - 1}};
}

}  // namespace

std::string ModelCard::CheckName(std::string name) const {
  if (name.empty()) return names.front();
  if (std::ranges::count(names, name) > 0) return name;
  throw ApiError(404,
                 fmt::format("the model `{}` does not exist: this server has `{}`", name,
                             fmt::join(names, "`, `")),
                 "model");
}

std::string ModelCard::FormatList() const {
  json::array models;
  for (const std::string& name : names) models.emplace_back(FormatModel(*this, name));
  return json::serialize(
      json::object{{"object", "list"}, {"data", std::move(models)}, {"has_more", false}});
}

std::string ModelCard::FormatOne(std::string_view escaped_name) const {
  const std::string name = PercentUnescape(std::string(escaped_name));
  // A path need not be UTF-8, and an error must be.
  const bool is_served = std::ranges::count(names, name) > 0;
  return json::serialize(FormatModel(*this, is_served ? name : CheckName(PercentEscape(name))));
}

}  // namespace outrider
