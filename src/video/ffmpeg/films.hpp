#pragma once

// Telling a source's films from its covers, posters and layers.

#include "video/ffmpeg/demuxer.hpp"

namespace besra::video {

bool is_playlist(const AVFormatContext& format);

/// Whether it is video, and is not marked as a cover, a thumbnail or a layer of another stream.
bool may_be_film(const AVStream& stream);

/// Where `can_wait`, this reads ahead to find the posters of a format that states no counts.
std::vector<AVStream*> films_of(Demuxer& demuxer, bool can_wait);

/// The stream that holds the opacity of `film`; null if there is none.
AVStream* alpha_of(const AVFormatContext& format, const AVStream& film);

}  // namespace besra::video
