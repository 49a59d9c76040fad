#include "video/outage.hpp"

#include "core/text.hpp"
#include "image/folder.hpp"

namespace besra::video {
namespace {

using enum SourceError::Cause;

template <std::size_t kCount>
bool is_among(std::string_view word, const std::string_view (&words)[kCount]) {
  return std::ranges::count(words, word) > 0;
}

std::string scheme_of(const Source& source) {
  return lowercase(source.location.substr(0, source.location.find("://")));
}

/// The web has both cameras and files. Without an answer, only the name can tell.
bool may_be_web_camera(const Source& source) {
  constexpr std::string_view kSchemes[] = {"http", "https"};
  constexpr std::string_view kOftenLive[] = {".264",  ".265",   ".flv",  ".h264", ".h265",
                                             ".hevc", ".mjpeg", ".mjpg", ".ts"};
  if (source.kind != Source::Kind::kUrl || !is_among(scheme_of(source), kSchemes)) return false;
  const std::string url = source.location.substr(0, source.location.find('#'));
  // A program answers a query, and a host's name may end as a file's does.
  if (url.find('?') != url.npos || std::ranges::count(url, '/') < 3) return true;
  return is_among(lowercase(fs::path(url).extension().string()), kOftenLive) ||
         !(looks_like_a_video(url) || looks_like_a_picture(url));
}

}  // namespace

bool is_camera(const Source& source) {
  constexpr std::string_view kSchemes[] = {"mmsh",  "mmst",   "rist",    "rtmp", "rtmpe", "rtmps",
                                           "rtmpt", "rtmpte", "rtmpts",  "rtp",  "rtsp",  "rtsps",
                                           "sap",   "satip",  "sctp",    "srt",  "srtp",  "tcp",
                                           "tls",   "udp",    "udplite", "unix", "zmq"};
  if (source.kind != Source::Kind::kUrl) return source.kind == Source::Kind::kCamera;
  return is_among(scheme_of(source), kSchemes);
}

bool is_worth_waiting_for(const DecoderSettings& settings, const Error& error) {
  const auto* known = dynamic_cast<const SourceError*>(&error);
  const auto has_cause = [&](SourceError::Cause cause) { return known && known->cause() == cause; };
  const ErrorCode code = error.code();
  // Cameras lock an account after a few wrong passwords.
  if (has_cause(kDenied) || has_cause(kUnverified) || code == ErrorCode::kInvalidArgument)
    return false;
  if (settings.options.live) return *settings.options.live;
  if (is_camera(settings.source)) {
    return !has_cause(kAbsent) && (code == ErrorCode::kIo || code == ErrorCode::kTimedOut ||
                                   code == ErrorCode::kInvalidData);
  }
  // A web server that answers and then sends no video is not down, but may be given its tries.
  const bool has_tries = settings.options.reconnects.has_value();
  if (has_tries && (has_cause(kDown) || code == ErrorCode::kTimedOut)) return true;
  return has_cause(kDown) && may_be_web_camera(settings.source);
}

}  // namespace besra::video
