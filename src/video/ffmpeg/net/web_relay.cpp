#include "video/ffmpeg/net/web_relay.hpp"

#include <netinet/in.h>

#include <cstring>
#include <set>

#include "core/limits.hpp"
#include "core/text.hpp"
#include "video/ffmpeg/net/login.hpp"
#include "video/ffmpeg/net/playlist.hpp"

namespace besra::video {
namespace {

using enum SourceError::Cause;

constexpr std::size_t kBlockBytes = 1 << 16;

/// Headers that say nothing of who is asking, so that any server may have them.
bool is_public_header(std::string_view line) {
  return is_one_of(lowercase(trim(line.substr(0, line.find(':')))),
                   {"accept", "accept-language", "origin", "referer", "user-agent"});
}

MHD_Response* response_of(std::string_view body) {
  return MHD_create_response_from_buffer(body.size(), const_cast<char*>(body.data()),
                                         MHD_RESPMEM_MUST_COPY);
}

std::uint64_t first_byte_asked(MHD_Connection* connection) {
  const char* range = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Range");
  const char* sign = range != nullptr ? std::strchr(range, '=') : nullptr;
  return sign != nullptr ? std::strtoull(sign + 1, nullptr, 10) : 0;
}

MHD_Result ask_for_secret(MHD_Connection* connection, MHD_Response& response) {
  // FFmpeg asks again only if even a challenge starts at the offset that it wanted. From the start
  // of a file, it would take this header as a promise that the server can seek.
  if (const std::uint64_t first = first_byte_asked(connection); first > 0)
    MHD_add_response_header(&response, "Content-Range", fmt::format("bytes {}-", first).c_str());
  return MHD_queue_basic_auth_fail_response(connection, "besra", &response);
}

WebTraits::Ending ending_of(const Download& download) {
  using enum WebTraits::Ending;
  if (!download.header("transfer-encoding").empty()) return kLastChunk;
  return (download.is_packed() && !download.header("content-length").empty()) || download.size()
             ? kStatedSize
             : kUnmarked;
}

/// A cookie as libcurl takes it: for `host` unless it names a domain, which has no port.
std::string cookie_line(std::string_view cookie, const std::string& host) {
  std::string line = "Set-Cookie: ";
  std::string domain = host;
  for (const std::string_view part : split(cookie, ';')) {
    const std::string text = lowercase(trim(part));
    if (text.starts_with("domain=")) {
      domain = Address::of("http://" + text.substr(text.find('=') + 1)).host;
    } else {
      line.append(trim(part)).append("; ");
    }
  }
  return line + "domain=" + domain;
}

}  // namespace

WebOptions WebOptions::take_from(InputOptions& options) {
  return {.headers = take_option(options, "headers"),
          .cookies = take_option(options, "cookies"),
          .sends_password_at_once = is_one_of(take_option(options, "auth_type"), {"basic", "1"})};
}

/// One request of FFmpeg's.
struct WebRelay::Exchange {
  Network& network;
  std::string target;
  std::string body{};
  bool has_begun = false;
  std::optional<Download> download{};

