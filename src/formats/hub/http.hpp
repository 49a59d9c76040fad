#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace besra {

struct HttpRequest {
  std::string url;
  std::string token;  ///< A bearer token, which a redirect to another host does not get.
  int patience = 10;  ///< Seconds to wait for the connection, and then for each next byte.
  std::int64_t first_byte = 0;  ///< Asks for the body from here on. The server may decline.
};

struct HttpResponse {
  int status = 0;                              ///< 0 if no server answered.
  std::map<std::string, std::string> headers;  ///< By lower-case name.
  std::string failure;  ///< Why the transfer broke off; empty if it ended well.

  bool succeeded() const { return status / 100 == 2 && failure.empty(); }
  /// Empty if there is none.
  std::string header(const std::string& name) const;
};

/// Takes a successful response's body piece by piece. What it throws ends the transfer.
using HttpSink = std::function<void(int status, std::string_view bytes)>;

/// Follows redirects.
HttpResponse http_get(const HttpRequest& request, const HttpSink& sink);
/// Does not follow redirects.
HttpResponse http_head(const HttpRequest& request);

/// In seconds since 1970; nothing if `text` is no date.
std::optional<std::int64_t> parse_http_date(const std::string& text);

/// Escapes all of a URL's path but its slashes.
std::string url_escaped(std::string_view path);

}  // namespace besra
