#include "video/ffmpeg/file_end.hpp"

extern "C" {
#include <libavutil/intreadwrite.h>
#include <libavutil/opt.h>
}

namespace besra::video {
namespace {

/// An Ogg page and the usual padding are shorter.
constexpr std::int64_t kTailBytes = 1 << 17;
/// As many as a whole packet or an index may end with.
constexpr int kOwnZeros = 8;

}  // namespace

FileEnd::FileEnd(AVFormatContext& format)
    : format_(format), size_(format.pb != nullptr ? avio_size(format.pb) : -1) {}

std::string FileEnd::read(std::int64_t position, std::int64_t count) {
  if (position < 0 || position >= size_ || avio_seek(format_.pb, position, SEEK_SET) < 0) return "";
  std::string bytes(std::min(count, size_ - position), '\0');
  const int got = avio_read(format_.pb, reinterpret_cast<unsigned char*>(bytes.data()),
                            static_cast<int>(bytes.size()));
  bytes.resize(std::max(got, 0));
  return bytes;
}

std::uint64_t FileEnd::number_at(std::int64_t position, int bytes) {
  std::uint64_t number = 0;
  for (int shift = 0; const unsigned char byte : read(position, bytes))
    number |= std::uint64_t{byte} << std::exchange(shift, shift + 8);
  return number;
}

std::int64_t FileEnd::filled_size() {
  const std::string tail = read(std::max<std::int64_t>(size_ - kTailBytes, 0), kTailBytes);
  return size_ - static_cast<std::int64_t>(tail.size() - (tail.find_last_not_of('\0') + 1));
}

bool FileEnd::is_broken(std::int64_t position, int size) {
  const std::string_view format = format_.iformat->name;
  if (size_ <= 0) return false;
  if (format == "ogg") return lacks_last_page();
  if (format == "asf") return lacks_asf_packets();
  if (position < 0) return lacks_indexed_bytes();
  if (format == "mpegts") return breaks_within_packet(position);
  if (format == "flv") return breaks_within_tag(position);
  // These readers drop a frame that is begun and not finished.
  if (format == "gif") return is_one_of(read(position + size, 1), {"!", ","});
  if (format == "yuv4mpegpipe") return size_ - position - size > std::ssize("FRAME");
  return lacks_indexed_bytes();
}

bool FileEnd::lacks_stated_size() {
  // A large file is a row of RIFF chunks. One that was written to a pipe has no true size.
  constexpr std::uint64_t kUnknown = 0xFFFFFFFF;
  std::int64_t end = 0;
  while (read(end, 4) == "RIFF") {
    const std::uint64_t size = number_at(end + 4, 4);
    if (size == 0 || size == kUnknown) return false;
    end += 8 + static_cast<std::int64_t>(size);
  }
  return end > 0 && end > filled_size() + kOwnZeros;
}

/// The other streams' packets are skipped, so only their index tells whether they are there.
bool FileEnd::lacks_indexed_bytes() {
  std::int64_t end = 0;
  for (AVStream* stream : std::span(format_.streams, format_.nb_streams)) {
    const AVIndexEntry* last =
        avformat_index_get_entry(stream, avformat_index_get_entries_count(stream) - 1);
    if (last != nullptr) end = std::max(end, last->pos + last->size);
  }
  if (end > size_) return true;
  const bool is_fragmented =
      format_.iformat == av_find_input_format("mp4") && format_.streams[0]->nb_frames == 0;
  if (!is_fragmented || end == size_ || filled_size() + kOwnZeros >= size_) return false;
  // The zeros start within the frames of the last fragment, or within the header of the next.
  return number_at(end - kOwnZeros, kOwnZeros) == 0 || read(end + 4, 4) == "moof";
}

bool FileEnd::breaks_within_packet(std::int64_t position) {
  std::int64_t packet = 0;
  av_opt_get_int(format_.priv_data, "ts_packetsize", 0, &packet);
  if (packet <= 0) return false;
  const std::int64_t filled = filled_size();
  const std::int64_t rest = ((position - filled) % packet + packet) % packet;
  if (filled + rest >= size_) return filled + rest > size_;
  if (rest <= kOwnZeros) return false;
  // Padding starts after a packet, but those of sound and of nothing may end in zeros themselves.
  constexpr int kStampedPacket = 192, kNothing = 0x1FFF;
  const std::uint64_t bytes =
      number_at(filled + rest - packet + (packet == kStampedPacket ? 5 : 1), 2);
  const auto id = static_cast<int>((bytes << 8 | bytes >> 8) & kNothing);
  const auto is_its_sound = [id](const AVStream* stream) {
    return stream->id == id && stream->codecpar->codec_type == AVMEDIA_TYPE_AUDIO;
  };
  return id != kNothing &&
         std::ranges::none_of(std::span(format_.streams, format_.nb_streams), is_its_sound);
}

/// A tag has a header with its type and size, and is followed by its size again.
bool FileEnd::breaks_within_tag(std::int64_t position) {
  constexpr int kHeader = 11, kTrailer = 4;
  constexpr char kSound = 8, kVideo = 9;
  for (std::string tag; !(tag = read(position, kHeader)).empty();) {
    if (tag[0] != kSound && tag[0] != kVideo) return false;
    if (tag.size() < kHeader) return true;
    position += kHeader + AV_RB24(&tag[1]) + kTrailer;
  }
  return position - kTrailer > size_;
}

/// The header and then the data are objects, whose sizes follow their GUIDs.
bool FileEnd::lacks_asf_packets() {
  constexpr int kGuidBytes = 16;
  const std::uint64_t header = std::min<std::uint64_t>(number_at(kGuidBytes, 8), size_);
  const std::uint64_t data = number_at(static_cast<std::int64_t>(header) + kGuidBytes, 8);
  // The last packet is filled up with zeros.
  return data > size_ - header ||
         header + data > static_cast<std::uint64_t>(filled_size()) + format_.packet_size;
}

/// RFC 3533, section 6.
bool FileEnd::lacks_last_page() {
  const std::string tail = read(std::max<std::int64_t>(size_ - kTailBytes, 0), kTailBytes);
  const std::size_t start = tail.rfind("OggS");
  if (start == tail.npos) return !tail.empty();
  const std::span page(reinterpret_cast<const unsigned char*>(&tail[start]), tail.size() - start);
  constexpr std::size_t kFlags = 5, kSegments = 26, kEndOfStream = 4;
  if (page.size() <= kSegments || page.size() <= kSegments + page[kSegments]) return true;
  std::size_t size = kSegments + 1;
  for (const unsigned char segment : page.subspan(size, page[kSegments])) size += 1 + segment;
  return size > page.size() || (page[kFlags] & kEndOfStream) == 0;
}

}  // namespace besra::video