  /// Whether `action` came to its end. No exception may pass through the HTTP library.
  template <class Action>
  bool attempt(const Action& action) noexcept {
    try {
      action();
      return true;
    } catch (const SourceError& failure) {
      network.report(failure);
    } catch (const std::exception& failure) {
      network.report({kAbsent, ErrorCode::kIo, failure.what()});
    } catch (const Stopped&) {
      return false;
    }
    return false;
  }
};

WebRelay::WebRelay(Network& network, WebOptions options)
    : network_(network), options_(std::move(options)), secret_(random_token()) {
  keep_cookies();
  start();
}

WebRelay::~WebRelay() {
  network_.stop();
  MHD_stop_daemon(daemon_);
}

void WebRelay::keep_cookies() {
  share_.reset(curl_share_init());
  if (share_ == nullptr) throw std::bad_alloc();
  const auto lock = [](CURL*, curl_lock_data data, curl_lock_access, void* mutexes) {
    static_cast<std::mutex*>(mutexes)[data].lock();
  };
  const auto unlock = [](CURL*, curl_lock_data data, void* mutexes) {
    static_cast<std::mutex*>(mutexes)[data].unlock();
  };
  curl_share_setopt(share_.get(), CURLSHOPT_USERDATA, share_mutexes_.data());
  curl_share_setopt(share_.get(), CURLSHOPT_LOCKFUNC, +lock);
  curl_share_setopt(share_.get(), CURLSHOPT_UNLOCKFUNC, +unlock);
  curl_share_setopt(share_.get(), CURLSHOPT_SHARE, CURL_LOCK_DATA_COOKIE);
  for (const std::string_view cookie : split_lines(options_.cookies)) {
    if (trim(cookie).empty()) continue;
    Call jar(network_, network_.own());
    jar.set(CURLOPT_SHARE, share_.get());
    jar.set(CURLOPT_COOKIELIST, cookie_line(cookie, network_.own().host));
  }
}

void WebRelay::start() {
  // Only here is the target still as FFmpeg wrote it.
  const auto on_target = [](void* self, const char* target, MHD_Connection*) noexcept -> void* {
    return new (std::nothrow) Exchange{static_cast<WebRelay*>(self)->network_, target};
  };
  const auto on_request = [](void* self, MHD_Connection* connection, const char*,
                             const char* method, const char*, const char* body, std::size_t* size,
                             void** state) noexcept {
    auto* exchange = static_cast<Exchange*>(*state);
    if (exchange == nullptr) return MHD_NO;
    if (std::exchange(exchange->has_begun, true) && *size == 0)
      return static_cast<WebRelay*>(self)->serve(connection, method, *exchange);
    if (*size > 0) exchange->body.append(body, std::exchange(*size, 0));
    return MHD_YES;
  };
  const auto on_end = [](void*, MHD_Connection*, void** state, MHD_RequestTerminationCode) {
    delete static_cast<Exchange*>(std::exchange(*state, nullptr));
  };
  sockaddr_in loopback{};
  loopback.sin_family = AF_INET;
  loopback.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  daemon_ = MHD_start_daemon(
      MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, nullptr,
      nullptr, +on_request, this, MHD_OPTION_SOCK_ADDR, &loopback, MHD_OPTION_URI_LOG_CALLBACK,
      +on_target, this, MHD_OPTION_NOTIFY_COMPLETED, +on_end, nullptr, MHD_OPTION_END);
  require(daemon_ != nullptr, ErrorCode::kIo, "cannot listen on 127.0.0.1");
  port_ = MHD_get_daemon_info(daemon_, MHD_DAEMON_INFO_BIND_PORT)->port;
}

std::string WebRelay::local_url(std::string_view url, const Address& base) {
  const std::string scheme = base.is_web() ? base.scheme : "https";
  Address server = Address::of(url.starts_with("//") ? fmt::format("{}:{}", scheme, url) : url);
  const std::string path = std::exchange(server.path, {});
  for (const Address* known : {&base, &network_.own()}) {
    if (server.login.empty() && known->is_same_server(server)) server.login = known->login;
  }
  const std::lock_guard lock(mutex_);
  const auto [entry, is_new] = numbers_.try_emplace(server, servers_.size());
  if (is_new) servers_.push_back(server);
  return fmt::format("http://{}:{}@127.0.0.1:{}{}", entry->second, secret_, port_, path);
}

std::optional<Address> WebRelay::server_of(MHD_Connection* connection) {
  using Text = std::unique_ptr<char, decltype(&MHD_free)>;
  char* given = nullptr;
  const Text user(MHD_basic_auth_get_username_password(connection, &given), MHD_free);
  const Text password(given, MHD_free);
  if (user == nullptr || password == nullptr || secret_ != password.get()) return std::nullopt;
  const std::size_t number = std::strtoul(user.get(), nullptr, 10);
  const std::lock_guard lock(mutex_);
  return number < servers_.size() ? std::optional(servers_[number]) : std::nullopt;
}

MHD_Result WebRelay::serve(MHD_Connection* connection, const char* method,
                           Exchange& exchange) noexcept {
  const Response empty(response_of({}), MHD_destroy_response);
  MHD_Result result = MHD_NO;
  const bool is_done = exchange.attempt([&] {
    std::optional<Address> url = server_of(connection);
    if (!url || !exchange.target.starts_with('/')) {
      result = ask_for_secret(connection, *empty);
      return;
    }
    url->path = exchange.target;
    if (!url->has_tls() && !options_.allows_plain)
      network_.fail(kAbsent, *url, "speaks http, which is not in protocol_whitelist");
    fetch(*url, connection, method, exchange);
    result = pass_on(connection, *url, exchange);
  });
  return is_done ? result : MHD_queue_response(connection, MHD_HTTP_BAD_GATEWAY, empty.get());
}

void WebRelay::fetch(const Address& url, MHD_Connection* connection, const char* method,
                     Exchange& exchange) {
  do {
    Download& download = exchange.download.emplace(network_, url);
    prepare(download, url, connection);
    if (!exchange.body.empty()) {
      download.set(CURLOPT_POSTFIELDSIZE, static_cast<long>(exchange.body.size()));
      download.set(CURLOPT_POSTFIELDS, exchange.body);
    }
    download.set(CURLOPT_CUSTOMREQUEST, method);
    download.run([&] { return download.status() != 0; });
    if (download.status() != 0) traits_.has_answered = true;
  } while (!exchange.download->await_answer());
}

void WebRelay::prepare(Download& download, const Address& url, MHD_Connection* connection) {
  download.set(CURLOPT_SHARE, share_.get());
  download.set(CURLOPT_COOKIEFILE, "");
  const bool is_own = network_.own().is_same_server(url);
  if (!url.login.empty()) {
    download.set(CURLOPT_USERNAME, url.user());
    download.set(CURLOPT_PASSWORD, url.password());
    download.set(CURLOPT_HTTPAUTH, options_.sends_password_at_once
                                       ? CURLAUTH_BASIC
                                       : CURLAUTH_BASIC | CURLAUTH_DIGEST);
  }
  std::set<std::string> given;
  for (const std::string_view line : split_lines(options_.headers)) {
    if (trim(line).empty() || !(is_own || is_public_header(line))) continue;
    download.add(CURLOPT_HTTPHEADER, std::string(line));
    given.insert(lowercase(line.substr(0, line.find(':'))));
  }
  for (const char* name : {"Connection", "Content-Type", "Range", "Referer", "User-Agent"}) {
    const char* value = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
    if (value != nullptr && !given.contains(lowercase(name)))
      download.add(CURLOPT_HTTPHEADER, fmt::format("{}: {}", name, value));
  }
}

MHD_Result WebRelay::pass_on(MHD_Connection* connection, const Address& url, Exchange& exchange) {
  Download& download = *exchange.download;
  const std::string next = download.redirect();
  const bool is_empty = next.empty() && download.peek(1).empty();
  long status = download.status();
  const bool is_from_start = first_byte_asked(connection) == 0;
  Response response(nullptr, MHD_destroy_response);
  std::map<std::string, std::string> headers{{"Content-Type", download.header("content-type")}};
  if (!next.empty()) {
    if (!Address::of(next).is_web()) network_.fail(kAbsent, url, "redirects to what is not HTTP");
    response.reset(response_of({}));
    headers["Location"] = local_url(next, url);
  } else if (status >= MHD_HTTP_MULTIPLE_CHOICES) {
    response.reset(response_of({}));
    exchange.attempt([&] {
      network_.fail(cause_of_status(status), url,
                    fmt::format("answers {} {}", status, MHD_get_reason_phrase_for(status)));
    });
  } else if (is_empty && !download.size()) {
    network_.fail(kDown, url, "sends nothing");
  } else if (is_from_start) {
    response = mapped_playlist(download, url);
    if (response != nullptr) status = MHD_HTTP_OK;
  }
  if (response == nullptr) {
    response = stream(exchange);
    // By these FFmpeg tells whether it can seek.
    for (const char* name : {"accept-ranges", "content-range", "server"})
      headers[name] = download.is_packed() ? "" : download.header(name);
    if (!is_from_start && headers["content-range"].empty()) traits_.ignores_ranges = true;
    traits_.ending = ending_of(download);
  }
  for (const auto& [name, value] : headers) {
    if (!value.empty()) MHD_add_response_header(response.get(), name.c_str(), value.c_str());
  }
  return MHD_queue_response(connection, status, response.get());
}

/// Null for what goes on as it is, such as a key that starts as a playlist does by chance.
WebRelay::Response WebRelay::mapped_playlist(Download& download, const Address& url) {
  Response response(nullptr, MHD_destroy_response);
  if (!may_be_playlist(download.peek(kPlaylistSignatureBytes))) return response;
  const std::string_view text = download.peek(limits::kTextFileBytes);
  const auto map = [&](std::string_view found) { return local_url(found, url); };
  if (const std::string mapped = with_urls_mapped(std::string(text), map); mapped != text) {
    if (std::ssize(text) >= limits::kTextFileBytes)
      network_.fail(kAbsent, url, "sends a playlist that is past the limit for text files");
    response.reset(response_of(mapped));
  }
  return response;
}

WebRelay::Response WebRelay::stream(Exchange& exchange) {
  const auto read = [](void* state, std::uint64_t, char* buffer, std::size_t room) -> ssize_t {
    Exchange& from = *static_cast<Exchange*>(state);
    std::size_t size = 0;
    const bool is_read = from.attempt([&] {
      try {
        size = from.download->peek(1).copy(buffer, room);
      } catch (const SourceError& failure) {
        // The server has the video, so whatever ends it midway is a break.
        throw SourceError(kDown, failure.code(), failure.what());
      }
    });
    if (!is_read) return MHD_CONTENT_READER_END_WITH_ERROR;
    from.download->consume(size);
    return size > 0 ? static_cast<ssize_t>(size) : MHD_CONTENT_READER_END_OF_STREAM;
  };
  return {MHD_create_response_from_callback(exchange.download->size().value_or(MHD_SIZE_UNKNOWN),
                                            kBlockBytes, +read, &exchange, nullptr),
          MHD_destroy_response};
}

}  // namespace besra::video
