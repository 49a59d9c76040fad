#include "video/ffmpeg/net/socket_relay.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <csignal>
#include <cstring>

#include "video/ffmpeg/net/head_mender.hpp"
#include "video/ffmpeg/net/login.hpp"
#include "video/ffmpeg/net/rtsp.hpp"

namespace besra::video {
namespace {

using Endpoint = std::pair<in_addr_t, in_port_t>;

/// `get` is getsockname or getpeername. Zeros for what is no IPv4 socket.
Endpoint endpoint(decltype(&::getsockname) get, int descriptor) {
  sockaddr_in address{};
  socklen_t size = sizeof address;
  if (get(descriptor, reinterpret_cast<sockaddr*>(&address), &size) != 0) return {};
  return address.sin_family == AF_INET ? Endpoint(address.sin_addr.s_addr, address.sin_port)
                                       : Endpoint();
}

/// Another program must not get its requests signed with the user's password or certificate.
bool is_from_this_process(int client) {
  const std::pair ends(endpoint(::getpeername, client), endpoint(::getsockname, client));
  return std::ranges::any_of(fs::directory_iterator("/proc/self/fd"), [&](const auto& entry) {
    const int own = std::stoi(entry.path().filename());
    return ends == std::pair(endpoint(::getsockname, own), endpoint(::getpeername, own));
  });
}

/// False if the client has gone.
bool send_all(const Network& network, int client, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t sent = ::send(client, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN) return false;
    sent < 0 ? wait_for(network, {client}, POLLOUT) : bytes.remove_prefix(sent);
  }
  return true;
}

}  // namespace

SocketRelay::SocketRelay(Network& network, std::optional<Address> tunnel)
    : network_(network),
      tunnel_(std::move(tunnel)),
      listener_(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) {
  sockaddr_in loopback{};
  loopback.sin_family = AF_INET;
  loopback.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  require(::bind(listener_.get(), reinterpret_cast<sockaddr*>(&loopback), sizeof loopback) == 0 &&
              ::listen(listener_.get(), SOMAXCONN) == 0,
          ErrorCode::kIo, "cannot listen on 127.0.0.1");
  port_ = ntohs(endpoint(::getsockname, listener_.get()).second);
  thread_ = std::jthread([this] { run(); });
}

Address SocketRelay::local_address() const {
  Address local = network_.own();
  local.scheme = local.scheme == "tls" ? "tcp" : local.is_rtsp() ? "rtsp" : "rtmp";
  local.host = "127.0.0.1";
  local.port = port_;
  return local;
}

void SocketRelay::run() noexcept {
  // A TLS library may write to a socket that the server has closed.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGPIPE);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  while (true) {
    // It is closed after a failure is reported, so that FFmpeg's error finds the cause in place.
    std::optional<Descriptor> client;
    try {
      wait_for(network_, {listener_.get()}, POLLIN);
      client.emplace(::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
      if (is_from_this_process(client->get())) serve(client->get());
    } catch (const SourceError& failure) {
      network_.report(failure);
    } catch (const std::exception& failure) {
      return network_.report({SourceError::Cause::kDown, ErrorCode::kIo, failure.what()});
    } catch (const Stopped&) {
      return;
    }
  }
}

void SocketRelay::serve(int client) {
  const int yes = 1;
  ::setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
  const Address& server = network_.own();
  RtspRequests rtsp(local_address().origin(), server);
  if (tunnel_) {
    RtspTunnel tunnel(network_, *tunnel_);
    return pump(client, *tunnel.answers, [&](std::string_view bytes) {
      for (const std::string& request : rtsp.add(bytes)) tunnel.requests->send(base64(request));
    });
  }
  Link link(network_, server);
  pump(client, link, [&](std::string_view bytes) {
    if (!server.is_rtsp()) return link.send(bytes);
    for (const std::string& request : rtsp.add(bytes)) link.send(request);
  });
}

void SocketRelay::pump(int client, Link& answers,
                       const std::function<void(std::string_view)>& forward) const {
  std::array<char, 4096> buffer{};
  const bool is_web = network_.own().is_web();
  HeadMender mender;
  while (true) {
    const ssize_t size = ::recv(client, buffer.data(), buffer.size(), 0);
    if (size == 0 || (size < 0 && errno != EAGAIN)) return;
    if (size > 0) forward({buffer.data(), static_cast<std::size_t>(size)});
    const std::optional<std::string_view> answer = answers.receive();
    if (!answer || !send_all(network_, client, is_web ? mender.add(*answer) : *answer)) return;
    // TLS may hold more than its socket shows, so only an empty read says that it is time to wait.
    if (answer->empty()) wait_for(network_, {client, answers.descriptor()}, POLLIN);
  }
}

}  // namespace besra::video
