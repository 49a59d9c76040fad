#pragma once

// What `besra serve` asks of the module that links the HTTP library.

#include <fmt/ranges.h>

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "besra/log.hpp"

namespace besra::http {

struct Request {
  std::string method;
  std::string path;                                       ///< Unescaped.
  std::map<std::string, std::vector<std::string>> query;  ///< Unescaped, with their repeats.
  std::map<std::string, std::string> headers;             ///< By their names in lower case.
  /// Whether the client has closed its side, so that an answer would be wasted.
  std::function<bool()> is_abandoned;

  /// With its repeats joined by commas. Empty if there is none.
  std::string parameter(const std::string& name) const {
    const auto found = query.find(name);
    return found == query.end() ? "" : fmt::to_string(fmt::join(found->second, ","));
  }

  /// Empty if there is none.
  std::string header(const std::string& name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? "" : found->second;
  }
};

struct Response {
  int status = 200;
  std::string body;
  std::string content_type = "application/json";
  std::vector<std::pair<std::string, std::string>> headers;
};

/// One request. It lives from its headers until its response has been sent, or the client has gone.
class Exchange {
 public:
  virtual ~Exchange() = default;
  /// Takes the next part of the body.
  virtual void receive(std::string_view part) = 0;
  /// False if the answer is settled whatever the body is.
  virtual bool wants_body() const = 0;
  virtual Response respond() = 0;
};

/// Called on each connection's own thread, as are the functions of its result.
using Handler = std::function<std::unique_ptr<Exchange>(Request)>;

/// Its end closes every connection.
class Server {
 public:
  virtual ~Server() = default;
  virtual int port() const = 0;
  /// Refuses new connections, and goes on with those that it has.
  virtual void stop_listening() = 0;
};

struct HttpModule {
  /// The rest is private to one release, so nothing else may be used unless this matches.
  std::string_view (*version)();
  void (*set_log_callback)(LogCallback);
  /// Port 0 is any free one.
  std::unique_ptr<Server> (*listen)(const std::string& host, int port, Handler);
};

}  // namespace besra::http

extern "C" BESRA_API const besra::http::HttpModule* besra_http_module();
