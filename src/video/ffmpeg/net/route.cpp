#include "video/ffmpeg/net/route.hpp"

#include "core/limits.hpp"
#include "core/text.hpp"
#include "video/ffmpeg/net/login.hpp"
#include "video/ffmpeg/net/playlist.hpp"

namespace besra::video {
namespace {

using enum SourceError::Cause;

/// The protocols in which FFmpeg itself would take a server for the right one.
constexpr std::string_view kUnchecked = "tls,dtls,sftp";

bool is_listed(std::string_view name, std::string_view list) {
  return std::ranges::count(split(list, ','), name) > 0;
}

/// How much of a URL is protocols that wrap another, as in async:https://.
std::size_t wrapping_of(std::string_view url) {
  return url.substr(0, url.find("://")).find_last_of(":+") + 1;
}

/// What FFmpeg would tell an RTMP server of the URL: it ends with the application, which is the
/// path's first part, or the first two of three or more.
std::string rtmp_application_url(const Address& server) {
  std::vector<std::string_view> parts = split(server.path, '/');
  const bool has_instance =
      parts.size() > 3 && parts[1] != "ondemand" && parts[2].find(':') == std::string_view::npos;
  parts.resize(has_instance ? 3 : 2);
  Address named = server;
  named.port = server.port_in_use();
  return fmt::format("{}{}", named.origin(), fmt::join(parts, "/"));
}

bool listens(const InputOptions& options) {
  const auto has = [&](const char* name) {
    return options.contains(name) && options.at(name) != "0";
  };
  return has("listen") || has("rtmp_listen") ||
         (has("rtsp_flags") && options.at("rtsp_flags").find("listen") != std::string::npos);
}

}  // namespace

Route::Route(const Source& source, InputOptions options) : options_(std::move(options)) {
  if (source.kind == Source::Kind::kUrl) {
    lead_to_url(source.location);
  } else {
    url_ = (source.kind == Source::Kind::kFile ? "file:" : "") + source.location;
    // A playlist in a file must not reach the network.
    if (source.kind == Source::Kind::kFile)
      options_.try_emplace("protocol_whitelist", "file,crypto");
    const auto allowed = options_.find("protocol_whitelist");
    const bool has_web = allowed != options_.end() && allowed->second.find("http") != url_.npos;
    network_.emplace(Address(), has_web ? Security::take_from(options_) : Security());
  }
  limit_protocols();
}

void Route::lead_to_url(const std::string& location) {
  const std::size_t wrapping = wrapping_of(location);
  const Address own = Address::of(location.substr(wrapping));
  // Then the text after the colon is no port, and FFmpeg would look the user's name up as a host.
  require(own.port != 0 || own.path.find('@') == own.path.npos, ErrorCode::kInvalidArgument,
          "a / ? or # in a password must be written as %2F, %3F or %23");
  const bool has_relay = (own.is_web() || own.is_rtsp() || own.has_tls()) && !listens(options_) &&
                         !(own.scheme == "tls" && own.path.find('?') != own.path.npos);
  InputOptions others = options_;
  network_.emplace(own, Security::take_from(has_relay ? options_ : others));
  url_ = location;
  if (!has_relay) {
    const bool is_unchecked = own.has_tls() || is_one_of(own.scheme, {"dtls", "gophers", "ipfs",
                                                                      "ipns", "rtmpts", "sftp"});
    if (is_unchecked && network_->security().verifies) {
      throw SourceError(
          kUnverified, ErrorCode::kUnsupported,
          fmt::format("the other end's certificate or key cannot be verified over {}{}"
                      "; the input option tls_verify=0 does without",
                      own.scheme, own.has_tls() ? " with these options" : ""));
    }
    // Few protocols know it.
    if (!own.has_tls() && own.scheme != "dtls") options_.erase("tls_verify");
  } else if (own.is_web()) {
    web_options_ = WebOptions::take_from(options_);
    // Any text that is no URL keeps the environment's proxy from standing before the relay.
    options_["http_proxy"] = "none";
  } else if (own.is_rtsp()) {
    lead_to_rtsp();
  } else {
    if (own.scheme == "rtmps") options_.try_emplace("rtmp_tcurl", rtmp_application_url(own));
    lead_through_socket();
  }
  if (const auto allowed = options_.find("protocol_whitelist"); allowed != options_.end())
    web_options_.allows_plain = is_listed("http", allowed->second);
  if (has_relay && own.is_web())
    url_ = location.substr(0, wrapping) + web().local_url(own.url(), own);
  if (socket_) url_.insert(0, location.substr(0, wrapping));
}

void Route::lead_to_rtsp() {
  const Address& own = network_->own();
  const auto chosen = options_.find("rtsp_transport");
  const std::string transport = chosen != options_.end() ? chosen->second : "";
  const bool is_tunnel = transport.find("http") != transport.npos;
  // UDP smears the picture whenever a packet is lost.
  options_.try_emplace("rtsp_flags", "prefer_tcp");
  if (!is_tunnel && !own.has_tls()) return;
  require(is_tunnel || transport.empty() || transport.find("tcp") != transport.npos,
          ErrorCode::kInvalidArgument, "rtsps has no transport but tcp, http and https");
  options_["rtsp_transport"] = "tcp";
  Address tunnel = own;
  tunnel.port = own.port_in_use();
  if (transport.find("https") != transport.npos) tunnel.scheme = "rtsps";
  lead_through_socket(is_tunnel ? std::optional(tunnel) : std::nullopt);
}

void Route::lead_through_socket(std::optional<Address> tunnel) {
  url_ = socket_.emplace(*network_, std::move(tunnel)).local_address().url();
}

void Route::limit_protocols() {
  const std::string& scheme = network_->own().scheme;
  if (const auto given = options_.find("protocol_whitelist"); given != options_.end()) {
    std::string& list = given->second;
    if (scheme.empty()) web_options_.allows_plain = is_listed("http", list);
    if (is_listed("https", list)) list += ",http";
    if (is_listed("rtmps", list)) list += ",rtmp";
    if (is_listed("tls", list) || is_listed("http", list)) list += ",tcp";
  } else if (!scheme.empty() && scheme != "file" && !web_ && network_->security().verifies) {
    // Some protocols hand their whitelist on, and forget the blacklist.
    std::vector<std::string_view> names;
    for (void* place = nullptr; const char* name = avio_enum_protocols(&place, 0);) {
      if (!is_listed(name, kUnchecked)) names.emplace_back(name);
    }
    options_["protocol_whitelist"] = fmt::format("{}", fmt::join(names, ","));
  }
  // Newer versions hold a redirect's scheme against the whitelist, although it is no protocol.
  if (network_->own().is_rtsp() && options_.contains("protocol_whitelist"))
    options_["protocol_whitelist"] += ",rtsp,rtsps";
  if (!network_->security().verifies) return;
  std::string& forbidden = options_["protocol_blacklist"];
  forbidden.append(forbidden.empty() ? "" : ",").append(kUnchecked);
}

WebRelay& Route::web() { return web_ ? *web_ : web_.emplace(*network_, web_options_); }

void Route::relay_playlist(AVIOContext*& file) {
  if (network_->own().is_web() || (file->seekable & AVIO_SEEKABLE_NORMAL) == 0) return;
  const auto read = [&](std::int64_t size) {
    std::string text(size, '\0');
    const int got = avio_read(file, reinterpret_cast<unsigned char*>(text.data()), size);
    text.resize(std::max(got, 0));
    check(avio_seek(file, 0, SEEK_SET), "read it");
    return text;
  };
  if (!may_be_playlist(read(kPlaylistSignatureBytes))) return;
  has_playlist_ = true;
  const std::string text =
      read(std::clamp<std::int64_t>(avio_size(file), 0, limits::kTextFileBytes));
  bool has_urls = false;
  const std::string mapped = with_urls_mapped(text, [&](std::string_view url) {
    const auto allowed = options_.find("protocol_whitelist");
    // Some versions' DASH readers ignore the whitelist.
    require(allowed != options_.end() && is_listed("http", allowed->second),
            ErrorCode::kUnsupported,
            "is a playlist of URLs, and a file reaches the network only with the input option "
            "protocol_whitelist=file,crypto,http,https");
    has_urls = true;
    return web().local_url(url, network_->own());
  });
  // FFmpeg ignores the ranges in a file, and then gives garbage or never ends.
  require(
      has_urls || text.find("mediaRange=") == text.npos, ErrorCode::kUnsupported,
      "is a DASH manifest with byte ranges, which only a web server gives: name its video file");
  if (!has_urls) return;
  require(std::ssize(text) < limits::kTextFileBytes, ErrorCode::kLimitExceeded,
          "is a playlist that is past the limit for text files");
  AVIOContext* copy = nullptr;
  check(avio_open(&copy, ("data:text/plain;base64," + base64(mapped)).c_str(), AVIO_FLAG_READ),
        "read it");
  avio_close(std::exchange(file, copy));
}

std::string Route::redirected(std::string_view location) const {
  const Address& own = network_->own();
  Address next = Address::of(location);
  if (!next.is_rtsp()) network_->fail(kAbsent, own, "redirects to what is not RTSP");
  if (own.has_tls() && !next.has_tls() && network_->security().verifies)
    network_->fail(kUnverified, next, "has no TLS, so it cannot be verified");
  if (next.login.empty() && own.is_same_server(next)) next.login = own.login;
  return next.url();
}

}  // namespace besra::video
