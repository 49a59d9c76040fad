#include "video/ffmpeg/container_check.hpp"

#include "video/ffmpeg/file_end.hpp"

namespace besra::video {
namespace {

/// A parser gives a flagged packet out one early, and the key frame follows the flagged one.
constexpr int kPacketsToKeyFrame = 3;

constexpr std::string_view kOfMissingFragment[] = {"Failed to open fragment", "Cannot get fragment",
                                                   "Error when loading first fragment"};

/// Compressed pictures do not, unless their encoder has the habit.
bool ends_in_zeros(const AVPacket& packet, AVCodecID codec) {
  const std::string_view bytes(reinterpret_cast<const char*>(packet.data), packet.size);
  const std::string_view filled = bytes.substr(0, bytes.find_last_not_of('\0') + 1);
  constexpr std::size_t kMany = 32;
  constexpr std::string_view kEndOfJpeg = "\xFF\xD9";
  if (bytes.size() - filled.size() < kMany || filled.ends_with(kEndOfJpeg)) return false;
  const AVCodecDescriptor* kind = avcodec_descriptor_get(codec);
  return kind != nullptr && (kind->props & AV_CODEC_PROP_LOSSY) != 0;
}

}  // namespace

void ContainerCheck::note(std::string damage) {
  if (damage_.empty()) damage_ = std::move(damage);
}

void ContainerCheck::hear(const LogLine& line) {
  if (line.demuxer == nullptr) return;
  if (line.format.starts_with("Packet corrupt")) {
    // A parser drops the flag of the last packet, and skipped streams' packets are not seen.
    const AVIOContext* file = line.demuxer->pb;
    ends_in_corrupt_packet_ |= file != nullptr && file->eof_reached != 0;
  } else if (line.format.starts_with("Continuity check failed")) {
    const std::string text = line.text();
    const bool restarts = text.ends_with(" got 0") || text.ends_with(" got 1");
    (restarts ? has_restarted_counter_ : has_broken_counter_) = true;
  } else if (std::ranges::any_of(kOfMissingFragment,
                                 [&](auto start) { return line.format.starts_with(start); })) {
    // DASH's reader also asks for one past the last.
    lacks_fragment_ = true;
  } else if (line.is_error || line.format.starts_with("Failed to open segment")) {
    note(line.text());
  }
}

void ContainerCheck::see(const AVPacket& packet, const AVStream& stream) {
  last_was_corrupt_ = (packet.flags & AV_PKT_FLAG_CORRUPT) != 0;
  ++packets_;
  if (packet.size > 0) {
    last_size_ = packet.size;
    last_ends_in_zeros_ = ends_in_zeros(packet, stream.codecpar->codec_id);
    packets_ending_in_zeros_ += last_ends_in_zeros_;
  }
  if (packet.pos >= 0) last_position_ = packet.pos;
  // Where two whole transport streams were joined, the counters restart just before a key frame.
  if (grace_ && (packet.flags & AV_PKT_FLAG_KEY) != 0) grace_.reset();
  if (last_was_corrupt_ && !grace_)
    grace_ = has_restarted_counter_ && !has_broken_counter_ ? kPacketsToKeyFrame : 0;
  if (grace_ && (*grace_)-- == 0) {
    note("packets are lost or cut");
    grace_.reset();
  }

  if (packet.dts == AV_NOPTS_VALUE) return;
  const double time = static_cast<double>(packet.dts) * av_q2d(stream.time_base);
  if (const std::optional<double> before = std::exchange(last_time_, time)) {
    const double step = time - *before;
    constexpr double kLeastGap = 0.25;
    if (last_step_ > 0 && step > 3 * last_step_ && step > kLeastGap) has_gap_ = true;
    last_step_ = step;
    seconds_ += step;
  }
}

void ContainerCheck::see_other(const AVPacket& packet) {
  last_other_was_corrupt_ = (packet.flags & AV_PKT_FLAG_CORRUPT) != 0;
}

bool ContainerCheck::falls_short(AVFormatContext& format, const AVStream& video) const {
  const std::string_view name = format.iformat->name;
  const double tick = av_q2d(video.time_base);
  if (name == "mxf" && format.duration_estimation_method == AVFMT_DURATION_FROM_STREAM) {
    return static_cast<double>(packets_) * std::max(last_step_, tick) <
           (static_cast<double>(video.duration) - 0.5) * tick;
  }
  // AVI has a tick for each frame. It counts those that were left out too, so its size must agree.
  return name == "avi" &&
         last_time_.value_or(0) / tick + 1.5 < static_cast<double>(video.nb_frames) &&
         FileEnd(format).lacks_stated_size();
}

void ContainerCheck::check_end(AVFormatContext& format, const AVStream& video) const {
  require(!last_was_corrupt_ && !last_other_was_corrupt_ && !ends_in_corrupt_packet_ && !grace_,
          "is cut short");
  if (lacks_fragment_) {
    constexpr double kSlack = 0.5;
    const double stated = static_cast<double>(format.duration) / AV_TIME_BASE;
    require(!has_gap_ && seconds_ + last_step_ + kSlack > stated, "lacks some of its segments");
  }
  // A bare stream's padding is given out with its last frame.
  const bool is_bare =
      is_one_of(format.iformat->name, {"h263", "h264", "hevc", "m4v", "mpegvideo", "vc1", "vvc"});
  require(is_bare || packets_ < 2 || !last_ends_in_zeros_ || packets_ending_in_zeros_ > 1,
          "is cut short: its last frame turns to zeros");
  require(!falls_short(format, video), "is cut short: it ends before the length that it states");
  require(!FileEnd(format).is_broken(last_position_, last_size_), "is cut short");
  // AVI's reader skips what it cannot make out.
  require(format.iformat != av_find_input_format("avi") ||
              packets_ >= avformat_index_get_entries_count(&video),
          "is damaged: it lacks frames that its index lists");
}

}  // namespace besra::video
