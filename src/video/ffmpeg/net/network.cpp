#include "video/ffmpeg/net/network.hpp"

#include <sys/eventfd.h>

#include "core/text.hpp"

namespace besra::video {

using enum SourceError::Cause;

std::string take_option(InputOptions& options, const std::string& name) {
  auto entry = options.extract(name);
  return entry ? std::move(entry.mapped()) : "";
}

bool Security::has_option(std::string_view name) {
  return is_one_of(name, {"tls_verify", "ca_file", "cafile", "cert_file", "key_file", "verifyhost",
                          "http_proxy"});
}

Security Security::take_from(InputOptions& options) {
  const std::string verifies = lowercase(take_option(options, "tls_verify"));
  require(is_one_of(verifies, {"", "0", "1", "false", "true"}), ErrorCode::kInvalidArgument,
          "the input option 'tls_verify' must be 0 or 1");
  Security security{.verifies = !is_one_of(verifies, {"0", "false"}),
                    .ca_file = take_option(options, "ca_file"),
                    .cert_file = take_option(options, "cert_file"),
                    .key_file = take_option(options, "key_file"),
                    .expected_host = take_option(options, "verifyhost"),
                    .proxy = take_option(options, "http_proxy")};
  if (security.ca_file.empty()) security.ca_file = take_option(options, "cafile");
  if (const char* bundle = std::getenv("SSL_CERT_FILE"); bundle && security.ca_file.empty())
    security.ca_file = bundle;
  return security;
}

Network::Network(Address own, Security security)
    : own_(std::move(own)), security_(std::move(security)), stop_(::eventfd(0, EFD_CLOEXEC)) {
  [[maybe_unused]] static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
}

void Network::stop() const { ::eventfd_write(stop_.get(), 1); }

void Network::report(const SourceError& failure) {
  const std::lock_guard lock(mutex_);
  if (has_impostor_ && failure_) return;
  failure_ = failure;
  if (failure.cause() == kUnverified) has_impostor_ = true;
}

std::optional<SourceError> Network::take_failure() {
  const std::lock_guard lock(mutex_);
  return has_impostor_ ? failure_ : std::exchange(failure_, std::nullopt);
}

bool Network::has_failure() const {
  const std::lock_guard lock(mutex_);
  return failure_.has_value();
}

void Network::fail(SourceError::Cause cause, const Address& server, std::string_view what) const {
  const bool is_own = server.host == own_.host && server.port_in_use() == own_.port_in_use();
  throw SourceError(cause, ErrorCode::kIo,
                    fmt::format("{} {}", is_own ? "the server" : server.origin(), what));
}

Call::Call(Network& network, Address server, Use use)
    : network_(network), server_(std::move(server)), use_(use) {
  if (const std::lock_guard lock(network.mutex_); !network.idle_.empty()) {
    multi_ = std::move(network.idle_.back());
    network.idle_.pop_back();
  }
  if (multi_ == nullptr) multi_.reset(curl_multi_init());
  if (multi_ == nullptr || easy_ == nullptr) throw std::bad_alloc();
  set(CURLOPT_ERRORBUFFER, detail_.data());
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_HTTP_VERSION, long{CURL_HTTP_VERSION_1_1});
  aim();
  secure();
}

Call::~Call() {
  if (is_started_) curl_multi_remove_handle(multi_.get(), handle());
  easy_.reset();
  if (use_ == Use::kConnection) return;
  const std::lock_guard lock(network_.mutex_);
  network_.idle_.push_back(std::move(multi_));
}

void Call::aim() {
  const Security& security = network_.security();
  Address target = server_;
  target.scheme = server_.has_tls() ? "https" : "http";
  target.login.clear();
  if (use_ == Use::kConnection) {
    target.port = server_.port_in_use();
    target.path.clear();
    set(CURLOPT_CONNECT_ONLY, 1L);
    set(CURLOPT_SSL_ENABLE_ALPN, 0L);
    set(CURLOPT_HTTPPROXYTUNNEL, 1L);
  }
  // The environment's proxy is for the web, and libcurl would go on to $all_proxy.
  if (!server_.is_web() || (!server_.has_tls() && std::getenv("http_proxy") == nullptr))
    set(CURLOPT_PROXY, "");
  if (!security.proxy.empty())
    set(CURLOPT_PROXY, security.proxy.starts_with("http") ? security.proxy : std::string());
  if (!security.expected_host.empty() && server_.has_tls() && server_.host == network_.own().host) {
    target.port = server_.port_in_use();
    add(CURLOPT_CONNECT_TO, "::" + target.authority());
    add(CURLOPT_HTTPHEADER, "Host: " + server_.authority());
    target.host = security.expected_host;
  }
  set(CURLOPT_URL, target.url());
  set(CURLOPT_PATH_AS_IS, 1L);
}

