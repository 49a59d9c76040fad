#pragma once

#include "video/ffmpeg/container_check.hpp"
#include "video/ffmpeg/demuxer.hpp"

namespace besra::video {

/// The packets of one video stream of a source.
class Input {
 public:
  /// An animation may keep its opacity in a stream of its own.
  enum class Layer { kColour, kAlpha };

  explicit Input(const DecoderSettings& settings, Layer layer = Layer::kColour);

  const AVStream& stream() const { return *stream_; }
  const StreamInfo& info() const { return info_; }
  bool has_alpha_stream() const;
  /// The width of a frame's pixels over their height; 0 if that is unknown.
  AVRational pixel_shape(AVFrame& frame) const;
  /// Gives the source its whole timeout again.
  void renew_deadline() { demuxer_.renew_deadline(); }
  /// False at the end. Throws if the source fails, or is cut short.
  bool read(AVPacket& packet);
  /// The first sign of damage since this was called before; empty if there was none.
  std::string take_damage() { return check_.take_damage(); }

 private:
  void choose_stream(Layer layer);
  bool is_live() const;
  bool read_any(AVPacket& packet);
  void heed_network();
  void heed_other(const AVPacket& packet);

  const DecoderSettings& settings_;
  ContainerCheck check_;
  Demuxer demuxer_;
  AVFormatContext& format_;
  AVStream* stream_ = nullptr;
  StreamInfo info_;
  std::set<int> posters_to_come_;  ///< The streams whose one packet is still to be read.
  bool has_late_stream_ = false;
};

}  // namespace besra::video
