#pragma once

#include "video/ffmpeg/libav.hpp"

namespace besra::video {

/// Gathers the signs that a container has lost or garbled part of a stream.
class ContainerCheck {
 public:
  void hear(const LogLine& line);
  /// Takes each packet of the stream.
  void see(const AVPacket& packet, const AVStream& stream);
  /// Takes each packet of the other streams.
  void see_other(const AVPacket& packet);
  void note(std::string damage);
  /// The first sign since this was called before; empty if there was none.
  std::string take_damage() { return std::exchange(damage_, {}); }
  bool lacks_fragment() const { return lacks_fragment_; }
  /// Throws if the container, which has given its last packet, lacks its end.
  void check_end(AVFormatContext& format, const AVStream& video) const;

 private:
  /// Whether the packets end before the length that the header states.
  bool falls_short(AVFormatContext& format, const AVStream& video) const;

  std::string damage_;
  bool has_restarted_counter_ = false;
  bool has_broken_counter_ = false;
  /// For how many more packets a key frame still explains one that was flagged as corrupt.
  std::optional<int> grace_;
  bool last_was_corrupt_ = false;
  bool last_other_was_corrupt_ = false;
  bool ends_in_corrupt_packet_ = false;
  std::int64_t packets_ = 0;
  std::int64_t packets_ending_in_zeros_ = 0;
  bool last_ends_in_zeros_ = false;
  std::int64_t last_position_ = -1;
  int last_size_ = 0;
  bool lacks_fragment_ = false;
  bool has_gap_ = false;
  std::optional<double> last_time_;
  double last_step_ = 0;
  double seconds_ = 0;
};

}  // namespace besra::video
