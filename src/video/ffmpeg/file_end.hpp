#pragma once

#include "video/ffmpeg/libav.hpp"

namespace besra::video {

/// What the bytes of a container say of its end, where FFmpeg passes over a cut without a word.
/// This moves about in the file, so it is for after the last packet.
class FileEnd {
 public:
  explicit FileEnd(AVFormatContext& format);

  /// Whether the file breaks off, or turns to zeros too soon. The last packet of video was at
  /// `position`, and had `size` bytes.
  bool is_broken(std::int64_t position, int size);
  /// Whether an AVI file is seen to lack bytes that it states, or to have zeros for them.
  bool lacks_stated_size();

 private:
  /// Less or nothing where the source ends or cannot seek.
  std::string read(std::int64_t position, std::int64_t count);
  /// A little-endian number.
  std::uint64_t number_at(std::int64_t position, int bytes);
  /// The size without the zeros at the end, which are padding or were never filled.
  std::int64_t filled_size();
  bool lacks_indexed_bytes();
  bool breaks_within_packet(std::int64_t position);
  bool breaks_within_tag(std::int64_t position);
  bool lacks_asf_packets();
  bool lacks_last_page();

  AVFormatContext& format_;
  std::int64_t size_;
};

}  // namespace besra::video
