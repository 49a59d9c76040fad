#include "hub/mock_hub.hpp"

#include <netinet/in.h>
#include <sha1.h>
#include <sys/socket.h>
#include <unistd.h>

#include <utility>

#include "core/error.hpp"
#include "core/text.hpp"
#include "formats/hub/digest.hpp"

namespace besra::test {
namespace {

std::string reply(int status, std::string_view headers, std::string_view body) {
  return fmt::format("HTTP/1.1 {} -\r\nConnection: close\r\nContent-Length: {}\r\n{}\r\n{}", status,
                     body.size(), headers, body);
}

/// Small files are in Git, and others in Git LFS.
std::string hash_of(const std::string& content) {
  if (content.size() > 1000) return hub::sha256_of(content);
  const std::string blob = fmt::format("blob {}{}{}", content.size(), '\0', content);
  char digits[SHA1_DIGEST_STRING_LENGTH];
  return SHA1Data(reinterpret_cast<const std::uint8_t*>(blob.data()), blob.size(), digits);
}

/// As members of a file's entry in the list.
std::string hashes_of(const std::string& content) {
  const std::string hash = hash_of(content);
  if (hash.size() == 40) return fmt::format(R"(, "blobId": "{}")", hash);
  return fmt::format(R"(, "blobId": "{}", "lfs": {{"sha256": "{}"}})", hash_of("pointer"), hash);
}

}  // namespace

MockHub::MockHub() {
  listen(storage_);
  listen(hub_);
}

void MockHub::listen(Port& port) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  port.socket = ::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  require(::bind(port.socket, generic, size) == 0 && ::listen(port.socket, 16) == 0 &&
              ::getsockname(port.socket, generic, &size) == 0,
          "cannot listen on loopback");
  port.url = fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port));
  port.thread = std::thread([this, &port] {
    for (int connection = 0; (connection = ::accept(port.socket, nullptr, nullptr)) >= 0;) {
      serve(connection, &port == &storage_);
      ::close(connection);
    }
  });
}

void MockHub::stop() {
  for (Port* port : {&hub_, &storage_}) {
    if (!port->thread.joinable()) continue;
    ::shutdown(port->socket, SHUT_RDWR);
    port->thread.join();
    ::close(port->socket);
  }
}

std::vector<MockHub::Request> MockHub::take_requests() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(requests_, {});
}

void MockHub::serve(int connection, bool storage) {
  std::string head;
  for (char byte = 0; !head.ends_with("\r\n\r\n"); head += byte) {
    if (::read(connection, &byte, 1) != 1) return;
  }
  const std::vector<std::string_view> words = split(head, ' ');
  Request request{std::string(words[0]), std::string(words[1]), "", "", storage};
  for (const std::string_view line : split_lines(head)) {
    if (line.starts_with("Range: bytes=")) request.range = line.substr(13);
    if (line.starts_with("Authorization: ")) request.authorization = line.substr(15);
  }
  const std::scoped_lock lock(mutex_);
  requests_.push_back(request);
  std::string response = answer(request);
  if (request.method == "HEAD") response.resize(response.find("\r\n\r\n") + 4);
  ::send(connection, response.data(), response.size(), MSG_NOSIGNAL);
}

std::string MockHub::answer_from_storage(const Request& request, const std::string& file) {
  const bool partial = behaviour_.serves_ranges && !request.range.empty();
  const std::size_t first = partial ? std::stoul(request.range) : 0;
  std::string body = file.substr(first) + behaviour_.extra;
  if (behaviour_.damaged-- > 0) body.back() ^= 1;
  const std::string range =
      fmt::format("Content-Range: bytes {}-{}/{}\r\n", first, file.size() - 1, file.size());
  const std::string whole = reply(partial ? 206 : 200, partial ? range : "", body);
  return whole.substr(0, whole.size() - body.size() + std::min(body.size(), behaviour_.cut));
}

std::string MockHub::answer(const Request& request) {
  int status = behaviour_.status;
  if (!behaviour_.next_statuses.empty()) {
    status = behaviour_.next_statuses.front();
    behaviour_.next_statuses.pop_front();
  }
  if (status != 200)
    return reply(status, "Retry-After: " + behaviour_.retry_after + "\r\n", "<html>No.</html>");
  const auto etag_of = [&](const std::string& content) {
    return '"' + (behaviour_.etag.empty() ? hash_of(content) : behaviour_.etag) + '"';
  };
  const std::string listing = "/api/models/owner/name/revision/";
  const std::string asked = request.path.substr(0, request.path.find("?blobs=true"));
  if (asked == listing + "main" || asked == listing + behaviour_.commit) {
    std::vector<std::string> names;
    names.reserve(behaviour_.files.size());
    for (const auto& [name, content] : behaviour_.files) {
      const bool has_hashes = asked != request.path && behaviour_.lists_hashes;
      names.push_back(
          fmt::format(R"({{"rfilename": "{}"{}}})", name, has_hashes ? hashes_of(content) : ""));
    }
    return reply(200, "",
                 fmt::format(R"({{"sha": "{}", "siblings": [{}]}})", behaviour_.commit,
                             fmt::join(names, ",")));
  }
  if (request.path.starts_with(listing))
    return reply(404, "X-Error-Code: RevisionNotFound\r\n", "");

  for (const auto& [name, content] : behaviour_.files) {
    const std::string own = fmt::format("/files/{}", fmt::join(split(name, ' '), "%20"));
    if (request.path == own) {
      if (request.to_storage && request.method == "GET") {
        return answer_from_storage(request, content);
      }
      return reply(200, "ETag: W/" + etag_of(content) + "\r\n", content);
    }
    if (request.path != "/owner/name/resolve/" + behaviour_.commit + own.substr(6)) continue;
    if (name.ends_with(".json")) {
      return reply(307, "Location: " + behaviour_.origin + own + "\r\n", "Moved.");
    }
    return reply(302,
                 fmt::format("Location: {}{}\r\nX-Linked-ETag: {}\r\nX-Linked-Size: {}\r\n",
                             storage_.url, own, etag_of(content), content.size()),
                 "Moved.");
  }
  return reply(401, "", "");
}

}  // namespace besra::test
