// Which input options there are, before any source is opened.
#include "video/ffmpeg/net/network.hpp"

extern "C" {
#include <libavutil/opt.h>
}

namespace besra::video {
namespace {

bool has(const AVClass* kind, const std::string& name, int search = 0) {
  return kind != nullptr && av_opt_find(static_cast<void*>(&kind), name.c_str(), nullptr, 0,
                                        AV_OPT_SEARCH_FAKE_OBJ | search) != nullptr;
}

bool has(const AVInputFormat* format, const std::string& name) {
  return format != nullptr && has(format->priv_class, name);
}

/// The format that a name such as "live.m3u8" stands for, if any.
const AVInputFormat* format_by_name(const std::string& path) {
  const std::string name = path.substr(0, path.find('?'));
  if (av_match_ext(name.c_str(), "m3u8") != 0) return av_find_input_format("hls");
  if (av_match_ext(name.c_str(), "mpd") != 0) return av_find_input_format("dash");
  if (av_match_ext(name.c_str(), "ts,mts,m2ts") != 0) return av_find_input_format("mpegts");
  for (void* place = nullptr; const AVInputFormat* format = av_demuxer_iterate(&place);) {
    if (format->extensions != nullptr && av_match_ext(name.c_str(), format->extensions) != 0)
      return format;
  }
  return nullptr;
}

}  // namespace

bool has_option(const Source* source, const std::string& name) {
  if (source == nullptr)
    return Security::has_option(name) || has(avformat_get_class(), name, AV_OPT_SEARCH_CHILDREN);
  if (source->kind == Source::Kind::kCamera) return has(av_find_input_format("v4l2"), name);
  if (source->kind == Source::Kind::kFile) return has(format_by_name(source->location), name);
  const Address url = Address::of(source->location);
  if (Security::has_option(name)) return url.is_web() || url.is_rtsp() || url.has_tls();
  if (url.is_rtsp()) return has(av_find_input_format("rtsp"), name);
  return has(avio_protocol_get_class(url.scheme.c_str()), name) ||
         has(format_by_name(url.path), name);
}

}  // namespace besra::video
