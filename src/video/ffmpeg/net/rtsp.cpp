#include "video/ffmpeg/net/rtsp.hpp"

#include <poll.h>

#include "core/text.hpp"
#include "video/ffmpeg/net/login.hpp"

namespace besra::video {
namespace {

using enum SourceError::Cause;

constexpr std::string_view kEndOfHead = "\r\n\r\n";

/// The value, if `line` is the header `name`, which is in lower case.
std::optional<std::string_view> value_of(std::string_view line, std::string_view name) {
  const std::size_t colon = line.find(':');
  if (colon == line.npos || lowercase(line.substr(0, colon)) != name) return std::nullopt;
  return trim(line.substr(colon + 1));
}

/// The head of an HTTP answer. Nothing follows it in a tunnel until a request is sent.
std::string read_head(const Network& network, const Address& server, Link& link) {
  constexpr std::size_t kLongest = 1 << 16;
  std::string head;
  while (head.find(kEndOfHead) == head.npos && head.size() < kLongest) {
    const std::optional<std::string_view> more = link.receive();
    if (!more) network.fail(kDown, server, "hangs up on the tunnel");
    if (more->empty()) wait_for(network, {link.descriptor()}, POLLIN);
    head += *more;
  }
  return head.substr(0, head.find(kEndOfHead));
}

/// Digest, if the server offers it, since that does not give the password away.
std::string challenge_in(std::string_view head) {
  std::string best;
  for (const std::string_view line : split_lines(head)) {
    const auto offer = value_of(line, "www-authenticate");
    if (!offer || lowercase(*offer).find("sha-") != offer->npos) continue;
    if (best.empty() || lowercase(*offer).starts_with("digest")) best = *offer;
  }
  return best;
}

}  // namespace

RtspRequests::RtspRequests(std::string relay_origin, Address server)
    : relay_origin_(std::move(relay_origin)), server_(std::move(server)) {}

std::vector<std::string> RtspRequests::add(std::string_view bytes) {
  pending_ += bytes;
  std::vector<std::string> requests;
  // FFmpeg's demuxer sends no bodies.
  for (std::size_t end = 0; (end = pending_.find(kEndOfHead)) != pending_.npos;) {
    requests.push_back(readdressed(std::string_view(pending_).substr(0, end)) += kEndOfHead);
    pending_.erase(0, end + kEndOfHead.size());
  }
  return requests;
}

std::string RtspRequests::readdressed(std::string_view request) const {
  const std::string_view first = request.substr(0, request.find('\r'));
  const std::size_t start = first.find(' ') + 1;
  const std::size_t end = first.rfind(' ');
  const std::string_view given = first.substr(start, end - start);
  if (!given.starts_with(relay_origin_)) return std::string(request);
  const std::string_view method = first.substr(0, start - 1);
  Address named = server_;
  named.port = server_.port_in_use();
  const std::string target = named.origin().append(given.substr(relay_origin_.size()));
  std::string result = fmt::format("{} {}{}", method, target, first.substr(end));
  for (const std::string_view line : split_lines(request.substr(first.size()))) {
    if (line.empty()) continue;
    // A digest covers the target.
    const auto login = value_of(line, "authorization");
    result += "\r\n";
    result += login ? "Authorization: " + authorization(*login, server_, method, target) : line;
  }
  return result;
}

RtspTunnel::RtspTunnel(Network& network, const Address& server) {
  const std::string path = server.path.starts_with('/') ? server.path : "/" + server.path;
  const std::string cookie = random_token().substr(0, 16);
  std::string challenge;
  const auto open = [&](std::optional<Link>& link, std::string_view method, std::string headers) {
    if (!challenge.empty())
      headers +=
          fmt::format("Authorization: {}\r\n", authorization(challenge, server, method, path));
    link.emplace(network, server);
    link->send(
        fmt::format("{} {} HTTP/1.0\r\nHost: {}\r\nx-sessioncookie: {}\r\n"
                    "Pragma: no-cache\r\nCache-Control: no-cache\r\n{}\r\n",
                    method, path, server.authority(), cookie, headers));
  };
  while (true) {
    open(answers, "GET", "Accept: application/x-rtsp-tunnelled\r\n");
    const std::string head = read_head(network, server, *answers);
    const long status = std::strtol(head.c_str() + (head.find(' ') + 1), nullptr, 10);
    if (status == 200) break;
    const bool may_log_in = status == 401 && challenge.empty() && !server.login.empty();
    challenge = challenge_in(head);
    if (!may_log_in || challenge.empty())
      network.fail(cause_of_status(status), server,
                   fmt::format("answers {} to the tunnel", status));
  }
  // The second use of the nonce.
  if (!challenge.empty()) challenge += ", nc=00000002";
  open(requests, "POST", "Content-Type: application/x-rtsp-tunnelled\r\nContent-Length: 32767\r\n");
}

}  // namespace besra::video
