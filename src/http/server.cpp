#include <microhttpd.h>

#include <algorithm>

#include <netdb.h>
#include <poll.h>
#include <unistd.h>

#include "besra/version.hpp"
#include "core/error.hpp"
#include "core/log.hpp"
#include "core/text.hpp"
#include "http/module.hpp"

namespace besra::http {
namespace {

constexpr unsigned kMostConnections = 2048;
constexpr unsigned kIdleSeconds = 30;
/// For a request's line and headers, parsed too. A query may hold thousands of prompts.
constexpr std::size_t kConnectionBytes = 512 << 10;
/// Of a body that is of no use. Most clients read no answer before they have sent all of it.
constexpr std::size_t kMostDiscarded = std::size_t{1} << 30;

struct Progress {
  std::unique_ptr<Exchange> exchange;
  std::size_t discarded = 0;
};

using Fields = std::vector<std::pair<std::string_view, std::string_view>>;

/// With their lengths, since an escape may stand for a NUL.
Fields fields_of(MHD_Connection* connection, MHD_ValueKind kind) {
  Fields found;
  found.reserve(std::max(MHD_get_connection_values(connection, kind, nullptr, nullptr), 0));
  const auto add = [](void* list, MHD_ValueKind, const char* name, std::size_t name_size,
                      const char* value, std::size_t value_size) {
    static_cast<Fields*>(list)->emplace_back(std::string_view(name, name_size),
                                             std::string_view(value, value_size));
    return MHD_YES;
  };
  MHD_get_connection_values_n(connection, kind, add, &found);
  return found;
}

Request request_of(MHD_Connection* connection, const char* method, const char* path) {
  Request request{method, path};
  for (const auto& [name, value] : fields_of(connection, MHD_GET_ARGUMENT_KIND))
    request.query[std::string(name)].emplace_back(value);
  for (const auto& [name, value] : fields_of(connection, MHD_HEADER_KIND)) {
    const auto [entry, is_new] = request.headers.try_emplace(lowercase(name), value);
    if (!is_new) entry->second.append(",").append(value);
  }
  return request;
}

bool has_hung_up(MHD_Connection* connection) {
  pollfd watched{MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd,
                 POLLRDHUP};
  return ::poll(&watched, 1, 0) > 0;
}

MHD_Result send(MHD_Connection* connection, Response answer) {
  const std::unique_ptr<MHD_Response, void (*)(MHD_Response*)> response(
      MHD_create_response_from_buffer(answer.body.size(), answer.body.data(),
                                      MHD_RESPMEM_MUST_COPY),
      MHD_destroy_response);
  if (!response) return MHD_NO;
  answer.headers.emplace_back("Content-Type", answer.content_type);
  answer.headers.emplace_back("X-Content-Type-Options", "nosniff");
  for (const auto& [name, value] : answer.headers)
    MHD_add_response_header(response.get(), name.c_str(), value.c_str());
  return MHD_queue_response(connection, answer.status, response.get());
}

/// The library calls this after the headers, for each part of the body, and at its end.
MHD_Result on_request(void* handler, MHD_Connection* connection, const char* path,
                      const char* method, const char* /*version*/, const char* part,
                      std::size_t* size, void** state) try {
  auto* progress = static_cast<Progress*>(*state);
  if (progress == nullptr) {
    Request request = request_of(connection, method, path);
    request.is_abandoned = [connection] { return has_hung_up(connection); };
    const bool asks_first = lowercase(request.header("expect")) == "100-continue";
    *state = progress = new Progress{(*static_cast<Handler*>(handler))(std::move(request))};
    if (progress->exchange->wants_body() || !asks_first) return MHD_YES;
  } else if (*size > 0) {
    const std::string_view bytes(part, std::exchange(*size, 0));
    if (progress->exchange->wants_body()) {
      progress->exchange->receive(bytes);
      return MHD_YES;
    }
    return (progress->discarded += bytes.size()) <= kMostDiscarded ? MHD_YES : MHD_NO;
  }
  return send(connection, progress->exchange->respond());
} catch (const std::exception& error) {
  warn("a connection was closed: {}", error.what());
  return MHD_NO;
}

void on_end(void* /*unused*/, MHD_Connection*, void** state, MHD_RequestTerminationCode) {
  delete static_cast<Progress*>(std::exchange(*state, nullptr));
}

class MicroServer final : public Server {
 public:
  MicroServer(const std::string& host, int port, Handler handler) : handler_(std::move(handler)) {
    const addrinfo wanted{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    addrinfo* found = nullptr;
    const int failure = ::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &wanted, &found);
    require(failure == 0, ErrorCode::kIo, "cannot listen on {}: {}", host, ::gai_strerror(failure));
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> addresses(found, ::freeaddrinfo);
    const unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD |
                           MHD_USE_ITC | (found->ai_family == AF_INET6 ? MHD_USE_IPv6 : 0);
    daemon_ = MHD_start_daemon(flags, port, nullptr, nullptr, on_request, &handler_,
                               MHD_OPTION_SOCK_ADDR, found->ai_addr,                  //
                               MHD_OPTION_NOTIFY_COMPLETED, on_end, nullptr,          //
                               MHD_OPTION_CONNECTION_LIMIT, kMostConnections,         //
                               MHD_OPTION_CONNECTION_MEMORY_LIMIT, kConnectionBytes,  //
                               MHD_OPTION_CONNECTION_TIMEOUT, kIdleSeconds, MHD_OPTION_END);
    require(daemon_ != nullptr, ErrorCode::kIo, "cannot listen on {}, port {}: {}", host, port,
            std::generic_category().message(errno));
    port_ = MHD_get_daemon_info(daemon_, MHD_DAEMON_INFO_BIND_PORT)->port;
  }

  ~MicroServer() override {
    MHD_stop_daemon(daemon_);
    if (listener_ != MHD_INVALID_SOCKET) ::close(listener_);
  }

  int port() const override { return port_; }

  void stop_listening() override {
    // It may be closed only after the library's threads have ended.
    listener_ = MHD_quiesce_daemon(daemon_);
    ::shutdown(listener_, SHUT_RDWR);
  }

 private:
  Handler handler_;
  MHD_Daemon* daemon_ = nullptr;
  MHD_socket listener_ = MHD_INVALID_SOCKET;
  int port_ = 0;
};

std::unique_ptr<Server> start_server(const std::string& host, int port, Handler handler) {
  return std::make_unique<MicroServer>(host, port, std::move(handler));
}

}  // namespace
}  // namespace besra::http

const besra::http::HttpModule* besra_http_module() {
  static constexpr besra::http::HttpModule kModule{besra::version, besra::set_log_callback,
                                                   besra::http::start_server};
  return &kModule;
}
