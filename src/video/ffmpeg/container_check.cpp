#include "video/ffmpeg/container_check.hpp"

extern "C" {
#include <libavutil/opt.h>
}

namespace besra::video {
namespace {

/// A parser gives a flagged packet out one early, and the key frame follows the flagged one.
constexpr int kPacketsToKeyFrame = 3;

constexpr std::string_view kOfMissingFragment[] = {"Failed to open fragment", "Cannot get fragment",
                                                   "Error when loading first fragment"};

}  // namespace

void ContainerCheck::note(std::string damage) {
  if (damage_.empty()) damage_ = std::move(damage);
}

void ContainerCheck::hear(const LogLine& line) {
  if (!line.is_from_demuxer) return;
  if (line.format.starts_with("Continuity check failed")) {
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

void ContainerCheck::check_end(AVFormatContext& format) const {
  require(!last_was_corrupt_ && !last_other_was_corrupt_ && !grace_, "is cut short");
  if (lacks_fragment_) {
    constexpr double kSlack = 0.5;
    const double stated = static_cast<double>(format.duration) / AV_TIME_BASE;
    require(!has_gap_ && seconds_ + last_step_ + kSlack > stated, "lacks some of its segments");
  }
  const std::int64_t size = format.pb != nullptr ? avio_size(format.pb) : -1;
  if (size <= 0) return;
  // The other streams' packets are skipped, so only their index tells whether they are there.
  for (AVStream* stream : std::span(format.streams, format.nb_streams)) {
    const AVIndexEntry* last =
        avformat_index_get_entry(stream, avformat_index_get_entries_count(stream) - 1);
    require(last == nullptr || last->pos + last->size <= size, "is cut short");
  }
  std::int64_t packet_size = 0;
  if (format.iformat->priv_class != nullptr && last_position_ >= 0)
    av_opt_get_int(format.priv_data, "ts_packetsize", 0, &packet_size);
  require(packet_size <= 0 || (size - last_position_) % packet_size == 0,
          "is cut short, within a packet");
}

}  // namespace besra::video
