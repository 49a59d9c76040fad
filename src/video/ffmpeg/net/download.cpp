#include "video/ffmpeg/net/download.hpp"

#include "core/text.hpp"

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
}

void Download::take_header(std::string_view line) {
  // A challenge for the password comes before the real answer.
  if (line.starts_with("HTTP/")) headers_.clear();
  if (const std::size_t colon = line.find(':'); colon != line.npos)
    headers_[lowercase(line.substr(0, colon))] = trim(line.substr(colon + 1));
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

std::optional<std::uint64_t> Download::size() const {
  curl_off_t size = -1;
  curl_easy_getinfo(handle(), CURLINFO_CONTENT_LENGTH_DOWNLOAD_T, &size);
  if (size < 0 || !is_one_of(header("content-encoding"), {"", "identity"})) return std::nullopt;
  return size;
}

std::string Download::redirect() const {
  const char* url = nullptr;
  curl_easy_getinfo(handle(), CURLINFO_REDIRECT_URL, &url);
  return url != nullptr ? url : "";
}

}  // namespace besra::video