void Call::divert_to(int port) {
  Address target = server_;
  target.scheme = "http";
  target.login.clear();
  set(CURLOPT_URL, target.url());
  set(CURLOPT_PROXY, "");
  lists_.erase(CURLOPT_CONNECT_TO);
  add(CURLOPT_CONNECT_TO, fmt::format("::127.0.0.1:{}", port));
}

void Call::secure() {
  const Security& security = network_.security();
  if (security.verifies && network_.own().has_tls() && !server_.has_tls())
    network_.fail(kUnverified, server_, "has no TLS, so it cannot be verified");
  set(CURLOPT_SSL_VERIFYPEER, security.verifies ? 1L : 0L);
  set(CURLOPT_SSL_VERIFYHOST, security.verifies ? 2L : 0L);
  if (!security.ca_file.empty()) {
    set(CURLOPT_CAINFO, security.ca_file);
    // Not every TLS library has a folder of certificates to turn off.
    curl_easy_setopt(handle(), CURLOPT_CAPATH, nullptr);
  }
  if (!security.cert_file.empty()) set(CURLOPT_SSLCERT, security.cert_file);
  if (!security.key_file.empty()) set(CURLOPT_SSLKEY, security.key_file);
}

void Call::add(CURLoption option, const std::string& line) {
  List& list = lists_.try_emplace(option, nullptr, curl_slist_free_all).first->second;
  curl_slist* longer = curl_slist_append(list.get(), line.c_str());
  if (longer == nullptr) throw std::bad_alloc();
  if (list == nullptr) list.reset(longer);
  set(option, longer);
}

std::optional<CURLcode> Call::run(const std::function<bool()>& is_enough) {
  const auto check_multi = [](CURLMcode result) {
    require(result == CURLM_OK, ErrorCode::kIo, "libcurl failed: {}", curl_multi_strerror(result));
  };
  if (!std::exchange(is_started_, true)) check_multi(curl_multi_add_handle(multi_.get(), handle()));
  while (!result_ && !is_enough()) {
    int count = 0;
    check_multi(curl_multi_perform(multi_.get(), &count));
    if (const CURLMsg* end = curl_multi_info_read(multi_.get(), &count)) result_ = end->data.result;
    if (result_ || is_enough()) break;
    constexpr int kLongestWaitMs = 1000;
    curl_waitfd stop{network_.stop_descriptor(), CURL_WAIT_POLLIN, 0};
    check_multi(curl_multi_poll(multi_.get(), &stop, 1, kLongestWaitMs, nullptr));
    if (stop.revents != 0) throw Stopped();
  }
  return result_;
}

void Call::check(CURLcode result) const {
  // libcurl's details may quote what it took for a host, which is a user's name if a password has a
  // slash in it. Those of a handshake are about a real server.
  const std::string_view reason = curl_easy_strerror(result);
  const std::string detail = printable(detail_[0] != '\0' ? detail_.data() : reason);
  switch (result) {
    case CURLE_OK:
      return;
    case CURLE_PEER_FAILED_VERIFICATION:
      network_.fail(kUnverified, server_,
                    fmt::format("has a certificate that fails the check ({}); the input option "
                                "ca_file names one to trust, and verifyhost the name to expect",
                                detail));
    case CURLE_SSL_CACERT_BADFILE:
    case CURLE_SSL_CERTPROBLEM:
      network_.fail(kUnverified, server_,
                    fmt::format("cannot be verified, for a bad certificate file ({})", detail));
    case CURLE_SSL_CONNECT_ERROR:
      network_.fail(kDown, server_, fmt::format("failed the TLS handshake ({})", detail));
    case CURLE_COULDNT_RESOLVE_HOST:
    case CURLE_COULDNT_RESOLVE_PROXY:
    case CURLE_COULDNT_CONNECT:
    case CURLE_OPERATION_TIMEDOUT:
    case CURLE_GOT_NOTHING:
      network_.fail(kDown, server_, fmt::format("cannot be reached ({})", reason));
    case CURLE_PARTIAL_FILE:
    case CURLE_RECV_ERROR:
    case CURLE_SEND_ERROR:
      network_.fail(kDown, server_, fmt::format("broke the connection off ({})", reason));
    default:
      network_.fail(kAbsent, server_, fmt::format("cannot be read ({})", reason));
  }
}

SourceError::Cause cause_of_status(long status) {
  if (status == 401 || status == 403 || status == 407) return kDenied;
  return status >= 500 || status == 408 || status == 429 ? kDown : kAbsent;
}

}  // namespace besra::video
