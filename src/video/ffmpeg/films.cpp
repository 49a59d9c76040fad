#include "video/ffmpeg/films.hpp"

extern "C" {
#include <libavutil/pixdesc.h>
}

namespace besra::video {
namespace {

/// An animation in AVIF or HEIF.
bool is_picture_sequence(const AVFormatContext& format) {
  const AVDictionaryEntry* brand = av_dict_get(format.metadata, "major_brand", nullptr, 0);
  return brand != nullptr && is_one_of(brand->value, {"avis", "msf1"});
}

void drop_uncounted_posters(std::vector<AVStream*>& films, Demuxer& demuxer) {
  std::map<int, int> counts;
  for (const AVStream* film : films) {
    if (film->nb_frames == 0) counts[film->index] = 0;
  }
  for (std::size_t unsure = counts.size(); unsure > 0 && !demuxer.is_far_ahead();) {
    const AVPacket* packet = demuxer.read_ahead();
    if (packet == nullptr) break;
    const auto count = counts.find(packet->stream_index);
    if (count != counts.end() && ++count->second == 2) --unsure;
  }
  const auto is_poster = [&](const AVStream* film) { return counts[film->index] == 1; };
  if (!std::ranges::all_of(films, is_poster)) std::erase_if(films, is_poster);
}

}  // namespace

bool is_playlist(const AVFormatContext& format) {
  return is_one_of(format.iformat->name, {"hls", "dash"});
}

bool may_be_film(const AVStream& stream) {
  constexpr int kExtras =
      AV_DISPOSITION_ATTACHED_PIC | AV_DISPOSITION_TIMED_THUMBNAILS | AV_DISPOSITION_DEPENDENT;
  return stream.codecpar->codec_type == AVMEDIA_TYPE_VIDEO && (stream.disposition & kExtras) == 0;
}

std::vector<AVStream*> films_of(Demuxer& demuxer, bool can_wait) {
  const AVFormatContext& format = demuxer.format();
  std::vector<AVStream*> all;
  std::ranges::copy_if(std::span(format.streams, format.nb_streams), std::back_inserter(all),
                       [](const AVStream* stream) { return may_be_film(*stream); });
  // A single picture is a poster, and a broadcast lists programmes that it does not carry.
  std::vector<AVStream*> films;
  std::ranges::copy_if(all, std::back_inserter(films), [&](const AVStream* stream) {
    return stream->nb_frames != 1 && stream->codecpar->width > 0 &&
           (films.empty() || stream != alpha_of(format, *films.back()));
  });
  if (films.empty() && !all.empty()) return {all.front()};
  if (films.size() > 1 && can_wait && !is_playlist(format)) drop_uncounted_posters(films, demuxer);
  return films;
}

/// FFmpeg does not say which track is auxiliary. Encoders put it next, as grey of the same size.
AVStream* alpha_of(const AVFormatContext& format, const AVStream& film) {
  const unsigned next = film.index + 1;
  if (next >= format.nb_streams || !is_picture_sequence(format)) return nullptr;
  AVStream* other = format.streams[next];
  const AVCodecParameters& coded = *other->codecpar;
  const AVPixFmtDescriptor* pixels = av_pix_fmt_desc_get(static_cast<AVPixelFormat>(coded.format));
  const bool is_alpha =
      coded.width == film.codecpar->width && coded.height == film.codecpar->height &&
      other->nb_frames == film.nb_frames && pixels != nullptr && pixels->nb_components == 1;
  return is_alpha ? other : nullptr;
}

}  // namespace besra::video
