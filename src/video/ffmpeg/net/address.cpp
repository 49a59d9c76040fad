#include "video/ffmpeg/net/address.hpp"

#include <curl/curl.h>

#include "core/text.hpp"
#include "video/ffmpeg/libav.hpp"

namespace besra::video {
namespace {

std::string percent_decoded(const std::string& text) {
  const std::unique_ptr<char, decltype(&curl_free)> decoded(
      curl_easy_unescape(nullptr, text.c_str(), 0, nullptr), curl_free);
  if (decoded == nullptr) throw std::bad_alloc();
  return decoded.get();
}

}  // namespace

Address Address::of(std::string_view url) {
  const int room = static_cast<int>(url.size()) + 1;
  std::vector<char> scheme(room), login(room), host(room), path(room);
  int port = -1;
  av_url_split(scheme.data(), room, login.data(), room, host.data(), room, &port, path.data(), room,
               std::string(url).c_str());
  return {lowercase(scheme.data()), login.data(), lowercase(host.data()), port, path.data()};
}

bool Address::has_tls() const { return is_one_of(scheme, {"https", "rtsps", "rtmps", "tls"}); }

int Address::port_in_use() const {
  static const std::map<std::string, int> usual{
      {"http", 80}, {"https", 443}, {"rtmps", 443}, {"rtsp", 554}, {"rtsps", 322}};
  return port < 0 && usual.contains(scheme) ? usual.at(scheme) : port;
}

std::string Address::authority() const {
  const std::string name = host.find(':') != host.npos ? "[" + host + "]" : host;
  return port < 0 ? name : fmt::format("{}:{}", name, port);
}

std::string Address::url() const {
  return fmt::format("{}://{}{}{}{}", scheme, login, login.empty() ? "" : "@", authority(), path);
}

std::string Address::resolved(const std::string& reference) const {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parts(curl_url(), curl_url_cleanup);
  constexpr unsigned kFlags = CURLU_ALLOW_SPACE | CURLU_NON_SUPPORT_SCHEME;
  char* text = nullptr;
  require(curl_url_set(parts.get(), CURLUPART_URL, (origin() + path).c_str(), kFlags) == 0 &&
              curl_url_set(parts.get(), CURLUPART_URL, reference.c_str(), kFlags) == 0 &&
              curl_url_get(parts.get(), CURLUPART_URL, &text, 0) == 0,
          ErrorCode::kIo, "the server redirects to what is no URL");
  return std::unique_ptr<char, decltype(&curl_free)>(text, curl_free).get();
}

std::string Address::user() const { return percent_decoded(login.substr(0, login.find(':'))); }

std::string Address::password() const {
  const std::size_t colon = login.find(':');
  return colon == login.npos ? "" : percent_decoded(login.substr(colon + 1));
}

bool Address::is_same_server(const Address& other) const {
  if (other.host != host) return false;
  if (other.scheme == scheme) return other.port_in_use() == port_in_use();
  // A web host has many sites on its ports, but a camera is one.
  return other.scheme == scheme + "s" &&
         (is_rtsp() || (port_in_use() == 80 && other.port_in_use() == 443));
}

}  // namespace besra::video
