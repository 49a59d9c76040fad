#include "video/ffmpeg/net/download.hpp"

#include "core/text.hpp"
#include "video/ffmpeg/net/head_mender.hpp"

namespace besra::video {
namespace {

template <class Take>
std::size_t deliver(const char* bytes, std::size_t size, const Take& take) noexcept {
  try {
    take(std::string_view(bytes, size));
    return size;
  } catch (const std::bad_alloc&) {
    return 0;
  }
}

}  // namespace

Download::Download(Network& network, const Address& url) : Call(network, url) {
  set(CURLOPT_HEADERDATA, this);
  set(
      CURLOPT_HEADERFUNCTION, +[](char* bytes, std::size_t, std::size_t size, void* self) {
        return deliver(bytes, size,
                       [&](auto line) { static_cast<Download*>(self)->take_header(line); });
      });
  set(CURLOPT_WRITEDATA, &body_);
  set(
      CURLOPT_WRITEFUNCTION, +[](char* bytes, std::size_t, std::size_t size, void* body) {
        return deliver(bytes, size,
                       [&](auto part) { static_cast<std::string*>(body)->append(part); });
      });
  // Some servers compress playlists all the same, and with this libcurl unpacks them.
  set(CURLOPT_ACCEPT_ENCODING, "identity");
  if (!HeadMender::is_needed_for(url)) return;
  Security security = network.security();
  if (url.host != network.own().host) security.expected_host.clear();
  mending_relay_.emplace(mending_network_.emplace(url, std::move(security)), std::nullopt);
  divert_to(mending_relay_->port());
}

void Download::take_header(std::string_view line) {
  // A challenge for the password comes before the real answer.
  if (line.starts_with("HTTP/")) headers_.clear();
  has_whole_head_ = trim(line).empty();
  if (const std::size_t colon = line.find(':'); colon != line.npos)
    headers_[lowercase(line.substr(0, colon))] = trim(line.substr(colon + 1));
}

bool Download::await_answer() {
  // libcurl would wait for the server to hang up.
  const auto is_open_challenge = [this] {
    return has_whole_head_ && status() == 401 && !headers_.contains("content-length") &&
           !headers_.contains("transfer-encoding");
  };
  // A redirect's body is of no use, and may never end.
  const std::optional<CURLcode> result =
      run([&] { return !body_.empty() || !redirect().empty() || is_open_challenge(); });
  if (!is_open_challenge() && (!result || result == CURLE_OK || !redirect().empty())) return true;
  if (mending_network_) {
    if (const auto failure = mending_network_->take_failure()) throw SourceError(*failure);
    return true;
  }
  const bool is_refused = result == CURLE_WEIRD_SERVER_REPLY ||
                          result == CURLE_UNSUPPORTED_PROTOCOL ||
                          result == CURLE_BAD_CONTENT_ENCODING || status() == 401;
  if (is_refused) HeadMender::need_for(server());
  return !is_refused;
}

std::string_view Download::peek(std::size_t size) {
  if (body_.size() - start_ < size) body_.erase(0, std::exchange(start_, 0));
  const auto is_enough = [&] { return body_.size() - start_ >= size; };
  const std::optional<CURLcode> result = run(is_enough);
  // Many servers end a body of no stated length without TLS's farewell.
  const bool ends_by_closing = result == CURLE_RECV_ERROR && status() == 200 &&
                               !headers_.contains("content-length") &&
                               !headers_.contains("transfer-encoding");
  if (!is_enough() && !ends_by_closing) check(*result);
  return std::string_view(body_).substr(start_);
}

long Download::status() const {
  long status = 0;
  curl_easy_getinfo(handle(), CURLINFO_RESPONSE_CODE, &status);
  return status;
}

std::string Download::header(const std::string& name) const {
  const auto found = headers_.find(name);
  return found != headers_.end() ? found->second : "";
}

bool Download::is_packed() const {
  return !is_one_of(lowercase(header("content-encoding")), {"", "identity", "none"});
}

std::optional<std::uint64_t> Download::size() const {
  curl_off_t size = -1;
  curl_easy_getinfo(handle(), CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &size);
  if (size < 0 || is_packed()) return std::nullopt;
  return size;
}

std::string Download::redirect() const {
  const std::string location = header("location");
  if (!has_whole_head_ || status() / 100 != 3 || location.empty()) return "";
  return server().resolved(location);
}

}  // namespace besra::video
